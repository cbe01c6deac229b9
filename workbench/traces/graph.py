"""The edges of a trace, between the rows of its tasks rather than their ids."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.traces.trace import Table

Rows = NDArray[np.intp]


class CycleError(ValueError):
    """`ids` are tasks each of which waits for the one before, and the first for the last."""

    def __init__(self, ids: list[int]) -> None:
        shown = " → ".join(map(str, [*ids, ids[0]] if len(ids) <= 8 else [*ids[:8], "…"]))
        super().__init__(f"the tasks {shown} wait for each other")
        self.ids = ids


class Neighbours(NamedTuple):
    """Those of row `r` are `rows[starts[r] : starts[r + 1]]`."""

    starts: Rows
    rows: Rows


def rows_of(known: NDArray[np.int64], ids: NDArray[Any]) -> Rows:
    """Return the place of each of `ids` in `known`, or -1."""
    if not len(known):
        return np.full(len(ids), -1, np.intp)
    low, high = int(known.min()), int(known.max())
    if high - low < 2 * len(known) + len(ids):
        # What is out of range is clipped to either end of this table.
        places = np.full(high - low + 3, -1, np.intp)
        places[known[::-1] - low + 1] = np.arange(len(known))[::-1]
        rows: Rows = places.take(np.subtract(ids, low - 1, dtype=np.int64), mode="clip")
        return rows
    order = np.argsort(known, kind="stable")
    found = order[np.searchsorted(known[order], ids).clip(max=len(known) - 1)]
    return np.where(known[found] == ids, found, -1)


def grouped(keys: Rows, values: Rows, count: int) -> Neighbours:
    """Return the `values` of each key below `count`, in their order."""
    starts = np.zeros(count + 1, np.intp)
    np.cumsum(np.bincount(keys, minlength=count), out=starts[1:])
    in_order = (keys[1:] >= keys[:-1]).all()
    return Neighbours(starts, values if in_order else values[np.argsort(keys, kind="stable")])


class Graph:
    def __init__(self, tasks: Table, edges: Table) -> None:
        self.ids = np.ascontiguousarray(tasks["id"])
        self.before, self.after = self.rows(edges["before"]), self.rows(edges["after"])

    def __len__(self) -> int:
        return len(self.ids)

    def rows(self, ids: NDArray[Any]) -> Rows:
        return rows_of(self.ids, ids)

    @cached_property
    def successors(self) -> Neighbours:
        return grouped(self.before, self.after, len(self))

    @cached_property
    def predecessors(self) -> Neighbours:
        return grouped(self.after, self.before, len(self))

    def order(self) -> Rows:
        """Return the rows so that each follows all that it waits for, or raise `CycleError`."""
        if (self.before < self.after).all():
            return np.arange(len(self))
        counts = np.bincount(self.after, minlength=len(self))
        order: list[int] = np.flatnonzero(counts == 0).tolist()
        waiting, (starts, successors) = counts.data, (part.data for part in self.successors)
        for row in order:  # It grows meanwhile.
            for successor in successors[starts[row] : starts[row + 1]]:
                waiting[successor] -= 1
                if not waiting[successor]:
                    order.append(successor)
        if len(order) < len(self):
            raise CycleError(self.ids[self._cycle(counts > 0)].tolist())
        return np.array(order, np.intp)

    def latest_ancestors(self, times: NDArray[Any], passing: NDArray[np.bool_]) -> Rows:
        """Return the row whose time each row stands for.

        That is its own, unless it is `passing` and a predecessor stands for a later time.
        """
        found, edges = np.arange(len(self)), np.flatnonzero(passing[self.after])
        if len(edges):
            edges = edges[np.argsort(np.argsort(self.order())[self.after[edges]], kind="stable")]
        time_of, source_of = times.data, found.data
        for earlier, row in zip(self.before[edges].data, self.after[edges].data, strict=True):
            if time_of[source_of[earlier]] > time_of[source_of[row]]:
                source_of[row] = source_of[earlier]
        return found

    def _cycle(self, stuck: NDArray[np.bool_]) -> list[int]:
        starts, predecessors = self.predecessors
        row, path = int(stuck.argmax()), dict[int, int]()
        while row not in path:
            path[row] = len(path)
            earlier = predecessors[starts[row] : starts[row + 1]]
            row = int(earlier[stuck[earlier]][0])
        return list(path)[path[row] :][::-1]
