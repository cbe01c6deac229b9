"""Where the tiles of a grid lie, and what their halos hold beyond the edge."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.basics.boxes import Box
from workbench.basics.chunks import Grid
from workbench.engine.constants import Boundary
from workbench.engine.loops.assignment import locate
from workbench.modes import Array

_BOUNDARIES = {"wrap": Boundary.WRAP, "edge": Boundary.EDGE, "reflect": Boundary.REFLECT}
_CHOICES = "'wrap', 'edge' or 'reflect' as in `np.pad`, a number, or 'cut' to end the tile there"


class Tile(NamedTuple):
    """It is a box of the tiled array, or else all of a `buffer` in which it is put together."""

    box: Box
    axes: tuple[int, ...]
    shape: tuple[int, ...]
    buffer: Any = None


@dataclass(eq=False)
class Padding:
    """How a buffer is put together. It holds no handle on the data, which must be free to go."""

    # Where the tile begins in what is tiled.
    starts: tuple[int, ...]
    boundary: Boundary
    constant: bytes
    # The calls that did it last, which will most likely serve again.
    last_use: tuple[Any, ...] = ()
    # How many writes and reductions the array had been given when it was last done.
    writes: int = -1

    def cut_from(self, values: Array, box: Box) -> Array:
        """Return a box of the buffer, for when the data has been given back and no task can."""
        axes = zip(self.starts, box, values.shape, strict=True)
        found = [[locate(self.boundary, at + i, n) for i in range(*span)] for at, span, n in axes]
        indices = np.ix_(*found)
        result: Array = values[indices]
        for index in indices if self.constant else ():
            np.copyto(result, np.frombuffer(self.constant, values.dtype), where=index < 0)
        return result


class Tiling:
    """A loop asks for the same grid at each step, so an array keeps its latest."""

    def __init__(
        self,
        name: str,
        lengths: tuple[int, ...],
        dtype: np.dtype[Any],
        shape: object,
        halo: object,
        boundary: object,
    ) -> None:
        rest = ", ".join(map(str, lengths[1:]))
        by_rows = f" For tiles of n whole rows, give (n, {rest})." if rest else ""
        # An axis that has the length of each tile is checked by their sum.
        each = list(shape) if isinstance(shape, Sequence) and len(shape) == len(lengths) else []
        uneven = {
            axis: _per_axis(own, (), "A tile's shape", "")
            for axis, own in enumerate(each)
            if isinstance(own, tuple | list)
        }
        for axis, own in uneven.items():
            if sum(own) != lengths[axis] or min(own, default=0) < 0:
                raise ValueError(
                    f"These tiles do not cover axis {axis} of {name!r}. Their lengths add up to "
                    f"{sum(own)}, and must add up to {lengths[axis]}."
                )
            each[axis] = max((*own, 1))
        tile = _per_axis(each or shape, lengths, "A tile's shape", by_rows)
        if len(tile) != len(lengths) or any(length < 1 for length in tile):
            raise ValueError(
                f"{shape!r} cannot tile {name!r}, whose shape is {lengths}. "
                f"Give a positive length for each axis, or one for all.{by_rows}"
            )
        self.halo = _per_axis(halo, lengths, "A halo", "")
        if len(self.halo) != len(lengths) or any(width < 0 for width in self.halo):
            raise ValueError(
                f"halo={halo!r} does not suit {name!r}, whose shape is {lengths}. "
                "Give a width of 0 or more for each axis, or one for all."
            )
        if boundary is None and any(self.halo):
            raise ValueError(f"A halo needs a `boundary` for the edge of {name!r}: {_CHOICES}.")
        self.given_boundary = boundary
        self.boundary, self.constant = _parse(boundary, dtype)
        self.tile = tuple(min(length, n or 1) for length, n in zip(tile, lengths, strict=True))
        self.grid = Grid.of(lengths, [uneven.get(axis, n) for axis, n in enumerate(tile)])
        self.shape = tuple(map(len, self.grid.starts))
        self.tiles: dict[tuple[int, ...], Tile] = {}

    def spans(self, place: tuple[int, ...]) -> Box:
        """Return a tile's box within what is tiled, of which it may stick out."""
        spans, grid = [], self.grid
        for axis, (i, halo, n) in enumerate(zip(place, self.halo, grid.shape, strict=True)):
            start, stop = grid.edge(axis, i) - halo, grid.edge(axis, i + 1) + halo
            spans.append((max(start, 0), min(stop, n)) if self.boundary is None else (start, stop))
        return tuple(spans)


def _per_axis(given: object, lengths: tuple[int, ...], what: str, advice: str) -> tuple[int, ...]:
    each = [given] * len(lengths) if isinstance(given, int | np.integer) else given
    if not isinstance(each, Sequence) or not all(isinstance(n, int | np.integer) for n in each):
        raise TypeError(f"{what} is an integer or a tuple of them, not {given!r}.{advice}")
    return tuple(map(int, each))


def _parse(boundary: object, dtype: np.dtype[Any]) -> tuple[Boundary | None, bytes]:
    if isinstance(boundary, numbers.Number | np.number | np.bool_):
        return Boundary.CONSTANT, np.array(boundary, dtype).tobytes()
    if boundary is None or (isinstance(boundary, str) and boundary in (*_BOUNDARIES, "cut")):
        return _BOUNDARIES.get(boundary or ""), b""
    raise ValueError(f"There is no boundary {boundary!r}. Give {_CHOICES}.")
