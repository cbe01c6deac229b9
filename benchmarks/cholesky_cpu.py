"""The tiled Cholesky factorisation against SciPy's, on the same cores, from array to array."""

import functools
import importlib
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

import workbench as wb
from benchmarks.method import OURS, Settings, Trial, check
from benchmarks.peers import compare
from benchmarks.report import Row, at_least

cholesky: Any = importlib.import_module("workbench.kernels").cholesky

_SIDE = 8192
# OpenBLAS's threads spin for about 0.1 s after a call, which must not be at the other side's cost.
_SETTLING_SECONDS = 0.2
_Matrix = NDArray[np.float64]


class Problem:
    """A positive definite matrix, and an array in which it is factorised again and again."""

    def __init__(self, side: int) -> None:
        rng = np.random.default_rng(0)
        half = rng.random((side, side))
        self._matrix = half + half.T
        self._matrix[np.diag_indices(side)] += side
        self._probe, self._array = rng.random(side), half
        self._product = self._matrix @ self._probe

    def fresh(self) -> _Matrix:
        np.copyto(self._array, self._matrix)
        time.sleep(_SETTLING_SECONDS)
        return self._array

    def gigaflops(self, who: str, factor: _Matrix, *, lower: bool, seconds: float) -> float:
        """Check that a triangle of the Fortran-ordered `factor` is right, and return the rate."""
        multiply = functools.partial(scipy.linalg.blas.dtrmv, factor, lower=lower)
        product = multiply(multiply(self._probe, trans=lower), trans=not lower)
        check(who, product, self._product, tolerance=1e-11)
        return len(factor) ** 3 / 3 / seconds * 1e-9


def with_tasks(problem: Problem, tile: int | None = None) -> float:
    """The time includes registering the array, packing its tiles and writing them back."""
    array = problem.fresh()
    start = time.perf_counter()
    handle = wb.register(array)
    cholesky(handle, tile=tile)
    handle.unregister()
    return problem.gigaflops(OURS, array.T, lower=False, seconds=time.perf_counter() - start)


def _scipy(array: _Matrix, lower: bool) -> Any:
    return scipy.linalg.cholesky(array, lower=lower, overwrite_a=True, check_finite=False)


def _bare_lapack(array: _Matrix, lower: bool) -> Any:
    """Like us, and unlike `scipy.linalg.cholesky`, it does not clear the other triangle."""
    return scipy.linalg.lapack.dpotrf(array, lower=lower, clean=False, overwrite_a=True)[0]


_PEERS = {"SciPy": _scipy, "bare dpotrf": _bare_lapack}


def with_peer(problem: Problem, peer: str, threads: int, lower: bool) -> float:
    array = problem.fresh().T
    with threadpool_limits(threads, "blas"):
        start = time.perf_counter()
        factor = _PEERS[peer](array, lower)
        seconds = time.perf_counter() - start
    return problem.gigaflops(peer, factor, lower=lower, seconds=seconds)


def run(settings: Settings) -> Iterator[Row]:
    problem = Problem(_SIDE)

    def triangles(peer: str) -> dict[str, Trial]:
        trial = functools.partial(with_peer, problem, peer, settings.workers)
        sides = {"lower": True, "upper": False}
        return {f"{peer} {side}": functools.partial(trial, lower) for side, lower in sides.items()}

    ours = functools.partial(with_tasks, problem)
    peers = {peer: functools.partial(triangles, peer) for peer in _PEERS}
    with wb.Runtime(cpus=settings.workers, devices=[]):
        rows = compare("cholesky-cpu", "GFLOP/s", settings, ours, peers, higher_is_better=True)
    yield from (row.with_target(at_least(1)) for row in rows.values())
