"""The time from starting Python to a first task's result, with a new install and empty caches."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.method import OURS, Settings, alternate, check
from benchmarks.report import Row, at_most

_ROOT = Path(__file__).resolve().parents[1]
_NO_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "tests")
_CACHES = (
    *("WORKBENCH_CACHE_DIR", "WORKBENCH_MODELS_DIR", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"),
    *("POCL_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"),
)
_PROGRAM = """
import os, time
import numpy as np
import workbench as wb

@wb.codelet
def double(x: wb.RW):
    x *= 2

x = wb.register(np.arange(4.0))
double(x)
print(x.read().sum(), time.time())
assert wb.__file__.startswith(os.environ["PYTHONPATH"]), wb.__file__
"""


def _python(*arguments: str | Path, **options: Any) -> str:
    return str(subprocess.check_output([sys.executable, *arguments], text=True, **options))


def _seconds(wheel: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        site, program = Path(folder, "site"), Path(folder, "first.py")
        _python("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
        program.write_text(_PROGRAM)
        caches = {name: str(Path(folder, name)) for name in _CACHES}
        start = time.time()
        printed = _python(program, env={**os.environ, **caches, "PYTHONPATH": str(site)})
    total, end = map(float, printed.split())
    check(OURS, total, 12)
    return end - start


def run(settings: Settings) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        # Building leaves folders beside the source, so it is done in a copy.
        tree = shutil.copytree(_ROOT, Path(folder, "tree"), ignore=_NO_SOURCE)
        offline = ("--no-deps", "--no-index", "--no-build-isolation")
        _python("-m", "pip", "wheel", *offline, "--wheel-dir", folder, tree)
        (wheel,) = Path(folder).glob("*.whl")
        samples = alternate({OURS: partial(_seconds, wheel)}, settings.rounds)
    ours = median(samples[OURS])
    yield Row("first-task", settings.workers, "seconds", ours, samples=samples, target=at_most(5))
