"""The `cupy` variants of the tile codelets: cuBLAS and cuSOLVER, in place on the current stream.

They expect Fortran order, so they see each of our C-ordered tiles as its transpose. Our lower
triangle is their upper one.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import workbench as wb

from ._checks import NOT_POSITIVE_DEFINITE, SINGULAR, check_tile
from ._sources import source

# The values of cuBLAS's enumerations.
_LOWER, _UPPER, _PLAIN, _TRANSPOSED, _LEFT, _RIGHT = 0, 1, 0, 1, 0, 1
# The most columns that the kernel `substitute` takes.
_WIDTH = 128
# Beyond this side, the library takes a third longer over a syrk than over its three parts.
_LARGEST_SYRK = 4096


class _Precision:
    """The routines, kernels and constants for one type of element."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        prefix, real = ("d", "double") if dtype == np.float64 else ("s", "float")
        cupy = _cupy()
        self.gemm, self.syrk, self.trsm = (
            getattr(cupy.cuda.cublas, prefix + name) for name in ("gemm", "syrk", "trsm")
        )
        self.solver: Callable[[str], Any] = lambda name: getattr(cupy.cuda.cusolver, prefix + name)
        text = f"typedef {real} real;\n{source('panels.cu')}"
        self.judge, self.inspect, self.transpose, self.substitute = (
            cupy.RawKernel(text, name) for name in ("judge", "inspect", "transpose", "substitute")
        )
        # cuBLAS takes its factors by their addresses.
        self._factors = np.array([1, -1], dtype)
        self.one, self.minus_one = self._factors[:1].ctypes.data, self._factors[1:].ctypes.data


@functools.cache
def _precision(dtype: np.dtype[Any]) -> _Precision:
    return _Precision(dtype)


@functools.cache
def _cupy() -> Any:
    import cupy

    return cupy


def _at(tile: Any) -> int:
    return int(tile.data.ptr)


def _handle() -> int:
    return int(_cupy().cuda.device.get_cublas_handle())


@functools.cache
def _solver(stream: int) -> int:
    """A handle has buffers of its own, so two streams must not share one."""
    return int(_cupy().cuda.cusolver.create())


def _judge(square: Any, info: Any, complaint: str) -> Iterator[None]:
    """Raise once the device has found that a factorisation failed."""
    # The device writes this itself, since a copy would queue up behind the large ones.
    memory = _cupy().cuda.alloc_pinned_memory(4)
    failed = np.frombuffer(memory, np.int32, 1)
    _precision(square.dtype).judge((1,), (256,), (square, len(square), info, memory.ptr))
    yield
    if failed[0]:
        raise np.linalg.LinAlgError(complaint)


