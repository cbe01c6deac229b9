"""One runtime's streams and memory on a CUDA device."""

import ctypes
import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from workbench.clock import now
from workbench.core.model import Lane
from workbench.drivers import cuda_buffers, foreign, libcuda
from workbench.drivers.base import Adopted, Buffer, Ended, Fence, Geometry, Kernel, Window
from workbench.drivers.libcuda import check
from workbench.drivers.pinning import Pins
from workbench.drivers.pool import Pool
from workbench.drivers.rectangles import stage
from workbench.modes import Array

_DEFAULT_BLOCKS = {1: (256,), 2: (32, 8), 3: (16, 4, 4)}
# A kernel must ask for more dynamic shared memory than this.
_PLAIN_SHARED_BYTES = 48 * 1024
_SLOT = 16
# Times between events are single-precision, so they are measured from a recent one.
_ANCHOR_LIFE_NS = 2 * 10**9
# Freed memory beyond this share of the device goes back, for other libraries and processes.
_CACHE_SHARE = 8


class _Timer:
    """A fence on a pair of events."""

    __slots__ = ("_driver", "end", "keep", "start")

    def __init__(self, driver: "CudaDriver") -> None:
        self._driver = driver
        self.start, self.end = runtime.eventCreate(), runtime.eventCreate()
        self.keep: object = None

    def poll(self) -> tuple[int, int] | None:
        status = self._driver.calls.query(self.end)
        if status == libcuda.NOT_READY:
            return None
        check(status)
        return self._driver.retire(self)


