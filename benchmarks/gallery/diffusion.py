"""A weather model's horizontal diffusion: of fourth order, with no flux up the gradient."""

from typing import Any

import numba
import numpy as np

import workbench as wb
from benchmarks.gallery.program import Program, Sizes, in_parallel, launcher, noise, to_host
from workbench.modes import Array


def laplacian(u: Any, i: int, j: int, k: int) -> Any:
    return 4 * u[i, j, k] - (u[i + 1, j, k] + u[i - 1, j, k] + u[i, j + 1, k] + u[i, j - 1, k])


def flux(u: Any, i: int, j: int, k: int, di: int, dj: int) -> Any:
    free = laplacian(u, i + di, j + dj, k) - laplacian(u, i, j, k)
    return 0.0 if free * (u[i + di, j + dj, k] - u[i, j, k]) > 0 else free


@wb.codelet
def diffuse(u: wb.R, rate: wb.R, v: wb.W) -> None:
    for i, j, k in wb.parallel(v.shape):
        along_x = flux(u, i + 2, j + 2, k, 1, 0) - flux(u, i + 1, j + 2, k, 1, 0)
        along_y = flux(u, i + 2, j + 2, k, 0, 1) - flux(u, i + 2, j + 1, k, 0, 1)
        v[i, j, k] = u[i + 2, j + 2, k] - rate[i, j, k] * (along_x + along_y)


def ours(start: Array, rates: Array, steps: int) -> Any:
    u, rate = wb.register(start).copy(), wb.register(rates)
    v = u.copy()
    for _ in range(steps):
        diffuse(u, rate, v[2:-2, 2:-2])
        u, v = v, u
    return u.read()


def with_arrays(xp: Any, start: Array, rates: Array, steps: int) -> Any:
    u, rate = xp.array(start), xp.asarray(rates)
    for _ in range(steps):
        lap = 4 * u[1:-1, 1:-1] - (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        free = lap[1:, 1:-1] - lap[:-1, 1:-1]
        slope = u[2:-1, 2:-2] - u[1:-2, 2:-2]
        flux_x = xp.where(free * slope > 0, 0, free)
        free = lap[1:-1, 1:] - lap[1:-1, :-1]
        slope = u[2:-2, 2:-1] - u[2:-2, 1:-2]
        flux_y = xp.where(free * slope > 0, 0, free)
        along_x = flux_x[1:] - flux_x[:-1]
        along_y = flux_y[:, 1:] - flux_y[:, :-1]
        u[2:-2, 2:-2] -= rate * (along_x + along_y)
    return to_host(u)


CUDA = """
__device__ double limited(double free, double slope) { return free * slope > 0 ? 0 : free; }

__global__ void diffuse(const double* __restrict__ u, const double* __restrict__ rate,
                        double* __restrict__ v, int n, int levels) {
    int k = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
    int i = blockIdx.z * blockDim.z + threadIdx.z;
    if (i >= n || j >= n || k >= levels) return;
    int x = (n + 4) * levels, y = levels, at = (i + 2) * x + (j + 2) * y + k;
    #define LAP(c) (4 * u[c] - (u[c + x] + u[c - x] + u[c + y] + u[c - y]))
    double here = u[at], lap = LAP(at);
    double along_x = limited(LAP(at + x) - lap, u[at + x] - here)
                   - limited(lap - LAP(at - x), here - u[at - x]);
    double along_y = limited(LAP(at + y) - lap, u[at + y] - here)
                   - limited(lap - LAP(at - y), here - u[at - y]);
    v[at] = here - rate[(i * n + j) * levels + k] * (along_x + along_y);
}
"""


def with_kernels(cupy: Any, start: Array, rates: Array, steps: int) -> Any:
    u, rate = cupy.asarray(start), cupy.asarray(rates)
    v, n, levels = u.copy(), np.int32(len(rates)), np.int32(rates.shape[2])
    launch = launcher(CUDA, "diffuse", rates.shape[::-1], (32, 4, 2))
    for _ in range(steps):
        launch((u, rate, v, n, levels))
        u, v = v, u
    return u.get()


@in_parallel
def _diffuse(u: Array, rate: Array, v: Array) -> None:
    for row in numba.prange(len(rate)):
        for column in range(rate.shape[1]):
            i, j = row + 2, column + 2
            for k in range(rate.shape[2]):
                c, n, s = u[i, j, k], u[i - 1, j, k], u[i + 1, j, k]
                w, e = u[i, j - 1, k], u[i, j + 1, k]
                nw, ne = u[i - 1, j - 1, k], u[i - 1, j + 1, k]
                sw, se = u[i + 1, j - 1, k], u[i + 1, j + 1, k]
                lap = 4 * c - (s + n + e + w)
                north = lap - (4 * n - (c + u[i - 2, j, k] + ne + nw))
                south = 4 * s - (u[i + 2, j, k] + c + se + sw) - lap
                west = lap - (4 * w - (sw + nw + c + u[i, j - 2, k]))
                east = 4 * e - (se + ne + u[i, j + 2, k] + c) - lap
                along_x = south * (south * (s - c) <= 0) - north * (north * (c - n) <= 0)
                along_y = east * (east * (e - c) <= 0) - west * (west * (c - w) <= 0)
                v[i, j, k] = c - rate[row, column, k] * (along_x + along_y)


def with_numba(start: Array, rates: Array, steps: int) -> Any:
    u, v = start.copy(), start.copy()
    for _ in range(steps):
        _diffuse(u, rates, v)
        u, v = v, u
    return u


def inputs(n: int, levels: int, steps: int) -> tuple[Any, ...]:
    return noise(n + 4, n + 4, levels), noise(n, n, levels) / 64, steps


SIZES = Sizes((13, 35, 3), (128, 64, 90), (384, 96, 350), (384, 96, 50))
# Where a slope is nearly zero, rounding can decide whether there is a flux.
PROGRAM = Program(inputs, SIZES, ours, with_arrays, with_kernels, with_numba, tolerance=1e-5)