def potrf(a: wb.RW) -> Iterator[None]:
    check_tile(a, len(a), len(a), a)
    if not a.size:
        return
    cupy, real, n = _cupy(), _precision(a.dtype), len(a)
    matrix = (_solver(cupy.cuda.get_current_stream().ptr), _LOWER, n, _at(a), n)
    length = real.solver("potrf_bufferSize")(*matrix)
    work, info = cupy.empty(length, a.dtype), cupy.empty((), np.int32)
    squares = (-(-n // 32),) * 2
    # potrf is so much faster on cuSOLVER's lower triangle that this detour pays.
    real.transpose(squares, (32, 8), (a, n))
    real.solver("potrf")(*matrix, _at(work), length, _at(info))
    real.transpose(squares, (32, 8), (a, n))
    yield from _judge(a, info, NOT_POSITIVE_DEFINITE)


def getrf(a: wb.RW, pivots: wb.W, first: int) -> Iterator[None]:
    cupy, real, rows = _cupy(), _precision(a.dtype), a[first:]
    # cuSOLVER swaps the rows that it sees, so here the transpose will not do.
    columns, (m, n) = rows.copy(order="F"), rows.shape
    matrix = (_solver(cupy.cuda.get_current_stream().ptr), m, n, _at(columns), m)
    work = cupy.empty(real.solver("getrf_bufferSize")(*matrix), a.dtype)
    info, spoiled, grid = cupy.empty((), np.int32), cupy.zeros((), np.int32), (-(-a.size // 256),)
    real.inspect(grid, (256,), (a, a.size, spoiled))  # cuSOLVER can swallow a NaN.
    real.solver("getrf")(*matrix, _at(work), _at(pivots), _at(info))
    rows[...] = columns
    pivots += first - 1
    real.inspect(grid, (256,), (a, a.size, spoiled))
    yield from _judge(rows[:n], info | spoiled, SINGULAR)


def trsm(a: wb.R, b: wb.RW) -> None:
    m, n = b.shape
    check_tile(a, n, n, b)
    if not b.size:
        return
    handle, factor, rows, real = _handle(), _at(a), _at(b), _precision(a.dtype)
    size, grid = a.itemsize, (-(-m // 32),)

    def solve(first: int, width: int) -> None:
        """Solve for some columns by halves, which leaves nearly all the work to products."""
        corner, columns = factor + size * first * (n + 1), rows + size * first
        if width <= _WIDTH:
            real.substitute(grid, (32, 8), (corner, columns, m, n, width))
            return
        half = _WIDTH * -(-width // (2 * _WIDTH))
        solve(first, half)
        real.gemm(
            handle, _TRANSPOSED, _PLAIN, width - half, m, half, real.minus_one,
            corner + size * half * n, n, columns, n, real.one, columns + size * half, n,
        )  # fmt: skip
        solve(first + half, width - half)

    solve(0, n)


def syrk(a: wb.R, c: wb.RW) -> None:
    n, k = a.shape
    check_tile(c, n, n, a)
    if not a.size:
        return
    handle, rows, square, real = _handle(), _at(a), _at(c), _precision(a.dtype)
    size, step = a.itemsize, _WIDTH * math.ceil(n / math.ceil(n / _LARGEST_SYRK) / _WIDTH)
    for first in range(0, n, step):
        height = min(step, n - first)
        band, target = rows + size * first * k, square + size * first * n
        real.syrk(
            handle, _UPPER, _TRANSPOSED, height, k,
            real.minus_one, band, k, real.one, target + size * first, n,
        )  # fmt: skip
        if first:
            real.gemm(
                handle, _TRANSPOSED, _PLAIN, first, height, k,
                real.minus_one, rows, k, band, k, real.one, target, n,
            )  # fmt: skip


def gemm(a: wb.R, b: wb.R, c: wb.RW) -> None:
    (m, k), n = a.shape, len(b)
    check_tile(b, n, k, a)
    check_tile(c, m, n, a)
    if a.size and b.size:
        real = _precision(a.dtype)
        real.gemm(
            _handle(), _TRANSPOSED, _PLAIN, n, m, k,
            real.minus_one, _at(b), k, _at(a), k, real.one, _at(c), n,
        )  # fmt: skip


def add_product(a: wb.R, b: wb.R, c: wb.RW, sign: int) -> None:
    (m, n), k = c.shape, len(b)
    check_tile(a, m, k, c)
    check_tile(b, k, n, c)
    if a.size and b.size:
        real = _precision(a.dtype)
        real.gemm(
            _handle(), _PLAIN, _PLAIN, n, m, k, real.one if sign > 0 else real.minus_one,
            _at(b), n, _at(a), k, real.one, _at(c), n,
        )  # fmt: skip


def eliminate(a: wb.R, b: wb.RW, first: int, below: int) -> None:
    end = first + a.shape[1]
    others = slice(end, None) if below else slice(first)
    add_product(a[others], b[first:end], b[others], -1)


def divide(a: wb.R, b: wb.RW, left: int, lower: int, unit: int, first: int) -> None:
    side = a.shape[1]
    square, part = a[first : first + side], b[first : first + side] if left else b
    m, n = part.shape
    check_tile(square, m if left else n, side, b)
    if part.size:
        real = _precision(a.dtype)
        real.trsm(
            _handle(), _RIGHT if left else _LEFT, _UPPER if lower else _LOWER, _PLAIN, unit, n, m,
            real.one, _at(square), side, _at(part), n,
        )  # fmt: skip
