"""A five-point stencil on 2-D tiles with halos, beside one on the whole grid."""

import functools
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numba
import numpy as np

import workbench as wb
from benchmarks import on_cuda
from benchmarks.algorithms import wave
from benchmarks.method import OURS, Settings, check
from benchmarks.on_workbench import devices
from benchmarks.peers import Contest, beside
from benchmarks.report import Row, at_most

_WARM_UP, _STEPS = 2, 20
_NUMBA, _CUPY, _WHOLE = "numba parallel", "CuPy slices", "whole array"
_SOURCE = """
{kernel} void relax({array} const double* u, long u_stride0,
                    {array} double* v, long v_stride0, long v_shape0, long v_shape1) {{
    long j = {x}, i = {y}, row = u_stride0, at = (i + 1) * row + j + 1;
    if (i < v_shape0 && j < v_shape1)
        v[i * v_stride0 + j] = (u[at - row] + u[at + row] + u[at - 1] + u[at + 1]) * 0.25;
}}
"""
_SOURCES = {
    "cuda": _SOURCE.format(
        kernel="__global__",
        array="",
        x="blockIdx.x * blockDim.x + threadIdx.x",
        y="blockIdx.y * blockDim.y + threadIdx.y",
    ),
    "opencl": _SOURCE.format(
        kernel="__kernel", array="__global", x="get_global_id(0)", y="get_global_id(1)"
    ),
}


def relax(u: wb.R, v: wb.W) -> None:
    for i in range(v.shape[0]):
        for j in range(v.shape[1]):
            v[i, j] = (u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]) * 0.25


@functools.cache
def _relax_on(kind: str) -> wb.Codelet:
    if kind == "cpu":
        return wb.codelet(relax)
    return wb.codelet(_SOURCES[kind], target=kind, modes={"v": wb.W}, threads="v_shape1, v_shape0")


@numba.njit(parallel=True)  # type: ignore[untyped-decorator]
def _step_in_parallel(u: Any, v: Any) -> None:
    for i in numba.prange(len(u) - 2):
        north, row, south, new = u[i], u[i + 1], u[i + 2], v[i + 1]
        for j in range(len(row) - 2):
            new[j + 1] = (north[j + 1] + south[j + 1] + row[j] + row[j + 2]) * 0.25


@numba.njit(parallel=True)  # type: ignore[untyped-decorator]
def _periodic_step_in_parallel(u: Any, v: Any) -> None:
    n = len(u)
    for i in numba.prange(n):
        north, row, south, new = u[(i + n - 1) % n], u[i], u[(i + 1) % n], v[i]
        new[0] = (north[0] + south[0] + row[-1] + row[1]) * 0.25
        for j in range(n - 2):
            new[j + 1] = (north[j + 1] + south[j + 1] + row[j] + row[j + 2]) * 0.25
        new[-1] = (north[-1] + south[-1] + row[-2] + row[0]) * 0.25


def _step_with_slices(u: Any, v: Any) -> None:
    v[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) * 0.25


