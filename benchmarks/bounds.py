"""What the check of indices costs a `numba` variant, on loops that do little else."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import workbench as wb
from benchmarks.method import OURS, Settings, Trial, check
from benchmarks.peers import compare
from benchmarks.report import Row
from workbench.modes import Array

_SIDE, _TASKS = 256, 200
_PEER = "no checks"


def axpy(x: wb.R, y: wb.RW) -> None:
    for i in range(y.size):
        y[i] += 2 * x[i]


def stencil(u: wb.R, v: wb.RW) -> None:
    for i in range(v.shape[0]):
        for j in range(v.shape[1]):
            v[i, j] += u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]


def histogram(keys: wb.R, bins: wb.RW) -> None:
    for i in range(keys.size):
        bins[keys[i]] += 1


def guarded(x: wb.R, y: wb.RW) -> None:
    for i in range(y.size):
        y[i] += x[i + 1] if i + 1 < x.size else 0.0


def run(settings: Settings) -> Iterator[Row]:
    keys = np.random.default_rng(0).integers(_SIDE, size=_SIDE**2)
    x, u = keys.astype(float), np.resize(keys, (_SIDE + 2,) * 2).astype(float)
    cases: list[tuple[Callable[..., None], Array, Array]] = [
        (axpy, x, 2 * x),
        (stencil, u, u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]),
        (histogram, keys, np.bincount(keys).astype(float)),
        (guarded, x, np.append(x[1:], 0)),
    ]
    with wb.Runtime(cpus=1, devices=[]):
        for loop, given, step in cases:
            ours, theirs = (
                partial(_microseconds, wb.codelet(loop, bounds_check=on), given, step)
                for on in (True, False)
            )
            trials: dict[str, Trial] = {_PEER: theirs}
            figure = f"µs per task, {loop.__name__}"
            yield from compare("bounds", figure, settings, ours, {_PEER: trials.copy}).values()


def _microseconds(codelet: wb.Codelet, given: Array, step: Array) -> float:
    x, y = wb.register(given), wb.register(np.zeros_like(step))
    start = time.perf_counter()
    for _ in range(_TASKS):
        codelet(x, y)
    wb.wait()
    seconds = time.perf_counter() - start
    check(OURS, y.read(), _TASKS * step)
    return seconds * 1e6 / _TASKS