class CudaDriver:
    def __init__(self, index: int, capacity: int, limit: int | None) -> None:
        self.calls = libcuda.library()
        self._context = libcuda.context(index)
        self._pins = Pins(self._context)
        self._timers: list[_Timer] = []
        self._spare_timers: list[_Timer] = []
        self._milliseconds = ctypes.c_float()
        with self._context:
            self._streams = {lane: cupy.cuda.Stream(non_blocking=True) for lane in Lane}
            self._side_stream = cupy.cuda.Stream(non_blocking=True)
            self._idle_stream = cupy.cuda.Stream(non_blocking=True)
            self._anchor = cupy.cuda.Event()
            self._set_anchor()
        self._pool = Pool(
            self._create,
            functools.partial(cuda_buffers.release, idle_stream=self._idle_stream),
            limit=limit,
            most_cached=capacity // _CACHE_SHARE,
            largest=capacity,
        )

    def _set_anchor(self) -> None:
        self._anchor.record(self._idle_stream)
        self._anchor.synchronize()
        self._anchor_time = now()

    def _timer(self) -> _Timer:
        try:
            return self._spare_timers.pop()
        except IndexError:
            timer = _Timer(self)
            self._timers.append(timer)
            return timer

    def _nanoseconds(self, first_event: int, second_event: int) -> int:
        check(self.calls.elapsed(ctypes.addressof(self._milliseconds), first_event, second_event))
        return int(self._milliseconds.value * 1e6)

    def retire(self, timer: _Timer) -> tuple[int, int]:
        """Return the times of an operation that has ended, and take back its events."""
        if now() - self._anchor_time > _ANCHOR_LIFE_NS:
            with self._context:
                self._set_anchor()
        start = self._anchor_time + self._nanoseconds(self._anchor.ptr, timer.start)
        length = self._nanoseconds(timer.start, timer.end)
        timer.keep = None
        self._spare_timers.append(timer)
        return start, start + length

    def allocate(self, nbytes: int) -> Buffer:
        return self._pool.allocate(nbytes)

    def _create(self, nbytes: int) -> Buffer:
        try:
            return cuda_buffers.create(self._context, nbytes)
        except MemoryError:
            self._free_temporaries()
            return cuda_buffers.create(self._context, nbytes)

    def _free_temporaries(self) -> None:
        # `cupy` variants take their temporaries from CuPy's own pool.
        with self._context:
            cupy.get_default_memory_pool().free_all_blocks(self._streams[Lane.KERNELS])

    def free(self, buffer: Buffer) -> None:
        self._pool.free(buffer)

    def adopt(self, obj: object) -> Adopted:
        place, here = foreign.locate(obj), f"cuda:{self._context.index}"
        if place is None:
            raise TypeError(
                f"A {type(obj).__name__} has neither DLPack nor the CUDA array interface. "
                "Convert it with `cupy.asarray` or `np.array`."
            )
        if place != here:
            raise ValueError(f"The array lies on {place}, not on {here}. Move it there first.")
        with self._context:
            export = foreign.export(obj, self._side_stream.ptr)
            ready = cupy.cuda.Event(disable_timing=True)
            check(self.calls.record(ready.ptr, export.stream))
            for stream in (*self._streams.values(), self._side_stream):
                stream.wait_event(ready)
            return cuda_buffers.AdoptedArray(export, self._context, ready)

    def offset(self, buffer: Buffer, nbytes: int) -> Buffer:
        return buffer.shifted(nbytes)

    def pin(self, array: Array) -> bool:
        return self._pins.add(array)

    def unpin(self, array: Array) -> None:
        self._pins.remove(array)

    def copy(self, source: Array | Window, target: Array | Window, lane: Lane) -> Fence:
        began, stream = now(), self._streams[lane].ptr
        source, target, scatter = stage(source, target)
        if scatter:
            cuda_buffers.copy_and_wait(source, target, self._context, stream)
            scatter()
            return Ended(began, now())
        with self._context:
            timer = self._timer()
            timer.keep = (source, target)
            cuda_buffers.prepare_copy(source, target, self._context, stream)
            check(self.calls.record(timer.start, stream))
            cuda_buffers.enqueue_copy(source, target, stream)
            check(self.calls.record(timer.end, stream))
        return timer

    def copy_now(self, source: Array | Window, target: Array | Window) -> None:
        cuda_buffers.copy_and_wait(source, target, self._context, self._side_stream.ptr)

    def launch(self, kernel: Kernel, args: Sequence[object], geometry: Geometry) -> Fence:
        (raw, function), stream = kernel, self._streams[Lane.KERNELS].ptr
        # The driver takes a pointer to each argument.
        values = b"".join([_as_bytes(arg).ljust(_SLOT) for arg in args])
        first = ctypes.c_void_p.from_buffer(ctypes.c_char_p(values)).value or 0
        pointers = struct.pack(f"{len(args)}P", *range(first, first + len(values), _SLOT))
        sizes = dimensions(geometry)
        with self._context:
            timer = self._timer()
            if geometry.shared > _PLAIN_SHARED_BYTES:
                raw.max_dynamic_shared_size_bytes = geometry.shared
            check(self.calls.record(timer.start, stream))
            check(self.calls.launch(function, *sizes, geometry.shared, stream, pointers, None))
            check(self.calls.record(timer.end, stream))
        return timer

    def call(self, function: Callable[..., None], args: Sequence[object]) -> Fence:
        stream = self._streams[Lane.KERNELS]
        # `Stream.use` would not last: CuPy's own `with` blocks end on the default stream.
        with self._context, stream:
            timer, arrays = self._timer(), cuda_buffers.as_arrays(list(args))
            check(self.calls.record(timer.start, stream.ptr))
            try:
                function(*arrays)
            except BaseException:
                # What it enqueued before it raised must not outlive the task.
                stream.synchronize()
                raise
            check(self.calls.record(timer.end, stream.ptr))
        return timer

    def flush_prints(self) -> None:
        with self._context:
            self._idle_stream.synchronize()

    def close(self) -> None:
        self._pins.close()
        with self._context:
            for stream in self._streams.values():
                stream.synchronize()
            while self._timers:
                timer = self._timers.pop()
                runtime.eventDestroy(timer.start)
                runtime.eventDestroy(timer.end)
        self._pool.close()
        self._free_temporaries()


@functools.lru_cache(maxsize=1024)
def dimensions(geometry: Geometry) -> tuple[int, ...]:
    """Return the three sizes of the grid, and the three of a block."""
    block = geometry.block or _DEFAULT_BLOCKS[len(geometry.threads)]
    grid = [math.ceil(count / size) for count, size in zip(geometry.threads, block, strict=True)]
    padding = [1] * (3 - len(block))
    return (*grid, *padding, *block, *padding)


def _as_bytes(arg: Any) -> bytes:
    return arg.tobytes() if isinstance(arg, np.generic) else struct.pack("P", arg.address)
