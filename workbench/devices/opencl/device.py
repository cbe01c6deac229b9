"""OpenCL devices, through PyOpenCL."""

import contextlib
import ctypes
import re
import sys
import threading
import warnings
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pyopencl as cl

from workbench.devices import caches, cpu
from workbench.devices.base import (
    SOURCE_NAME,
    BuildError,
    Device,
    DeviceError,
    Kernel,
    Problem,
    numbered,
)
from workbench.devices.cuda import nvml
from workbench.devices.launch_limits import LaunchLimits
from workbench.devices.opencl import pocl
from workbench.devices.opencl.clock import nanoseconds_per_tick
from workbench.devices.opencl.driver import OpenCLDriver
from workbench.devices.opencl.native_lock import NativeLock
from workbench.devices.opencl.signals import handlers_kept

_TYPES = {
    "gpu": cl.device_type.GPU,
    "cpu": cl.device_type.CPU,
    "accelerator": cl.device_type.ACCELERATOR,
}
_POCL = "Portable Computing"
_UUID = 0x106A
_INSTALL = (
    "Install your GPU's OpenCL driver, or `pip install pocl-binary-distribution` for the CPU."
)


def detect(cpu_threads: int) -> tuple[list[Device], list[Problem]]:
    devices: list[OpenCLDevice] = []
    problems = []
    with pocl.thread_limit(cpu_threads), handlers_kept():
        try:
            platforms = cl.get_platforms()
        except cl.Error as error:
            cause = f"No OpenCL driver is installed ({error})."
            return [], [Problem("opencl", cause, _INSTALL, ordinary=True)]
        for platform in platforms:
            try:
                found = _devices_of(platform)
            except cl.Error as error:
                problems.append(_problem_with(platform, error))
                continue
            if _POCL in platform.name and (problem := pocl.provide_linker()):
                problems.append(problem)
            else:
                devices += found
    unique: dict[str, OpenCLDevice] = {}
    for device in sorted(devices, key=lambda device: device.cores > 0):
        first = unique.setdefault(device.identity, device)
        device.name = f"opencl:{list(unique).index(device.identity)}"
        first.listings.append(device)
    if not unique and not problems:
        problems.append(
            Problem("opencl", "No OpenCL driver lists a device.", _INSTALL, ordinary=True)
        )
    return list(unique.values()), problems


def _problem_with(platform: Any, error: Exception) -> Problem:
    failure, remedy = f"does not work ({error})", "Reinstall it, or remove it."
    try:
        if _POCL in platform.name:  # It lists no device unless it can make its cache.
            caches.require_room(pocl.CACHE)
    except DeviceError as refusal:
        failure, remedy = refusal.args
    return Problem("opencl", f"The OpenCL driver {platform.name!r} {failure}.", remedy)


def _devices_of(platform: Any) -> list["OpenCLDevice"]:
    # Devices with memory of their own get a context each. In a shared one, a copy would move all
    # of the target's buffer to the source's device and back, under the target's other copies.
    devices = platform.get_devices()
    shared = Context([device for device in devices if _uses_host_memory(device)])
    return [
        OpenCLDevice(device, shared if device in shared.devices else Context([device]))
        for device in devices
    ]


def _uses_host_memory(device: Any) -> bool:
    with contextlib.suppress(cl.Error):  # OpenCL 2.0 deprecates the question.
        return bool(device.host_unified_memory)
    return False


def _identity(device: Any) -> str:
    if device.type & cl.device_type.CPU:
        return "cpu"
    # Addresses are not comparable between drivers, least of all in a virtual machine.
    namesakes = [other for other in device.platform.get_devices() if other.name == device.name]
    return f"{device.name.strip()} #{namesakes.index(device)}"


def _uuid(device: Any) -> str:
    if device.type & cl.device_type.CPU or "cl_khr_device_uuid" not in device.extensions:
        return ""
    # PyOpenCL does not know the question. It may bring its own loader, which its extension has.
    ask, answer = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo, ctypes.create_string_buffer(16)
    failed = ask(ctypes.c_void_p(device.int_ptr), _UUID, ctypes.c_size_t(len(answer)), answer, None)
    return "" if failed else answer.raw.hex()


class Context:
    """Devices that can use each other's buffers. OpenCL's context is made at its first use."""

    def __init__(self, devices: list[Any]) -> None:
        self.devices = devices
        self._handle: Any = None
        self.building = threading.RLock()
        # A kernel holds its arguments until it is enqueued, and runtimes share kernels. Python's
        # threads take both locks, and the engine's feeder takes the second.
        self.launching, self.native = threading.Lock(), NativeLock()

    @property
    def handle(self) -> Any:
        with self.building:
            self._handle = self._handle or cl.Context(self.devices)
            return self._handle


