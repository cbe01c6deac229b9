"""The values that the lineage has put aside: small ones in memory, and the rest on the disk."""

import logging
import threading
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from workbench.basics.boxes import (
    Box,
    contains,
    extent,
    intersection,
    overlap,
    slabs,
    slices,
    volume,
)
from workbench.basics.units import format_bytes
from workbench.data.store import Store
from workbench.devices.disk import Disk
from workbench.devices.sources.elsewhere import has_changed
from workbench.errors import NodeLostError
from workbench.execution.arrays.homes import SourceHome
from workbench.modes import Array

_SMALL_BYTES, _MEMORY_BYTES, _SLAB_BYTES = 2**18, 2**25, 2**22
# What each value costs beside its bytes.
_OVERHEAD = 1024

_log = logging.getLogger("workbench")

Reader = Callable[[Box], Array]
"""Returns the values of a box of an array."""


class Kept(NamedTuple):
    """With no `read`, there was no room for them."""

    array: int
    box: Box
    read: Reader | None
    nbytes: int = 0
    in_memory: bool = False


class Vault:
    """Any thread may use it. Values are known by the position of their entry in the lineage."""

    def __init__(self, folder: Callable[[], Path], stores: Mapping[int, Store]) -> None:
        self._folder, self._stores, self._lock = folder, stores, threading.Lock()
        self._values: dict[int, Sequence[Kept]] = {}
        # By array and box, what the home held until each position, in their order.
        self._replaced: dict[int, dict[Box, list[tuple[int, Kept]]]] = {}
        self.nbytes = self._in_memory = 0
        self._has_warned = False
        # The nanoseconds in which anything was on its way here.
        self.busy = 0

    @cached_property
    def _disk(self) -> Disk:
        """It leaves half of the room to the user."""
        return Disk(self._folder(), Disk(self._folder(), None).capacity // 2)

    def has_room(self, nbytes: int) -> bool:
        if nbytes > _MEMORY_BYTES and self._disk.used + nbytes > self._disk.capacity:
            self.warn(f"{format_bytes(nbytes)} would take over half of {self._disk.folder}.")
            return False
        return True

    def warn(self, cause: object) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "Values could not be put aside, so a lost worker may lose data. %s Give "
                "`wb.Runtime(spill_folder=...)` a folder with more room.",
                cause,
            )

    def copy(self, store: Store, box: Box, read: Reader) -> Kept:
        """Raise only if their node is lost."""
        nbytes = volume(box) * store.dtype.itemsize
        try:
            if nbytes <= _SMALL_BYTES and self._in_memory + nbytes <= _MEMORY_BYTES:
                values = np.array(read(box))
                return Kept(store.id, box, lambda part: values[slices(part, box)], nbytes, True)
            with self._lock:
                file = self._disk.array(extent(box), store.dtype)
            for slab in slabs(box, store.dtype.itemsize, _SLAB_BYTES):
                file.write(within(slab, box), read(slab))
        except NodeLostError:
            raise
        except Exception as error:
            self.warn(error)
            return Kept(store.id, box, None)

        def read_back(part: Box) -> Array:
            file.read(within(part, box), values := np.empty(extent(part), file.dtype))
            return values

        return Kept(store.id, box, read_back, nbytes)

    def _count(self, kept: Kept, sign: int) -> None:
        self.nbytes += sign * (kept.nbytes + _OVERHEAD)
        self._in_memory += sign * kept.nbytes * kept.in_memory

    def put(self, position: int, values: Sequence[Kept]) -> None:
        with self._lock:
            if all(each.read for each in values):
                self._values[position] = values
                for each in values:
                    self._count(each, 1)

    def put_replaced(self, position: int, kept: Kept) -> None:
        with self._lock:
            earlier = self._replaced.setdefault(kept.array, {}).setdefault(kept.box, [])
            earlier.insert(bisect_right(earlier, position, key=_position), (position, kept))
            self._count(kept, 1)

    def __contains__(self, position: int) -> bool:
        return position in self._values

    def reader(self, position: int, array: int, box: Box) -> Reader | None:
        found = self._values.get(position, ())
        return next((k.read for k in found if k.array == array and contains(k.box, box)), None)

    def _replacements(self, position: int, array: int, box: Box) -> list[Kept]:
        """Return the first after `position` for each box that overlaps this, the latest first."""
        found = []
        with self._lock:
            for other, versions in self._replaced.get(array, {}).items():
                if overlap(other, box):
                    first = bisect_right(versions, position, key=_position)
                    found += versions[first : first + 1]
        return [kept for _, kept in sorted(found, key=_position, reverse=True)]

    def has_home(self, position: int, array: int, box: Box) -> bool:
        return all(kept.read for kept in self._replacements(position, array, box))

    def read_home(self, position: int, array: int, dtype: np.dtype[np.generic], box: Box) -> Array:
        """Return what an array's home held at a position.

        The home is read first. If a write gets in the way, the old values are here by then.
        """
        values, is_known = np.empty(extent(box), dtype), np.zeros(extent(box), bool)
        if store := self._stores.get(array):
            try:
                values[...], is_known[...] = home_reader(store)(box), True
            except Exception:  # Its file may just have been closed.
                if not self._replacements(position, array, box):
                    raise
        for kept in self._replacements(position, array, box):
            part = intersection(kept.box, box)
            is_known[slices(part, box)] = kept.read is not None
            if kept.read:
                values[slices(part, box)] = kept.read(part)
        if not is_known.all():
            raise LookupError("Its earlier values could not be put aside.")
        return values

    def drop(self, before: int, but_for: Collection[int]) -> None:
        with self._lock:
            for position in [p for p in self._values if p < before and p not in but_for]:
                for kept in self._values.pop(position):
                    self._count(kept, -1)
            for array, boxes in list(self._replaced.items()):
                for box, versions in list(boxes.items()):
                    count = bisect_right(versions, before, key=_position)
                    for _, kept in versions[:count]:
                        self._count(kept, -1)
                    del versions[:count]
                    if not versions:
                        del boxes[box]
                if not boxes:
                    del self._replaced[array]


def _position(version: tuple[int, Kept]) -> int:
    return version[0]


def home_reader(store: Store) -> Reader:
    """It keeps the memory of a home on the host."""
    if store.elsewhere:
        return store.elsewhere.read
    home = store.home
    return lambda box: home[slices(box)]


def is_overwritten(store: Store | None) -> bool:
    """Say whether its file has been changed behind the runtime's back, as far as that shows."""
    home = store and store.elsewhere
    return isinstance(home, SourceHome) and bool(home.directions and has_changed(home.directions))


def within(part: Box, box: Box) -> Box:
    return tuple((a - zero, b - zero) for (a, b), (zero, _) in zip(part, box, strict=True))
