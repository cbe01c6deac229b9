"""Jacobi's iteration for Poisson's equation in 2-D, with zero on the boundary."""

from typing import Any

import numba
import numpy as np

import workbench as wb
from benchmarks.gallery.program import Program, Sizes, in_parallel, launcher, noise, to_host
from workbench.modes import Array


@wb.codelet
def relax(u: wb.R, f: wb.R, v: wb.W) -> None:
    for i, j in wb.parallel(v.shape):
        around = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]
        v[i, j] = (around + f[i + 1, j + 1]) / 4


def ours(source: Array, steps: int) -> Any:
    f = wb.register(source)
    u, v = wb.zeros_like(f), wb.zeros_like(f)
    for _ in range(steps):
        relax(u, f, v[1:-1, 1:-1])
        u, v = v, u
    return u.read()


def with_arrays(xp: Any, source: Array, steps: int) -> Any:
    f = xp.asarray(source)
    u, v = xp.zeros_like(f), xp.zeros_like(f)
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        v[1:-1, 1:-1] = (around + f[1:-1, 1:-1]) / 4
        u, v = v, u
    return to_host(u)


CUDA = """
__global__ void relax(const double* __restrict__ u, const double* __restrict__ f,
                      double* __restrict__ v, int n) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < 1 || j < 1 || i >= n - 1 || j >= n - 1) return;
    int at = i * n + j;
    v[at] = (u[at - n] + u[at + n] + u[at - 1] + u[at + 1] + f[at]) * 0.25;
}
"""


def with_kernels(cupy: Any, source: Array, steps: int) -> Any:
    f, n = cupy.asarray(source), np.int32(len(source))
    u, v = cupy.zeros_like(f), cupy.zeros_like(f)
    launch = launcher(CUDA, "relax", f.shape, (64, 4))
    for _ in range(steps):
        launch((u, f, v, n))
        u, v = v, u
    return u.get()


@in_parallel
def _relax(u: Array, f: Array, v: Array) -> None:
    for i in numba.prange(len(u) - 2):
        north, row, south, source, new = u[i], u[i + 1], u[i + 2], f[i + 1], v[i + 1]
        for j in range(len(row) - 2):
            new[j + 1] = (north[j + 1] + south[j + 1] + row[j] + row[j + 2] + source[j + 1]) / 4


def with_numba(source: Array, steps: int) -> Any:
    u, v = np.zeros(source.shape), np.zeros(source.shape)
    for _ in range(steps):
        _relax(u, source, v)
        u, v = v, u
    return u


def inputs(n: int, steps: int) -> tuple[Any, ...]:
    return noise(n, n), steps


SIZES = Sizes((70, 5), (1024, 300), (4096, 1000), (4096, 80))
PROGRAM = Program(inputs, SIZES, ours, with_arrays, with_kernels, with_numba)
