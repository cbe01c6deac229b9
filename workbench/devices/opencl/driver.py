"""One runtime's queues and memory on an OpenCL device."""

import ctypes
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from workbench.basics.clock import now
from workbench.basics.units import format_bytes
from workbench.devices import cpu
from workbench.devices.base import (
    SCRATCH_BYTES,
    Buffer,
    Driver,
    Ended,
    Fence,
    Kernel,
    Rest,
    Scratch,
    SharedMemory,
    Window,
)
from workbench.devices.launch_limits import Geometry
from workbench.devices.opencl.native_lock import NativeLock
from workbench.devices.opencl.port import OpenCLPort, global_size
from workbench.devices.opencl.verdicts import Judged
from workbench.devices.pool import Pool
from workbench.devices.ports import UNTIMED
from workbench.devices.rectangles import Rectangles, dense_strides, rectangles, stage
from workbench.devices.verdicts import Verdict
from workbench.engine.constants import Lane
from workbench.modes import Array

# Freed memory beyond this share of a GPU goes back, for other libraries and processes.
_CACHE_SHARE = 8
# A CPU device's memory is the host's, and cheap to get again.
_HOST_CACHE_BYTES = 64 * 2**20
# Asking what the host has left takes longer than making a smaller buffer.
_CHECKED_BYTES = 16 * 2**20
_NO_ROOM = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)


class _Events:
    """A fence on the first and last event of an operation."""

    def __init__(
        self, enqueued: int, tick: float, events: Sequence[Any], keep: object = None
    ) -> None:
        self._enqueued, self._tick = enqueued, tick
        # PyOpenCL waits for a copy when its event is dropped, so all are kept to the end.
        self._events = events
        self._keep = keep
        self.rest: Rest = None

    def poll(self) -> tuple[int, int] | None:
        status = self._events[-1].command_execution_status
        if status < 0:
            raise OpenCLPort.explain(status)
        if status != cl.command_execution_status.COMPLETE:
            return None
        if rest := self.rest:
            self.rest = None
            rest()
        first, last = self._events[0].profile, self._events[-1].profile
        # The device has a clock of its own. The moment of queueing is known on both.
        length = int(max(last.end - first.start, 0) * self._tick)
        delay = int(max(first.start - first.queued, 0) * self._tick)
        start = min(self._enqueued + delay, now() - length)
        return start, start + length


