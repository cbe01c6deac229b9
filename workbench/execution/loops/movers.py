"""How Python carries out a transfer: by a driver, or through a temporary buffer on the host."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from workbench.basics.boxes import Box, byte_offset, extent, slabs, whole
from workbench.basics.clock import now
from workbench.data.store import Store
from workbench.devices.base import Driver, Ended, Fence, Several, Window
from workbench.devices.sources.source import Source
from workbench.engine.constants import HOST, Lane
from workbench.engine.records import Copy, Operation
from workbench.errors import NodeLostError
from workbench.execution.arrays.homes import DiskHome, SourceHome
from workbench.execution.loops.buffers import Buffers, box_at
from workbench.modes import Array

# The most that a transfer through the host holds there at once.
_STAGE_BYTES = 4 * 2**20

_log = logging.getLogger("workbench")

Step = Callable[[Box, Array], None]
"""Moves a box, counted from the transfer's corner, to or from a host array."""


class Movers:
    def __init__(
        self, drivers: Mapping[int, Driver], stores: Mapping[int, Store], buffers: Buffers
    ) -> None:
        self._drivers, self._stores, self._buffers = drivers, stores, buffers

    def move(self, it: Operation, lane: Lane) -> Fence:
        source, target, node = it.source, it.target, it.node.index
        box, may_fail = box_at(it.box.data, source.root.ndim), bool(it.saves)
        home = self._stores[source.root.id].elsewhere
        if isinstance(home, SourceHome) and (source.is_home or target.is_home):
            return self._read_there(it, home, box) or self._move_with_file(it, home.file, box)
        if not target.node.links[source.node.index].is_direct:
            ends = zip(self.ends(source, box), self.ends(target, box, True, may_fail), strict=True)
            return _stage([(like, read, write) for (like, read), (_, write) in ends])
        if node not in self._drivers:
            on_disk, on_host = (target, source) if source.node.index == HOST else (source, target)
            ((_, step),), began = self.ends(on_disk, box, on_disk == target, may_fail), now()
            step(whole(extent(box)), self._buffers.on_host(on_host, box))
            return Ended(began, now())
        pairs = zip(*(self._buffers.parts(copy, box) for copy in (source, target)), strict=True)
        fences = [self._drivers[node].copy(giver, taker, lane) for giver, taker in pairs]
        return fences[0] if len(fences) == 1 else Several(fences)

    def _read_there(self, it: Operation, home: SourceHome, box: Box) -> Fence | None:
        """Have a remote worker read it, if that can. Its first read tells."""
        node = it.target.node.index
        read = getattr(self._drivers.get(node), "read_file", None)
        if not (read and home.directions and home.is_shared_with.get(node, True)):
            return None
        fence: Any = read(home.directions, box, self._buffers.window(it.target, box))
        if node not in home.is_shared_with:
            try:
                fence.wait()
            except NodeLostError:
                raise
            except Exception as error:
                _log.info("%s comes by way of this process. %s", home.file.title, error)
                home.is_shared_with[node] = False
                return None
            home.is_shared_with[node] = True
        it.is_direct = True
        return cast(Fence, fence)

    def _move_with_file(self, it: Operation, file: Source, box: Box) -> Fence:
        """What is spoiled counts as written, and the file keeps its old values there."""
        writing, began, boxes = bool(it.target.is_home), now(), [box]
        copy = it.source if writing else it.target
        if writing:
            boxes = [] if it.is_spoiled else self._stores[copy.root.id].sound_parts(box)
        for each in boxes:
            if copy.node.index == HOST:
                (file.write if writing else file.read)(each, self._buffers.on_host(copy, each))
                continue
            for part in file.parts(each):
                ((like, on_device),) = self.ends(copy, part, not writing)
                values = np.empty(like.shape, like.dtype)
                if not writing:
                    file.read(part, values)
                on_device(whole(like.shape), values)
                if writing:
                    file.write(part, values)
        return Ended(began, now())

    def ends(
        self, copy: Copy, box: Box, writing: bool = False, may_fail: bool = False
    ) -> list[tuple[Window, Step]]:
        """Return the shape and type of each part of `copy` to move, and how to move some of it."""
        store = self._stores[copy.root.id]
        if driver := self._drivers.get(copy.node.index):
            parts = (part for part in self._buffers.parts(copy, box) if isinstance(part, Window))
            return [(part, partial(_move_on_device, driver, part, writing)) for part in parts]
        assert isinstance(store.elsewhere, DiskHome)
        file, corner = store.elsewhere.file, [start for start, _ in box]
        # Only a write-back may fail. What must go home stays in memory if the disk is full.
        move = partial(file.write, must=not may_fail) if writing else file.read

        def step(part: Box, values: Array) -> None:
            move(tuple((a + at, b + at) for (a, b), at in zip(part, corner, strict=True)), values)

        return [(Window(None, 0, extent(box), (), store.dtype), step)]


def _stage(parts: Sequence[tuple[Window, Step, Step]]) -> Fence:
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
