"""The `numba` variants of the tile codelets.

On a tile, OpenBLAS's `trsm` and `potrf` reach a third of the rate of its `gemm`, and they are the
critical path. So these two work on narrow blocks, and leave most of their work to products.
"""

from typing import Any

import numpy as np

import workbench as wb

from ._blas import (
    PLAIN,
    TRANSPOSED,
    factorise,
    factorise_with_pivots,
    multiply,
    solve_triangle,
    subtract_square,
)
from ._checks import NOT_POSITIVE_DEFINITE, SINGULAR, check_tile

# The columns of a block, which must be a power of two, and the rows that are substituted together.
_COLUMNS, _ROWS = 32, 64
_PANEL = 128


def potrf(a: wb.RW) -> None:
    """Replace the lower triangle of the square `a` with its Cholesky factor."""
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
    """Replace `b` with `b @ inv(tril(a)).T`. Their shapes are (n, n) and (m, n)."""
    _, n = b.shape
    check_tile(a, n, n, b)
    if b.size:
        _solve(a, b)


def syrk(a: wb.R, c: wb.RW) -> None:
    """Subtract `a @ a.T` from the lower triangle of `c`. Their shapes are (n, k) and (n, n)."""
    n, _ = a.shape
    check_tile(c, n, n, a)
    if a.size:
        subtract_square(a, c)


def gemm(a: wb.R, b: wb.R, c: wb.RW) -> None:
    """Subtract `a @ b.T` from `c`. Their shapes are (m, k), (n, k) and (m, n)."""
    (m, k), n = a.shape, len(b)
    check_tile(b, n, k, a)
    check_tile(c, m, n, a)
    if a.size and b.size:
        multiply(a, b, c, -1.0, TRANSPOSED)


def getrf(a: wb.RW, pivots: wb.W, first: int) -> None:
    """Replace the rows of `a` from `first` on with `L`, less its unit diagonal, and `U`.

    On the way, each row `first + i` is swapped with the row `pivots[i]`.
    """
    # LAPACK swaps the rows that it sees, so here the transpose will not do.
    columns = np.empty((a.shape[1], len(a) - first), a.dtype)
    _transpose(a[first:], columns)
    is_regular = factorise_with_pivots(columns, pivots)
    _transpose(columns, a[first:])
    pivots += first - 1
    if not (is_regular and np.isfinite(a).all()):
        raise np.linalg.LinAlgError(SINGULAR)


def swap_rows(pivots: wb.R, b: wb.RW, first: int) -> None:
    """Swap each row `first + i` of `b` with the row `pivots[i]`, in turn."""
    for i in range(len(pivots)):
        upper, lower = b[first + i], b[pivots[i]]
        for j in range(len(upper)):
            upper[j], lower[j] = lower[j], upper[j]


def divide(a: wb.R, b: wb.RW, left: int, lower: int, unit: int, first: int) -> None:
    """Replace some rows of `b` with `inv(T)` times them if `left`, and else `b` with `b @ inv(T)`.

    Those rows begin at `first`. In `a` they are a square, and `T` is its `lower` or else its upper
    triangle, with ones on the diagonal if `unit`.
    """
    n = a.shape[1]
    square, part = a[first : first + n], b[first : first + n] if left else b
    check_tile(square, part.shape[0 if left else 1], n, b)
    if part.size:
        solve_triangle(square, part, left, lower, unit)


def eliminate(a: wb.R, b: wb.RW, first: int, below: int) -> None:
    """Subtract `a @ x` from `b` `below` or else above `x`, which is its rows from `first` on."""
    end = first + a.shape[1]
    start, stop = (end, len(b)) if below else (0, first)
    add_product(a[start:stop], b[first:end], b[start:stop], -1)


def add_product(a: wb.R, b: wb.R, c: wb.RW, sign: int) -> None:
    """Add `sign * a @ b` to `c`."""
    m, n = c.shape
    check_tile(a, m, len(b), c)
    check_tile(b, len(b), n, c)
    if a.size and b.size:
        multiply(a, b, c, float(sign), PLAIN)


def clear(c: wb.W) -> None:
    """Fill `c` with zeros. Stored runs name this."""
    c.fill(0)


def copy(source: wb.R, target: wb.W, offset: int) -> None:
    """Set `target` to `np.tril(source, offset)`."""
    for i, j in wb.parallel(target.shape):
        target[i, j] = source[i, j] if j - i <= offset else 0


def diagonal(a: wb.R, d: wb.W) -> None:
    """Copy the diagonal of `a` into `d`."""
    for i in wb.parallel(d.size):
        d[i] = a[i, i]


def _transpose(source: Any, target: Any) -> None:
    """A few rows at a time, since walking down a whole column would miss the cache at each step."""
    rows, columns = source.shape
    for start in range(0, rows, 16):
        for j in range(columns):
            for i in range(start, min(start + 16, rows)):
                target[j, i] = source[i, j]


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
