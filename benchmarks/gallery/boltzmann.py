"""The lattice Boltzmann method on a periodic square: nine velocities, and one relaxation time."""

from typing import Any

import numba
import numpy as np

import workbench as wb
from benchmarks.gallery.program import Program, Sizes, in_parallel, launcher, noise, to_host
from workbench.modes import Array

CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([16, 4, 4, 4, 4, 1, 1, 1, 1]) / 36
OMEGA = 1.2


def collided(f: Any, weight: Any, cx: Any, cy: Any, rho: Any, ux: Any, uy: Any) -> Any:
    along = 3 * (cx * ux + cy * uy)
    equilibrium = weight * rho * (1 + along + along**2 / 2 - 1.5 * (ux**2 + uy**2))
    return f + OMEGA * (equilibrium - f)


@wb.codelet
def stream_and_collide(f: wb.R, g: wb.W) -> None:
    for i, j in wb.parallel(f.shape[1:]):
        cell, rho, jx, jy = np.empty(9), 0.0, 0.0, 0.0
        for q in range(9):
            cell[q] = f[q, (i - CY[q]) % f.shape[1], (j - CX[q]) % f.shape[2]]
            rho, jx, jy = rho + cell[q], jx + CX[q] * cell[q], jy + CY[q] * cell[q]
        for q in range(9):
            g[q, i, j] = collided(cell[q], WEIGHTS[q], CX[q], CY[q], rho, jx / rho, jy / rho)


def ours(start: Array, steps: int) -> Any:
    f, g = wb.register(start).copy(), wb.empty(start.shape)
    for _ in range(steps):
        stream_and_collide(f, g)
        f, g = g, f
    return f.read()


def with_arrays(xp: Any, start: Array, steps: int) -> Any:
    f = xp.array(start)
    weights, cx, cy = (xp.asarray(each)[:, None, None] for each in (WEIGHTS, CX, CY))
    for _ in range(steps):
        for q in range(1, 9):
            f[q] = xp.roll(f[q], (int(CY[q]), int(CX[q])), axis=(0, 1))
        rho = f.sum(axis=0)
        ux = (cx * f).sum(axis=0) / rho
        uy = (cy * f).sum(axis=0) / rho
        f = collided(f, weights, cx, cy, rho, ux, uy)
    return to_host(f)


CUDA = """
__global__ void step(const double* __restrict__ f, double* __restrict__ g, int n, double omega) {
    const int cx[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1}, cy[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i >= n || j >= n) return;
    int rows[3] = {i + 1 < n ? i + 1 : 0, i, i ? i - 1 : n - 1};
    int columns[3] = {j + 1 < n ? j + 1 : 0, j, j ? j - 1 : n - 1};
    double cell[9], rho = 0, ux = 0, uy = 0;
    #pragma unroll
    for (int q = 0; q < 9; q++) {
        cell[q] = f[(q * n + rows[cy[q] + 1]) * n + columns[cx[q] + 1]];
        rho += cell[q], ux += cx[q] * cell[q], uy += cy[q] * cell[q];
    }
    double inverse = 1 / rho;
    ux *= inverse, uy *= inverse;
    double rest = 1 - 1.5 * (ux * ux + uy * uy);
    #pragma unroll
    for (int q = 0; q < 9; q++) {
        double along = 3 * (cx[q] * ux + cy[q] * uy), weight = (q ? q < 5 ? 4 : 1 : 16) / 36.0;
        double equilibrium = weight * rho * (rest + along + along * along / 2);
        g[(q * n + i) * n + j] = cell[q] + omega * (equilibrium - cell[q]);
    }
}
"""


def with_kernels(cupy: Any, start: Array, steps: int) -> Any:
    f, g, n = cupy.asarray(start), cupy.empty(start.shape), np.int32(start.shape[1])
    launch = launcher(CUDA, "step", start.shape[1:], (128, 2))
    for _ in range(steps):
        launch((f, g, n, OMEGA))
        f, g = g, f
    return f.get()


_collided = numba.njit(inline="always")(collided)


@in_parallel
def _step(f: Array, g: Array) -> None:
    """A row at a time, so that each inner loop is vectorised."""
    n = f.shape[1]
    for i in numba.prange(n):
        rho, ux, uy = np.zeros(n), np.zeros(n), np.zeros(n)
        for q in range(9):
            old, new, cx, cy = f[q, (np.int64(i) - CY[q]) % n], g[q, i], CX[q], CY[q]
            shifted = old[1 - cx :]
            for j in range(n - 2):
                new[j + 1] = shifted[j]
            new[0], new[-1] = old[-cx], old[(n - 1 - cx) % n]
            for j in range(n):
                rho[j] += new[j]
                ux[j] += cx * new[j]
                uy[j] += cy * new[j]
        for j in range(n):
            ux[j] /= rho[j]
            uy[j] /= rho[j]
        for q in range(9):
            new, weight, cx, cy = g[q, i], WEIGHTS[q], CX[q], CY[q]
            for j in range(n):
                new[j] = _collided(new[j], weight, cx, cy, rho[j], ux[j], uy[j])


def with_numba(start: Array, steps: int) -> Any:
    f, g = start.copy(), np.empty_like(start)
    for _ in range(steps):
        _step(f, g)
        f, g = g, f
    return f


def inputs(n: int, steps: int) -> tuple[Any, ...]:
    return WEIGHTS[:, None, None] * (1 + noise(9, n, n) / 10), steps


SIZES = Sizes((37, 3), (256, 20), (1024, 400), (1024, 100))
PROGRAM = Program(inputs, SIZES, ours, with_arrays, with_kernels, with_numba)
