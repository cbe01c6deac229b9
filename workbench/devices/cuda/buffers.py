"""Memory on a CUDA device: copying it, and showing it to Python code as arrays."""

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from workbench.basics.boxes import Box, byte_offset, extent
from workbench.basics.units import format_bytes
from workbench.devices.base import Window
from workbench.devices.cuda.foreign import Export
from workbench.devices.cuda.libcuda import Context, copy_rows
from workbench.devices.rectangles import dense_strides, rectangles, stage
from workbench.modes import Array

_OUT_OF_MEMORY = 2


@dataclass(frozen=True, slots=True, eq=False)
class CudaBuffer:
    address: int
    context: Context
    # CuPy's `MemoryPointer`, which keeps an adopted array alive.
    pointer: Any
    # The event after which an adopted array may be used.
    ready: Any = None

    def shifted(self, nbytes: int) -> "CudaBuffer":
        return CudaBuffer(self.address + nbytes, self.context, self.pointer + nbytes, self.ready)


def _pointer(address: int, nbytes: int, owner: object, context: Context) -> Any:
    memory = cupy.cuda.UnownedMemory(address, nbytes, owner, context.index)
    return cupy.cuda.MemoryPointer(memory, 0)


def create(context: Context, nbytes: int) -> CudaBuffer:
    with context:
        try:
            address = runtime.malloc(nbytes)
        except runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise MemoryError(f"{format_bytes(runtime.memGetInfo()[0])} is free") from None
        return wrap(context, address, nbytes)


def wrap(context: Context, address: int, nbytes: int) -> CudaBuffer:
    return CudaBuffer(address, context, _pointer(address, nbytes, None, context))


def new_verdict() -> Array:
    """Return a zero that a kernel can write. A copy back would queue up behind the large ones."""
    verdict = np.frombuffer(cupy.cuda.alloc_pinned_memory(4), np.int32, 1)
    verdict[0] = 0
    return verdict


def release(buffer: CudaBuffer, idle_stream: Any) -> None:
    # A device that has stopped refuses, and its tasks report that.
    with contextlib.suppress(RuntimeError), buffer.context:
        try:
            # A plain free would wait for every kernel on the device.
            runtime.freeAsync(buffer.address, idle_stream.ptr)
        except runtime.CUDARuntimeError:  # Some virtual GPUs have no other.
            runtime.free(buffer.address)
        idle_stream.synchronize()


def prepare_copy(
    source: Array | Window, target: Array | Window, context: Context, stream: int
) -> None:
    """Let a stream of `context` reach both ends, once those that were adopted are ready."""
    for end in (source, target):
        if isinstance(end, Window):
            context.connect(end.buffer.context)
            if end.buffer.ready is not None:
                runtime.streamWaitEvent(stream, end.buffer.ready.ptr)


def enqueue_copy(
    source: Array | Window, target: Array | Window, stream: int, *, may_block: bool = True
) -> None:
    plan = rectangles(source, target)
    for source_offset, target_offset in plan.offsets:
        origin, destination = _address(source) + source_offset, _address(target) + target_offset
        if not may_block:
            ends = (origin, plan.source_pitch), (destination, plan.target_pitch)
            copy_rows(*ends, plan.width, plan.rows, stream)
        elif plan.rows == 1:
            runtime.memcpyAsync(destination, origin, plan.width, runtime.memcpyDefault, stream)
        else:
            runtime.memcpy2DAsync(
                *(destination, plan.target_pitch, origin, plan.source_pitch),
                *(plan.width, plan.rows, runtime.memcpyDefault, stream),
            )


def copy_and_wait(
    source: Array | Window, target: Array | Window, context: Context, stream: int
) -> None:
    if 0 in source.shape:
        return
    source, target, scatter = stage(source, target)
    with context:
        prepare_copy(source, target, context, stream)
        enqueue_copy(source, target, stream)
        runtime.streamSynchronize(stream)
    if scatter:
        scatter()


def gather(source: Window, target: Array, context: Context, stream: Any) -> None:
    """Have a kernel put scattered elements together, so that they cross in one copy."""
    size = source.dtype.itemsize
    width = math.gcd(size, _address(source), 8)
    shape, strides = (*source.shape, size // width), (*source.strides, width)
    words = as_array(Window(source.buffer, source.offset, shape, strides, np.dtype(f"u{width}")))
    with context, stream:
        prepare_copy(source, target, context, stream.ptr)
        target[...] = words.get(order="C").view(source.dtype)[..., 0]


def _address(data: Array | Window) -> int:
    return int(data.buffer.address + data.offset if isinstance(data, Window) else data.ctypes.data)


class AdoptedArray:
    def __init__(self, export: Export, context: Context, ready: Any) -> None:
        shape, dtype = export.shape, export.dtype
        self.address, self.writable = export.address, export.writable
        pointer = _pointer(self.address, math.prod(shape) * dtype.itemsize, export.owner, context)
        buffer = CudaBuffer(self.address, context, pointer, ready)
        self.window = Window(buffer, 0, shape, dense_strides(shape, dtype.itemsize), dtype)

    def read(self, box: Box) -> Array:
        whole, result = self.window, np.empty(extent(box), self.window.dtype)
        offset = byte_offset(box, whole.strides)
        part = Window(whole.buffer, offset, result.shape, whole.strides, whole.dtype)
        with whole.buffer.context:
            # The caller's own stream outlives the driver's.
            copy_and_wait(part, result, whole.buffer.context, cupy.cuda.get_current_stream().ptr)
        return result


class Records:
    """An array of a type that CuPy cannot hold, for libraries that can."""

    def __init__(self, window: Window) -> None:
        self._window, self.shape, self.dtype = window, window.shape, window.dtype
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": window.shape,
            "strides": _strides(window),
            "typestr": window.dtype.str,
            "descr": window.dtype.descr,
            "data": (0 if 0 in window.shape else _address(window), False),
            "stream": cupy.cuda.get_current_stream().ptr or None,
        }


def as_array(window: Window) -> Any:
    pointer = window.buffer.pointer + window.offset if window.offset else window.buffer.pointer
    try:
        return cupy.ndarray(window.shape, window.dtype, pointer, _strides(window))
    except (TypeError, ValueError):
        return Records(window)


def _strides(window: Window) -> tuple[int, ...] | None:
    if window.strides and window.strides != dense_strides(window.shape, window.dtype.itemsize):
        return window.strides
    return None
