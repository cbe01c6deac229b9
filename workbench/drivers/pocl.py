"""What PoCL, the CPU OpenCL driver, needs from the process that loads it."""

import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench.drivers.base import Problem
from workbench.forks import temporary_folder

_THREAD_SETTINGS = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")

# The libraries that PoCL names come with a compiler. Kernels need none of them at link time: what
# they use of the C library is already in the process.
_LINKER = """#!/bin/sh
for word; do
    shift
    case "$word" in -l*) ;; *) set -- "$@" "$word" ;; esac
done
exec {python} -m ziglang ld.lld "$@"
"""


@contextmanager
def thread_limit(threads: int) -> Iterator[None]:
    """Limit the threads of a PoCL that loads within the block, unless the user has."""
    ours = [name for name in _THREAD_SETTINGS if not set(_THREAD_SETTINGS) & set(os.environ)]
    os.environ.update(dict.fromkeys(ours, str(threads)))
    try:
        yield
    finally:
        for name in ours:
            del os.environ[name]


def is_loaded() -> bool:
    """Say whether any code in this process has started PoCL, as far as the system tells."""
    try:
        return b"/libpocl" in Path("/proc/self/maps").read_bytes()
    except OSError:
        return False


def has_system_linker() -> bool:
    """Say whether the machine has `ld` and the libraries that PoCL gives it."""
    if not shutil.which("ld"):
        return False
    if _in_conda() or platform.system() != "Linux":
        return True
    compiler = shutil.which("gcc") or shutil.which("cc")
    if compiler is None:
        return False
    # A compiler may be installed without the C library's files for linking. It prints the path
    # of a library that it finds, and otherwise only the name.
    answer = subprocess.run([compiler, "-print-file-name=libc.so"], capture_output=True)
    return answer.stdout.startswith(b"/")


def provide_linker() -> Problem | None:
    """See that PoCL can link a kernel. When it cannot, it aborts the whole process."""
    if has_system_linker():
        return None
    if importlib.util.find_spec("ziglang") is None:
        cause = "PoCL needs a linker for its kernels, and this machine has no working compiler."
        return Problem("opencl", cause, "Run `pip install ziglang`, or install gcc and libc6-dev.")
    folder = temporary_folder("workbench-linker-")
    (folder / "ld").write_text(_LINKER.format(python=shlex.quote(sys.executable)))
    (folder / "ld").chmod(0o700)
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ.get('PATH', '')}"
    return None


def _in_conda() -> bool:
    # conda-forge's PoCL brings its own linker and libraries.
    return (Path(sys.prefix) / "conda-meta").is_dir()
