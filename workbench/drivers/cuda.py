"""CUDA devices, through CuPy."""

from collections.abc import Sequence

import cupy
from cupy.cuda import runtime

from workbench.drivers import build_options, libcuda
from workbench.drivers.base import BuildError, Device, Kernel, Problem, numbered
from workbench.drivers.cuda_driver import CudaDriver


def detect() -> tuple[list[Device], list[Problem]]:
    try:
        cupy.cuda.nvrtc.getVersion()
        count = runtime.getDeviceCount()
    except Exception as error:  # CuPy has many ways to say that a library or the driver is amiss.
        cause = f"CuPy cannot use CUDA ({str(error).strip().splitlines()[0]})."
        remedy = "Check `nvidia-smi`, and install the `cuda12` or `cuda13` extra that matches it."
        return [], [Problem("cuda", cause, remedy)]
    return [CudaDevice(index) for index in range(count)], []


class CudaDevice:
    kind = "cuda"
    doubles = True
    cores, workers, chains = 0, 1, True
    perishable, kin = False, ""

    def __init__(self, index: int) -> None:
        properties = runtime.getDeviceProperties(index)
        self.index = index
        self.name = f"cuda:{index}"
        self.hardware: str = properties["name"].decode()
        self.description = self.hardware
        self.capacity: int = properties["totalGlobalMem"]
        self.largest_buffer = self.capacity
        self.largest_block: int = properties["maxThreadsPerBlock"]
        namesakes = [runtime.getDeviceProperties(i)["name"] for i in range(index)]
        self.identity = f"{self.hardware} #{namesakes.count(properties['name'])}"
        self._kernels: dict[tuple[str, ...], Kernel] = {}

    def answering(self, text: str) -> Device | None:
        return self if text == "gpu" or text in self.hardware.lower() else None

    def free_bytes(self) -> int:
        with libcuda.context(self.index):
            return int(runtime.memGetInfo()[0])

    def fault(self) -> str | None:
        """Return the error that has ended its context, if one has."""
        return libcuda.context(self.index).fault()

    def reaches(self, other: Device) -> bool:
        return isinstance(other, CudaDevice)

    def compile(self, source: str, name: str, options: Sequence[str] = ()) -> Kernel:
        key = (source, name, *options)
        if key not in self._kernels:
            words, macros = build_options.split(options)
            if not any(word.startswith(("-std", "--std")) for word in words):
                words.append("--std=c++17")
            with libcuda.context(self.index):
                kernel = cupy.RawKernel(macros + numbered(source), name, tuple(words))
                try:
                    kernel.compile()
                except (
                    cupy.cuda.compiler.CompileException,
                    cupy.cuda.driver.CUDADriverError,
                ) as error:
                    raise BuildError(str(error)) from None
                self._kernels[key] = (kernel, kernel.kernel.ptr)
        return self._kernels[key]

    def open(self, limit: int | None = None, wake: object = None) -> CudaDriver:
        return CudaDriver(self.index, self.capacity, limit)
