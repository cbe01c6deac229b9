"""The tiled matrix product."""

from typing import Any

import numpy as np

import workbench as wb

from ._arguments import Data, as_result, to_read
from ._tiling import default_tile
from .tile_codelets import add_product


def matmul(a: Data, b: Data, *, tile: int | None = None, on: str | None = None) -> Any:
    """Return `a @ b` for two matrices: as a handle, at once, if either is a handle."""
    with to_read(a=a, b=b) as (left, right):
        product = _multiply(left, right, tile, on)
    return as_result(product, a, b)


def _multiply(left: wb.Handle, right: wb.Handle, tile: int | None, on: str | None) -> wb.Handle:
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[0]:
        raise ValueError(
            f"Expected matrices of the shapes (m, k) and (k, n), not {left.shape} and "
            f"{right.shape}. A vector needs the shape (k, 1)."
        )
    product = wb.zeros((left.shape[0], right.shape[1]), left.dtype, name="product")
    tile = default_tile(max(product.shape), on) if tile is None else tile
    rows, columns, results = left.tiles(tile), right.tiles(tile), product.tiles(tile)
    for i, j in np.ndindex(results.shape):
        for k in range(rows.shape[1]):
            add = add_product.options(on=on, flops=2 * rows[i, k].size * columns[k, j].shape[1])
            add(rows[i, k], columns[k, j], results[i, j], 1)
    return product
