"""Finding out whether a device works, by running a small kernel on it.

That is done once in each process, and takes some 40 ms on PoCL. An OpenCL driver may answer with
`abort()`, as PoCL does when it cannot link or load a kernel. So the first trial of a driver is made
in a child process, which takes over a second, and a file in the cache records that it went well.
"""

import contextlib
import functools
import hashlib
import os
import subprocess
import sys
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from workbench.basics.files import writable_cache_folder
from workbench.devices.base import Device, DeviceError, Kernel, Problem, Window
from workbench.devices.faults import RESTART, fault_of
from workbench.devices.launch_limits import Geometry
from workbench.devices.synchronous import SynchronousDriver

_ANSWER = 42
_SOURCES = {
    "cuda": f'extern "C" __global__ void trial(int* y) {{ y[0] = {_ANSWER}; }}',
    "opencl": f"__kernel void trial(__global int* y) {{ y[0] = {_ANSWER}; }}",
}
_REPAIRS = {
    "cuda": "Update NVIDIA's driver, or install the `cuda12` or `cuda13` extra that matches the "
    "version in `nvidia-smi`.",
    "opencl": "Update or reinstall its OpenCL driver. conda-forge's `pocl` is one for any CPU.",
}
_RELEASE = (
    "Another process may have filled it or reserved it. End that process, which `nvidia-smi` or "
    "your GPU's own tool shows, and start a new runtime."
)
_CHILD = """
import sys
from workbench.devices import detection
from workbench.devices import trial
for device in detection.detect("opencl")[0]:
    for listing in device.listings:
        if listing.installation == sys.argv[1]:
            trial.run_as_child(listing)
"""
_CHILD_SECONDS = 120

_passed = weakref.WeakSet[Device]()


def problem_of(device: Device) -> Problem | None:
    """Return why a device of this process cannot be used now, if it cannot."""
    if stopped := _stopped(device):
        return stopped
    try:
        device.check_cache()
        if device not in _passed:
            if device.installation and (ending := _ending_of_child(device.installation)):
                raise DeviceError(f"crashes on a trial kernel ({ending})", _remedy(device, ending))
            _run(device)
            _passed.add(device)
    except DeviceError as error:
        return error.problem(device)
    return None


def build_problem_of(device: Device) -> Problem | None:
    """After a build has failed, return why any other would fail too, if it would."""
    try:
        _build(device, f"// {uuid.uuid4()}")  # A source that the device has not yet built.
    except DeviceError as error:
        return _stopped(device) or error.problem(device)
    return None


def _stopped(device: Device) -> Problem | None:
    fault = fault_of(device)
    return Problem(device.kind, str(fault).removesuffix(f" {RESTART}"), RESTART) if fault else None


def _build(device: Device, comment: str = "") -> Kernel:
    kind = device.kind.rpartition("/")[2]
    with _step("cannot build a trial kernel", _REPAIRS[kind]):
        return device.compile(f"{_SOURCES[kind]} {comment}", "trial")


def _run(device: Device) -> None:
    answer = np.zeros(1, np.int32)
    with contextlib.ExitStack() as cleanup:
        with _step("gives no context or no memory", _RELEASE):
            driver = SynchronousDriver(device.open())
            cleanup.callback(_close, driver)
            buffer = driver.allocate(answer.nbytes)
        kernel = _build(device)
        with _step("cannot run a trial kernel", _REPAIRS[device.kind]):
            driver.launch(kernel, [buffer], Geometry((1,), (1,)))
            driver.copy_now(Window(buffer, 0, answer.shape, answer.strides, answer.dtype), answer)
            driver.free(buffer)
            if answer[0] != _ANSWER:
                raise ArithmeticError("its result is wrong")


def _close(driver: SynchronousDriver) -> None:
    with contextlib.suppress(Exception):  # The reason is in the step that has failed.
        driver.close()


@contextlib.contextmanager
def _step(failure: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except DeviceError:
        raise
    except Exception as error:  # Each library has errors of its own.
        raise DeviceError(f"{failure} ({_gist(str(error) or repr(error))})", remedy) from None


def _gist(log: str) -> str:
    lines = [line.strip() for line in log.strip().splitlines()]
    return next((line for line in lines if "error:" in line.lower()), lines[0])


def _record_of(installation: str) -> Path:
    return writable_cache_folder() / "trials" / hashlib.sha256(installation.encode()).hexdigest()


@functools.cache
def _ending_of_child(installation: str) -> str | None:
    """Return how the trial has ended a child process, or None if the child lived."""
    if os.path.exists(_record_of(installation)):  # noqa: PTH110  Unlike pathlib's, it never raises.
        return None
    path = os.pathsep.join(filter(None, sys.path))
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD, installation],
            # From its cache, PoCL would not need to link.
            env={**os.environ, "PYTHONPATH": path, "POCL_KERNEL_CACHE": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_CHILD_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {_CHILD_SECONDS} s"
    if not child.returncode:
        return None
    return " ".join(child.stderr.strip().splitlines()[-2:]) or f"status {child.returncode}"


def run_as_child(device: Device) -> None:
    """An error is left for the parent to meet, since that does it no harm."""
    with contextlib.suppress(DeviceError, OSError):
        _run(device)
        record = _record_of(device.installation)
        record.parent.mkdir(parents=True, exist_ok=True)
        record.touch()


def _remedy(device: Device, ending: str) -> str:
    if "linking" in ending:
        return "Install gcc and libc6-dev, or put a working `ld` first in PATH."
    if "dlopen" in ending:
        return "Start Python with POCL_CACHE_DIR set to a folder from which programs may run."
    return _REPAIRS[device.kind]