class OpenCLDevice:
    kind = "opencl"
    workers, chains = 1, False
    perishable, kin = False, ""

    def __init__(self, device: Any, context: Context) -> None:
        self._device, self._context = device, context
        self._kernels: dict[tuple[str, ...], Kernel] = {}
        self._limits: dict[int, LaunchLimits] = {}
        self._drivers: weakref.WeakSet[OpenCLDriver] = weakref.WeakSet()
        self.name = "opencl"
        self.hardware: str = device.name.strip()
        self.capacity: int = device.global_mem_size
        self.largest_buffer: int = device.max_mem_alloc_size
        self.doubles = "cl_khr_fp64" in device.extensions
        self.cores: int = device.max_compute_units if device.type & cl.device_type.CPU else 0
        self.identity, self.uuid = _identity(device), _uuid(device)
        platform = device.platform.name.strip()
        self._is_pocl = _POCL in platform
        self._options = ["-w", *pocl.name_processor(device)]
        self._names = [self.hardware, device.vendor.strip(), platform]
        self._names += ["PoCL"] if self._is_pocl else []
        types = [name for name, bit in _TYPES.items() if device.type & bit]
        self.description = ", ".join([*types, *self._names])
        # The same hardware as each platform lists it, if this is the first of them.
        self.listings: list[OpenCLDevice] = []

    @property
    def installation(self) -> str:
        driver = self._device.platform.version, self._device.driver_version, sys.prefix
        return repr((self.identity, self.description, *driver, self._is_pocl and pocl.toolchain()))

    @cached_property
    def _tick(self) -> float:
        return nanoseconds_per_tick(self._context.handle, self._device)

    def answering(self, text: str) -> Device | None:
        return next((device for device in (self, *self.listings) if device._answers(text)), None)

    def _answers(self, text: str) -> bool:
        if text in _TYPES:
            return bool(self._device.type & _TYPES[text])
        return any(text in name.lower() for name in self._names)

    def free_bytes(self) -> int:
        known = [self.capacity - sum(driver.pool.held_bytes for driver in self._drivers)]
        extensions = self._device.extensions
        with contextlib.suppress(cl.Error):
            if self.cores or _uses_host_memory(self._device):
                known.append(cpu.available_bytes())
            elif "cl_amd_device_attribute_query" in extensions:
                known.append(self._device.global_free_memory_amd[0] * 1024)
            elif "cl_nv_device_attribute_query" in extensions:
                free = nvml.free_bytes(self.hardware, self._device.pci_bus_id_nv)
                known += [] if free is None else [free]
        return max(min(known), 0)

    def check_cache(self, *, for_launch: bool = False) -> None:
        if self._is_pocl:  # Other drivers do without, but PoCL's LLVM ends the process.
            caches.require_room(pocl.CACHE, for_launch=for_launch)

    def reaches(self, other: Device) -> bool:
        return isinstance(other, OpenCLDevice) and other._context is self._context

    def compile(self, source: str, name: str, options: Sequence[str] = ()) -> Kernel:
        key = (source, name, *options)
        with self._context.building:
            if key not in self._kernels:
                kernel = self._build(source, name, options)
                # Once it has arguments, its local memory would count theirs too.
                self._limits[kernel.int_ptr] = self._measure(kernel)
                self._kernels[key] = kernel
            return self._kernels[key]

    def launch_limits(self, kernel: Kernel) -> LaunchLimits:
        return self._limits[kernel.int_ptr]

    def _measure(self, kernel: Kernel) -> LaunchLimits:
        device, info = self._device, cl.kernel_work_group_info
        threads, static, required = (
            kernel.get_work_group_info(question, device)
            for question in (
                info.WORK_GROUP_SIZE,
                info.LOCAL_MEM_SIZE,
                info.COMPILE_WORK_GROUP_SIZE,
            )
        )
        if "cl_nv_device_attribute_query" in device.extensions:
            threads = device.max_work_group_size  # NVIDIA says 256 of kernels that take more.
        return LaunchLimits(
            *(threads, tuple(device.max_work_item_sizes), device.local_mem_size, static),
            required=tuple(required) if any(required) else (),
        )

    def _build(self, source: str, name: str, options: Sequence[str]) -> Kernel:
        self.check_cache()
        try:
            program = cl.Program(self._context.handle, numbered(source))
            # Those of the compiler and of PyOpenCL's cache would go where nobody looks for them.
            with warnings.catch_warnings(action="ignore", category=UserWarning), handlers_kept():
                return cl.Kernel(program.build([*self._options, *options], [self._device]), name)
        except cl.Error as error:
            # NVIDIA's compiler takes no notice of `#line`, and counts it as a line.
            log = re.sub(
                r"<kernel>:(\d+)", lambda at: f"{SOURCE_NAME}:{max(int(at[1]) - 1, 1)}", str(error)
            )
            raise BuildError(log) from None

    def open(self, limit: int | None = None, wake: object = None) -> OpenCLDriver:
        shared = self._context
        locks = shared.launching, shared.native
        driver = OpenCLDriver(self._device, shared.handle, *locks, limit, self._tick)
        self._drivers.add(driver)
        return driver
