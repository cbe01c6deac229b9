"""The softmax of each row of a float32 matrix. On a GPU, the copies take nearly all the time."""

from typing import Any

import numba
import numpy as np

import workbench as wb
from benchmarks.gallery.program import Program, Sizes, in_parallel, launcher, noise, to_host
from workbench.modes import Array


@wb.codelet
def softmax(x: wb.R, y: wb.W) -> None:
    for i in wb.parallel(len(x)):
        y[i] = np.exp(x[i] - x[i].max())
        y[i] /= y[i].sum()


def ours(scores: Array) -> Any:
    y = wb.empty(scores.shape, scores.dtype)
    softmax(wb.register(scores), y)
    return y.read()


def with_arrays(xp: Any, scores: Array) -> Any:
    x = xp.asarray(scores)
    top = x.max(axis=1, keepdims=True)
    y = xp.exp(x - top)
    y /= y.sum(axis=1, keepdims=True)
    return to_host(y)


CUDA = """
// A warp takes a row.
__global__ void softmax(const float* __restrict__ x, float* __restrict__ y, int rows, int n) {
    long i = blockIdx.x * blockDim.y + threadIdx.y;
    if (i >= rows) return;
    x += i * n, y += i * n;
    float top = x[0], total = 0;
    for (int j = threadIdx.x; j < n; j += 32) top = fmaxf(top, x[j]);
    for (int d = 16; d; d /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, d));
    for (int j = threadIdx.x; j < n; j += 32) total += expf(x[j] - top);
    for (int d = 16; d; d /= 2) total += __shfl_xor_sync(~0u, total, d);
    float scale = 1 / total;
    for (int j = threadIdx.x; j < n; j += 32) y[j] = expf(x[j] - top) * scale;
}
"""


def with_kernels(cupy: Any, scores: Array) -> Any:
    x, y = cupy.asarray(scores), cupy.empty(scores.shape, scores.dtype)
    launch = launcher(CUDA, "softmax", (32 * -(-len(x) // 8), 8), (32, 8))
    launch((x, y, *map(np.int32, scores.shape)))
    return y.get()


@in_parallel
def _softmax(x: Array, y: Array) -> None:
    for i in numba.prange(len(x)):
        row, new = x[i], y[i]
        top, total = row[0], np.float32(0)
        for j in range(len(row)):
            top = max(top, row[j])
        for j in range(len(row)):
            new[j] = np.exp(row[j] - top)
            total += new[j]
        for j in range(len(row)):
            new[j] /= total


def with_numba(scores: Array) -> Any:
    y = np.empty_like(scores)
    _softmax(scores, y)
    return y


def inputs(rows: int, columns: int) -> tuple[Any, ...]:
    return (noise(rows, columns, dtype=np.float32),)


SIZES = Sizes((70, 45), (2**15, 512), (3 * 2**18, 512), (2**18, 512))
PROGRAM = Program(inputs, SIZES, ours, with_arrays, with_kernels, with_numba, tolerance=1e-5)
