"""Sums, extremes and dot products: each tile is folded into a few numbers, and those into one."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

import workbench as wb

from ._arguments import Data, as_handle, as_handles, as_result, check_count
from ._sources import add_c_variants
from ._tiling import default_rows

# The same numbers are in `reductions.cl`.
SUM, DOT, MIN, MAX = range(4)
_OPERATIONS = {"sum": SUM, "min": MIN, "max": MAX}
# A GPU folds each share of a tile with one group of threads.
_LEAST_SHARE, _MOST_SHARES = 4096, 512


def reduce(
    a: Data, operation: str = "sum", *, tile: int | None = None, on: str | None = None
) -> Any:
    """Return the `"sum"`, `"min"` or `"max"` of all of `a`: for a handle, at once, as a 0-d handle.

    `tile` is the number of rows in a tile. As in NumPy, a NaN wins.
    """
    if operation not in _OPERATIONS:
        raise ValueError(f"The operation is 'sum', 'min' or 'max', not {operation!r}.")
    x = as_handle(a, "a")
    if operation != "sum" and not x.size:
        raise ValueError(f"An empty array has no {operation}.")
    tiles, result = _bands(x, tile, on), wb.empty((), x.dtype, name=operation)
    Folder(tiles, on).submit(tiles, tiles, result, _OPERATIONS[operation])
    return as_result(result, a)


def dot(a: Data, b: Data, *, tile: int | None = None, on: str | None = None) -> Any:
    """Return the sum of `a * b`, which have one shape: as a 0-d handle if either is a handle."""
    x, y = as_handles(a, b)
    if x.shape != y.shape:
        raise ValueError(f"a and b must have the same shape, not {x.shape} and {y.shape}.")
    tiles, result = _bands(x, tile, on), wb.empty((), x.dtype, name="dot")
    Folder(tiles, on).submit(tiles, _bands(y, tile, on), result, DOT)
    return as_result(result, a, b)


def _bands(x: wb.Handle, tile: int | None, on: str | None) -> list[wb.Handle]:
    if tile is not None:
        check_count(tile, "tile", 1)
    if not (x.ndim and x.size):
        return [x]
    return list(
        x.tiles(
            (tile or default_rows(x.shape[0], x.size, x.nbytes, on, iterates=False), *x.shape[1:])
        )
    )


class Folder:
    """Folds tiles like `tiles`. Unlike with `wb.Reduce`, the order does not depend on timing."""

    def __init__(self, tiles: Sequence[wb.Handle], on: str | None) -> None:
        shares = min(max(tiles[0].size // _LEAST_SHARE, 1), _MOST_SHARES)
        self._shares = wb.empty(len(tiles) * shares, tiles[0].dtype, name="shares")
        self._by_tile, self._fold = list(self._shares.tiles(shares)), fold.options(on=on)

    def submit(
        self, xs: Sequence[wb.Handle], ys: Sequence[wb.Handle], result: wb.Handle, operation: int
    ) -> None:
        for x, y, shares in zip(xs, ys, self._by_tile, strict=True):
            self._fold(x, y, shares, operation)
        self._fold(self._shares, self._shares, result, SUM if operation == DOT else operation)


@numba.njit(fastmath={"reassoc"})  # type: ignore[untyped-decorator]
def _fold(x: Any, y: Any, operation: int) -> Any:
    """Summing in float64 keeps float32 accurate, and in any order lets the loops be vectorised."""
    result = 0.0
    if operation == SUM:
        for i in range(x.size):
            result += x[i]
    elif operation == DOT:
        for i in range(x.size):
            result += np.float64(x[i]) * y[i]
    else:
        result = x[0]
        for value in x:
            if (value < result if operation == MIN else value > result) or np.isnan(value):
                result = value
    return result


@wb.codelet
def fold(x: wb.R, y: wb.R, shares: wb.W, operation: int) -> None:
    """Fold `x`, or for a dot product `x * y`, into `shares`, whose own fold is that of all."""
    xs, ys, results = x.ravel(), y.ravel(), shares.ravel()
    for i in range(results.size):
        start, stop = i * xs.size // results.size, (i + 1) * xs.size // results.size
        # In a short tile some shares are empty, and an extreme may as well count twice.
        stop = max(stop, start + (operation >= MIN))
        results[i] = _fold(xs[start:stop], ys[start:stop], operation)


add_c_variants(fold, "reductions.cl", threads="256 * shares_size", block=256)