class OpenCLDriver(Driver):
    def __init__(
        self,
        device: Any,
        context: Any,
        launching: threading.Lock,
        native: NativeLock,
        limit: int | None,
        tick: float,
    ) -> None:
        """`tick` is the nanoseconds in a unit of the device's clock."""
        self._tick = tick
        self._port: OpenCLPort | None = None
        self._context, self._launching, self._native = context, launching, native
        self._on_host = bool(device.type & cl.device_type.CPU)
        self._capacity: int = device.global_mem_size
        # PoCL crashes when two threads enqueue on one buffer at once. A GPU's copies may block, so
        # they must not hold the lock.
        self._copying: tuple[Any, Any] = (
            (launching, native) if self._on_host else (nullcontext(),) * 2
        )
        timed = cl.command_queue_properties.PROFILING_ENABLE
        self._queues = {lane: cl.CommandQueue(context, device, timed) for lane in Lane}
        # All kernels go to one queue, so they can share this.
        self._scratch = cl.Buffer(context, cl.mem_flags.READ_WRITE, SCRATCH_BYTES)
        self._side_queue = cl.CommandQueue(context, device)
        self._idle_queue = cl.CommandQueue(context, device)
        self._most_cached = _HOST_CACHE_BYTES if self._on_host else self._capacity // _CACHE_SHARE
        self.pool = Pool(
            self._create,
            cl.Buffer.release,
            limit=limit,
            most_cached=self._most_cached,
            largest=device.max_mem_alloc_size,
        )

    def allocate(self, nbytes: int) -> Buffer:
        return self.pool.allocate(nbytes)

    def _create(self, nbytes: int) -> Buffer:
        """Make a buffer that has its memory. Left alone, drivers get that at its first use."""
        room = self._capacity - self.pool.held_bytes
        if self._on_host and nbytes >= _CHECKED_BYTES:
            # The host promises memory that it does not have, and later kills the process.
            room = min(room, cpu.available_bytes())
        if nbytes > room:
            raise MemoryError(f"{format_bytes(room)} is free")
        flags = cl.mem_flags.READ_WRITE
        try:
            if self._on_host:
                return cl.Buffer(self._context, flags | cl.mem_flags.ALLOC_HOST_PTR, nbytes)
            buffer = cl.Buffer(self._context, flags, nbytes)
            undefined = cl.mem_migration_flags.CONTENT_UNDEFINED
            cl.enqueue_migrate_mem_objects(self._idle_queue, [buffer], undefined).wait()
            return buffer
        except cl.Error as error:
            if error.code not in _NO_ROOM:
                raise
            raise MemoryError(str(error)) from None

    def free(self, buffer: Buffer) -> None:
        self.pool.free(buffer)

    def offset(self, buffer: Buffer, nbytes: int) -> Buffer:
        return buffer.get_sub_region(nbytes, buffer.size - nbytes)

    def copy(self, source: Array | Window, target: Array | Window, lane: Lane) -> Fence:
        return self._copy(source, target, self._queues[lane], wait=False)

    def copy_now(self, source: Array | Window, target: Array | Window) -> None:
        if 0 not in source.shape:
            self._copy(source, target, self._side_queue, wait=True)

    def _copy(
        self, source: Array | Window, target: Array | Window, queue: Any, *, wait: bool
    ) -> Fence:
        began = now()
        source, target, scatter = stage(source, target)
        plan = rectangles(source, target)
        with self._copying[0], self._copying[1]:
            enqueued = now()
            events = [_copy_rectangle(queue, source, target, plan, *pair) for pair in plan.offsets]
            queue.flush()
        if not (wait or scatter):
            return _Events(enqueued, self._tick, events, keep=(source, target))
        cl.wait_for_events(events)
        if scatter:
            scatter()
        return Ended(began, now())

    def launch(self, kernel: Kernel, args: Sequence[object], geometry: Geometry) -> Fence:
        queue, threads, block = self._queues[Lane.KERNELS], global_size(geometry), geometry.block
        if args and isinstance(args[-1], Verdict):
            judged = Judged(self._context, args[-1])
            fence = self.launch(kernel, [*args[:-1], judged.buffer], geometry)
            with self._copying[0], self._copying[1]:
                return judged.follow(fence, queue)
        with self._launching, self._native:
            for index, arg in enumerate(args):
                arg = self._scratch if isinstance(arg, Scratch) else arg
                arg = cl.LocalMemory(arg.nbytes) if isinstance(arg, SharedMemory) else arg
                kernel.set_arg(index, arg.tobytes() if isinstance(arg, np.void) else arg)
            enqueued = now()
            event = cl.enqueue_nd_range_kernel(queue, kernel, threads, block)
            queue.flush()
        return _Events(enqueued, self._tick, [event])

    def call(
        self, function: Callable[..., Rest], windows: Sequence[Window], *, in_turn: bool = False
    ) -> Fence:
        queue = self._queues[Lane.KERNELS]
        arrays = [self._as_array(window, queue) for window in windows]
        is_timed = self._port is None or self._port.times_calls
        with self._copying[0], self._copying[1]:
            enqueued, events = now(), [cl.enqueue_marker(queue)] if is_timed else []
            try:
                rest = function(*arrays)
            except BaseException:
                queue.finish()  # What it has enqueued must not outlive the task.
                raise
            if not (is_timed or rest):
                return UNTIMED
            fence = _Events(enqueued, self._tick, [*events, cl.enqueue_marker(queue)])
            queue.flush()
        fence.rest = rest
        return fence

    def _as_array(self, window: Window, queue: Any) -> Any:
        shape, dtype = window.shape, window.dtype
        # Checking these would take as long as an operation on the array.
        known = {"_size": math.prod(shape), "_context": self._context, "_queue": queue}
        strides = dense_strides(shape, dtype.itemsize)
        return cl.array.Array(
            None, shape, dtype, data=window.buffer, strides=strides, _fast=True, **known
        )

    def open_port(self) -> OpenCLPort:
        queues, on_host = [self._queues[lane] for lane in Lane], self._on_host
        self._port = OpenCLPort(
            queues,
            self._native,
            self._scratch,
            self.pool.share(),
            self._most_cached,
            self._tick,
            on_host,
        )
        return self._port

    def close(self) -> None:
        self._queues.clear()
        self._port = None
        self.pool.close()


def _copy_rectangle(
    queue: Any,
    source: Array | Window,
    target: Array | Window,
    plan: Rectangles,
    source_offset: int,
    target_offset: int,
) -> Any:
    def end(data: Array | Window, offset: int, pitch: int) -> tuple[Any, int, tuple[int, int]]:
        if isinstance(data, Window):
            row, column = divmod(data.offset + offset, pitch)
            return data.buffer, data.offset + offset, (column, row)
        span = ctypes.c_char * ((plan.rows - 1) * pitch + plan.width)
        return span.from_address(data.ctypes.data + offset), 0, (0, 0)

    origin, source_at, source_corner = end(source, source_offset, plan.source_pitch)
    destination, target_at, target_corner = end(target, target_offset, plan.target_pitch)
    options: dict[str, object]
    if isinstance(source, Window) and isinstance(target, Window):
        options = {"src_offset": source_at, "dst_offset": target_at, "byte_count": plan.width}
        sides = ("src", "dst")
    elif isinstance(source, Window):
        options, sides = {"src_offset": source_at}, ("buffer", "host")
    else:
        options, sides = {"dst_offset": target_at}, ("host", "buffer")
    if plan.rows > 1:
        options = {
            f"{sides[0]}_origin": source_corner,
            f"{sides[1]}_origin": target_corner,
            f"{sides[0]}_pitches": (plan.source_pitch,),
            f"{sides[1]}_pitches": (plan.target_pitch,),
            "region": (plan.width, plan.rows),
        }
    if "host" in sides:
        options["is_blocking"] = False
    return cl.enqueue_copy(queue, destination, origin, **options)
