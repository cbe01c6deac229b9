"""The steps that each point of a picture of the Mandelbrot set takes to escape."""

from typing import Any

import numba
import numpy as np

import workbench as wb
from benchmarks.gallery.program import Program, Sizes, in_parallel, launcher, to_host
from workbench.modes import Array


@wb.codelet
def escape(x: wb.R, y: wb.R, limit: int, counts: wb.W) -> None:
    for i, j in wb.parallel(counts.shape):
        c, z, count = complex(x[j], y[i]), 0j, 0
        while count < limit and z.real**2 + z.imag**2 <= 4:
            z, count = z * z + c, count + 1
        counts[i, j] = count


def ours(x: Array, y: Array, limit: int) -> Any:
    counts = wb.empty((len(y), len(x)), np.int32)
    escape(x, y, limit, counts)
    return counts.read()


def with_arrays(xp: Any, x: Array, y: Array, limit: int) -> Any:
    c = xp.asarray(x) + 1j * xp.asarray(y)[:, None]
    z, counts = xp.zeros_like(c), xp.zeros(c.shape, np.int32)
    for _ in range(limit):
        inside = z.real**2 + z.imag**2 <= 4
        z = xp.where(inside, z * z + c, z)
        counts += inside
    return to_host(counts)


CUDA = """
__global__ void escape(const double* x, const double* y, int limit, int* counts, int n) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i >= n || j >= n) return;
    double cx = x[j], cy = y[i], a = 0, b = 0, aa = 0, bb = 0;
    int count = 0;
    for (; count < limit && aa + bb <= 4; count++) {
        b = 2 * a * b + cy, a = aa - bb + cx;
        aa = a * a, bb = b * b;
    }
    counts[i * n + j] = count;
}
"""


def with_kernels(cupy: Any, x: Array, y: Array, limit: int) -> Any:
    counts = cupy.empty((len(y), len(x)), np.int32)
    launch = launcher(CUDA, "escape", counts.shape, (8, 16))
    launch((cupy.asarray(x), cupy.asarray(y), np.int32(limit), counts, np.int32(len(x))))
    return counts.get()


@in_parallel
def _escape(x: Array, y: Array, limit: int, counts: Array) -> None:
    for i in numba.prange(len(y)):
        for j in range(len(x)):
            a, b, count = 0.0, 0.0, 0
            while count < limit and a * a + b * b <= 4:
                a, b, count = a * a - b * b + x[j], 2 * a * b + y[i], count + 1
            counts[i, j] = count


def with_numba(x: Array, y: Array, limit: int) -> Any:
    counts = np.empty((len(y), len(x)), np.int32)
    with numba.parallel_chunksize(2):  # Rows differ greatly in their cost.
        _escape(x, y, limit, counts)
    return counts


def inputs(n: int, limit: int) -> tuple[Any, ...]:
    return np.linspace(-2.2, 0.8, n), np.linspace(-1.3, 1.3, n), limit


SIZES = Sizes((70, 30), (1024, 200), (4096, 550), (2048, 550))
# On the set's edge, rounding decides when a point escapes.
PROGRAM = Program(inputs, SIZES, ours, with_arrays, with_kernels, with_numba, tolerance=1e-3)
