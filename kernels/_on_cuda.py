"""The `cupy` variants of the tile codelets: cuBLAS and cuSOLVER, in place on the current stream.

They expect Fortran order, so they see each of our C-ordered tiles as its transpose. Our lower
triangle is their upper one.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import workbench as wb

from ._checks import NOT_POSITIVE_DEFINITE, check_shape
from ._sources import source

# The values of cuBLAS's enumerations.
_LEFT, _UPPER, _PLAIN, _TRANSPOSED, _NON_UNIT = 0, 1, 0, 1, 0
_FACTORS = np.array([1.0, -1.0])
_ONE, _MINUS_ONE = _FACTORS[:1].ctypes.data, _FACTORS[1:].ctypes.data


@functools.cache
def _cupy() -> Any:
    import cupy

    return cupy


@functools.cache
def _cublas() -> Any:
    return _cupy().cuda.cublas


def _handle() -> int:
    return int(_cupy().cuda.device.get_cublas_handle())


def _doubles(tile: Any) -> int:
    if tile.dtype != np.float64:
        raise TypeError(f"The tiles must be float64, not {tile.dtype}.")
    return int(tile.data.ptr)


@functools.cache
def _solver(stream: int) -> int:
    """A handle has buffers of its own, so two streams must not share one."""
    return int(_cupy().cuda.cusolver.create())


@functools.cache
def _judge() -> Any:
    return _cupy().RawKernel(source("judge.cu"), "judge")


def potrf(a: wb.RW) -> Iterator[None]:
    n = len(a)
    check_shape(a, n, n)
    if a.size:
        cupy = _cupy()
        cusolver = cupy.cuda.cusolver
        matrix = (_solver(cupy.cuda.get_current_stream().ptr), _UPPER, n, _doubles(a), n)
        length = cusolver.dpotrf_bufferSize(*matrix)
        work, info = cupy.empty(length, np.float64), cupy.empty((), np.int32)
        cusolver.dpotrf(*matrix, work.data.ptr, length, info.data.ptr)
        # The device writes this itself, since a copy would queue up behind the large ones.
        memory = cupy.cuda.alloc_pinned_memory(4)
        failed = np.frombuffer(memory, np.int32, 1)
        _judge()((1,), (256,), (a, np.int64(n), info, np.uintp(memory.ptr)))
        yield
        if failed[0]:
            raise np.linalg.LinAlgError(NOT_POSITIVE_DEFINITE)


def trsm(a: wb.R, b: wb.RW) -> None:
    m, n = b.shape
    check_shape(a, n, n)
    if b.size:
        _cublas().dtrsm(
            _handle(), _LEFT, _UPPER, _TRANSPOSED, _NON_UNIT, n, m,
            _ONE, _doubles(a), n, _doubles(b), n,
        )  # fmt: skip


def syrk(a: wb.R, c: wb.RW) -> None:
    n, k = a.shape
    check_shape(c, n, n)
    if a.size:
        _cublas().dsyrk(
            _handle(), _UPPER, _TRANSPOSED, n, k, _MINUS_ONE, _doubles(a), k, _ONE, _doubles(c), n
        )


def gemm(a: wb.R, b: wb.R, c: wb.RW) -> None:
    (m, k), n = a.shape, len(b)
    check_shape(b, n, k)
    check_shape(c, m, n)
    if a.size and b.size:
        _cublas().dgemm(
            _handle(), _TRANSPOSED, _PLAIN, n, m, k,
            _MINUS_ONE, _doubles(b), k, _doubles(a), k, _ONE, _doubles(c), n,
        )  # fmt: skip
