"""The ready algorithms beside CuPy, from host arrays to a host array, with no options."""

import importlib
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import workbench as wb
from benchmarks import on_cuda
from benchmarks.algorithms import ALGORITHMS
from benchmarks.gallery.program import launcher
from benchmarks.method import OURS, Settings
from benchmarks.peers import Contest
from benchmarks.races import Race
from benchmarks.report import Row, at_most
from workbench.modes import Array

# Beyond this many ms we must be faster, and otherwise within a factor.
_LONG, _FACTOR = 50, 1.5
CUDA = """
__global__ void diffuse(const double* __restrict__ u, double* __restrict__ v, int n) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < 1 || j < 1 || i >= n - 1 || j >= n - 1) return;
    int at = i * n + j;
    v[at] = u[at] + 0.25 * (u[at - n] + u[at + n] + u[at - 1] + u[at + 1] - 4 * u[at]);
}
// A body is its position, its velocity and its mass. Those that pull pass through shared memory.
__global__ void kick(double* bodies, int n, double softening, double dt) {
    __shared__ double tile[128][4];
    int i = blockIdx.x * 128 + threadIdx.x;
    double* own = bodies + 7 * min(i, n - 1);
    double x = own[0], y = own[1], z = own[2], ax = 0, ay = 0, az = 0;
    for (int first = 0; first < n; first += 128) {
        const double* other = bodies + 7 * min(first + (int)threadIdx.x, n - 1);
        __syncthreads();
        for (int axis = 0; axis < 3; axis++) tile[threadIdx.x][axis] = other[axis];
        tile[threadIdx.x][3] = first + threadIdx.x < n ? other[6] : 0;
        __syncthreads();
        #pragma unroll 8
        for (int j = 0; j < 128; j++) {
            double dx = tile[j][0] - x, dy = tile[j][1] - y, dz = tile[j][2] - z;
            double inverse = rsqrt(softening * softening + dx * dx + dy * dy + dz * dz);
            double pull = tile[j][3] * inverse * inverse * inverse;
            ax += pull * dx, ay += pull * dy, az += pull * dz;
        }
    }
    if (i < n) own[3] += dt * ax, own[4] += dt * ay, own[5] += dt * az;
}
__global__ void drift(double* bodies, int n, double dt) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    for (int at = 7 * i; i < n && at < 7 * i + 3; at++) bodies[at] += dt * bodies[at + 3];
}
"""


def _heat(start: Array, steps: int) -> Any:
    u, n = on_cuda.cupy().asarray(start), np.int32(len(start))
    v, diffuse = u.copy(), launcher(CUDA, "diffuse", start.shape, (64, 4))
    for _ in range(steps):
        diffuse((u, v, n))
        u, v = v, u
    return u.get()


def _nbody(start: Array, steps: int, dt: float, softening: float) -> Any:
    bodies, n = on_cuda.cupy().asarray(start.view(np.float64)), np.int32(len(start))
    kick, drift = (launcher(CUDA, name, start.shape, (128,)) for name in ("kick", "drift"))
    for step in range(steps + 1):
        kick((bodies, n, softening, dt if 0 < step < steps else dt / 2))
        if step < steps:
            drift((bodies, n, dt))
    return bodies.get().view(start.dtype)


def _matmul(a: Array, b: Array) -> Any:
    cupy = on_cuda.cupy()
    return (cupy.asarray(a) @ cupy.asarray(b)).get()


def _cholesky(a: Array, b: Array) -> Any:
    cupy = on_cuda.cupy()
    solve = importlib.import_module("cupyx.scipy.linalg").solve_triangular
    lower = cupy.linalg.cholesky(cupy.asarray(a))
    # The transpose is in Fortran's order, so the solver copies nothing.
    return solve(lower.T, solve(lower.T, cupy.asarray(b), trans="T")).get()


def _lu(a: Array, b: Array) -> Any:
    cupy = on_cuda.cupy()
    return cupy.linalg.solve(cupy.asarray(a), cupy.asarray(b)).get()


def _conjugate_gradient(a: Any, b: Array) -> Any:
    sparse = importlib.import_module("cupyx.scipy.sparse")
    cg = importlib.import_module("cupyx.scipy.sparse.linalg").cg
    # CuPy's versions differ in the name of the relative tolerance.
    name = "rtol" if "rtol" in inspect.signature(cg).parameters else "tol"
    tolerance = {name: np.finfo(float).eps ** 0.5}
    cupy = on_cuda.cupy()
    parts = tuple(map(cupy.asarray, (a.data, a.indices, a.indptr)))
    return cg(sparse.csr_matrix(parts, shape=a.shape), cupy.asarray(b), **tolerance)[0].get()


# By algorithm: the peer's name, a function of the problem's inputs, and the sizes.
PEERS: dict[str, tuple[str, Callable[..., Any], tuple[int, ...]]] = {
    "heat": ("RawKernel", _heat, (1024, 8192)),
    "cg": ("CuPy", _conjugate_gradient, (1000,)),
    "matmul": ("CuPy", _matmul, (512, 8192)),
    "cholesky": ("CuPy", _cholesky, (2048, 8192)),
    "lu": ("CuPy", _lu, (2048, 8192)),
    "nbody": ("RawKernel", _nbody, (1024, 32_768)),
    "reduce": ("NumPy", np.sum, (2**27,)),
    "dot": ("CuPy", _matmul, (2**26,)),
}


def _measure(settings: Settings, name: str, size: int, figure: str) -> Iterator[Row]:
    peer, function, _ = PEERS[name]
    problem = ALGORITHMS[name].problem(size)
    race = Race(problem.tolerance, problem.digest, problem.expected)
    forms = {peer: partial(function, *problem.inputs), OURS: partial(problem.solve, on=None)}
    race.run(forms, 1)
    row = race.row("ready", settings, figure, peer, race.run(forms, settings.rounds))
    yield row.with_target(at_most(1 if (row.theirs or 0) >= _LONG else _FACTOR))
    on_cuda.cupy().get_default_memory_pool().free_all_blocks()
    race.raise_failures()


def run(settings: Settings) -> Iterator[Contest]:
    on_cuda.require(on_device=2**33, on_host=2**33)
    with wb.Runtime(cpus=settings.workers):
        for name, (*_, sizes) in PEERS.items():
            for size in sizes[:1] if settings.quick else sizes:
                yield Contest(f"ms, {name} {size}", partial(_measure, settings, name, size))
