"""The heat equation on a grid, in bands of rows that pass each other a row as a halo."""

from typing import Any

import workbench as wb

from ._arguments import Data, as_handle, as_result, check_count
from ._sources import add_c_variants
from ._tiling import default_rows


def heat(
    u: Data, steps: int, *, rate: float = 0.25, tile: int | None = None, on: str | None = None
) -> Any:
    """Return the grid `u` after some steps. A handle is overwritten, and returned at once.

    A step adds `rate * (north + south + west + east - 4 * u)` to each cell but the outermost, which
    keep their values. `rate` is `diffusivity * dt / dx**2`. `tile` is the number of rows in a band.
    """
    steps = check_count(steps, "steps", 0)
    if not 0 <= rate <= 0.25:
        raise ValueError(f"Only a rate from 0 to 0.25 is stable, not {rate}. Take shorter steps.")
    grid = as_handle(u, "u")
    if grid.ndim != 2:
        raise ValueError(f"u must have two axes, not the shape {grid.shape}.")
    rows = grid.shape[0]
    tile = (
        default_rows(rows, 6 * grid.size, 2 * grid.nbytes, on, iterates=True)
        if tile is None
        else tile
    )
    starts = range(0, rows if grid.size else 0, check_count(tile, "tile", 1))
    old, new = (
        [(g[max(i - 1, 0)], g[i : i + tile], g[min(i + tile, rows - 1)]) for i in starts]
        for g in (grid, wb.empty(grid.shape, grid.dtype, name=f"next {grid.name}"))
    )
    submit = diffuse.options(on=on)
    # After an odd number of steps, one in which no row changes brings the result back.
    for step in range(steps + steps % 2):
        inner_rows = rows - 2 if step < steps else 0
        for start, (above, band, below), (_, result, _) in zip(starts, old, new, strict=True):
            submit(above, band, below, result, rate, 1 - start, 1 - start + inner_rows)
        old, new = new, old
    return as_result(grid, u)


@wb.codelet
def diffuse(
    above: wb.R, u: wb.R, below: wb.R, result: wb.W, rate: float, first: int, end: int
) -> None:
    """Take a step in a band, given the rows around it. Only those from `first` to `end` change."""
    rows, columns = u.shape
    for i in range(rows):
        row, new = u[i], result[i]
        if first <= i < end:
            north, south = u[i - 1] if i else above, u[i + 1] if i + 1 < rows else below
            new[0], new[-1] = row[0], row[-1]
            for j in range(columns - 2):
                around = north[j + 1] + south[j + 1] + row[j] + row[j + 2]
                new[j + 1] = row[j + 1] + rate * (around - 4 * row[j + 1])
        else:
            for j in range(columns):
                new[j] = row[j]


add_c_variants(diffuse, "stencils.cl", threads="result_size", block=128)
