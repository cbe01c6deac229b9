"""How each transfer is carried out: by a driver, on the host, or through a temporary buffer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from workbench.boxes import Box, byte_offset, extent, slabs, whole
from workbench.clock import now
from workbench.core.model import HOST, Copy, Lane, Transfer
from workbench.data.store import Store
from workbench.dispatch.buffers import Buffers
from workbench.dispatch.homes import DiskHome
from workbench.dispatch.pinning import Pinning
from workbench.drivers.base import Driver, Ended, Fence, Several, Window
from workbench.modes import Array

# The most that a staged transfer holds on the host at once.
_STAGE_BYTES = 4 * 2**20

_Step = Callable[[Box, Array], None]
"""Moves a box, counted from the transfer's corner, to or from a host array."""


class Movers:
    def __init__(
        self,
        drivers: dict[int, Driver],
        stores: dict[int, Store],
        buffers: Buffers,
        pinning: Pinning,
    ) -> None:
        self._drivers, self._stores = drivers, stores
        self._buffers, self._pinning = buffers, pinning

    def mover(self, transfer: Transfer) -> Callable[[], Fence]:
        """Return the call that enqueues `transfer`, for the thread of its lane."""
        assert transfer.queue is not None
        (node, lane), (source, target), box = transfer.queue, transfer.copies, transfer.box
        if transfer.converter:
            usual, other = (target, source) if source.form else (source, target)
            both = [self._buffers.on_device(copy, box) for copy in (usual, other)]
            return partial(transfer.converter.launcher, self._drivers[node], both)
        if transfer.staged:
            ends = zip(self._ends(transfer, source), self._ends(transfer, target), strict=True)
            return partial(_stage, [(like, read, write) for (like, read), (_, write) in ends])
        if node not in self._drivers and source.node != target.node:
            on_disk, on_host = (target, source) if source.node == HOST else (source, target)
            ((_, step),) = self._ends(transfer, on_disk)
            return partial(_timed, step, whole(extent(box)), *self._buffers.parts(on_host, box))
        pairs = list(
            zip(*(self._buffers.parts(copy, box) for copy in (source, target)), strict=True)
        )
        if node == HOST:
            return partial(_timed, np.copyto, *reversed(pairs[0]))
        pin = self._pinning.note(transfer, self._drivers[node])
        return partial(_copy, self._drivers[node], pairs, lane, pin)

    def _ends(self, transfer: Transfer, copy: Copy) -> list[tuple[Window, _Step]]:
        """Return the shape and type of each part of `copy` to move, and how to move some of it."""
        store, writing = self._stores[copy.array.id], copy is transfer.target
        if copy.node in self._drivers:
            driver = self._drivers[copy.node]
            parts = self._buffers.parts(copy, transfer.box)
            return [
                (part, partial(_move_on_device, driver, part, writing))
                for part in parts
                if isinstance(part, Window)
            ]
        assert isinstance(store.elsewhere, DiskHome)
        file, corner = store.elsewhere.file, [start for start, _ in transfer.box]
        # Only a write-back may fail. What must go home stays in memory if the disk is full.
        move = partial(file.write, must=transfer.saves is None) if writing else file.read

        def step(box: Box, values: Array) -> None:
            move(tuple((a + at, b + at) for (a, b), at in zip(box, corner, strict=True)), values)

        return [(Window(None, 0, extent(transfer.box), (), store.dtype), step)]


def _copy(
    driver: Driver,
    pairs: Sequence[tuple[Array | Window, Array | Window]],
    lane: Lane,
    pin: Array | None,
) -> Fence:
    if pin is not None:
        driver.pin(pin)
    fences = [driver.copy(source, target, lane) for source, target in pairs]
    return fences[0] if len(fences) == 1 else Several(fences)


def _timed(action: Callable[..., object], *args: object) -> Fence:
    began = now()
    action(*args)
    return Ended(began, now())


def _stage(parts: Sequence[tuple[Window, _Step, _Step]]) -> Fence:
    began = now()
    for like, read, write in parts:
        for box in slabs(whole(like.shape), like.dtype.itemsize, _STAGE_BYTES):
            values = np.empty(extent(box), like.dtype)
            read(box, values)
            write(box, values)
    return Ended(began, now())


def _move_on_device(driver: Driver, window: Window, writing: bool, box: Box, values: Array) -> None:
    offset = byte_offset(box, window.strides)
    part = replace(window, offset=window.offset + offset, shape=extent(box))
    driver.copy_now(*((values, part) if writing else (part, values)))
