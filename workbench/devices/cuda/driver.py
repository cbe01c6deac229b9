"""One runtime's copies, kernels and memory on a CUDA device."""

import contextlib
import functools
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, cast

import cupy
import numpy as np

from workbench.basics.clock import now
from workbench.devices.base import Adopted, Buffer, Ended, Fence, Kernel, Rest, Scratch, Window
from workbench.devices.cuda import buffers as cuda_buffers
from workbench.devices.cuda import foreign, libcuda
from workbench.devices.cuda.libcuda import check
from workbench.devices.cuda.pinning import Pins
from workbench.devices.cuda.port import CudaPort, dimensions
from workbench.devices.cuda.streams import Streams, Timer
from workbench.devices.launch_limits import Geometry, LaunchLimits
from workbench.devices.pool import Pool
from workbench.devices.ports import UNTIMED
from workbench.devices.rectangles import is_scattered, stage
from workbench.devices.verdicts import Verdict
from workbench.engine.constants import Lane
from workbench.modes import Array

# Freed memory beyond this share of the device goes back, for other libraries and processes.
_CACHE_SHARE = 8


class CudaKernel(NamedTuple):
    function: int
    limits: LaunchLimits
    # CuPy's `RawKernel`, which keeps the function loaded.
    owner: object


class CudaDriver:
    blocks = True

    def __init__(self, index: int, capacity: int, limit: int | None) -> None:
        self.calls = libcuda.library()
        self._context = libcuda.context(index)
        self._pins, self._streams = Pins(self._context), Streams(self._context)
        # What `call` must enter.
        self._calling: AbstractContextManager[object] = self._context
        self._most_cached = capacity // _CACHE_SHARE
        self._pool = Pool(
            self._create,
            functools.partial(cuda_buffers.release, idle_stream=self._streams.idle.cupy),
            limit=limit,
            most_cached=self._most_cached,
            largest=capacity,
        )

    def allocate(self, nbytes: int) -> Buffer:
        return self._pool.allocate(nbytes)

    def _create(self, nbytes: int) -> Buffer:
        try:
            return cuda_buffers.create(self._context, nbytes)
        except MemoryError:
            self._streams.free_temporaries()
            return cuda_buffers.create(self._context, nbytes)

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
            export = foreign.export(obj, self._streams.side.ptr)
            ready = cupy.cuda.Event(disable_timing=True)
            check(self.calls.record(ready.ptr, export.stream))
            self._streams.wait_for(ready.ptr)
            return cuda_buffers.AdoptedArray(export, self._context, ready)

    def offset(self, buffer: Buffer, nbytes: int) -> Buffer:
        return buffer.shifted(nbytes)

    def pin(self, array: Array) -> bool:
        return self._pins.add(array)

    def unpin(self, array: Array) -> None:
        self._pins.remove(array)

    def follow(self, lane: Lane, fences: Sequence[Fence], priority: int) -> None:
        self._streams.follow(lane, cast(Sequence[Timer], fences))

    def flush(self) -> None:
        """Each call has enqueued its work."""

    def copy(self, source: Array | Window, target: Array | Window, lane: Lane) -> Fence:
        streams, stream = self._streams, self._streams.current[lane].ptr
        source, target, scatter = stage(source, target)
        with self._context:
            if may_block := bool(scatter) or _is_pageable(source) or _is_pageable(target):
                streams.hold_back(lane)
            if scatter:
                began = now()
                cuda_buffers.copy_and_wait(source, target, self._context, stream)
                scatter()
                return Ended(began, now())
            cuda_buffers.prepare_copy(source, target, self._context, stream)
            timer = streams.begin(lane)
            timer.keep = (source, target)
            cuda_buffers.enqueue_copy(source, target, stream, may_block=may_block)
            return streams.end(timer)

    def copy_now(self, source: Array | Window, target: Array | Window) -> None:
        side = self._streams.side
        if isinstance(target, np.ndarray) and is_scattered(cast(Window, source), target):
            cuda_buffers.gather(cast(Window, source), target, self._context, side.cupy)
        else:
            cuda_buffers.copy_and_wait(source, target, self._context, side.ptr)

    def launch(self, kernel: Kernel, args: Sequence[object], geometry: Geometry) -> Fence:
        if args and isinstance(verdict := args[-1], Verdict):
            return self._launch_judged(kernel, args[:-1], geometry, verdict)
        sizes, stream = (
            (*dimensions(geometry), geometry.shared),
            self._streams.current[Lane.KERNELS],
        )
        with self._context:
            values = [
                _as_bytes(np.uintp(stream.scratch()) if type(a) is Scratch else a) for a in args
            ]
            timer = self._streams.begin(Lane.KERNELS)
            libcuda.launch(kernel.function, sizes, timer.stream.ptr, values)
            return self._streams.end(timer)

    def _launch_judged(
        self, kernel: Kernel, args: Sequence[object], geometry: Geometry, verdict: Verdict
    ) -> Fence:
        with self._context:
            number = cuda_buffers.new_verdict()
        timer = cast(Timer, self.launch(kernel, [*args, np.uintp(number.ctypes.data)], geometry))
        timer.rest = lambda: verdict.judge(int(number[0]))
        return timer

    def call(
        self, function: Callable[..., Rest], windows: Sequence[Window], *, in_turn: bool = False
    ) -> Fence:
        streams = self._streams
        stream = streams.current[Lane.KERNELS].cupy
        # `Stream.use` would not last: CuPy's own `with` blocks end on the default stream.
        with self._calling, stream:
            if in_turn:
                streams.take_turn()
            timer = streams.begin(Lane.KERNELS) if streams.times_calls else None
            try:
                rest = function(*map(cuda_buffers.as_array, windows))
            except BaseException:
                # What it enqueued before it raised must not outlive the task.
                stream.synchronize()
                raise
            if not (timer or rest):
                return UNTIMED
            timer = timer or streams.begin(Lane.KERNELS)
            timer.rest = rest
            return streams.end(timer)

    def open_port(self) -> CudaPort:
        self._calling = (
            contextlib.nullcontext()
        )  # Only the port's thread calls, and it stays inside.
        return CudaPort(self._context, self._streams, self._pool.share(), self._most_cached)

    def flush_prints(self) -> None:
        with self._context:
            self._streams.idle.cupy.synchronize()

    def close(self) -> None:
        self._pins.close()
        self._streams.drain()
        self._pool.close()
        self._streams.close()


def _is_pageable(end: Array | Window) -> bool:
    return not isinstance(end, Window) and libcuda.device_of(end.ctypes.data) is None


def _as_bytes(arg: Any) -> bytes:
    return arg.tobytes() if isinstance(arg, np.generic) else struct.pack("P", arg.address)
