"""Laying out an array's records for the engine."""

import contextlib
import ctypes
import weakref
from array import array
from collections.abc import Iterable, Sequence
from itertools import chain, count
from typing import Any, Protocol

from workbench.basics.boxes import Box, volume
from workbench.engine.binding import native
from workbench.engine.entries import arrays
from workbench.engine.language.primitives import WORD
from workbench.engine.records import Engine, Node, Piece, Region, Root

_ids = count(1)
# Records are freed when the next are made, since a finalizer in Python would swallow Ctrl-C.
_kept: dict[object, tuple[Root, Region]] = {}
_dropped: list[object] = []


class HasEngine(Protocol):
    @property
    def state(self) -> Engine: ...

    @property
    def nodes(self) -> Sequence[Node]: ...


def new_region(
    root: Root,
    box: Box,
    runs: Iterable[tuple[int, int]],
    shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    axes: Sequence[int] = (),
    **fields: Any,
) -> Region:
    """It stands for itself among those of its box, unless `fields` has a `base`."""
    strides = strides or [0] * len(shape)
    region = Region.new(*shape, *strides, *axes, *chain.from_iterable(box), root=root, **fields)
    region.id, region.ndim, region.nbytes = next(_ids), len(shape), volume(box) * root.itemsize
    region.box = region.address + Region.BYTES + (2 * len(shape) + len(axes)) * WORD
    set_runs(region, runs)
    if "base" not in fields:
        region.base = region
    return region


def set_runs(region: Region, runs: Iterable[tuple[int, int]]) -> None:
    """`region` is new, or outdated and so in no task's use."""
    ends, own = array("q", chain.from_iterable(runs)), region.runs
    region.keep(ends)
    own.data, own.size = ends.buffer_info()[0], len(ends) // 2
    region.joins = region.root.joins


def runs_of(pieces: Iterable[Piece]) -> list[tuple[int, int]]:
    """A run takes in all that is later cut from its piece, so only a join outdates a region."""
    return [(piece.address, piece.next.address) for piece in pieces]


class Records:
    """An array's root and pieces, which live as long as this does."""

    def __init__(
        self,
        engine: HasEngine,
        array_id: int,
        box: Box,
        itemsize: int,
        home: tuple[int, int, Sequence[int]],
        *,
        written: bool,
    ) -> None:
        """`home` is a node, the address there, and the strides, or none if it is dense."""
        _free_dropped()
        self._state, (node, address, strides), nbytes = engine.state, home, volume(box) * itemsize
        self.root = root = Root.new(*strides, id=array_id, ndim=len(box), itemsize=itemsize)
        root.nbytes, words = nbytes, (ctypes.c_int64 * (2 * len(box)))(*chain.from_iterable(box))
        self.first = native(arrays.new_piece)(len(box), ctypes.addressof(words), nbytes, written)
        self._hollow = native(arrays.new_piece)(0, 0, 0, 1)
        root.whole = self.whole = new_region(root, box, runs_of([self.first, self._hollow]))
        at_strides = root.address + Root.BYTES if strides else 0
        native(arrays.add_root)(self._state, root, engine.nodes[node], address, at_strides)
        _kept[weakref.ref(self, _dropped.append)] = root, self.whole

    def add_hollow_piece(self) -> Piece:
        return native(arrays.add_hollow_piece)(self._state, self._hollow)

    def cut(self, piece: Piece, axis: int, position: int) -> Piece:
        return native(arrays.cut_piece)(self._state, self.root, piece, axis, position)

    def join(self, sweep: int) -> bool:
        return native(arrays.join_pieces)(self._state, self.root, sweep)

    def discard_home(self) -> None:
        native(arrays.discard_buffer)(self._state, self.root.home.buffer, self.root.nbytes)


def _free_dropped() -> None:
    with contextlib.suppress(IndexError):  # Another thread came first.
        while _dropped:
            root, _whole = _kept.pop(_dropped.pop())
            native(arrays.free_root)(root)
