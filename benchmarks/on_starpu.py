"""The stencil on StarPU's C runtime, through a program that is kept outside this repository.

The program takes `WORKERS STEPS SPINS`, and prints a JSON object with `us_per_task`, `efficiency`
and `first_cell`.
"""

import atexit
import functools
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.method import Absent, Trial
from benchmarks.stencil import Stencil

NAME = "StarPU"
DEFAULT_SOURCE = Path(__file__).resolve().parents[2] / "shared/baselines/stencil_starpu.c"
# Those that need no performance model. The best of them is the peer.
_SCHEDULERS = ("eager", "prio", "ws", "lws")
_VERSIONS = ("starpu-1.4", "starpu-1.3")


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


def _run(program: Path, stencil: Stencil, scheduler: str) -> dict[str, float]:
    settings = {"STARPU_SCHED": scheduler, "STARPU_SILENT": "1", "STARPU_HOME": str(_scratch())}
    # Otherwise it binds its workers to cores that `taskset` has taken from us.
    settings["STARPU_WORKERS_GETBIND"] = "1"
    command = [str(part) for part in (program, stencil.workers, stencil.steps, stencil.spins)]
    result: dict[str, float] = json.loads(_output(command, settings))
    return result


@functools.cache
def _program(path: Path) -> Path:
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
    _output(["cc", "-O2", str(path), *flags, "-o", str(program)])
    return program


def _output(command: list[str], settings: Mapping[str, str] | None = None) -> str:
    environment = {**os.environ, **(settings or {})}
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    except OSError as error:
        raise Absent(f"{command[0]} cannot be run ({error.strerror})") from None
    if done.returncode:
        complaints = done.stderr.strip().splitlines()
        raise Absent(complaints[-1] if complaints else f"{command[0]} gave {done.returncode}")
    return done.stdout


@functools.cache
def _scratch() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="workbench-starpu-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
