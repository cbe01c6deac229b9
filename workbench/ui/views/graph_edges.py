"""Finding a few tasks and their neighbours among millions, without sorting anything."""

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from workbench.traces.graph import rows_of
from workbench.traces.trace import Trace
from workbench.ui.views.bars import Floats, Indices

Ids: TypeAlias = NDArray[np.int64]

_BLOCK = 2048
# A longer chain of rows that only synchronise is not followed to its end.
_MOST_HOPS = 200


class Lookup:
    """Finds ids in a column. A trace's are nearly in order, so few blocks can hold any one id."""

    def __init__(self, column: NDArray[Any]) -> None:
        self._column = column
        starts = np.arange(0, len(column), _BLOCK)
        self._lows = np.minimum.reduceat(column, starts)
        self._highs = np.maximum.reduceat(column, starts)

    def rows(self, ids: Ids) -> Indices:
        """Return in order the rows that have any of `ids`."""
        ids = np.sort(ids)
        blocks = np.searchsorted(ids, self._highs, "right") > np.searchsorted(ids, self._lows)
        rows = (np.flatnonzero(blocks)[:, None] * _BLOCK + np.arange(_BLOCK)).ravel()
        rows = rows[rows < len(self._column)]
        found: Indices = rows[np.isin(self._column[rows], ids)]
        return found


class Edges:
    """The dependencies of a trace, between the rows of its tasks."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._tasks = trace, trace.tasks
        self._ids = Lookup(trace.tasks["id"])
        self._ends = {end: Lookup(trace.edges[end]) for end in ("before", "after")}

    def row_of(self, task: object) -> int | None:
        """Return the row of the task with this id, if there is such a task."""
        if not isinstance(task, int | np.integer) or not 0 <= int(task) < 2**63:
            return None
        rows = self._ids.rows(np.array([task], np.int64))
        return int(rows[0]) if len(rows) and self.are_tasks(rows)[0] else None

    def are_tasks(self, rows: Indices) -> NDArray[np.bool_]:
        """The other rows only synchronise."""
        are: NDArray[np.bool_] = self._tasks["codelet"][rows] >= 0
        return are

    def touching(self, rows: Indices, *, forward: bool) -> tuple[Indices, Indices]:
        """Return the edges that leave `rows`, or reach them: their ends there, and the others."""
        near, far = ("before", "after") if forward else ("after", "before")
        edges = self._trace.edges[self._ends[near].rows(self._tasks["id"][rows])]
        return self._rows(edges[near]), self._rows(edges[far])

    def beyond(self, rows: Indices, *, forward: bool) -> Indices:
        """Return the nearest tasks after or before `rows`, and the other rows on the way there."""
        found = np.empty(0, np.intp)
        for _ in range(_MOST_HOPS):
            reached = distinct(self.touching(rows, forward=forward)[1])
            reached = reached[~np.isin(reached, found)]
            found, rows = np.concatenate([found, reached]), reached[~self.are_tasks(reached)]
            if not len(rows):
                break
        return np.sort(found)

    def ready(self, rows: Indices) -> Floats:
        """Return when each of the sorted `rows` had nothing left to wait for, or infinity."""
        waiting, awaited = self.touching(rows, forward=False)
        ends = self.ends(awaited)
        for row in distinct(awaited[~self.are_tasks(awaited)]):
            behind = self.beyond(np.array([row]), forward=False)
            ends[awaited == row] = self.ends(np.append(behind, row)).max()
        ready: Floats = np.fmax(self._tasks["submitted"][rows], 0.0)
        np.maximum.at(ready, np.searchsorted(rows, waiting), ends)
        # A device's clock may put a start just before the end that it waited for.
        np.fmin(ready, self._tasks["start"][rows], out=ready)
        return ready

    def ends(self, rows: Indices) -> Floats:
        """Return until when each row itself held up its successors."""
        ends: Floats = np.nan_to_num(self._tasks["end"][rows], nan=np.inf)
        others = np.flatnonzero(~self.are_tasks(rows))
        ends[others] = [self._holds.get(id_, 0.0) for id_ in self._tasks["id"][rows[others]]]
        return ends

    @cached_property
    def _holds(self) -> dict[int, float]:
        ended = self._trace.errands[np.isfinite(self._trace.errands["end"])]
        return dict(zip(ended["task"].tolist(), ended["end"].tolist(), strict=True))

    def _rows(self, ids: Ids) -> Indices:
        if len(ids) > len(self._tasks) // 8:
            return rows_of(self._tasks["id"], ids)
        rows = self._ids.rows(ids)
        return rows[rows_of(self._tasks["id"][rows], ids)]


def distinct(rows: Indices) -> Indices:
    """This is `np.unique`, which hashes, and so takes far longer on rows nearly in order."""
    rows = np.sort(rows)
    return rows.compress(np.diff(rows, prepend=-1) != 0)
