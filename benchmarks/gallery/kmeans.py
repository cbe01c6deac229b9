"""Lloyd's algorithm for k-means, from given centres. No cluster of these inputs becomes empty."""

from typing import Any

import numba
import numpy as np

import workbench as wb
from benchmarks.gallery.program import Program, Sizes, in_parallel, launcher, noise, to_host
from workbench.modes import Array

CLUSTERS, FEATURES = 16, 8


@wb.codelet
def improve(points: wb.R, centres: wb.RW, sums: wb.W, counts: wb.W) -> None:
    sums[:], counts[:] = 0, 0
    for i in wb.parallel(len(points)):
        nearest = ((points[i] - centres) ** 2).sum(axis=1).argmin()
        counts[nearest] += 1
        sums[nearest] += points[i]
    for c in wb.parallel(len(centres)):
        centres[c] = sums[c] / counts[c]


def ours(data: Array, first: Array, steps: int) -> Any:
    points, centres = wb.register(data), wb.register(first).copy()
    sums, counts = wb.empty_like(centres), wb.empty(CLUSTERS)
    for _ in range(steps):
        improve(points, centres, sums, counts)
    return centres.read()


def with_arrays(xp: Any, data: Array, first: Array, steps: int) -> Any:
    points = xp.asarray(data)
    centres = xp.asarray(first)
    for _ in range(steps):
        # A point's own square is the same for every centre.
        distances = (centres**2).sum(axis=1) - points @ (2 * centres.T)
        nearest = distances.argmin(axis=1)
        members = nearest == xp.arange(CLUSTERS)[:, None]
        sums = members.astype(points.dtype) @ points
        counts = xp.bincount(nearest, minlength=CLUSTERS)
        centres = sums / counts[:, None]
    return to_host(centres)


CUDA = f"""
enum {{ K = {CLUSTERS}, D = {FEATURES} }};

// Each block adds up in shared memory. A row of `sums` ends with its count.
__global__ void assign(const double* __restrict__ points, const double* __restrict__ centres,
                       double* sums, int n) {{
    __shared__ double near[K * D], own[K * (D + 1)];
    for (int t = threadIdx.x; t < K * D; t += blockDim.x) near[t] = centres[t];
    for (int t = threadIdx.x; t < K * (D + 1); t += blockDim.x) own[t] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {{
        double point[D], least = 1e300;
        int nearest = 0;
        for (int d = 0; d < D; d++) point[d] = points[(long)i * D + d];
        #pragma unroll 2
        for (int c = 0; c < K; c++) {{
            double distance = 0;
            for (int d = 0; d < D; d++) {{
                double apart = point[d] - near[c * D + d];
                distance += apart * apart;
            }}
            if (distance < least) nearest = c, least = distance;
        }}
        for (int d = 0; d < D; d++) atomicAdd(own + nearest * (D + 1) + d, point[d]);
        atomicAdd(own + nearest * (D + 1) + D, 1.0);
    }}
    __syncthreads();
    for (int t = threadIdx.x; t < K * (D + 1); t += blockDim.x) atomicAdd(sums + t, own[t]);
}}
// One block, which also clears the sums for the next step.
__global__ void average(double* sums, double* centres) {{
    int t = threadIdx.x, row = t / D * (D + 1);
    if (t < K * D) centres[t] = sums[row + t % D] / sums[row + D];
    __syncthreads();
    sums[t] = 0;
}}
"""


def with_kernels(cupy: Any, data: Array, first: Array, steps: int) -> Any:
    points, centres, n = cupy.asarray(data), cupy.asarray(first), np.int32(len(data))
    sums = cupy.zeros(CLUSTERS * (FEATURES + 1))
    assign = launcher(CUDA, "assign", (min(len(data), 2**18),), (256,))
    average = launcher(CUDA, "average", sums.shape, sums.shape)
    for _ in range(steps):
        assign((points, centres, sums, n))
        average((sums, centres))
    return centres.get()


@in_parallel
def _assign(points: Array, centres: Array, shares: Array) -> None:
    """Each thread has a share of the sums, whose rows end with their counts."""
    n, parts = len(points), len(shares)
    for part in numba.prange(parts):
        own, some = np.zeros(shares.shape[1:]), points[part * n // parts : (part + 1) * n // parts]
        for i in range(len(some)):
            nearest, least = 0, 1e300
            for c in range(CLUSTERS):
                distance = 0.0
                for d in range(FEATURES):
                    distance += (some[i, d] - centres[c, d]) ** 2
                if distance < least:
                    nearest, least = c, distance
            own[nearest, FEATURES] += 1
            for d in range(FEATURES):
                own[nearest, d] += some[i, d]
        shares[part] = own


def with_numba(data: Array, centres: Array, steps: int) -> Any:
    shares = np.empty((numba.get_num_threads(), CLUSTERS, FEATURES + 1))
    for _ in range(steps):
        _assign(data, centres, shares)
        sums = shares.sum(axis=0)
        centres = sums[:, :-1] / sums[:, -1:]
    return centres


def inputs(n: int, steps: int) -> tuple[Any, ...]:
    data = noise(n, FEATURES)
    return data, data[:CLUSTERS].copy(), steps


SIZES = Sizes((700, 3), (2**18, 40), (2**22, 200), (2**22, 10))
# Rounding may give a point that lies between two centres to either.
PROGRAM = Program(inputs, SIZES, ours, with_arrays, with_kernels, with_numba, tolerance=1e-4)