def _timed(step: Callable[[Any, Any], object], u: Any, v: Any, wait: Callable[[], object]) -> float:
    """Return the ms of a step once the grids are in place. The result ends up in `u`."""
    for steps in (_WARM_UP, _STEPS):
        start = time.perf_counter()
        for _ in range(steps // 2):
            step(u, v)
            step(v, u)
        wait()
    return (time.perf_counter() - start) * 1e3 / _STEPS


def _check(who: str, grid: Any) -> None:
    check(who, grid, wave(len(grid), _WARM_UP + _STEPS), tolerance=1e-12)


def with_tasks(kind: str, n: int, tile: int) -> float:
    # The arrays have no names, or each wait would bring them home.
    u, v = wb.register(wave(n + 2)), wb.register(wave(n + 2))
    codelet, corners = _relax_on(kind), list(product(range(1, n + 1, tile), repeat=2))

    def step(old: wb.Handle, new: wb.Handle) -> None:
        for i, j in corners:
            grown = old[i - 1 : i + tile + 1, j - 1 : j + tile + 1]
            codelet(grown, new[i : i + tile, j : j + tile])

    milliseconds = _timed(step, u, v, wb.wait)
    _check(OURS, u.read())
    return milliseconds


def _periodic_wave(n: int, steps: int = 0) -> Any:
    angle = 6 * np.pi / n
    line = np.sin(angle * np.arange(n) + 1)
    return 2 + np.outer(np.cos(angle) ** steps * line, line)


def _check_periodic(who: str, grid: Any) -> None:
    check(who, grid, _periodic_wave(len(grid), _WARM_UP + _STEPS), tolerance=1e-12)


def periodic(kind: str, n: int, tile: int) -> float:
    u, v, codelet = wb.register(_periodic_wave(n)), wb.zeros((n, n)), _relax_on(kind)

    def step(old: wb.Handle, new: wb.Handle) -> None:
        for tiles in zip(old.tiles(tile, halo=1, boundary="wrap"), new.tiles(tile), strict=True):
            codelet(*tiles)

    milliseconds = _timed(step, u, v, wb.wait)
    _check_periodic(OURS, u.read())
    return milliseconds


def periodic_whole(kind: str, n: int) -> float:
    """The same codelet on a whole array, whose border is copied from the other side."""
    u = wb.register(np.pad(_periodic_wave(n), 1))
    codelet = _relax_on(kind)

    def step(old: wb.Handle, new: wb.Handle) -> None:
        old[0], old[-1] = old[-2], old[1]
        old[:, 0], old[:, -1] = old[:, -2], old[:, 1]
        codelet(old, new[1:-1, 1:-1])

    milliseconds = _timed(step, u, wb.zeros_like(u), wb.wait)
    _check_periodic(_WHOLE, u[1:-1, 1:-1].read())
    return milliseconds


def _periodic_with_numba(threads: int, n: int) -> float:
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    u = _periodic_wave(n)
    milliseconds = _timed(_periodic_step_in_parallel, u, u.copy(), lambda: None)
    _check_periodic(_NUMBA, u)
    return milliseconds


def _with_numba(threads: int, n: int) -> float:
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    u = wave(n + 2)
    milliseconds = _timed(_step_in_parallel, u, u.copy(), lambda: None)
    _check(_NUMBA, u)
    return milliseconds


def _with_cupy(n: int) -> float:
    cupy = on_cuda.cupy()
    u = cupy.asarray(wave(n + 2))
    milliseconds = _timed(_step_with_slices, u, u.copy(), cupy.cuda.Device().synchronize)
    _check(_CUPY, u.get())
    return milliseconds


def _measure(settings: Settings, kind: str, n: int, tile: int, figure: str) -> list[Row]:
    contest = partial(beside, "halos", figure, settings, partial(with_tasks, kind, n, tile))
    with wb.Runtime(cpus=settings.workers, devices=[] if kind == "cpu" else [f"{kind}:0"]):
        if kind == "cpu":
            return [contest(_NUMBA, partial(_with_numba, settings.workers, n), at_most(1.2))]
        return [contest(_CUPY, partial(_with_cupy, n) if kind == "cuda" else None, at_most(1))]


def _measure_periodic(settings: Settings, kind: str, n: int, tile: int, figure: str) -> list[Row]:
    contest = partial(beside, "halos", figure, settings, partial(periodic, kind, n, tile))
    with wb.Runtime(cpus=settings.workers, devices=[] if kind == "cpu" else [f"{kind}:0"]):
        if kind == "cpu":
            peer = partial(_periodic_with_numba, settings.workers, n)
            return [contest(_NUMBA, peer, at_most(1.2))]
        return [contest(_WHOLE, partial(periodic_whole, kind, n), at_most(1.2))]


def run(settings: Settings) -> Iterator[Contest]:
    for kind in (*devices(), "cpu"):
        tile = 1024 if kind == "cuda" else 512
        for n in [4 * tile] if settings.quick else [4 * tile, 8 * tile]:
            yield Contest(f"ms per step, {kind}, {n}", partial(_measure, settings, kind, n, tile))
        sizes = [(16384, 2048), (8192, 2048)] if kind == "cuda" else [(4096, 512), (4096, 256)]
        for n, tile in sizes[:1] if settings.quick else sizes:
            figure = f"ms per step, periodic, {kind}, {n} in tiles of {tile}"
            yield Contest(figure, partial(_measure_periodic, settings, kind, n, tile))
