"""The grid in which an array is stored or tiled. Its cells may differ in size, as Dask's do."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from workbench.basics.boxes import Box, extent, with_span


class Grid(NamedTuple):
    shape: tuple[int, ...]
    # Where the cells begin on each axis.
    starts: tuple[Sequence[int], ...]

    @classmethod
    def of(cls, shape: tuple[int, ...], lengths: Sequence[int | Sequence[int]]) -> "Grid":
        """Each axis has one length for all its cells, or the length of each."""
        starts = (
            sorted({0, *itertools.accumulate(map(int, each))} - {n})
            if isinstance(each, Sequence)
            else range(0, n, max(each, 1))
            for n, each in zip(shape, lengths, strict=True)
        )
        return cls(shape, tuple(starts))

    def edge(self, axis: int, cell: int) -> int:
        """Return where a cell begins, or for the one after the last where the axis ends."""
        return self.starts[axis][cell] if cell < len(self.starts[axis]) else self.shape[axis]

    def cells(self, box: Box) -> Box:
        """Return the cells that `box` touches."""
        pairs = zip(self.starts, box, strict=True)
        return tuple((max(bisect_right(s, a) - 1, 0), bisect_left(s, b)) for s, (a, b) in pairs)

    def around(self, box: Box) -> Box:
        """Return `box`, grown to whole cells."""
        cells = enumerate(self.cells(box))
        return tuple((self.edge(axis, a), self.edge(axis, b)) for axis, (a, b) in cells)

    def split(self, box: Box, is_fine: Callable[[Box], bool]) -> Iterator[Box]:
        """Halve `box` between cells, until each part `is_fine` or lies in one cell."""
        cells = self.cells(box)
        axis = next((axis for axis, count in enumerate(extent(cells)) if count > 1), None)
        if axis is None or is_fine(box):
            yield box
            return
        middle = self.edge(axis, sum(cells[axis]) // 2)
        for span in ((box[axis][0], middle), (middle, box[axis][1])):
            yield from self.split(with_span(box, axis, span), is_fine)

    def lengths(self, box: Box) -> tuple[tuple[int, ...], ...]:
        """Return how the cells cut each axis of `box`."""
        cuts = zip(self.starts, self.cells(box), box, strict=True)
        edges = ([a, *starts[first + 1 : stop], b] for starts, (first, stop), (a, b) in cuts)
        return tuple(tuple(b - a for a, b in itertools.pairwise(each)) for each in edges)
