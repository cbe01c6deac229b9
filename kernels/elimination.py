"""The tiled LU factorisation with no pivoting, and what can be done with its factors."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

import workbench as wb

from ._arguments import Data, as_handle, check_square, right_sides
from ._tiling import default_tile
from .tile_codelets import add_product, divide, getrf


def lu(a: Data, *, tile: int | None = None, on: str | None = None) -> "LU":
    """Submit the factorisation `a = L @ U`, and return at once. A handle is overwritten.

    It does not pivot. That is stable if `a` is diagonally dominant or positive definite; for other
    matrices a small pivot can cost any number of digits. If a pivot is zero or not finite, whatever
    waits for the result raises `wb.TaskError`.
    """
    matrix = as_handle(a, "LU")
    check_square(matrix)
    tile = default_tile(matrix.shape[0], on) if tile is None else tile
    tiles = matrix.tiles(tile)
    count = tiles.shape[0]
    for k in range(count):
        corner, rest = tiles[k, k], range(k + 1, count)
        # The critical path runs through the corners, and the tiles beside and below them.
        getrf.options(on=on, priority=count + 1, flops=2 * corner.shape[0] ** 3 / 3)(corner)
        for i in rest:
            solve = divide.options(on=on, priority=count, flops=tiles[k, i].size * tile)
            solve(corner, tiles[k, i], left=1, lower=1, unit=1)
            solve(corner, tiles[i, k], left=0, lower=0, unit=0)
        for i, j in product(rest, rest):
            urgency, flops = count - min(i, j), 2 * tiles[i, j].size * tile
            update = add_product.options(on=on, priority=urgency, flops=flops)
            update(tiles[i, k], tiles[k, j], tiles[i, j], -1)
    return LU(matrix, tile, on)


class LU:
    """The factors that `lu` returns. Its methods wait for them."""

    def __init__(self, matrix: wb.Handle, tile: int, on: str | None) -> None:
        self._matrix, self._tile, self._on = matrix, tile, on

    @property
    def shape(self) -> tuple[int, ...]:
        return self._matrix.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._matrix.dtype

    def read(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return `L`, which has ones on its diagonal, and `U`."""
        both = self._matrix.read()
        return np.tril(both, -1) + np.eye(len(both), dtype=self.dtype), np.triu(both)

    def solve(self, b: Data) -> NDArray[Any]:
        """Return the `x` for which `a @ x = b`. `b` is a vector or a matrix, and is not changed."""
        given = right_sides(b, self._matrix)
        x = as_handle(given if given.ndim == 2 else given[:, None], "x")
        tiles, parts = self._matrix.tiles(self._tile), x.tiles(self._tile)
        solve, update = divide.options(on=self._on), add_product.options(on=self._on)
        down = range(tiles.shape[0])
        for lower, order in ((1, down), (0, down[::-1])):
            for (done, k), j in product(enumerate(order, start=1), range(parts.shape[1])):
                solve(tiles[k, k], parts[k, j], left=1, lower=lower, unit=lower)
                for i in order[done:]:
                    update(tiles[i, k], parts[k, j], parts[i, j], -1)
        return x.read().reshape(given.shape)

    def __repr__(self) -> str:
        return f"<LU factors in {self._matrix.name}: shape {self.shape}, tiles of {self._tile}>"
