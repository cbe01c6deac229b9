"""The heat equation in a cube whose faces keep their temperatures."""

from typing import Any

import numba
import numpy as np

import workbench as wb
from benchmarks.gallery.program import Program, Sizes, in_parallel, launcher, noise, to_host
from workbench.modes import Array

RATE = 0.125


@wb.codelet
def diffuse(u: wb.R, v: wb.W) -> None:
    for i, j, k in wb.parallel(v.shape):
        centre = u[i + 1, j + 1, k + 1]
        along_x = u[i, j + 1, k + 1] + u[i + 2, j + 1, k + 1]
        along_y = u[i + 1, j, k + 1] + u[i + 1, j + 2, k + 1]
        along_z = u[i + 1, j + 1, k] + u[i + 1, j + 1, k + 2]
        v[i, j, k] = centre + RATE * (along_x + along_y + along_z - 6 * centre)


def ours(start: Array, steps: int) -> Any:
    u = wb.register(start).copy()
    v = u.copy()
    for _ in range(steps):
        diffuse(u, v[1:-1, 1:-1, 1:-1])
        u, v = v, u
    return u.read()


def with_arrays(xp: Any, start: Array, steps: int) -> Any:
    u = xp.array(start)
    for _ in range(steps):
        centre = u[1:-1, 1:-1, 1:-1]
        along_x = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1]
        along_y = u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
        along_z = u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:]
        change = RATE * (along_x + along_y + along_z - 6 * centre)
        centre += change
    return to_host(u)


CUDA = """
__global__ void diffuse(const double* __restrict__ u, double* __restrict__ v, int n, double rate) {
    int k = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
    int i = blockIdx.z * blockDim.z + threadIdx.z;
    if (i < 1 || j < 1 || k < 1 || i >= n - 1 || j >= n - 1 || k >= n - 1) return;
    int at = (i * n + j) * n + k;
    double around = u[at - n * n] + u[at + n * n] + u[at - n] + u[at + n] + u[at - 1] + u[at + 1];
    v[at] = u[at] + rate * (around - 6 * u[at]);
}
"""


def with_kernels(cupy: Any, start: Array, steps: int) -> Any:
    u, n, rate = cupy.asarray(start), np.int32(len(start)), np.float64(RATE)
    v = u.copy()
    launch = launcher(CUDA, "diffuse", u.shape, (32, 4, 2))
    for _ in range(steps):
        launch((u, v, n, rate))
        u, v = v, u
    return u.get()


@in_parallel
def _diffuse(u: Array, v: Array) -> None:
    n = len(u) - 2
    for i in numba.prange(n):
        for j in range(n):
            row, new = u[i + 1, j + 1], v[i + 1, j + 1]
            below, above, north, south = u[i, j + 1], u[i + 2, j + 1], u[i + 1, j], u[i + 1, j + 2]
            for k in range(n):
                across = below[k + 1] + above[k + 1] + north[k + 1] + south[k + 1]
                new[k + 1] = row[k + 1] + RATE * (across + row[k] + row[k + 2] - 6 * row[k + 1])


def with_numba(start: Array, steps: int) -> Any:
    u, v = start.copy(), start.copy()
    for _ in range(steps):
        _diffuse(u, v)
        u, v = v, u
    return u


def inputs(n: int, steps: int) -> tuple[Any, ...]:
    return noise(n, n, n), steps


SIZES = Sizes((35, 3), (128, 110), (256, 600), (256, 80))
PROGRAM = Program(inputs, SIZES, ours, with_arrays, with_kernels, with_numba)
