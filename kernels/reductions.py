"""Sums, extremes and dot products: each tile is folded into a few numbers, and those into one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import workbench as wb

from ._arguments import Data, as_result, check_count, to_read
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
    with to_read(a=a) as (x,):
        if operation != "sum" and not x.size:
            raise ValueError(f"An empty array has no {operation}.")
        tiles, result = _bands(x, tile, on), wb.empty((), x.dtype, name=operation)
        Folder(tiles, on).submit(tiles, tiles, result, _OPERATIONS[operation])
    return as_result(result, a)


def dot(a: Data, b: Data, *, tile: int | None = None, on: str | None = None) -> Any:
    """Return the sum of `a * b`, which have one shape: as a 0-d handle if either is a handle."""
    with to_read(a=a, b=b) as (x, y):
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


def _fold(x: Any, y: Any, operation: int) -> Any:
    """Stored runs name this."""
    if operation >= MIN:
        return x.min() if operation == MIN else x.max()
    return (x.astype(np.float64) * y).sum() if operation == DOT else x.astype(np.float64).sum()


@wb.codelet
def fold(x: wb.R, y: wb.R, shares: wb.W, operation: int) -> None:
    """Fold `x`, or for a dot product `x * y`, into `shares`, whose own fold is that of all."""
    # Summing in float64 keeps float32 accurate.
    result = np.float64(np.inf if operation == MIN else -np.inf if operation == MAX else 0.0)
    if operation == SUM:
        for at in wb.parallel(x.shape):
            result += x[at]
    elif operation == DOT:
        for at in wb.parallel(x.shape):
            result += np.float64(x[at]) * y[at]
    elif operation == MIN:
        for at in wb.parallel(x.shape):
            result = np.minimum(result, x[at])
    else:
        for at in wb.parallel(x.shape):
            result = np.maximum(result, x[at])
    for at in wb.parallel(shares.shape):
        shares[at] = result if operation >= MIN or sum(at) == 0 else 0


# On a device a translation would end in atomics, whose order changes the rounding from run to run.
add_c_variants(fold, "reductions.cl", threads="256 * shares_size", block=256)
