"""The device. Making it costs nothing: its compiler is loaded for the first kernel."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from llvmlite import binding

from workbench.basics import forks
from workbench.devices import cpu, toolchain
from workbench.devices.base import Device, Driver, Kernel, Problem
from workbench.devices.emulated import LACK
from workbench.devices.launch_limits import LaunchLimits
from workbench.models.descriptions import EMULATED

if TYPE_CHECKING:
    from workbench.devices.emulated.compiling import EmulatedKernel

# An older one cannot read what the compiler writes.
_LLVM = 22


def is_lack(message: str) -> bool:
    """Say whether a source was refused for something that a GPU may well have."""
    return LACK in message


@functools.cache
def detect() -> tuple[list[Device], list[Problem]]:
    if not toolchain.executable():
        needed, remedy = "a compiler", f"{toolchain.INSTALL}."
    elif binding.llvm_version_info < (_LLVM,):
        needed, remedy = f"llvmlite with LLVM {_LLVM}", "Run `pip install --upgrade numba`."
    else:
        return [EmulatedDevice()], []
    cause = f"{EMULATED}, which runs CUDA C with no GPU, needs {needed}."
    return [], [Problem("cuda", cause, remedy, ordinary=True)]


class EmulatedDevice:
    kind, name = "cuda", EMULATED
    doubles, workers, chains, perishable = True, 1, False, False
    kin = uuid = installation = ""

    def __init__(self) -> None:
        self.hardware = self.description = self.identity = f"Emulated on {cpu.processor_name()}"
        self.cores = cpu.usable_cores()
        # The host needs the rest.
        self.capacity = self.largest_buffer = cpu.memory_bytes() // 2
        self._kernels: dict[tuple[str, ...], Kernel] = {}

    def answering(self, text: str) -> Device | None:
        return self if text in ("cpu", "emulated") else None

    def free_bytes(self) -> int:
        return self.capacity

    def check_cache(self, *, for_launch: bool = False) -> None:
        """The toolchain falls back on a temporary folder."""

    def reaches(self, other: Device) -> bool:
        return False

    def compile(self, source: str, name: str, options: Sequence[str] = ()) -> Kernel:
        with forks.importing:
            from workbench.devices.emulated.compiling import EmulatedKernel
        if (key := (source, name, *options)) not in self._kernels:
            self._kernels[key] = EmulatedKernel(source, name, options)
        return self._kernels[key]

    def launch_limits(self, kernel: "EmulatedKernel") -> LaunchLimits:
        return kernel.limits

    def open(self, limit: int | None = None, wake: object = None) -> Driver:
        with forks.importing:
            from workbench.devices.emulated.driver import EmulatedDriver
        return EmulatedDriver(self.cores)
