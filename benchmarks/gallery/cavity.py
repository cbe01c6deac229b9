"""Flow in a square cavity under a sliding lid, in units of a cell and of the lid's speed.

A step finds the pressure by Jacobi's iteration, and then advances the two components of `flow`.
"""

from typing import Any

import numba
import numpy as np

import workbench as wb
from benchmarks.gallery.program import Program, Sizes, in_parallel, launcher, noise, to_host
from workbench.modes import Array

DT, VISCOSITY, SWEEPS = 0.1, 0.8, 50


@wb.codelet
def find_source(u: wb.R, v: wb.R, b: wb.W) -> None:
    for i, j in wb.parallel(b.shape):
        ux, uy = (u[i + 1, j + 2] - u[i + 1, j]) / 2, (u[i + 2, j + 1] - u[i, j + 1]) / 2
        vx, vy = (v[i + 1, j + 2] - v[i + 1, j]) / 2, (v[i + 2, j + 1] - v[i, j + 1]) / 2
        b[i, j] = (ux + vy) / DT - ux**2 - 2 * uy * vx - vy**2


@wb.codelet
def sweep(p: wb.R, b: wb.R, q: wb.RW) -> None:
    for i, j in wb.parallel(b.shape):
        around = p[i, j + 1] + p[i + 2, j + 1] + p[i + 1, j] + p[i + 1, j + 2]
        q[i + 1, j + 1] = (around - b[i, j]) / 4
    for k in wb.parallel(len(b)):
        q[k + 1, 0], q[k + 1, -1], q[0, k + 1] = q[k + 1, 1], q[k + 1, -2], q[1, k + 1]


@wb.codelet
def advance(flow: wb.R, p: wb.R, new: wb.W) -> None:
    for c, i, j in wb.parallel(new.shape):
        w, u, v = flow[c], flow[0, i + 1, j + 1], flow[1, i + 1, j + 1]
        here, west, south = w[i + 1, j + 1], w[i + 1, j], w[i, j + 1]
        carried = u * (here - west) + v * (here - south)
        spread = west + w[i + 1, j + 2] + south + w[i + 2, j + 1] - 4 * here
        push = p[i + 2, j + 1] - p[i, j + 1] if c else p[i + 1, j + 2] - p[i + 1, j]
        new[c, i, j] = here + DT * (VISCOSITY * spread - carried - push / 2)


def ours(start: Array, steps: int) -> Any:
    flow, n = wb.register(start).copy(), start.shape[1]
    new, p, q, b = flow.copy(), wb.zeros((n, n)), wb.zeros((n, n)), wb.empty((n - 2, n - 2))
    for _ in range(steps):
        find_source(flow[0], flow[1], b)
        for _ in range(SWEEPS):
            sweep(p, b, q)
            p, q = q, p
        advance(flow, p, new[:, 1:-1, 1:-1])
        flow, new = new, flow
    return flow.read()


def with_arrays(xp: Any, start: Array, steps: int) -> Any:
    flow = xp.array(start)
    u, v = flow
    p = xp.zeros_like(u)
    for _ in range(steps):
        ux = (u[1:-1, 2:] - u[1:-1, :-2]) / 2
        uy = (u[2:, 1:-1] - u[:-2, 1:-1]) / 2
        vx = (v[1:-1, 2:] - v[1:-1, :-2]) / 2
        vy = (v[2:, 1:-1] - v[:-2, 1:-1]) / 2
        b = (ux + vy) / DT - ux**2 - 2 * uy * vx - vy**2
        for _ in range(SWEEPS):
            around = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]
            p[1:-1, 1:-1] = (around - b) / 4
            p[:, 0] = p[:, 1]
            p[:, -1] = p[:, -2]
            p[0] = p[1]
        here, west, south = flow[:, 1:-1, 1:-1], flow[:, 1:-1, :-2], flow[:, :-2, 1:-1]
        carried = here[0] * (here - west) + here[1] * (here - south)
        spread = west + flow[:, 1:-1, 2:] + south + flow[:, 2:, 1:-1] - 4 * here
        push = xp.stack([p[1:-1, 2:] - p[1:-1, :-2], p[2:, 1:-1] - p[:-2, 1:-1]])
        here += DT * (VISCOSITY * spread - carried - push / 2)
    return to_host(flow)


