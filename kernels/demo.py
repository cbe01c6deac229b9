"""The tour's computation without a browser, which `workbench demo` runs."""

import math
import time
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

import workbench as wb

from . import cholesky, covariance, log_likelihood
from ._buoy import temperatures

__all__ = ["Result", "run", "temperatures"]

_READINGS_WITHOUT_GPU = 12_000
# In °C² and days, as in the tour.
_MODEL = _DRIFT, _CYCLE, _PERIOD, _MEMORY, _NOISE = 25.0, 0.06, 1.0, 60.0, 1e-4


@dataclass(frozen=True)
class Result:
    """`seconds` includes any compilation. `scipy_seconds` includes NumPy's covariance matrix."""

    readings: int
    log_likelihood: float
    scipy_log_likelihood: float
    relative_difference: float
    seconds: float
    scipy_seconds: float
    tasks_by_worker: dict[str, int]
    bytes_transferred: int

    def __str__(self) -> str:
        tasks = ", ".join(f"{name} {count:,}" for name, count in self.tasks_by_worker.items())
        return (
            f"A Gaussian process on {self.readings:,} sea temperatures from NERACOOS buoy B01\n"
            f"log-likelihood  {self.log_likelihood:.6f} in {self.seconds:.2f} s, with compilation\n"
            f"SciPy's         {self.scipy_log_likelihood:.6f} in {self.scipy_seconds:.2f} s\n"
            f"difference      {self.relative_difference:.1e}, relative\n"
            f"tasks           {tasks}\n"
            f"data moved      {self.bytes_transferred / 2**20:,.1f} MiB"
        )


def run(readings: int | None = None, devices: list[str] | None = None) -> Result:
    """Fit the first `readings`: by default all with a GPU, and else what two cores do quickly."""
    days, celsius = temperatures()
    if readings is not None and not 1 <= readings <= len(days):
        raise ValueError(f"The number of readings is from 1 to {len(days)}, not {readings}.")
    with wb.Runtime(devices=devices) as runtime:
        has_gpu = any(node.is_gpu for node in runtime.statistics().nodes.values())
        readings = readings or (len(days) if has_gpu else _READINGS_WITHOUT_GPU)
        days, values = days[:readings], celsius[:readings] - celsius[:readings].mean()
        began = time.perf_counter()
        # The matrix is dropped on return, so closing the runtime need not bring it home.
        ours = _with_tasks(days, values)
        seconds = time.perf_counter() - began
        wb.wait()
        statistics = runtime.statistics()
    began = time.perf_counter()
    theirs = _with_scipy(days, values)
    return Result(
        readings=readings,
        log_likelihood=ours,
        scipy_log_likelihood=theirs,
        relative_difference=abs(ours - theirs) / abs(theirs),
        seconds=seconds,
        scipy_seconds=time.perf_counter() - began,
        tasks_by_worker={name: worker.tasks for name, worker in statistics.workers.items()},
        bytes_transferred=statistics.bytes_transferred,
    )


def _with_tasks(
    days: NDArray[np.float64], values: NDArray[np.float64], on: str | None = None
) -> float:
    n = len(days)
    tile = 1024 if n > 10_000 else 512
    matrix = wb.empty((n, n), name="K")
    times, tiles = wb.register(days.copy(), name="days").tiles(tile), matrix.tiles(tile)
    for j in range(len(times)):
        for i in range(j, len(times)):
            covariance.options(on=on)(times[i], times[j], tiles[i, j], *_MODEL)
    return log_likelihood(cholesky(matrix, tile=tile, on=on), values)


def _with_scipy(days: NDArray[np.float64], values: NDArray[np.float64]) -> float:
    n = len(days)
    matrix = np.zeros((n, n), order="F")
    for j in range(n):  # A column at a time needs no temporary as large as the matrix.
        lag = days[j:] - days[j]
        cycle = _CYCLE * np.cos(2 * np.pi * lag / _PERIOD)
        matrix[j:, j] = np.exp(-lag / _MEMORY) * (_DRIFT + cycle)
        matrix[j, j] += _NOISE
    factor = scipy.linalg.cho_factor(matrix, lower=True, overwrite_a=True, check_finite=False)
    misfit = values @ scipy.linalg.cho_solve(factor, values, check_finite=False)
    log_determinant = 2 * np.log(factor[0].diagonal()).sum()
    return -0.5 * float(misfit + log_determinant + n * math.log(2 * math.pi))
