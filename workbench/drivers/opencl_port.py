"""An OpenCL queue as the express path uses it."""

import contextlib
import ctypes
import operator
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from workbench.drivers.base import Buffer, Geometry, Kernel
from workbench.drivers.ports import Launching, addresses
from workbench.engine.express_records import OpenCLQueue


def _python_api(name: str, returns: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


_new_lock = _python_api("PyThread_allocate_lock", ctypes.c_void_p)
_free_lock = _python_api("PyThread_free_lock", None, ctypes.c_void_p)
_acquire = _python_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
# It ignores what `__exit__` is given.
_release = _python_api("PyThread_release_lock", None, ctypes.c_void_p, *[ctypes.py_object] * 3)


class NativeLock:
    """A lock that compiled code can take too.

    Python keeps the GIL while it waits, so its threads must first exclude each other.
    """

    def __init__(self) -> None:
        self.address: int = _new_lock()
        self._enter, self._exit = (
            partial(_acquire, self.address, 1),
            partial(_release, self.address),
        )
        weakref.finalize(self, _free_lock, self.address).atexit = False

    if TYPE_CHECKING:

        def __enter__(self) -> object: ...

        def __exit__(self, *exception: object) -> None: ...

    else:  # These run no Python, in which Ctrl-C could leave the lock held.
        __enter__ = property(operator.attrgetter("_enter"))
        __exit__ = property(operator.attrgetter("_exit"))


class OpenCLPort:
    context = contextlib.nullcontext()

    def __init__(
        self,
        library: str,
        queue: Any,
        lock: NativeLock,
        explain: Callable[[int], Exception],
        tick: float,
    ) -> None:
        self._kept, self.explain, self._tick = (queue, lock), explain, tick
        functions = addresses(
            ctypes.CDLL(library),
            set_argument="clSetKernelArg",
            launch="clEnqueueNDRangeKernel",
            flush="clFlush",
            event_info="clGetEventInfo",
            profiling_info="clGetEventProfilingInfo",
            release_event="clReleaseEvent",
        )
        self.record = OpenCLQueue.new(queue=queue.int_ptr, lock=lock.address, **functions)

    def describe(self, kernel: Kernel, geometry: Geometry) -> Launching | None:
        if self._tick != 1:  # The engine takes a device's times for nanoseconds.
            return None
        block = geometry.block or [0] * len(geometry.threads)
        return Launching(kernel.int_ptr, global_size(geometry), block)

    def address(self, buffer: Buffer) -> int:
        return int(buffer.int_ptr)


def global_size(geometry: Geometry) -> tuple[int, ...]:
    if not geometry.block:
        return geometry.threads
    pairs = zip(geometry.threads, geometry.block, strict=True)
    return tuple(-(-count // size) * size for count, size in pairs)
