"""The `cupy` variants of the tile codelets. They yield C calls, so their tasks need no Python."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import workbench as wb

from ._checks import NOT_POSITIVE_DEFINITE, SINGULAR, check_tile
from ._cuda_libraries import (
    LEFT,
    LOWER,
    PLAIN,
    RIGHT,
    TRANSPOSED,
    UPPER,
    Call,
    Libraries,
    libraries_for,
)

# The most columns that the kernel `substitute` takes.
_WIDTH = 128
# Beyond this side, the library takes a third longer over a syrk than over its three parts.
_LARGEST_SYRK = 4096


def _multiply(real: Libraries, a: Any, b: Any, c: Any, factor: Any, form: int) -> Call:
    """Add `factor * a @ b` to `c`, where `b` is `PLAIN` or is first `TRANSPOSED`."""
    (m, n), k = c.shape, a.shape[1]
    return real.blas(
        "gemm_v2", form, PLAIN, n, m, k, factor, *_rows(b), *_rows(a), real.one, *_rows(c)
    )


def _rows(part: Any) -> tuple[Any, int]:
    """Return a part of a tile as the libraries take it, with the distance between its rows."""
    return part, part.strides[0] // part.itemsize


def _for_each(kernel: Any, array: Any, *args: object) -> Call:
    return kernel, (-(-array.size // 256),), (256,), array, array.size, *args


def potrf(a: wb.RW) -> Iterator[Call]:
    check_tile(a, len(a), len(a), a)
    if not a.size:
        return
    real, n = libraries_for(a), len(a)
    length = real.work_length("potrf", LOWER, n, 0, n)
    work, info = real.scratch(length, 1)
    # potrf is so much faster on cuSOLVER's lower triangle that this detour pays.
    transpose = real.kernel("transpose"), (-(-n // 32),) * 2, (32, 8), a, n
    yield transpose
    yield real.begin_solver()
    yield real.solver("potrf", LOWER, n, a, n, work, length, info)
    yield transpose
    failure = np.linalg.LinAlgError(NOT_POSITIVE_DEFINITE)
    yield real.kernel("judge"), (1,), (256,), a, n, info, failure


def getrf(a: wb.RW, pivots: wb.W, first: int) -> Iterator[Call]:
    real, rows, failure = libraries_for(a), a[first:], np.linalg.LinAlgError(SINGULAR)
    m, n = rows.shape
    columns, work, info = real.scratch(m * n, real.work_length("getrf", m, n, 0, m), 1)

    def transpose(source: Any, height: int, width: int, target: Any) -> Call:
        terms = real.one, source, width, real.zero, target, height
        return real.blas("geam", TRANSPOSED, PLAIN, height, width, *terms, target, height)

    yield _for_each(real.kernel("inspect"), a, failure)  # cuSOLVER can swallow a NaN.
    yield real.begin_blas()
    yield real.begin_solver()
    # cuSOLVER swaps the rows that it sees, so here the transpose will not do.
    yield transpose(rows, m, n, columns)
    yield real.solver("getrf", m, n, columns, m, work, pivots, info)
    yield transpose(columns, n, m, rows)
    yield _for_each(real.kernel("shift"), pivots, first - 1)
    yield _for_each(real.kernel("inspect"), a, failure)
    yield real.kernel("judge"), (1,), (256,), rows, n, info, failure


def trsm(a: wb.R, b: wb.RW) -> Iterator[Call]:
    check_tile(a, b.shape[1], b.shape[1], b)
    if b.size:
        real = libraries_for(a)
        yield real.begin_blas()
        yield from _solve_by_halves(real, a, b)


def _solve_by_halves(real: Libraries, a: Any, b: Any) -> Iterator[Call]:
    """This leaves nearly all the work to products."""
    m, width = b.shape
    if width <= _WIDTH:
        yield real.kernel("substitute"), (-(-m // 32),), (32, 8), a, b, m, _rows(b)[1], width
        return
    half = _WIDTH * -(-width // (2 * _WIDTH))
    yield from _solve_by_halves(real, a[:half, :half], b[:, :half])
    yield _multiply(real, b[:, :half], a[half:, :half], b[:, half:], real.minus_one, TRANSPOSED)
    yield from _solve_by_halves(real, a[half:, half:], b[:, half:])


def syrk(a: wb.R, c: wb.RW) -> Iterator[Call]:
    n, k = a.shape
    check_tile(c, n, n, a)
    if not a.size:
        return
    real, step = libraries_for(a), _WIDTH * math.ceil(n / math.ceil(n / _LARGEST_SYRK) / _WIDTH)
    yield real.begin_blas()
    for first in range(0, n, step):
        band, target = a[first : first + step], c[first : first + step]
        terms = real.minus_one, *_rows(band), real.one, *_rows(target[:, first:])
        yield real.blas("syrk_v2", UPPER, TRANSPOSED, len(band), k, *terms)
        if first:
            yield _multiply(real, band, a[:first], target[:, :first], real.minus_one, TRANSPOSED)


def gemm(a: wb.R, b: wb.R, c: wb.RW) -> Iterator[Call]:
    (m, k), n = a.shape, len(b)
    check_tile(b, n, k, a)
    check_tile(c, m, n, a)
    if a.size and b.size:
        real = libraries_for(a)
        yield real.begin_blas()
        yield _multiply(real, a, b, c, real.minus_one, TRANSPOSED)


def add_product(a: wb.R, b: wb.R, c: wb.RW, sign: int) -> Iterator[Call]:
    (m, n), k = c.shape, len(b)
    check_tile(a, m, k, c)
    check_tile(b, k, n, c)
    if a.size and b.size:
        real = libraries_for(a)
        yield real.begin_blas()
        yield _multiply(real, a, b, c, real.one if sign > 0 else real.minus_one, PLAIN)


def eliminate(a: wb.R, b: wb.RW, first: int, below: int) -> Iterator[Call]:
    end = first + a.shape[1]
    others = slice(end, None) if below else slice(first)
    left, right, target = a[others], b[first:end], b[others]
    check_tile(left, len(target), len(right), b)
    if left.size and right.size:
        real = libraries_for(a)
        yield real.begin_blas()
        yield _multiply(real, left, right, target, real.minus_one, PLAIN)


def divide(a: wb.R, b: wb.RW, left: int, lower: int, unit: int, first: int) -> Iterator[Call]:
    side = a.shape[1]
    square, part = a[first : first + side], b[first : first + side] if left else b
    m, n = part.shape
    check_tile(square, m if left else n, side, b)
    if part.size:
        real = libraries_for(a)
        kind = RIGHT if left else LEFT, UPPER if lower else LOWER, PLAIN, unit
        yield real.begin_blas()
        yield real.blas("trsm_v2", *kind, n, m, real.one, *_rows(square), *_rows(part))
