"""The `cupy` variants of the tile codelets: cuBLAS and cuSOLVER, in place on the current stream.

They expect Fortran order, so they see each of our C-ordered tiles as its transpose. Our lower
triangle is their upper one.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import workbench as wb

from ._checks import NOT_POSITIVE_DEFINITE, check_shape
from ._sources import source

# The values of cuBLAS's enumerations.
_LOWER, _UPPER, _PLAIN, _TRANSPOSED = 0, 1, 0, 1
# The most columns that the kernel `substitute` takes.
_WIDTH = 128
# Beyond this side, the library takes a third longer over a syrk than over its three parts.
_LARGEST_SYRK = 4096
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
def _kernel(name: str) -> Any:
    return _cupy().RawKernel(source("panels.cu"), name)


def _transpose(a: Any) -> None:
    squares = -(-len(a) // 32)
    _kernel("transpose")((squares, squares), (32, 8), (a, len(a)))


def potrf(a: wb.RW) -> Iterator[None]:
    n = len(a)
    check_shape(a, n, n)
    if a.size:
        cupy = _cupy()
        cusolver = cupy.cuda.cusolver
        matrix = (_solver(cupy.cuda.get_current_stream().ptr), _LOWER, n, _doubles(a), n)
        length = cusolver.dpotrf_bufferSize(*matrix)
        work, info = cupy.empty(length, np.float64), cupy.empty((), np.int32)
        # cuSOLVER is so much faster on its lower triangle that this detour pays.
        _transpose(a)
        cusolver.dpotrf(*matrix, work.data.ptr, length, info.data.ptr)
        _transpose(a)
        # The device writes this itself, since a copy would queue up behind the large ones.
        memory = cupy.cuda.alloc_pinned_memory(4)
        failed = np.frombuffer(memory, np.int32, 1)
        _kernel("judge")((1,), (256,), (a, n, info, memory.ptr))
        yield
        if failed[0]:
            raise np.linalg.LinAlgError(NOT_POSITIVE_DEFINITE)


def trsm(a: wb.R, b: wb.RW) -> None:
    m, n = b.shape
    check_shape(a, n, n)
    if not b.size:
        return
    handle, factor, rows, product = _handle(), _doubles(a), _doubles(b), _cublas().dgemm
    substitute, grid = _kernel("substitute"), (-(-m // 32),)

    def solve(first: int, width: int) -> None:
        """Solve for some columns by halves, which leaves nearly all the work to products."""
        corner, columns = factor + 8 * first * (n + 1), rows + 8 * first
        if width <= _WIDTH:
            substitute(grid, (32, 8), (corner, columns, m, n, width))
            return
        half = _WIDTH * -(-width // (2 * _WIDTH))
        solve(first, half)
        product(
            handle, _TRANSPOSED, _PLAIN, width - half, m, half,
            _MINUS_ONE, corner + 8 * half * n, n, columns, n, _ONE, columns + 8 * half, n,
        )  # fmt: skip
        solve(first + half, width - half)

    solve(0, n)


def syrk(a: wb.R, c: wb.RW) -> None:
    n, k = a.shape
    check_shape(c, n, n)
    if not a.size:
        return
    handle, rows, square = _handle(), _doubles(a), _doubles(c)
    step = _WIDTH * math.ceil(n / math.ceil(n / _LARGEST_SYRK) / _WIDTH)
    for first in range(0, n, step):
        height, band, target = min(step, n - first), rows + 8 * first * k, square + 8 * first * n
        _cublas().dsyrk(
            handle, _UPPER, _TRANSPOSED, height, k,
            _MINUS_ONE, band, k, _ONE, target + 8 * first, n,
        )  # fmt: skip
        if first:
            _cublas().dgemm(
                handle, _TRANSPOSED, _PLAIN, first, height, k,
                _MINUS_ONE, rows, k, band, k, _ONE, target, n,
            )  # fmt: skip


def gemm(a: wb.R, b: wb.R, c: wb.RW) -> None:
    (m, k), n = a.shape, len(b)
    check_shape(b, n, k)
    check_shape(c, m, n)
    if a.size and b.size:
        _cublas().dgemm(
            _handle(), _TRANSPOSED, _PLAIN, n, m, k,
            _MINUS_ONE, _doubles(b), k, _doubles(a), k, _ONE, _doubles(c), n,
        )  # fmt: skip
