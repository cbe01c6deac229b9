"""CUDA devices, through CuPy."""

import os
from collections.abc import Sequence

import cupy
from cupy.cuda import runtime

from workbench.devices import caches
from workbench.devices.base import BuildError, Device, Kernel, Problem, numbered
from workbench.devices.cuda import libcuda
from workbench.devices.cuda.driver import CudaDriver, CudaKernel
from workbench.devices.launch_limits import LaunchLimits


def detect() -> tuple[list[Device], list[Problem]]:
    try:
        cupy.cuda.nvrtc.getVersion()
        return [CudaDevice(index) for index in range(runtime.getDeviceCount())], []
    except Exception as error:  # CuPy has many ways to say that a library or the driver is amiss.
        cause = f"CuPy cannot use CUDA ({str(error).strip().splitlines()[0]})."
        remedy = "Check `nvidia-smi`, and install the `cuda12` or `cuda13` extra that matches it."
        return [], [Problem("cuda", cause, remedy)]


class CudaDevice:
    kind = "cuda"
    doubles = True
    cores, workers, chains = 0, 1, True
    perishable, kin, installation = False, "", ""

    def __init__(self, index: int) -> None:
        properties = runtime.getDeviceProperties(index)
        self.index = index
        self.name = f"cuda:{index}"
        self.hardware: str = properties["name"].decode()
        self.description = self.hardware
        self.capacity: int = properties["totalGlobalMem"]
        self.largest_buffer = self.capacity
        namesakes = [runtime.getDeviceProperties(i)["name"] for i in range(index)]
        self.identity = f"{self.hardware} #{namesakes.count(properties['name'])}"
        self.uuid = libcuda.uuid_of(index)
        self._kernels: dict[tuple[str, ...], Kernel] = {}

    def answering(self, text: str) -> Device | None:
        return self if text == "gpu" or text in self.hardware.lower() else None

    def free_bytes(self) -> int:
        with libcuda.context(self.index):
            return int(runtime.memGetInfo()[0])

    def fault(self) -> str | None:
        """Return the error that has ended its context, if one has."""
        try:
            context = libcuda.context(self.index)
        except RuntimeError:  # It has never had one, and its trial will say why.
            return None
        return context.fault()

    def check_cache(self, *, for_launch: bool = False) -> None:
        if not for_launch and os.environ.get("CUPY_CACHE_IN_MEMORY") != "1":
            caches.require_room("CUPY_CACHE_DIR")

    def reaches(self, other: Device) -> bool:
        return isinstance(other, CudaDevice)

    def compile(self, source: str, name: str, options: Sequence[str] = ()) -> Kernel:
        key = (source, name, *options)
        if key not in self._kernels:
            self.check_cache()
            words = list(options)
            if not any(word.startswith(("-std", "--std")) for word in words):
                words.append("--std=c++17")
            with libcuda.context(self.index):
                kernel = cupy.RawKernel(numbered(source), name, tuple(words))
                try:
                    kernel.compile()
                except (
                    cupy.cuda.compiler.CompileException,
                    cupy.cuda.driver.CUDADriverError,
                ) as error:
                    raise BuildError(str(error)) from None
                threads, static = kernel.max_threads_per_block, kernel.shared_size_bytes
                limits = libcuda.launch_limits(self.index, threads, static)
                # This is only a permission, so it is given once for every launch on every path.
                if limits.shared > libcuda.PLAIN_SHARED_BYTES:
                    kernel.max_dynamic_shared_size_bytes = limits.shared - static
                self._kernels[key] = CudaKernel(kernel.kernel.ptr, limits, kernel)
        return self._kernels[key]

    def launch_limits(self, kernel: CudaKernel) -> LaunchLimits:
        return kernel.limits

    def open(self, limit: int | None = None, wake: object = None) -> CudaDriver:
        return CudaDriver(self.index, self.capacity, limit)
