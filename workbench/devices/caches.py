"""The folders in which the devices' libraries keep compiled kernels."""

import os
import tempfile
from pathlib import Path

from workbench.basics.files import is_writable, redirect_cache, users_caches
from workbench.devices.base import DeviceError

# PoCL writes out each source with its headers, which come to 1 MB. It compiles a kernel's last step
# at a launch, for each size of block anew.
_BUILD_BYTES, _LAUNCH_BYTES = 2 * 2**20, 2**17


def usual_folder(variable: str) -> Path | None:
    """Return where the library that reads `variable` has its cache if that is not set."""
    if variable == "POCL_CACHE_DIR":
        return users_caches("pocl/kcache")
    home = Path(os.path.expanduser("~"))  # noqa: PTH111  Unlike pathlib's, it never raises.
    return home / ".cupy" / "kernel_cache" if home.is_absolute() else None


def prepare(kind: str) -> None:
    """Before a library is imported, keep it from a home folder that it cannot write."""
    if kind == "cuda":
        redirect_cache("CUPY_CACHE_DIR", usual_folder("CUPY_CACHE_DIR"), "cupy")
        return
    redirect_cache("POCL_CACHE_DIR", usual_folder("POCL_CACHE_DIR"), "pocl")
    own = [users_caches("pytools"), users_caches("pyopencl")]
    if not all(folder and is_writable(folder) and not _refusal(folder) for folder in own):
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    # After any failure in its cache, a bad build option included, PyOpenCL reads this variable
    # with no default. If it is empty, PyOpenCL builds again without the cache.
    os.environ.setdefault("PYOPENCL_CACHE_FAILURE_FATAL", "")


def folder_of(variable: str) -> Path:
    return Path(os.environ.get(variable) or usual_folder(variable) or os.devnull)


def require_room(variable: str, *, for_launch: bool = False) -> None:
    """Raise `DeviceError` unless there is room in the cache that `variable` moves."""
    folder = folder_of(variable)
    if reason := _refusal(folder, _LAUNCH_BYTES if for_launch else _BUILD_BYTES):
        raise DeviceError(
            f"cannot write its cache in {folder} ({reason})",
            f"Make room there, or start Python with {variable} set to another folder.",
        )


def _refusal(folder: Path, nbytes: int = _BUILD_BYTES) -> str | None:
    """Only writing tells: the free space says nothing of quotas and limits on a file's size."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(nbytes))
    except OSError as error:
        return error.strerror
    return None
