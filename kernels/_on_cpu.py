"""The `numba` variants of the tile codelets.

On a tile, OpenBLAS's `trsm` and `potrf` reach a third of the rate of its `gemm`, and they are the
critical path. So these two work on narrow blocks, and leave most of their work to products.
"""

from typing import Any

import numpy as np

import workbench as wb

from ._blas import factorise, subtract_product, subtract_square
from ._checks import NOT_POSITIVE_DEFINITE, check_shape

# The columns of a block, which must be a power of two, and the rows that are substituted together.
_COLUMNS, _ROWS = 32, 64
_PANEL = 128


def potrf(a: wb.RW) -> None:
    """Replace the lower triangle of `a` with its Cholesky factor."""
    n = len(a)
    check_shape(a, n, n)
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
    check_shape(a, n, n)
    if b.size:
        _solve(a, b)


def syrk(a: wb.R, c: wb.RW) -> None:
    """Subtract `a @ a.T` from the lower triangle of `c`."""
    n, _ = a.shape
    check_shape(c, n, n)
    if a.size:
        subtract_square(a, c)


def gemm(a: wb.R, b: wb.R, c: wb.RW) -> None:
    """Subtract `a @ b.T` from `c`."""
    (m, k), n = a.shape, len(b)
    check_shape(b, n, k)
    check_shape(c, m, n)
    if a.size and b.size:
        subtract_product(a, b, c)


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
            subtract_product(b[:, left], a[right, left], b[:, right])


def _substitute(a: Any, b: Any) -> None:
    """Solve for a narrow block, on transposed rows so that the inner loops are vectorised."""
    n, columns = len(a), np.zeros((_COLUMNS, _ROWS))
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
