"""A registered array as the runtime sees it, and the regions of it that tasks have used."""

import itertools
import math
import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, cast

import numpy as np

from workbench.boxes import Box, Partition, coalesce, extent, overlap, slices, volume, whole
from workbench.core.model import HOST, Area, ArraySpec
from workbench.data.aliases import Mirror
from workbench.data.arrays import overlaps_itself
from workbench.data.latch import Latch
from workbench.data.locks import WriteLock, is_shared
from workbench.engine import records
from workbench.modes import Array

_ids, _array_ids = itertools.count(1), itertools.count(1)

# A region outlives its handle, since the next slice of a loop is often the same one. Such regions
# are swept away when they could take this many times the array's size, and some more.
_UNUSED_SHARE, _UNUSED_BYTES = 2, 64 * 2**20
_BYTES_PER_REGION = 4096
# Our references to a user's array: `Store.lent`, the entry in `Loans`, and the home's base.
_OWN_REFERENCES = 3


@dataclass(eq=False, slots=True, weakref_slot=True)
class Region:
    """A box of a store, seen with some shape."""

    store: "Store"
    area: Area
    # The host's copy. It is dense unless the region was asked for as it lies.
    writable: Array
    readable: Array
    record: records.Region


class Elsewhere(Protocol):
    """A home that is not on the host."""

    @property
    def node(self) -> int: ...

    def holds_densely(self, box: Box) -> bool:
        """Say whether a kernel there can use `box` where it lies."""

    def read(self, box: Box) -> Array: ...


