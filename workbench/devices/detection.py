"""Finding the devices, and choosing those that a runtime uses."""

import ctypes
import os
import sys
import warnings
from collections.abc import Callable, Sequence

from workbench.basics import forks
from workbench.devices import caches
from workbench.devices.base import Device, Problem
from workbench.devices.cpu import usable_cores
from workbench.devices.emulated import device as emulated
from workbench.devices.opencl import pocl
from workbench.devices.trial import problem_of
from workbench.errors import NoWorkerError
from workbench.models.descriptions import EMULATED

KINDS = ("cuda", "opencl")

_found: dict[str, tuple[list[Device], list[Problem]]] = {}
# A forked child must not free its parent's devices, since that calls their driver.
_inherited: list[Device] = []


def cuda_driver_version() -> int | None:
    """Return the newest major version of CUDA that NVIDIA's driver supports, if it is there."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    return None if driver.cuDriverGetVersion(ctypes.byref(version)) else version.value // 1000


def detect(kind: str, cpus: int | None = None) -> tuple[list[Device], list[Problem]]:
    """Return the devices of one kind, and why there are not more. This loads their library.

    A CPU OpenCL driver starts its threads once, and is given half of the first `cpus` seen.
    """
    with forks.importing:
        if kind not in _found:
            _found[kind] = _detect_cuda() if kind == "cuda" else _detect_opencl(cpus)
        return _found[kind]


def has_no_gpu() -> bool:
    """Say whether CUDA has no device here, and not merely one that is out of order."""
    devices, problems = detect("cuda")
    return not devices and all(problem.ordinary for problem in problems)


def standby(wanted: Sequence[str] | None) -> Device | None:
    """Return `cuda:cpu` if `Runtime(devices=wanted)` may take it on when a call needs it."""
    names = KINDS if wanted is None else [wanted] if isinstance(wanted, str) else wanted
    has_cuda = any(name.partition(":")[0] == "cuda" for name in names)
    return next(iter(emulated.detect()[0]), None) if has_cuda else None


def _detect_cuda() -> tuple[list[Device], list[Problem]]:
    version = cuda_driver_version()
    if version is None:
        remedy = "With an NVIDIA GPU, install its driver and then the `cuda13` or `cuda12` extra."
        return [], [Problem("cuda", "No NVIDIA driver is installed.", remedy, ordinary=True)]
    caches.prepare("cuda")
    try:
        from workbench.devices.cuda import device as cuda
    except Exception as error:
        package = f"cupy-cuda{min(max(version, 12), 13)}x[ctk]"
        return [], [_import_problem("cuda", "CuPy", package, error)]
    return cuda.detect()


def _detect_opencl(cpus: int | None) -> tuple[list[Device], list[Problem]]:
    caches.prepare("opencl")
    try:
        from workbench.devices.opencl import device as opencl
    except Exception as error:
        return [], [_import_problem("opencl", "PyOpenCL", "pyopencl", error)]
    return opencl.detect(cpu_threads=max(1, (cpus or usable_cores()) // 2))


def _import_problem(kind: str, library: str, package: str, error: Exception) -> Problem:
    reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
    return Problem(
        kind, f"{library} cannot be imported ({reason}).", f"Run `pip install '{package}'`."
    )


def _leave_out_after_fork() -> None:
    """A driver's threads are not in the child, which would wait for them for ever."""
    started = {kind for kind, (devices, _) in _found.items() if devices}
    if "pyopencl" in sys.modules and pocl.is_loaded():
        started.add("opencl")
    for kind in started:
        _inherited.extend(_found.get(kind, ([], []))[0])
        name = "CUDA" if kind == "cuda" else "OpenCL"
        cause = f"This process is a fork of one that had started {name}, which cannot be inherited."
        _found[kind] = [], [Problem(kind, cause, forks.REMEDY)]


os.register_at_fork(after_in_child=_leave_out_after_fork)


def choose(
    wanted: Sequence[str] | None,
    cpus: int | None = None,
    report: Callable[[Problem], object] = lambda problem: None,
) -> list[Device]:
    """Return the working devices for `Runtime(devices=wanted)`, each piece of hardware once.

    `report` is told why there are not more.
    """
    chosen: dict[str, Device] = {}
    broken: dict[str, Problem] = {}
    for name in KINDS if wanted is None else [wanted] if isinstance(wanted, str) else wanted:
        kind = str(name).partition(":")[0]
        if kind == "cpu":
            continue
        if kind not in KINDS:
            raise ValueError(
                f"devices= has {name!r}. Give kinds ('cuda', 'opencl'), names ('cuda:0'), types "
                "('opencl:gpu') or part of a maker's or a device's name ('opencl:nvidia')."
            )
        devices, problems = emulated.detect() if name == EMULATED else detect(kind, cpus)
        if name == "cuda" and wanted is not None and has_no_gpu():
            devices, problems = emulated.detect()[0], problems + emulated.detect()[1]
        matching = devices if name == kind else _matching(devices, name)
        if wanted is not None and not matching:
            present = ", ".join(f"{device.name} ({device.description})" for device in devices)
            why = [f"There is only {present}."] * bool(devices) + list(map(str, problems))
            raise NoWorkerError(f"This machine has no device {name!r}. {' '.join(why)}")
        for problem in problems:
            if name == kind and not problem.ordinary:
                report(problem)
        for device in matching:  # The GPUs come first.
            # A CPU device would only take cores from the CPU workers that feed a GPU.
            others = chosen.values() if wanted is None else matching
            has_gpu = any(not other.cores and other.identity in chosen for other in others)
            if device.identity in chosen or (name == kind and device.cores and has_gpu):
                continue
            if device.name != EMULATED and (found := problem_of(device)):
                broken[device.name] = found
            else:
                chosen[device.identity] = device
    if broken and not chosen and cpus == 0:
        raise NoWorkerError(" ".join(map(str, broken.values())))
    for problem in broken.values():
        report(problem)
        warnings.warn(f"The runtime leaves a device out. {problem}", RuntimeWarning, stacklevel=3)
    return sorted(chosen.values(), key=lambda device: device.name == EMULATED)


def _matching(devices: list[Device], name: str) -> list[Device]:
    text = name.partition(":")[2].strip().lower()
    # A short number is an index. A long one is a model, as in "opencl:4090".
    if not text or (text.isdigit() and len(text) < 3):
        return [device for device in devices if device.name == name]
    return [found for device in devices if (found := device.answering(text))]
