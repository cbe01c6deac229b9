"""What the benchmarks of a CUDA device share."""

import contextlib
import importlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import workbench as wb
from benchmarks.method import Absent, Settings
from workbench.basics.units import format_bytes
from workbench.devices import cpu
from workbench.devices.detection import detect
from workbench.modes import Array


def cupy() -> Any:
    return importlib.import_module("cupy")


def is_present() -> bool:
    return bool(detect("cuda")[0])


def require(*, on_device: int, on_host: int) -> None:
    """Raise `Absent` unless there is a CUDA device, and this many bytes are free."""
    devices, _ = detect("cuda")
    if not devices:
        raise Absent("there is no CUDA device; `workbench devices` says why")
    cupy().get_default_memory_pool().free_all_blocks()
    if devices[0].free_bytes() < on_device or cpu.available_bytes() < on_host:
        sizes = map(format_bytes, (on_device, on_host))
        raise Absent("it needs {} on the GPU and {} on the host".format(*sizes))


def runtime(settings: Settings, memory_limit: int | None = None) -> wb.Runtime:
    return wb.Runtime(cpus=settings.workers, devices=["cuda:0"], memory_limit=memory_limit)


def pinned_array(shape: tuple[int, int]) -> Array:
    """Unlike `cupyx.empty_pinned`, this gives its memory back when it is dropped."""
    nbytes = 8 * shape[0] * shape[1]
    memory = cupy().cuda.PinnedMemoryPointer(cupy().cuda.PinnedMemory(nbytes), 0)
    return np.frombuffer(memory, np.float64).reshape(shape)


@contextlib.contextmanager
def pinned(array: Array) -> Iterator[None]:
    cupy().cuda.runtime.hostRegister(array.ctypes.data, array.nbytes, 0)
    try:
        yield
    finally:
        cupy().cuda.runtime.hostUnregister(array.ctypes.data)


def seconds(work: Callable[[], object]) -> float:
    """Time `work` from an idle device to an idle device."""
    synchronize = cupy().cuda.Device().synchronize
    synchronize()
    start = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - start
