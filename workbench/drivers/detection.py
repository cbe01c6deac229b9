"""Finding the devices, and choosing those that a runtime uses."""

import ctypes
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from workbench import forks
from workbench.drivers import pocl
from workbench.drivers.base import Device, Problem
from workbench.drivers.cpu import usable_cores
from workbench.drivers.faults import fault_of
from workbench.errors import NoWorkerError
from workbench.files import is_writable, redirect_cache, users_caches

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


def _detect_cuda() -> tuple[list[Device], list[Problem]]:
    version = cuda_driver_version()
    if version is None:
        remedy = "With an NVIDIA GPU, install its driver and then the `cuda13` or `cuda12` extra."
        return [], [Problem("cuda", "No NVIDIA driver is installed.", remedy)]
    home = Path(os.path.expanduser("~"))  # noqa: PTH111  Unlike pathlib's, it never raises.
    usual = home / ".cupy" / "kernel_cache" if home.is_absolute() else None
    redirect_cache("CUPY_CACHE_DIR", usual, "cupy")
    try:
        from workbench.drivers import cuda
    except Exception as error:
        package = f"cupy-cuda{min(max(version, 12), 13)}x[ctk]"
        return [], [_import_problem("cuda", "CuPy", package, error)]
    return cuda.detect()


def _detect_opencl(cpus: int | None) -> tuple[list[Device], list[Problem]]:
    redirect_cache("POCL_CACHE_DIR", users_caches("pocl/kcache"), "pocl")
    if not is_writable(users_caches("pytools")) or not is_writable(users_caches("pyopencl")):
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    try:
        from workbench.drivers import opencl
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


def choose(wanted: Sequence[str] | None, cpus: int | None = None) -> list[Device]:
    """Return the devices for `Runtime(devices=wanted)`, each piece of hardware once."""
    chosen: dict[str, Device] = {}
    for name in KINDS if wanted is None else [wanted] if isinstance(wanted, str) else wanted:
        kind = str(name).partition(":")[0]
        if kind == "cpu":
            continue
        if kind not in KINDS:
            raise ValueError(
                f"devices= has {name!r}. Give kinds ('cuda', 'opencl'), names ('cuda:0'), types "
                "('opencl:gpu') or part of a maker's or a device's name ('opencl:nvidia')."
            )
        devices, problems = detect(kind, cpus)
        matching = devices if name == kind else _matching(devices, name)
        if wanted is not None and not matching:
            present = ", ".join(f"{device.name} ({device.description})" for device in devices)
            why = [f"There is only {present}."] * bool(devices) + list(map(str, problems))
            raise NoWorkerError(f"This machine has no device {name!r}. {' '.join(why)}")
        # A CPU device would only take cores from the CPU workers that feed a GPU.
        has_gpu = any(
            not device.cores for device in (*matching, *(chosen.values() if wanted is None else ()))
        )
        for device in matching:
            if name != kind or not (device.cores and has_gpu):
                chosen.setdefault(device.identity, device)
    return _working(list(chosen.values()), are_needed=cpus == 0)


def _working(devices: list[Device], *, are_needed: bool) -> list[Device]:
    faults = {device.name: fault for device in devices if (fault := fault_of(device))}
    if faults and are_needed and len(faults) == len(devices):
        raise NoWorkerError(" ".join(map(str, faults.values())))
    for fault in faults.values():
        warnings.warn(f"The runtime leaves a device out. {fault}", RuntimeWarning, stacklevel=4)
    return [device for device in devices if device.name not in faults]


def _matching(devices: list[Device], name: str) -> list[Device]:
    text = name.partition(":")[2].strip().lower()
    # A short number is an index. A long one is a model, as in "opencl:4090".
    if not text or (text.isdigit() and len(text) < 3):
        return [device for device in devices if device.name == name]
    return [found for device in devices if (found := device.answering(text))]