CUDA = f"""
#define INNER_CELL \\
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y; \\
    if (i < 1 || j < 1 || i >= n - 1 || j >= n - 1) return; \\
    int at = i * n + j

__global__ void find_source(const double* __restrict__ u, double* __restrict__ b, int n) {{
    INNER_CELL;
    const double* v = u + n * n;
    double ux = (u[at + 1] - u[at - 1]) / 2, uy = (u[at + n] - u[at - n]) / 2;
    double vx = (v[at + 1] - v[at - 1]) / 2, vy = (v[at + n] - v[at - n]) / 2;
    b[at] = (ux + vy) * {1 / DT} - ux * ux - 2 * uy * vx - vy * vy;
}}
// A cell beside a wall sets the wall too, which saves a launch.
__global__ void sweep(const double* __restrict__ p, const double* __restrict__ b,
                      double* __restrict__ q, int n) {{
    INNER_CELL;
    double value = q[at] = (p[at - n] + p[at + n] + p[at - 1] + p[at + 1] - b[at]) * 0.25;
    if (j == 1) q[at - 1] = value;
    if (j == n - 2) q[at + 1] = value;
    if (i == 1) q[at - n] = value;
}}
__global__ void advance(const double* __restrict__ flow, const double* __restrict__ p,
                        double* __restrict__ next, int n) {{
    INNER_CELL;
    double u = flow[at], v = flow[n * n + at];
    for (int c = 0; c < 2; c++) {{
        const double* w = flow + c * n * n + at;
        double carried = u * (*w - w[-1]) + v * (*w - w[-n]);
        double spread = w[-1] + w[1] + w[-n] + w[n] - 4 * *w;
        double push = c ? p[at + n] - p[at - n] : p[at + 1] - p[at - 1];
        next[c * n * n + at] = *w + {DT} * ({VISCOSITY} * spread - carried - push / 2);
    }}
}}
"""


def with_kernels(cupy: Any, start: Array, steps: int) -> Any:
    flow, shape, n = cupy.asarray(start), start.shape[1:], np.int32(start.shape[1])
    new, p, q, b = flow.copy(), cupy.zeros(shape), cupy.zeros(shape), cupy.empty(shape)
    find_source, sweep, advance = (
        launcher(CUDA, name, shape, (64, 4)) for name in ("find_source", "sweep", "advance")
    )
    for _ in range(steps):
        find_source((flow, b, n))
        for _ in range(SWEEPS):
            sweep((p, b, q, n))
            p, q = q, p
        advance((flow, p, new, n))
        flow, new = new, flow
    return flow.get()


@in_parallel
def _step(flow: Array, p: Array, q: Array, b: Array, new: Array) -> None:
    """`SWEEPS` is even, so the pressure ends up in `p`."""
    u, v, n = flow[0], flow[1], len(b)
    for i in numba.prange(n):
        for j in range(n):
            ux, uy = (u[i + 1, j + 2] - u[i + 1, j]) / 2, (u[i + 2, j + 1] - u[i, j + 1]) / 2
            vx, vy = (v[i + 1, j + 2] - v[i + 1, j]) / 2, (v[i + 2, j + 1] - v[i, j + 1]) / 2
            b[i, j] = (ux + vy) / DT - ux**2 - 2 * uy * vx - vy**2
    for _ in range(SWEEPS // 2):
        _sweep(p, b, q)
        _sweep(q, b, p)
    for i in numba.prange(n):
        for c in range(2):
            w = flow[c]
            for j in range(n):
                here, west, south = w[i + 1, j + 1], w[i + 1, j], w[i, j + 1]
                carried = u[i + 1, j + 1] * (here - west) + v[i + 1, j + 1] * (here - south)
                spread = west + w[i + 1, j + 2] + south + w[i + 2, j + 1] - 4 * here
                push = p[i + 2, j + 1] - p[i, j + 1] if c else p[i + 1, j + 2] - p[i + 1, j]
                new[c, i + 1, j + 1] = here + DT * (VISCOSITY * spread - carried - push / 2)


@in_parallel
def _sweep(p: Array, b: Array, q: Array) -> None:
    for i in numba.prange(len(b)):
        south, row, north, source, new = p[i], p[i + 1], p[i + 2], b[i], q[i + 1]
        for j in range(len(b)):
            new[j + 1] = (south[j + 1] + north[j + 1] + row[j] + row[j + 2] - source[j]) / 4
        new[0], new[-1] = new[1], new[-2]
    for j in range(len(q)):
        q[0, j] = q[1, j]


def with_numba(start: Array, steps: int) -> Any:
    flow, new, n = start.copy(), start.copy(), start.shape[1]
    p, q, b = np.zeros((n, n)), np.zeros((n, n)), np.empty((n - 2, n - 2))
    for _ in range(steps):
        _step(flow, p, q, b, new)
        flow, new = new, flow
    return flow


def inputs(n: int, steps: int) -> tuple[Any, ...]:
    """The fluid starts with a slight stir, so that every cell counts in the check."""
    flow = np.zeros((2, n, n))
    flow[:, 1:-1, 1:-1], flow[0, -1] = (noise(2, n - 2, n - 2) - 0.5) / 100, 1
    return flow, steps


SIZES = Sizes((37, 3), (512, 4), (2048, 60), (2048, 6))
PROGRAM = Program(inputs, SIZES, ours, with_arrays, with_kernels, with_numba)
