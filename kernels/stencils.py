"""The heat equation on a grid, in bands of rows that pass each other a row as a halo."""

from typing import Any

import workbench as wb

from ._arguments import Data, as_result, check_count, to_read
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
    with to_read(u=u) as (given,):
        if given.ndim != 2:
            raise ValueError(f"u must have two axes, not the shape {given.shape}.")
        if tile is None:
            tile = default_rows(given.shape[0], 6 * given.size, 2 * given.nbytes, on, iterates=True)
        grid, spare = (wb.empty_like(given, name=name) for name in ("u", "next u"))
        # The steps alternate so that the last one writes `grid`. A handle is its own result, so it
        # may need one more step, in which no row changes.
        grid, extra = (given, steps % 2) if given is u else (grid, int(steps == 0))
        bands = [_bands(each, check_count(tile, "tile", 1)) for each in (grid, spare, given)]
        # As a Python float it would keep a device with no doubles from float32 grids.
        rate = given.dtype.type(rate)
        old, submit = bands[2], diffuse.options(on=on)
        for left in reversed(range(steps + extra)):
            new = bands[left % 2]
            for start, (above, band, below) in old.items():
                end = min(given.shape[0] - 1 - start, tile) if left >= extra else 0
                submit(above, band, below, new[start][1], rate, int(start == 0), end)
            old = new
    return as_result(grid, u)


def _bands(grid: wb.Handle, tile: int) -> dict[int, tuple[wb.Handle, wb.Handle, wb.Handle]]:
    """Return each between the rows around it, by its first row."""
    rows = grid.shape[0] if grid.size else 0
    return {
        i: (grid[max(i - 1, 0)], grid[i : i + tile], grid[min(i + tile, rows - 1)])
        for i in range(0, rows, tile)
    }


@wb.codelet
def diffuse(
    above: wb.R, u: wb.R, below: wb.R, result: wb.W, rate: Any, first: int, end: int
) -> None:
    """Take a step in a band, given the rows around it. Only those from `first` to `end` change."""
    rows, columns = u.shape
    for i, j in wb.parallel(rows, columns):
        value = u[i, j]
        if first <= i < end and 0 < j < columns - 1:
            north = u[i - 1, j] if i > 0 else above[j]
            south = u[i + 1, j] if i < rows - 1 else below[j]
            value += rate * (north + south + u[i, j - 1] + u[i, j + 1] - 4 * value)
        result[i, j] = value
