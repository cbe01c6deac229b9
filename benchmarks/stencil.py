"""The stencil that most benchmarks run: its shape, its oracle and its kernel's length.

There are two rows of cells. Each step has a task per cell, which averages three neighbours in one
row, spins for a while, and writes the cell in the other row.
"""

import functools
import math
import time
from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from benchmarks.method import check

_DECAY, _GAIN = 0.999999, 1e-6
# The rounding of millions of spins adds up to about 1e-10.
_TOLERANCE = 1e-8


def width_for(workers: int) -> int:
    return max(4, 2 * workers)


@dataclass(frozen=True)
class Stencil:
    workers: int
    steps: int
    spins: int

    @classmethod
    def of(cls, workers: int, tasks: float, spins: int = 0) -> "Stencil":
        """Return the shortest stencil with at least this many tasks."""
        return cls(workers, math.ceil(tasks / width_for(workers)), spins)

    @property
    def width(self) -> int:
        return width_for(self.workers)

    @property
    def tasks(self) -> int:
        return self.steps * self.width

    def efficiency(self, kernel_seconds: float, wall_seconds: float) -> float:
        return kernel_seconds * self.tasks / (self.workers * wall_seconds)

    def check(self, who: str, values: ArrayLike, cells: slice = slice(None)) -> None:
        """Raise `WrongResult` unless `values` are those of `cells` in the last row."""
        check(who, values, _last_row(self)[cells], tolerance=_TOLERANCE)


@functools.cache
def _last_row(stencil: Stencil) -> NDArray[np.float64]:
    """The oracle. It has spins and steps in closed form, so it shares no code with a kernel."""
    limit, remaining = _GAIN / (1 - _DECAY), _DECAY**stencil.spins
    step = sum(np.roll(np.eye(stencil.width), shift, 0) for shift in (-1, 0, 1)) / 3 * remaining
    first_row = np.arange(stencil.width, dtype=np.float64)
    return np.asarray(limit + np.linalg.matrix_power(step, stencil.steps) @ (first_row - limit))


@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def average(left: float, centre: float, right: float, spins: int) -> float:
    value = (left + centre + right) / 3
    for _ in range(spins):
        value = value * _DECAY + _GAIN
    return value


@functools.cache
def spin_seconds() -> float:
    """Return the length of a spin: the best of many, so that noise cannot flatter an efficiency."""
    spins, best = 200_000, math.inf
    for _ in range(100):
        start = time.perf_counter()
        average(0.0, 0.5, 1.0, spins)
        best = min(best, time.perf_counter() - start)
    return best / spins


def spins_for(seconds: float) -> int:
    return round(seconds / spin_seconds())
