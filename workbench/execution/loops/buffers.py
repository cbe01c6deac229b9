"""The engine's copies, as the buffers and arrays that drivers take."""

import contextlib
import ctypes
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.basics.boxes import Box, byte_offset, extent, slices
from workbench.data.store import Region, Store
from workbench.devices.base import Buffer, Driver, Window, exactly
from workbench.devices.ports import Port
from workbench.devices.rectangles import dense_strides
from workbench.engine.binding import native
from workbench.engine.constants import DENSE, HOST
from workbench.engine.memory.spans import address_in
from workbench.engine.records import Copy, Task
from workbench.engine.walks import axis_of, region_of, takes_strides, way_of
from workbench.errors import NodeLostError
from workbench.execution.arrays.homes import DeviceHome
from workbench.execution.log.notes import as_box
from workbench.models.nodes import Form
from workbench.modes import Array

_BYTE = np.dtype(np.uint8)


def box_at(address: int, ndim: int) -> Box:
    return as_box((ctypes.c_int64 * (2 * ndim)).from_address(address)[:])


class Buffers:
    def __init__(
        self,
        drivers: Mapping[int, Driver],
        ports: Mapping[int, Port],
        stores: Mapping[int, Store],
        forms: Sequence[Form],
    ) -> None:
        self._drivers, self._ports, self._stores, self._forms = drivers, ports, stores, forms
        # Those that the engine knows by a number. A copy in another form has a tuple of them.
        self._made: dict[int, Buffer] = {}
        self._numbers, self._address = itertools.count(1), native(address_in)

    def allocate(self, copy: Copy, nbytes: int) -> int:
        node = copy.node.index
        if node in self._ports and not copy.form:
            return self._ports[node].create(nbytes)
        driver, parts = self._drivers[node], []
        try:
            for size in self._forms[copy.form.id].sizes if copy.form else [copy.nbytes]:
                parts.append(driver.allocate(size))
        except Exception:
            for part in parts:
                driver.free(part)
            raise
        self._made[number := next(self._numbers)] = _Parts(parts) if copy.form else parts[0]
        return number

    def free(self, node: int, number: int) -> None:
        if node == HOST:
            self._made.pop(number, None)
            return
        buffer = self._made.pop(number)
        with contextlib.suppress(NodeLostError):
            for part in buffer if isinstance(buffer, _Parts) else [buffer]:
                self._drivers[node].free(part)

    def _whole(self, copy: Copy) -> Buffer:
        if copy.is_home:
            home = self._stores[copy.root.id].elsewhere
            assert isinstance(home, DeviceHome)
            return home.adopted.window.buffer
        if copy.node.peer and not copy.form:
            driver: Any = self._drivers[copy.node.index]
            return driver.block(copy.buffer, copy.nbytes)
        port = None if copy.form else self._ports.get(copy.node.index)
        if port:
            return port.wrap(copy.buffer, copy.nbytes)
        return exactly(self._made[copy.buffer], copy.nbytes)

    def window(self, copy: Copy, box: Box) -> Window:
        dtype, own = self._stores[copy.root.id].dtype, box_at(copy.box, len(box))
        strides = dense_strides(extent(own), dtype.itemsize)
        offset = byte_offset(box, strides) - byte_offset(own, strides)
        return Window(self._whole(copy), offset, extent(box), strides, dtype)

    def on_device(self, copy: Copy, box_address: int) -> Buffer:
        """Return what a kernel on a box gets."""
        node = copy.node
        if not copy.is_home:
            if copy.form or not node.takes_views & DENSE:
                return self._whole(copy)
            return self._ports[node.index].wrap(self._address(copy, box_address), copy.nbytes)
        window = self.window(copy, box_at(box_address, copy.root.ndim))
        return self._drivers[node.index].offset(window.buffer, window.offset)

    def of_task(self, task: Task, regions: Sequence[Region]) -> list[Buffer | Window]:
        uses = task.uses
        buffers = [self.on_device(uses[i].copy, each.record.box) for i, each in enumerate(regions)]
        if way_of(task).strided:
            return [self._with_strides(task, *each) for each in enumerate(buffers)]
        return buffers

    def _with_strides(self, task: Task, access: int, buffer: Buffer) -> Buffer | Window:
        """A view has an offset only where its buffer cannot begin with it."""
        copy, region = task.uses[access].copy, region_of(task.request, access)
        is_view = copy.is_home or copy.region != region.base
        if not (is_view and takes_strides(task.request, way_of(task), access)):
            return buffer
        window = self.window(copy, box_at(region.box, copy.root.ndim))
        axes = [axis_of(region, index) for index in range(region.ndim)]
        shape, strides = (tuple(each[a] for a in axes) for each in (window.shape, window.strides))
        offset = 0 if copy.node.takes_views & DENSE else window.offset
        return Window(buffer, offset, shape, strides, window.dtype)

    def on_host(self, copy: Copy, box: Box) -> Array:
        store = self._stores[copy.root.id]
        if copy.is_home:
            return store.view(box)
        own, memory = box_at(copy.box, len(box)), ctypes.c_char * copy.nbytes
        whole = np.ndarray(extent(own), store.dtype, memoryview(memory.from_address(copy.buffer)))
        part: Array = whole[slices(box, own)]
        return part

    def in_form(self, copy: Copy) -> Sequence[Array]:
        """Return the bytes of each buffer of a copy that the host has in another form."""
        if copy.buffer not in self._made:
            sizes = self._forms[copy.form.id].sizes
            self._made[copy.buffer] = tuple(np.empty(size, _BYTE) for size in sizes)
        parts: Sequence[Array] = self._made[copy.buffer]
        return parts

    def parts(self, copy: Copy, box: Box) -> Sequence[Array | Window]:
        """Return one end of a transfer: a box of a copy, or each buffer of one in another form."""
        if copy.node.index == HOST:
            return [self.on_host(copy, box)]
        if not copy.form:
            return [self.window(copy, box)]
        pairs = zip(self._made[copy.buffer], self._forms[copy.form.id].sizes, strict=True)
        return [Window(buffer, 0, (size,), (1,), _BYTE) for buffer, size in pairs if size]


class _Parts(tuple[Buffer, ...]):
    """The buffers of a copy in another form."""

    def __reduce__(self) -> tuple[type, tuple[tuple[Buffer, ...]]]:
        return tuple, (tuple(self),)  # A remote worker knows only the plain one.
