"""Graphs of 1 ms kernels on a Dask cluster, beside the same in `dask.delayed` on that cluster."""

import contextlib
import functools
import importlib
import itertools
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg
from distributed import Client, LocalCluster
from numpy.typing import NDArray

import workbench as wb
from benchmarks import on_workbench
from benchmarks.cholesky_cpu import Problem, with_tasks
from benchmarks.method import Settings, Trial
from benchmarks.peers import compare
from benchmarks.report import Row, at_least
from benchmarks.stencil import Stencil, average, spin_seconds, spins_for

delayed: Any = importlib.import_module("dask").delayed

_PEER = "dask.delayed"
_KERNEL_SECONDS, _STEPS = 1e-3, 40
# A `gemm` on such tiles is 34 million operations, which take a core about a millisecond.
_TILE, _TILES = 256, 16
_Matrix = NDArray[np.float64]


def _average(left: float, centre: float, right: float, spins: int) -> float:
    """Dask would pickle the compiled function itself into every task."""
    return float(average(left, centre, right, spins))


def stencil_delayed(client: Any, stencil: Stencil) -> float:
    """Return the time to build the graph and run it."""
    cell, width = delayed(_average, traverse=False), stencil.width
    start = time.perf_counter()
    row: list[Any] = [float(i) for i in range(width)]
    for _ in range(stencil.steps):
        row = [cell(row[i - 1], row[i], row[(i + 1) % width], stencil.spins) for i in range(width)]
    values = client.gather(client.compute(row, optimize_graph=False))
    seconds = time.perf_counter() - start
    stencil.check(_PEER, values)
    return seconds


def _potrf(a: _Matrix) -> Any:
    return scipy.linalg.lapack.dpotrf(a, lower=True, clean=False)[0]


def _trsm(a: _Matrix, b: _Matrix) -> Any:
    return scipy.linalg.blas.dtrsm(1, a, b, side=1, lower=True, trans_a=True)


def _syrk(a: _Matrix, c: _Matrix) -> Any:
    return scipy.linalg.blas.dsyrk(-1, a, 1, c, lower=True)


def _gemm(a: _Matrix, b: _Matrix, c: _Matrix) -> Any:
    return scipy.linalg.blas.dgemm(-1, a, b, 1, c, trans_b=True)


def cholesky_delayed(client: Any, problem: Problem, tile: int) -> float:
    """Return the rate from array to array. The data avoids Dask's scheduler, which is faster."""
    array = problem.fresh().T
    potrf, trsm, syrk, gemm = map(delayed, (_potrf, _trsm, _syrk, _gemm))
    start, count = time.perf_counter(), len(array) // tile
    pairs = itertools.combinations_with_replacement(range(count), 2)
    views = {(i, j): array[i * tile :, j * tile :][:tile, :tile] for j, i in pairs}
    sent = client.scatter(list(map(np.asfortranarray, views.values())), direct=True, hash=False)
    a = dict(zip(views, sent, strict=True))
    for j in range(count):
        for k in range(j):
            a[j, j] = syrk(a[j, k], a[j, j])
        a[j, j] = potrf(a[j, j])
        for i in range(j + 1, count):
            for k in range(j):
                a[i, j] = gemm(a[i, k], a[j, k], a[i, j])
            a[i, j] = trsm(a[j, j], a[i, j])
    futures = client.compute(list(a.values()), optimize_graph=False)
    for view, values in zip(views.values(), client.gather(futures, direct=True), strict=True):
        view[...] = values
    return problem.gigaflops(_PEER, array, lower=True, seconds=time.perf_counter() - start)


def compare_on(client: Any, settings: Settings, steps: int, tiles: int) -> Iterator[Row]:
    """The notebook's own cores run no kernel, on either side."""
    stencil = Stencil(settings.workers, steps, spins_for(_KERNEL_SECONDS))
    efficiency = functools.partial(stencil.efficiency, stencil.spins * spin_seconds())
    problem = Problem(tiles * _TILE)
    factorise = functools.partial(cholesky_delayed, client, problem, _TILE)
    contests: dict[str, tuple[Trial, dict[str, Trial]]] = {
        "stencil's efficiency": (
            lambda: efficiency(on_workbench.wall_seconds(stencil)),
            {_PEER: lambda: efficiency(stencil_delayed(client, stencil))},
        ),
        "Cholesky's GFLOP/s": (
            functools.partial(with_tasks, problem, _TILE),
            {_PEER: factorise},
        ),
    }
    with wb.Runtime(cpus=0, devices=[], remote=client):
        for figure, (ours, theirs) in contests.items():
            peers = {_PEER: theirs.copy}
            rows = compare("cluster", figure, settings, ours, peers, higher_is_better=True)
            yield rows[_PEER].with_target(at_least(1))


@contextlib.contextmanager
def processes(count: int) -> Iterator[Any]:
    environment = dict(os.environ)
    with (
        LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster) as client,
    ):
        # Dask limits BLAS there for its workers, and the other benchmarks would inherit that.
        os.environ.clear()
        os.environ.update(environment)
        yield client


def run(settings: Settings) -> Iterator[Row]:
    with processes(settings.workers) as client:
        yield from compare_on(client, settings, _STEPS, _TILES)
