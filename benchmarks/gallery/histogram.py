"""The mean of a square image in each ring around its centre."""

import math
from typing import Any

import numba
import numpy as np

import workbench as wb
from benchmarks.gallery.program import Program, Sizes, in_parallel, launcher, noise, to_host
from workbench.modes import Array

WIDTH = 8


def count_rings(image: Array) -> int:
    return int(len(image) // 2 * math.sqrt(2) / WIDTH) + 1


@wb.codelet
def gather(image: wb.R, sums: wb.Reduce, counts: wb.Reduce) -> None:
    middle = len(image) // 2
    for i, j in wb.parallel(image.shape):
        ring = int(math.sqrt((i - middle) ** 2 + (j - middle) ** 2) / WIDTH)
        sums[ring] += image[i, j]
        counts[ring] += 1


def ours(image: Array) -> Any:
    sums, counts = wb.zeros(count_rings(image)), wb.zeros(count_rings(image), np.int32)
    gather(wb.register(image), sums, counts)
    return sums.read() / counts.read()


def with_arrays(xp: Any, image: Array) -> Any:
    values = xp.asarray(image).ravel()
    offsets = xp.arange(len(image)) - len(image) // 2
    radius = xp.sqrt(offsets[:, None] ** 2 + offsets**2)
    rings = (radius / WIDTH).astype(np.int32).ravel()
    sums = xp.bincount(rings, weights=values, minlength=count_rings(image))
    counts = xp.bincount(rings, minlength=count_rings(image))
    return to_host(sums / counts)


CUDA = f"""
// Each block takes some rows, and adds up in shared memory.
__global__ void gather(const double* __restrict__ image, double* sums, int* counts, int n,
                       int rings) {{
    __shared__ double own_sums[2048];
    __shared__ int own_counts[2048];
    for (int t = threadIdx.x; t < rings; t += blockDim.x) own_sums[t] = own_counts[t] = 0;
    __syncthreads();
    for (int i = blockIdx.x; i < n; i += gridDim.x)
        for (int j = threadIdx.x; j < n; j += blockDim.x) {{
            int y = i - n / 2, x = j - n / 2, ring = sqrt(double(x * x + y * y)) / {WIDTH};
            atomicAdd(own_sums + ring, image[(long)i * n + j]);
            atomicAdd(own_counts + ring, 1);
        }}
    __syncthreads();
    for (int t = threadIdx.x; t < rings; t += blockDim.x)
        if (own_counts[t]) atomicAdd(sums + t, own_sums[t]), atomicAdd(counts + t, own_counts[t]);
}}
"""


def with_kernels(cupy: Any, image: Array) -> Any:
    n, rings = len(image), count_rings(image)
    sums, counts = cupy.zeros(rings), cupy.zeros(rings, np.int32)
    launch = launcher(CUDA, "gather", (256 * min(n, 1024),), (256,))
    launch((cupy.asarray(image), sums, counts, np.int32(n), np.int32(rings)))
    return sums.get() / counts.get()


@in_parallel
def _gather(image: Array, sums: Array, counts: Array) -> None:
    """Each thread has a row of `sums` and of `counts`."""
    n, parts = len(image), len(sums)
    for part in numba.prange(parts):
        own_sums, own_counts = sums[part], counts[part]
        for i in range(part * n // parts, (part + 1) * n // parts):
            for j in range(n):
                ring = np.uint32(math.sqrt((i - n // 2) ** 2 + (j - n // 2) ** 2) / WIDTH)
                own_sums[ring] += image[i, j]
                own_counts[ring] += 1


def with_numba(image: Array) -> Any:
    shape = numba.get_num_threads(), count_rings(image)
    sums, counts = np.zeros(shape), np.zeros(shape, np.int32)
    _gather(image, sums, counts)
    return sums.sum(axis=0) / counts.sum(axis=0)


def inputs(n: int) -> tuple[Any, ...]:
    return (noise(n, n),)


SIZES = Sizes((70,), (4000,), (20_000,), (10_000,))
PROGRAM = Program(inputs, SIZES, ours, with_arrays, with_kernels, with_numba)
