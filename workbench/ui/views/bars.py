"""Turn any number of intervals into about one bar per pixel."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# A trace of StarPU's may name every task differently, and a table of bars by kinds is then huge.
_LARGEST_TABLE = 1_000_000
# The type of each packed column, as `columns.js` reads it.
_TYPES = {
    **dict.fromkeys(["id", "array", "bytes", "first", "last"], "<f8"),
    **dict.fromkeys(["start", "end", "busy", "low", "high", "value"], "<f4"),
    **dict.fromkeys(["kind", "count", "failed", "critical"], "<u4"),
    "lane": "<u2",
    "running": "u1",
}


class Intervals(NamedTuple):
    """Rows of a table, in order of lane and then of start. So a bar is a run of neighbours."""

    row: Indices
    lane: NDArray[np.int16]
    start: Floats
    end: Floats

    @classmethod
    def of(cls, lane: NDArray[np.integer], start: Floats, end: Floats) -> Intervals:
        """Sort a table's columns, leaving out the rows whose lane is -1."""
        lanes = lane.astype(np.int16)
        rows = np.argsort(lanes, kind="stable")
        lanes, starts = lanes[rows], start[rows]
        edges = np.searchsorted(lanes, np.arange(lanes.max(initial=-1) + 2, dtype=np.int16))
        for first, last in pairwise(edges.tolist()):
            own = starts[first:last]
            if (own[1:] < own[:-1]).any():
                order = own.argsort()
                rows[first:last], own[:] = rows[first:last][order], own[order]
        rows, lanes, starts = rows[edges[0] :], lanes[edges[0] :], starts[edges[0] :]
        return cls(rows, lanes, starts, end[rows])

    def within(self, window: tuple[float, float]) -> Intervals:
        """Return those that overlap `window`."""
        shown = (self.start <= window[1]) & (self.end >= window[0])
        if shown.all():
            return self
        return Intervals(self.row[shown], self.lane[shown], self.start[shown], self.end[shown])


class Bars:
    """Bars that each stand for one interval, or for several too narrow to tell apart.

    The window is cut into columns, and narrow neighbours that start in the same one are merged.
    """

    def __init__(self, intervals: Intervals, window: tuple[float, float], columns: int) -> None:
        row, lane, start, end = intervals
        width = (window[1] - window[0]) / columns
        self._length = end - start
        wide = self._length >= width
        # Intervals that overlap in their lanes could all be wide. Then only the longest stay apart.
        most = 2 * columns * (int(lane.max(initial=0)) + 1)
        if np.count_nonzero(wide) > most:
            wide = self._length > np.partition(self._length, -most)[-most]
        column = start - window[0]
        column /= width
        np.floor(column, out=column).clip(min=-1, out=column)
        opens = wide.copy()
        opens[:1] = True
        opens[1:] |= wide[:-1] | (column[1:] != column[:-1]) | (lane[1:] != lane[:-1])

        self._first = np.flatnonzero(opens)
        self.row, self.lane, self.start = row[self._first], lane[self._first], start[self._first]
        self.end: Floats = np.maximum.reduceat(end, self._first)
        self.count: Indices = np.diff(self._first, append=len(row))
        # This leaves out the gaps between a bar's intervals.
        self.busy = self.total(self._length)

    def total(self, values: NDArray[np.generic]) -> Floats:
        """Sum a value per interval into a value per bar."""
        if not values.any():
            return np.zeros(len(self._first))
        totals: Floats = np.add.reduceat(values, self._first, dtype=np.float64)
        return totals

    def dominant(self, kind: Indices) -> Indices:
        """Return the kind that takes the most time in each bar."""
        bars, least = len(self._first), kind.min(initial=np.iinfo(np.intp).max)
        if not bars or (kinds := int(kind.max() - least) + 1) == 1:
            return kind[self._first]
        pair = np.repeat(np.arange(bars) * kinds - least, self.count) + kind
        # Every interval weighs something, so that one of no length still gives its bar a kind.
        weight = self._length + 1e-15
        longest: Indices
        if bars * kinds <= _LARGEST_TABLE:
            longest = sum_by(pair, weight, bars * kinds).reshape(bars, -1).argmax(axis=1)
        else:
            pairs, which = np.unique(pair, return_inverse=True)
            bar, own = np.divmod(pairs, kinds)
            order = np.lexsort((-sum_by(which, weight, len(pairs)), bar))
            longest = own[order[np.searchsorted(bar, np.arange(bars))]]
        return longest + int(least)


def sum_by(group: NDArray[np.integer], values: NDArray[np.generic], groups: int) -> Floats:
    """Sum `values` into the groups numbered from 0 to `groups`."""
    weights = values.astype(np.float64, copy=False)
    return np.bincount(group, weights, groups).astype(np.float64, copy=False)


def packed(**columns: NDArray[np.generic]) -> dict[str, bytes]:
    return {name: column.astype(_TYPES[name]).tobytes() for name, column in columns.items()}


def unpacked(columns: Mapping[str, bytes]) -> dict[str, NDArray[Any]]:
    return {name: np.frombuffer(column, _TYPES[name]) for name, column in columns.items()}
