"""The `numba` variants of the tile codelets.

On a tile, OpenBLAS's `trsm` and `potrf` reach a third of the rate of its `gemm`, and they are the
critical path. So these two work on narrow blocks, and leave most of their work to products.
"""

import math
from typing import Any

import numpy as np

import workbench as wb

from ._blas import PLAIN, TRANSPOSED, factorise, multiply, solve_triangle, subtract_square
from ._checks import NOT_POSITIVE_DEFINITE, ZERO_PIVOT, check_tile

# The columns of a block, which must be a power of two, and the rows that are substituted together.
_COLUMNS, _ROWS = 32, 64
_PANEL = 128


def potrf(a: wb.RW) -> None:
    """Replace the lower triangle of `a` with its Cholesky factor."""
    n = len(a)
    check_tile(a, n, n, a)
    for start in range(0, n, _PANEL):
        end = start + _PANEL
        corner, below = a[start:end, start:end], a[end:, start:end]
        if not factorise(corner):
            raise np.linalg.LinAlgError(NOT_POSITIVE_DEFINITE)
        if end < n:
            _solve(corner, below)
            subtract_square(below, a[end:, end:])


def trsm(a: wb.R, b: wb.RW) -> None:
    """Replace `b` with `b @ inv(tril(a)).T`."""
    _, n = b.shape
    check_tile(a, n, n, b)
    if b.size:
        _solve(a, b)


def syrk(a: wb.R, c: wb.RW) -> None:
    """Subtract `a @ a.T` from the lower triangle of `c`."""
    n, _ = a.shape
    check_tile(c, n, n, a)
    if a.size:
        subtract_square(a, c)


def gemm(a: wb.R, b: wb.R, c: wb.RW) -> None:
    """Subtract `a @ b.T` from `c`."""
    (m, k), n = a.shape, len(b)
    check_tile(b, n, k, a)
    check_tile(c, m, n, a)
    if a.size and b.size:
        multiply(a, b, c, -1.0, TRANSPOSED)


def getrf(a: wb.RW) -> None:
    """Replace `a` with its factors `L`, less its unit diagonal, and `U`. No rows are swapped."""
    n = len(a)
    check_tile(a, n, n, a)
    for start in range(0, n, _COLUMNS):
        end = min(start + _COLUMNS, n)
        for k in range(start, end):
            if a[k, k] == 0 or not math.isfinite(a[k, k]):
                raise np.linalg.LinAlgError(ZERO_PIVOT)
            for i in range(k + 1, n):
                a[i, k] /= a[k, k]
                for j in range(k + 1, end):
                    a[i, j] -= a[i, k] * a[k, j]
        if end < n:
            beside = a[start:end, end:]
            solve_triangle(a[start:end, start:end], beside, 1, 1, 1)
            multiply(a[end:, start:end], beside, a[end:, end:], -1.0, PLAIN)


def divide(a: wb.R, b: wb.RW, left: int, lower: int, unit: int) -> None:
    """Replace `b` with `inv(T) @ b` if `left`, and else with `b @ inv(T)`.

    `T` is the `lower` or else the upper triangle of `a`, with ones on its diagonal if `unit`.
    """
    n = b.shape[0 if left else 1]
    check_tile(a, n, n, b)
    if b.size:
        solve_triangle(a, b, left, lower, unit)


def add_product(a: wb.R, b: wb.R, c: wb.RW, sign: int) -> None:
    """Add `sign * a @ b` to `c`."""
    m, n = c.shape
    check_tile(a, m, len(b), c)
    check_tile(b, len(b), n, c)
    if a.size and b.size:
        multiply(a, b, c, float(sign), PLAIN)


def clear(c: wb.W) -> None:
    """Fill `c` with zeros."""
    c.fill(0)


def diagonal(a: wb.R, d: wb.W) -> None:
    """Copy the diagonal of `a` into `d`."""
    for i in range(d.size):
        d[i] = a[i, i]


def _solve(a: Any, b: Any) -> None:
    """Solve the left half, update the right half with it and solve that, as a loop."""
    for start in range(0, len(a), _COLUMNS):
        end = start + _COLUMNS
        _substitute(a[start:end, start:end], b[:, start:end])
        if end < len(a):
            # The width of the left half that ends here is the lowest bit of `end`.
            half = end & -end
            left, right = slice(end - half, end), slice(end, end + half)
            multiply(b[:, left], a[right, left], b[:, right], -1.0, TRANSPOSED)


def _substitute(a: Any, b: Any) -> None:
    """Solve for a narrow block, on transposed rows so that the inner loops are vectorised."""
    n, columns = len(a), np.zeros((_COLUMNS, _ROWS), b.dtype)
    for first in range(0, len(b), _ROWS):
        rows = b[first : first + _ROWS]
        for i in range(len(rows)):
            for j in range(n):
                columns[j, i] = rows[i, j]
        for j in range(n):
            for k in range(j):
                factor = a[j, k]
                for i in range(_ROWS):
                    columns[j, i] -= factor * columns[k, i]
            factor = np.reciprocal(a[j, j])
            for i in range(_ROWS):
                columns[j, i] *= factor
        for i in range(len(rows)):
            for j in range(n):
                rows[i, j] = columns[j, i]
