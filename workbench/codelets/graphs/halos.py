"""The copies within a bundle, between overlapping regions that have buffers of their own."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from workbench.basics.boxes import Box, byte_offset, coalesce, extent
from workbench.codelets.graphs.calls import Call
from workbench.codelets.graphs.dependencies import Pieces
from workbench.data.store import Area, Region
from workbench.devices.base import Buffer, Window
from workbench.devices.rectangles import dense_strides
from workbench.engine.records import Piece


class Halo(NamedTuple):
    """A copy of `box`, from the buffer of one region to that of another."""

    source: Region
    target: Region
    box: Box

    def windows(self, source: Buffer | Window, target: Buffer | Window) -> tuple[Window, Window]:
        return _window(self.source, source, self.box), _window(self.target, target, self.box)


def _window(region: Region, buffer: Buffer | Window, box: Box) -> Window:
    dtype, own = region.store.dtype, region.area.box
    is_view = isinstance(buffer, Window)
    strides = dense_strides(region.store.shape if is_view else extent(own), dtype.itemsize)
    buffer, offset = (buffer.buffer, buffer.offset) if is_view else (buffer, 0)
    offset += byte_offset(box, strides) - byte_offset(own, strides)
    return Window(buffer, offset, extent(box), strides, dtype)


def with_halos(
    calls: Sequence[Call], at_home: Collection[Area], pieces: Pieces
) -> list[Call | Halo]:
    """Return the calls, each after the copies that bring what it reads up to date.

    The runtime may take any written region for the valid one, so all are made so at the end.
    """
    accesses = {call: call.accesses() for call in dict.fromkeys(calls)}
    regions = {region for each in accesses.values() for region, _ in each}
    # Regions that are used where they lie in their array are all one buffer.
    buffers = {region: None if region.area in at_home else region.area for region in regions}
    users = {(piece, buffer) for region, buffer in buffers.items() for piece in pieces[region]}
    if len(users) == len({piece for piece, _ in users}):
        return list(calls)
    history, steps = _History(pieces, buffers), list[Call | Halo]()
    for call in calls:
        steps += history.refresh(region for region, mode in accesses[call] if mode.reads)
        steps.append(call)
        history.write(region for region, mode in accesses[call] if mode.writes)
    return [*steps, *history.refresh(history.written)]


class _History:
    def __init__(self, pieces: Pieces, buffers: Mapping[Region, Area | None]) -> None:
        self._pieces, self._buffers = pieces, buffers
        self.written: dict[Region, None] = {}
        # For each piece that has been written: through which region, and the buffers that have it.
        self._latest: dict[Piece, tuple[Region, set[Area | None]]] = {}

    def write(self, regions: Iterable[Region]) -> None:
        for region in regions:
            self.written[region] = None
            for piece in self._pieces[region]:
                self._latest[piece] = (region, {self._buffers[region]})

    def refresh(self, regions: Iterable[Region]) -> Iterator[Halo]:
        for region in regions:
            buffer, stale = self._buffers[region], dict[Region, list[Box]]()
            for piece, box in self._pieces[region].items():
                if (latest := self._latest.get(piece)) and buffer not in latest[1]:
                    stale.setdefault(latest[0], []).append(box)
                    latest[1].add(buffer)
            for source, boxes in stale.items():
                yield from (Halo(source, region, box) for box in coalesce(boxes))