class Store:
    """One array: its home, and its history piece by piece."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        name: str | None,
        contents: Array | None,
        cut_piece: Callable[[int, int], int],
        on_first_use: Callable[["Store"], None],
        elsewhere: Elsewhere | None,
        *,
        written: bool,
    ) -> None:
        self.id = next(_array_ids)
        self.name = name or f"array {self.id}"
        self.shape, self.dtype = shape, dtype
        self.spec = ArraySpec(self.id, shape, dtype.itemsize, elsewhere.node if elsewhere else HOST)
        self.elsewhere, self.nbytes = elsewhere, math.prod(shape) * dtype.itemsize
        self.was_writable = contents is None or contents.flags.writeable
        # Writes to elements that share memory would overwrite each other.
        self.writable = contents is None or (self.was_writable and not overlaps_itself(contents))
        self._home, self._on_first_use = contents, on_first_use
        self._used = False
        # The user's array, to be unlocked at the end. None if the data is ours alone.
        self.lent: Array | None = None
        self.write_lock: WriteLock | None = None
        self.mirror: Mirror | None = None
        self.given_back = Latch()
        self.began_blank = not written
        # These are called when the data is home for good, even if its handle was dropped.
        self.on_release: list[Callable[[Store], None]] = []
        # The box of each region, by its id, for the log.
        self.boxes: dict[int, Box] = {}

        first = records.Piece.new(written=int(written))
        self.root = records.Root.new(first=first.address)
        self._pieces = [first]
        self._hollow_pieces: dict[Box, records.Piece] = {}
        # A method here would make a cycle, and the data would wait for the garbage collector.
        self._partition = Partition(shape, first, partial(_clone, self._pieces, cut_piece))
        self._regions: dict[tuple[Box, tuple[int, ...], bool | None], Region] = {}
        self._dense: dict[Box, tuple[int, Area, Array]] = {}
        self._packed: weakref.WeakKeyDictionary[Area, Array] = weakref.WeakKeyDictionary()
        self._users: weakref.WeakKeyDictionary[object, Box] = weakref.WeakKeyDictionary()
        self._allowance = _UNUSED_SHARE * self.nbytes + _UNUSED_BYTES
        self._grown = 0
        self._lock = threading.RLock()

    @property
    def home(self) -> Array:
        if self._home is None:
            with self._lock:
                if self._home is None:
                    self._home = np.empty(self.shape, self.dtype)
        return self._home

    @property
    def piece_count(self) -> int:
        return self._partition.cuts + 1

    def pieces(self) -> list[tuple[Box, int | None]]:
        """Return each box with its first writer: 0 for none yet, and None if it needs none."""
        with self._lock:
            return [(p.box, p.state.written if self.began_blank else None) for p in self._partition]

    def pieces_in(self, box: Box) -> list[records.Piece]:
        """Return the pieces that overlap `box`, and cut none."""
        with self._lock:
            return [piece.state for piece in self._partition if overlap(piece.box, box)]

    def pieces_of(self, region: Region) -> dict[records.Piece, Box]:
        box = region.area.box
        with self._lock:
            return {p.state: p.box for p in self._partition.cover(box)} if volume(box) else {}

    def pieces_under(self, boxes: Iterable[Box]) -> list[tuple[Box, records.Piece]]:
        """Return each piece of these regions once."""
        with self._lock:
            found = {p: None for box in boxes if volume(box) for p in self._partition.cover(box)}
            return [(piece.box, piece.state) for piece in found]

    def is_reachable(self) -> bool:
        """Say whether the program could look at the data with no handle."""
        return self.write_lock is not None and is_shared(self.write_lock, _OWN_REFERENCES)

    def check_mirror(self, box: Box) -> None:
        if mirror := self.mirror:
            mirror.check(box, self.name)

    def publish(self, box: Box) -> None:
        """In debug mode, show in the user's array what has come home."""
        if mirror := self.mirror:
            try:
                mirror.check(box, self.name)
            finally:
                mirror.publish(box)

    def use_home(self) -> None:
        """Note that the array itself may be touched, and so takes memory from now on."""
        with self._lock:
            if not self._used:
                self._used = True
                self._on_first_use(self)

    def view(self, box: Box) -> Array:
        """Return the part of the array itself that `box` covers."""
        view: Array = self.home[slices(box)]
        return view

    def read_home(self, box: Box) -> Array:
        return self.elsewhere.read(box) if self.elsewhere else self.view(box).copy()

    def is_packed(self, box: Box) -> bool:
        """Say whether kernels on the home's node need `box` in a copy of its own."""
        if self.elsewhere:
            return not self.elsewhere.holds_densely(box)
        flags = self.view(box).flags
        return not (flags.c_contiguous and flags.aligned)

    def outlet(self, box: Box, shape: tuple[int, ...], user: object) -> Region:
        """Return a region whose copy on the host is a new array, for the user to keep."""
        area, values = Area(self.spec, box, packed=True), np.empty(shape, self.dtype)
        with self._lock:
            self._packed[area] = values.reshape(extent(box))
            region = self.region(box, shape, user, dense=None)
        return replace(region, area=area, writable=values, readable=values)

    def close_outlet(self, outlet: Region) -> None:
        with self._lock:
            self._packed.pop(outlet.area, None)

    def is_reducing(self, box: Box) -> bool:
        with self._lock:
            return any(piece.reducing for piece in self._cover(box))

    def set_piece_field(self, box: Box, field: str, value: int) -> None:
        """Set one of the fields of `records.Piece` that the engine only reads, all over `box`."""
        with self._lock:
            for piece in self._cover(box):
                setattr(piece, field, value)

    def lose(self, box: Box, poison: Callable[[int], int]) -> bool:
        """Call `poison` with the address of each piece of `box`, and say if any call said yes."""
        with self._lock:
            return sum(poison(piece.address) for piece in self._cover(box)) > 0

    def packed(self, area: Area) -> Array:
        return self._packed[area]

    def region(
        self, box: Box, shape: tuple[int, ...], user: object, *, dense: bool | None
    ) -> Region:
        """Return a region that stays good for as long as `user` lives.

        With `dense=None` it has no memory, and is none of the array's copies.
        """
        with self._lock:
            key = (box, shape, dense)
            if key not in self._regions:
                self._regions[key] = self._make_region(box, shape, dense)
                self._grown += _weight(self._regions[key], dense)
            self._users[user] = box
            return self._regions[key]

    def sweep(self, submit: Callable[[list[Region]], bool]) -> None:
        """Forget the regions that no handle has, if they are many.

        `submit` must keep them until the tasks so far have ended, and then free their copies,
        or else return False.
        """
        if self._grown < self._allowance:
            return
        with self._lock:
            self._grown, live = 0, set(self._users.values())
            unused = {key: region for key, region in self._regions.items() if key[0] not in live}
            weight = sum(_weight(region, key[2]) for key, region in unused.items())
            if 2 * weight > self._allowance and submit(list(unused.values())):
                for key in unused:
                    self._dense.pop(key[0], None)
                    del self._regions[key]

    def whole(self) -> Region:
        """Return a region for ordering alone, which needs no memory."""
        with self._lock:
            box = whole(self.shape)
            pieces = dict.fromkeys([*self._cover(box), *self._hollow_pieces.values()])
            return self._without_memory(box, self.shape, list(pieces), bool(self.elsewhere))

    def _without_memory(
        self, box: Box, shape: tuple[int, ...], pieces: list[records.Piece], apart: bool
    ) -> Region:
        # If it is apart, no copy on the host is this region's, whichever is valid.
        record = self._make_record(box, shape, pieces, copy=next(_ids) if apart else records.HOME)
        return Region(self, Area(self.spec, box, packed=False), np.empty(0), np.empty(0), record)

    def state(self, box: Box) -> tuple[int, bool]:
        """Return the poison in `box`, once no task is left, and whether all of it has a writer."""
        with self._lock:
            pieces = self._cover(box)
        poison = next((piece.poison for piece in pieces if piece.poison), 0)
        return poison, all(piece.written for piece in pieces)

    def survey(self) -> tuple[list[Box], list[Box], bool]:
        """Return the boxes with values and the poisoned ones, once no writer is left.

        Also say whether the home is known to be up to date.
        """
        with self._lock:
            written = [piece for piece in self._partition if piece.state.written]
            is_whole = len(written) == self.piece_count
        poisoned = coalesce(piece.box for piece in written if piece.state.poison)
        sound = [whole(self.shape)]
        if poisoned or not is_whole:
            sound = coalesce(piece.box for piece in written if not piece.state.poison)
        at_home = all(p.state.place == records.HOME and not p.state.reducing for p in written)
        return sound, poisoned, at_home and not self.elsewhere

    def last_write(self) -> int:
        """Return the serial number of the latest task that wrote any of it, or -1 if unsure."""
        with self._lock:
            states = [piece.state for piece in self._partition]
        return -1 if any(s.commuting for s in states) else max(s.writer_serial for s in states)

    def forget_regions(self) -> None:
        """Free the packed copies, once the data is home for good."""
        with self._lock:
            for region in self._regions.values():
                region.writable = region.readable = np.empty(0)
            self._regions.clear()
            self._dense.clear()
            self._packed.clear()

    def _cover(self, box: Box) -> list[records.Piece]:
        if volume(box):
            return [piece.state for piece in self._partition.cover(box)]
        # A region with no elements has a piece all the same, so that its tasks end before the
        # array's buffers are freed.
        if box not in self._hollow_pieces:
            first = cast(int, self.root.first)
            self._pieces.append(piece := records.Piece.new(written=1, next=first))
            self.root.first, self._hollow_pieces[box] = piece.address, piece  # type: ignore[assignment]
        return [self._hollow_pieces[box]]

    def _make_region(self, box: Box, shape: tuple[int, ...], dense: bool | None) -> Region:
        if dense is None or (not dense and self.elsewhere):
            return self._without_memory(box, shape, self._cover(box), apart=True)
        if not dense:
            box_id, area, host = 0, Area(self.spec, box, packed=False), self.view(box)
        else:
            if box not in self._dense:
                area = Area(self.spec, box, self.is_packed(box))
                # Untouched, a packed copy takes addresses but no memory.
                apart = area.packed or self.elsewhere
                host = np.empty(extent(box), self.dtype) if apart else self.view(box)
                self._dense[box], self._packed[area] = (next(_ids), area, host), host
            box_id, area, host = self._dense[box]
        at_home = not (area.packed or self.elsewhere)
        if at_home:
            self.use_home()
        writable = host.reshape(shape)
        readable = writable.view()
        readable.flags.writeable = False
        copy = records.HOME if at_home else box_id
        record = self._make_record(
            box, shape, self._cover(box), data=host.ctypes.data, copy=copy, box=box_id
        )
        return Region(self, area, writable, readable, record)

    def _make_record(
        self, box: Box, shape: tuple[int, ...], pieces: list[records.Piece], /, **fields: int
    ) -> records.Region:
        runs = [word for piece in pieces for word in (piece.address, cast(int, piece.next))]
        record = records.Region.new(
            *shape,
            *runs,
            id=next(_ids),
            root=self.root.address,
            ndim=len(shape),
            runs=len(pieces),
            **fields,
        )
        self.boxes[record.id] = box
        return record


def _clone(
    kept: list[records.Piece], cut_piece: Callable[[int, int], int], piece: records.Piece
) -> records.Piece:
    kept.append(fragment := records.Piece.new())
    cut_piece(piece.address, fragment.address)
    return fragment


def _weight(region: Region, dense: bool | None) -> int:
    return _BYTES_PER_REGION + (region.writable.nbytes if dense else 0)
