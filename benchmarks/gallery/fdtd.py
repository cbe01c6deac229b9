"""Maxwell's equations on Yee's grid in 2-D, with a wave that enters along the first row."""

import math
from typing import Any

import numba
import numpy as np

import workbench as wb
from benchmarks.gallery.program import Program, Sizes, in_parallel, launcher, noise, to_host
from workbench.modes import Array

COURANT = 0.5


@wb.codelet
def advance(ex: wb.RW, ey: wb.RW, hz: wb.RW, wave: float) -> None:
    for i, j in wb.parallel(hz.shape):
        ey[i, j] = ey[i, j] - COURANT * (hz[i, j] - hz[i - 1, j]) if i > 0 else wave
        ex[i, j] -= COURANT * (hz[i, j] - hz[i, j - 1]) if j > 0 else 0
    for i, j in wb.parallel(hz.shape[0] - 1, hz.shape[1] - 1):
        hz[i, j] -= COURANT * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])


def ours(start: Array, steps: int) -> Any:
    hz = wb.register(start).copy()
    ex, ey = wb.zeros_like(hz), wb.zeros_like(hz)
    for step in range(steps):
        advance(ex, ey, hz, math.sin(step / 10))
    return hz.read()


def with_arrays(xp: Any, start: Array, steps: int) -> Any:
    hz = xp.array(start)
    ex, ey = xp.zeros_like(hz), xp.zeros_like(hz)
    for step in range(steps):
        ey[0] = math.sin(step / 10)
        ey[1:] -= COURANT * (hz[1:] - hz[:-1])
        ex[:, 1:] -= COURANT * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= COURANT * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return to_host(hz)


CUDA = f"""
__global__ void electric(double* __restrict__ ex, double* __restrict__ ey,
                         const double* __restrict__ hz, int n, double wave) {{
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i >= n || j >= n) return;
    int at = i * n + j;
    ey[at] = i > 0 ? ey[at] - {COURANT} * (hz[at] - hz[at - n]) : wave;
    if (j > 0) ex[at] -= {COURANT} * (hz[at] - hz[at - 1]);
}}
__global__ void magnetic(const double* __restrict__ ex, const double* __restrict__ ey,
                         double* __restrict__ hz, int n) {{
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i >= n - 1 || j >= n - 1) return;
    int at = i * n + j;
    hz[at] -= {COURANT} * (ex[at + 1] - ex[at] + ey[at + n] - ey[at]);
}}
"""


def with_kernels(cupy: Any, start: Array, steps: int) -> Any:
    hz, n = cupy.asarray(start), np.int32(len(start))
    ex, ey = cupy.zeros_like(hz), cupy.zeros_like(hz)
    electric = launcher(CUDA, "electric", hz.shape, (64, 4))
    magnetic = launcher(CUDA, "magnetic", hz.shape, (64, 4))
    for step in range(steps):
        electric((ex, ey, hz, n, math.sin(step / 10)))
        magnetic((ex, ey, hz, n))
    return hz.get()


@in_parallel
def _advance(ex: Array, ey: Array, hz: Array, wave: float) -> None:
    n = len(hz)
    for i in numba.prange(n):
        for j in range(n):
            ey[i, j] = ey[i, j] - COURANT * (hz[i, j] - hz[i - 1, j]) if i > 0 else wave
        for j in range(n - 1):
            ex[i, j + 1] -= COURANT * (hz[i, j + 1] - hz[i, j])
    for i in numba.prange(n - 1):
        for j in range(n - 1):
            hz[i, j] -= COURANT * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])


def with_numba(start: Array, steps: int) -> Any:
    ex, ey, hz = np.zeros(start.shape), np.zeros(start.shape), start.copy()
    for step in range(steps):
        _advance(ex, ey, hz, math.sin(step / 10))
    return hz


def inputs(n: int, steps: int) -> tuple[Any, ...]:
    return noise(n, n), steps


SIZES = Sizes((70, 5), (1024, 130), (4096, 500), (4096, 30))
PROGRAM = Program(inputs, SIZES, ours, with_arrays, with_kernels, with_numba)
