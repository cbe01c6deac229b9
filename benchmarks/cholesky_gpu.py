"""The Cholesky factorisation on a GPU: beside cuSOLVER's, and in a quarter of its memory.

The matrix is `exp(-|i - j| / _RANGE)`. Its factor has a closed form, which checks every element.
"""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import workbench as wb
from benchmarks import on_cuda
from benchmarks.method import OURS, Settings, WrongResult
from benchmarks.peers import Contest, beside
from benchmarks.report import Row, at_least
from workbench.modes import Array

# Its folder is apart from the package's, so a type checker cannot follow this import.
kernels: Any = importlib.import_module("workbench.kernels")

_N, _LARGE_N, _RANGE, _TOLERANCE = 32_768, 65_536, 4096.0, 1e-9
_PEER, _FORTRAN_LOWER, _ROWS_PER_COPY = "cuSOLVER", 0, 1024
_SOURCE = """
// Each block takes a row's part of one triangle, which may lie in pinned memory.
#define EACH_COLUMN long i = blockIdx.x; \\
    for (long j = (upper ? i : 0) + threadIdx.x; j < (upper ? n : i + 1); j += blockDim.x)

extern "C" __global__ void fill(double* a, long n, long upper, double range) {
    EACH_COLUMN a[i * n + j] = exp(-fabs(double(i - j)) / range);
}
extern "C" __global__ void count_wrong(
    const double* a, long n, long upper, double range, double tolerance, unsigned* wrong
) {
    EACH_COLUMN {
        double scale = i && j ? sqrt(-expm1(-2 / range)) : 1;
        double error = a[i * n + j] - scale * exp(-fabs(double(i - j)) / range);
        if (!(fabs(error) <= tolerance)) atomicAdd(wrong, 1);
    }
}
"""


@functools.cache
def _kernel(name: str) -> Any:
    return on_cuda.cupy().RawKernel(_SOURCE, name)


def _address(a: Any) -> int:
    return int(a.ctypes.data if isinstance(a, np.ndarray) else a.data.ptr)


def teraflops(who: str, factorise: Callable[[Any], object], a: Any) -> float:
    """cuSOLVER is faster on its lower triangle, which in C order is the upper."""
    cupy, n = on_cuda.cupy(), len(a)
    is_pageable = isinstance(a, np.ndarray) and a.flags.owndata
    matrix = (np.uintp(_address(a)), np.int64(n), np.int64(who == _PEER), np.float64(_RANGE))
    wrong = cupy.zeros((), np.uint32)

    def launch(name: str, *more: object) -> None:
        with on_cuda.pinned(a) if is_pageable else contextlib.nullcontext():
            _kernel(name)((n,), (256,), (*matrix, *more))
            cupy.cuda.Device().synchronize()

    launch("fill")
    seconds = on_cuda.seconds(partial(factorise, a))
    launch("count_wrong", np.float64(_TOLERANCE), wrong)
    if wrong:
        raise WrongResult(f"{who} has {wrong} wrong elements in its factor.")
    return n**3 / 3 / seconds / 1e12


def with_tasks(a: Any) -> None:
    handle = wb.register(a)
    kernels.cholesky(handle, on="cuda")
    handle.unregister()


def with_cusolver(a: Any) -> None:
    cupy, n = on_cuda.cupy(), len(a)
    matrix = (cupy.cuda.device.get_cusolver_handle(), _FORTRAN_LOWER, n, a.data.ptr, n)
    length = cupy.cuda.cusolver.dpotrf_bufferSize(*matrix)
    work, info = cupy.empty(length), cupy.empty((), np.int32)
    cupy.cuda.cusolver.dpotrf(*matrix, work.data.ptr, length, info.data.ptr)


def _copy_triangle(source: Any, target: Any) -> None:
    runtime, n = on_cuda.cupy().cuda.runtime, len(source)
    for row in range(0, n, _ROWS_PER_COPY):
        corner = 8 * (row * n + row)
        ends = (_address(target) + corner, 8 * n, _address(source) + corner, 8 * n)
        runtime.memcpy2DAsync(*ends, 8 * (n - row), _ROWS_PER_COPY, runtime.memcpyDefault, 0)


def with_cusolver_and_copies(device: Any, host: Array) -> None:
    """It moves only its triangle, and pins a pageable array first, since both are faster."""
    with on_cuda.pinned(host) if host.flags.owndata else contextlib.nullcontext():
        _copy_triangle(host, device)
        with_cusolver(device)
        _copy_triangle(device, host)
        on_cuda.cupy().cuda.Device().synchronize()


def _dgemm_teraflops() -> float:
    a = on_cuda.cupy().random.default_rng(0).random((8192, 8192))
    return float(2 * len(a) ** 3 / min(on_cuda.seconds(lambda: a @ a) for _ in range(5)) / 1e12)


def run(settings: Settings) -> Iterator[Contest]:
    n = _N // 2 if settings.quick else _N
    on_cuda.require(on_device=16 * n**2, on_host=12 * n**2)
    device = on_cuda.cupy().empty((n, n))

    def measure(array: Callable[[tuple[int, int]], Any], bound: float, figure: str) -> list[Row]:
        a = array((n, n))
        theirs = with_cusolver if a is device else partial(with_cusolver_and_copies, device)
        ours, peer = partial(teraflops, OURS, with_tasks, a), partial(teraflops, _PEER, theirs, a)
        with on_cuda.runtime(settings):
            row = beside("cholesky-gpu", figure, settings, ours, _PEER, peer, at_least(bound))
        if a is device:
            row = replace(row, note=f"{(row.ours or 0) / _dgemm_teraflops():.0%} of dgemm")
        return [row]

    yield Contest("TFLOP/s, resident", partial(measure, lambda shape: device, 1.1))
    yield Contest("TFLOP/s, host to host", partial(measure, on_cuda.pinned_array, 1.2))
    yield Contest("TFLOP/s, pageable", partial(measure, np.ones, 2))


def run_out_of_core(settings: Settings) -> Iterator[Row]:
    nbytes = 8 * _LARGE_N**2
    on_cuda.require(on_device=nbytes * 3 // 4, on_host=nbytes * 5 // 4)
    host = on_cuda.pinned_array((_LARGE_N, _LARGE_N))

    def within(memory_limit: int | None) -> float:
        with on_cuda.runtime(settings, memory_limit):
            return teraflops(OURS, with_tasks, host)

    ours, free = partial(within, nbytes // 4), partial(within, None)
    figure = "TFLOP/s in a quarter"
    yield beside("out-of-core", figure, settings, ours, "no limit", free, at_least(0.7))
