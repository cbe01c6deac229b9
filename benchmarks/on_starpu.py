"""StarPU's C runtime, through programs that are kept outside this repository.

The stencil's takes `WORKERS STEPS SPINS`, and prints a JSON object with `us_per_task`, `efficiency`
and `first_cell`. That of `moving` takes `WORKLOAD ROUNDS`, checks its own result, and prints one
with `us_per_task`.
"""

import atexit
import functools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.method import Absent, Trial, WrongResult
from benchmarks.stencil import Stencil

NAME = "StarPU"
DEFAULT_SOURCE = Path(__file__).resolve().parents[2] / "shared/baselines/stencil_starpu.c"
# Those that need no performance model. The best of them is the peer.
_SCHEDULERS = ("eager", "prio", "ws", "lws")
_VERSIONS = ("starpu-1.4", "starpu-1.3")
_MOVING_SOURCE = "moving_starpu.c"
# The program's `main` is called in a process where a runtime has started PoCL. So it gets the same
# library with as many threads, and can compile on a processor that is newer than PoCL.
_WITH_OUR_OPENCL = """
import ctypes, os, pathlib, re, sys, workbench
workbench.Runtime().close()
if pocl := re.search(r"/.*/libpocl[^/\\n]*", pathlib.Path("/proc/self/maps").read_text()):
    folder = os.environ["OCL_ICD_VENDORS"] = os.environ["STARPU_HOME"]
    pathlib.Path(folder, "pocl.icd").write_text(pocl[0])
words = [word.encode() for word in sys.argv[1:]]
sys.exit(ctypes.CDLL(sys.argv[1]).main(len(words), (ctypes.c_char_p * len(words))(*words)))
"""


def trials(path: Path, stencil: Stencil, figure: str) -> dict[str, Trial]:
    """Return a trial of `figure` for each scheduler, or raise `Absent`."""
    program = _program(path)
    # StarPU has a limit on its workers, which is fixed when it is built.
    _run(program, Stencil(stencil.workers, steps=1, spins=0), _SCHEDULERS[0])

    def trial(scheduler: str) -> float:
        result = _run(program, stencil, scheduler)
        stencil.check(NAME, [result["first_cell"]], slice(1))
        return result[figure]

    return {f"{NAME} {name}": functools.partial(trial, name) for name in _SCHEDULERS}


def moving_trials(path: Path, workload: str, rounds: int) -> dict[str, Trial]:
    """Return a trial on OpenCL, or raise `Absent`. The source lies beside the stencil's `path`."""
    library = _program(path.with_name(_MOVING_SOURCE), "-shared", "-fPIC", "-lOpenCL")

    def trial(workload: str, rounds: int) -> float:
        command = [sys.executable, "-c", _WITH_OUR_OPENCL, library, workload, rounds]
        return _result(command, "dmdas", STARPU_OPENCL_ON_CPUS="1")["us_per_task"]

    # A StarPU may have been built without OpenCL.
    trial("pingpong", 1)
    return {f"{NAME} dmdas": functools.partial(trial, workload, rounds)}


def _run(program: Path, stencil: Stencil, scheduler: str) -> dict[str, float]:
    return _result([program, stencil.workers, stencil.steps, stencil.spins], scheduler)


def _result(command: Sequence[object], scheduler: str, **settings: str) -> dict[str, float]:
    settings |= {"STARPU_SCHED": scheduler, "STARPU_SILENT": "1", "STARPU_HOME": str(_scratch())}
    # Otherwise it binds its workers to cores that `taskset` has taken from us.
    settings["STARPU_WORKERS_GETBIND"] = "1"
    result: dict[str, float] = json.loads(_output(list(map(str, command)), settings))
    return result


@functools.cache
def _program(path: Path, *options: str) -> Path:
    if not path.is_file():
        raise Absent(f"there is no {path.name}; give its path with --starpu")
    if path.suffix != ".c":
        return path.resolve()
    known = [line.partition(" ")[0] for line in _output(["pkg-config", "--list-all"]).splitlines()]
    version = next((version for version in _VERSIONS if version in known), None)
    if version is None:
        raise Absent("StarPU is not installed (Debian: libstarpu-dev)")
    flags = shlex.split(_output(["pkg-config", "--cflags", "--libs", version]))
    program = _scratch() / path.stem
    _output(["cc", "-O2", str(path), *flags, *options, "-o", str(program)])
    return program


def _output(command: list[str], settings: Mapping[str, str] | None = None) -> str:
    environment = {**os.environ, **(settings or {})}
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    except OSError as error:
        raise Absent(f"{command[0]} cannot be run ({error.strerror})") from None
    if done.stderr.startswith("wrong result"):
        raise WrongResult(f"{NAME} has a {done.stderr.strip()}.")
    if done.returncode:
        complaints = done.stderr.strip().splitlines()
        raise Absent(complaints[-1] if complaints else f"{command[0]} gave {done.returncode}")
    return done.stdout


@functools.cache
def _scratch() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="workbench-starpu-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
