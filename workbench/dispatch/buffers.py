"""The buffers behind the core's copies."""

import contextlib
import ctypes
import mmap
from collections.abc import Sequence

import numpy as np

from workbench.boxes import Box, byte_offset, extent, slices
from workbench.core.messages import Allocated
from workbench.core.model import HOST, Copy
from workbench.data.store import Store
from workbench.dispatch.homes import DeviceHome
from workbench.dispatch.log import Log
from workbench.drivers.base import Buffer, Driver, Window
from workbench.drivers.rectangles import dense_strides
from workbench.errors import NodeLostError
from workbench.modes import Array
from workbench.units import format_bytes

_BYTE = np.dtype(np.uint8)
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Buffers:
    def __init__(self, drivers: dict[int, Driver], stores: dict[int, Store], log: Log) -> None:
        self._drivers, self._stores, self._log = drivers, stores, log
        # Those on devices. A copy in another form has a tuple of them.
        self._buffers: dict[Copy, Buffer] = {}
        self._passing: dict[Copy, Array] = {}

    def allocate(self, node: int, copies: Sequence[Copy]) -> Allocated:
        for index, copy in enumerate(copies):
            try:
                if node != HOST:  # There each region has had its addresses from the start.
                    self._buffers[copy] = self._allocate(copy)
            except NodeLostError:
                raise
            except Exception as error:
                return Allocated(node, copies[index:], self._refusal(copy, error))
            self._log.note_allocation(node, copy.array.id, copy.nbytes, copy.box)
        return Allocated(node)

    def _allocate(self, copy: Copy) -> Buffer:
        driver, parts = self._drivers[copy.node], []
        if copy.form is None:
            return driver.allocate(copy.nbytes)
        try:
            for nbytes in copy.form.sizes:
                parts.append(driver.allocate(nbytes))
        except Exception:
            for part in parts:
                driver.free(part)
            raise
        return tuple(parts)

    def _refusal(self, copy: Copy, error: Exception) -> MemoryError:
        return MemoryError(
            f"{self._log.nodes[copy.node].name} has no room for {format_bytes(copy.nbytes)} of "
            f"{self._stores[copy.array.id].name!r}, even with all other data evicted ({error}). "
            "Stop what else uses the device, use smaller tiles, or run on another device."
        )

    def free(self, copy: Copy, *, evicted: bool) -> None:
        if copy.node == HOST:
            if self._log.nodes[HOST].limit is not None:
                _give_pages_back(self.on_host(copy))
        elif (buffer := self._buffers.pop(copy, None)) is not None:
            with contextlib.suppress(NodeLostError):
                for part in buffer if copy.form else [buffer]:
                    self._drivers[copy.node].free(part)
        else:
            return
        self._log.note_allocation(copy.node, copy.array.id, -copy.nbytes, copy.box, evicted)
        self._log.evictions += evicted

    def on_host(self, copy: Copy) -> Array:
        store = self._stores[copy.array.id]
        if copy.passing:
            if copy not in self._passing:
                self._passing[copy] = np.empty(extent(copy.box), store.dtype)
            return self._passing[copy]
        if copy.area is None:
            store.use_home()
            return store.home
        return store.packed(copy.area)

    def free_passing(self) -> None:
        """Free the temporary buffers that no operation uses any longer."""
        self._passing = {copy: array for copy, array in self._passing.items() if copy.pins}

    def on_device(self, copy: Copy, box: Box) -> Buffer:
        """Return what a kernel on `box` gets."""
        if not copy.home:
            return self._buffers[copy]
        home = self._device_home(copy)
        return self._drivers[copy.node].offset(home.adopted.window.buffer, home.offset(box))

    def _device_home(self, copy: Copy) -> DeviceHome:
        home = self._stores[copy.array.id].elsewhere
        assert isinstance(home, DeviceHome)
        return home

    def parts(self, copy: Copy, box: Box) -> Sequence[Array | Window]:
        """Return one end of a transfer: a box of a copy, or each buffer of one in another form."""
        if copy.node == HOST:
            return [self.on_host(copy)[slices(box, copy.box)]]
        if copy.form:
            pairs = zip(self._buffers[copy], copy.form.sizes, strict=True)
            return [Window(buffer, 0, (size,), (1,), _BYTE) for buffer, size in pairs if size]
        dtype = self._stores[copy.array.id].dtype
        buffer = self._device_home(copy).adopted.window.buffer if copy.home else self._buffers[copy]
        strides = dense_strides(extent(copy.box), dtype.itemsize)
        offset = byte_offset(box, strides) - byte_offset(copy.box, strides)
        return [Window(buffer, offset, extent(box), strides, dtype)]


def _give_pages_back(array: Array) -> None:
    """Free the memory of a packed copy, and keep its addresses, which tasks know it by."""
    first = -(-array.ctypes.data // mmap.PAGESIZE) * mmap.PAGESIZE
    last = (array.ctypes.data + array.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
    if first < last:
        _madvise(first, last - first, mmap.MADV_DONTNEED)
