"""An OpenCL device as the engine's own threads use it."""

import contextlib
import ctypes
from collections.abc import Callable, Sequence
from typing import Any, Self

import pyopencl as cl

from workbench.devices.base import Buffer, Kernel
from workbench.devices.launch_limits import Geometry
from workbench.devices.opencl.native_lock import NativeLock
from workbench.devices.ports import Launching, calls_of, new_port
from workbench.engine.constants import MOST_LAUNCHED
from workbench.engine.language.primitives import WORD
from workbench.engine.loops.ports import OpenCLCalls, Stager


class OpenCLPort:
    context = contextlib.nullcontext()
    # Whether the Python that is being called needs a fence of its own.
    times_calls = True

    def __init__(
        self,
        queues: Sequence[Any],
        lock: NativeLock,
        scratch: Buffer,
        create: Callable[[int], Buffer],
        most_spare_bytes: int,
        tick: float,
        is_on_host: bool,
    ) -> None:
        self._create, self.most_spare_bytes = create, most_spare_bytes
        self.stagers: Sequence[Stager] = ()
        # PyOpenCL may bring a loader of its own, which is then found through its extension.
        self._library = ctypes.CDLL(cl._cl.__file__)
        calls, words = calls_of(OpenCLCalls, self._library), (ctypes.c_int64 * MOST_LAUNCHED)()
        verdict = cl.Buffer(queues[0].context, cl.mem_flags.READ_WRITE, WORD)
        self._kept = queues, lock, calls, words, verdict, scratch
        self.record = new_port(
            [(queue.int_ptr, -1) for queue in queues],
            [],
            range(start := ctypes.addressof(words), start + ctypes.sizeof(words), WORD),
            verdict_buffer=verdict.int_ptr,
            opencl=calls,
            context=queues[0].context.int_ptr,
            lock=lock.address,
            # Another device's buffers get their memory only at their first use, unless made to.
            buffer_flags=(cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR) * is_on_host,
            tick=tick,
        )
        for stream in self.record.streams:
            stream.scratch = scratch.int_ptr

    def connect(self, peer: Self) -> None:
        """They share a context."""

    def describe(self, kernel: Kernel, geometry: Geometry) -> Launching:
        block = geometry.block or [0] * len(geometry.threads)
        return Launching(kernel.int_ptr, global_size(geometry), block)

    def provide_scratch(self) -> None:
        """They have it from the start."""

    def create(self, nbytes: int) -> int:
        buffer = self._create(nbytes)
        self._library.clRetainMemObject(ctypes.c_void_p(buffer.int_ptr))
        return int(buffer.int_ptr)

    def wrap(self, address: int, nbytes: int) -> Buffer:
        return cl.Buffer.from_int_ptr(address)

    def use(self, stream: int, *, is_timed: bool) -> None:
        """Whatever needs Python goes to the kernels' queue."""
        self.times_calls = is_timed

    @staticmethod
    def explain(status: int) -> Exception:
        return RuntimeError(f"the OpenCL driver reported {cl.status_code.to_string(status, '%d')}")

    def close(self) -> None:
        del self._kept


def global_size(geometry: Geometry) -> tuple[int, ...]:
    if not geometry.block:
        return geometry.threads
    pairs = zip(geometry.threads, geometry.block, strict=True)
    return tuple(-(-count // size) * size for count, size in pairs)
