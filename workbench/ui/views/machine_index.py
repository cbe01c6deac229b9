"""A trace's tables as contiguous columns, over which one instant is a few quick passes.

Nothing is sorted, so that a large run opens quickly and a live view can afford them at each sample.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from workbench.traces.graph import rows_of
from workbench.traces.trace import Outcome, Table, Trace
from workbench.ui.views.bars import Floats, Indices


class Progress:
    """What had become of the tasks. A comparison with NaN is false: it is never before or after."""

    def __init__(self, trace: Trace) -> None:
        self._trace, tasks = trace, trace.tasks
        self._is_task, self._outcome = tasks["codelet"] >= 0, tasks["outcome"].astype(np.int8)

    @cached_property
    def _times(self) -> tuple[Floats, Floats, Floats]:
        tasks = self._trace.tasks
        end = np.where(self._outcome == Outcome.RUNNING, np.inf, tasks["end"])
        # When a task was cancelled is not kept. It is taken to be at the last failure ahead of it.
        failed = np.maximum.accumulate(
            np.where(self._outcome == Outcome.FAILED, np.arange(len(end)), -1)
        )
        caused = (self._outcome == Outcome.CANCELLED) & (failed >= 0)
        end[caused] = end[failed[caused]]
        return tasks["submitted"].copy(), tasks["start"].copy(), end

    def rows(self, time: float, outcome: Outcome) -> NDArray[np.bool_]:
        """Mark the tasks that had been submitted by `time`, and were then in this state."""
        final: NDArray[np.bool_] = self._is_task & (self._outcome == outcome)
        if time >= self._trace.duration:
            return final
        submitted, start, end = self._times
        if outcome == Outcome.RUNNING:
            found = self._is_task & (end > time) & (start <= time)
        elif outcome == Outcome.PENDING:
            found = np.where(end > time, self._is_task & ~(start <= time), final)
        else:
            found = final & ~(end > time)
        return found & ~(submitted > time)


class Holdings:
    """The bytes of each of `arrays` on each node."""

    def __init__(self, trace: Trace) -> None:
        rows = trace.allocations
        self.arrays, which = np.unique(rows["array"], return_inverse=True)
        self._shape = (len(trace.nodes), len(self.arrays))
        self._places = rows["node"].astype(np.intp) * len(self.arrays) + which
        self._times, self._bytes = rows["time"].copy(), rows["bytes"].astype(np.float64)

    def at(self, time: float) -> NDArray[np.int64]:
        done, (nodes, arrays) = self._times.searchsorted(time, "right"), self._shape
        held = np.bincount(self._places[:done], self._bytes[:done], nodes * arrays)
        return held.astype(np.int64).reshape(self._shape)


class Traffic:
    """The transfers on each link. Results are in the order of `links`."""

    def __init__(self, rows: Table, links: list[tuple[int, int]], link_of_row: Indices) -> None:
        self.links, self._link_of_row = links, link_of_row
        self._start, self._end = rows["start"].copy(), rows["end"].copy()
        self._bytes = rows["bytes"].astype(np.float64)

    def finished(self, time: float) -> tuple[Floats, Floats]:
        """Return their number and their bytes."""
        rows = np.flatnonzero(self._end <= time)
        return self._sum(rows, None), self._sum(rows, self._bytes[rows])

    def moving(self, time: float) -> Floats:
        return self._sum(np.flatnonzero((self._start <= time) & ~(self._end <= time)), None)

    def bytes_between(self, since: float, until: float) -> Floats:
        """A transfer's bytes are spread evenly over its length, and one of no length is a step."""
        rows = np.flatnonzero((self._end > since) & (self._start <= until))
        end = self._end[rows]
        length = np.maximum(end - self._start[rows], 1e-12)
        share = np.clip((end - since) / length, 0, 1) - np.clip((end - until) / length, 0, 1)
        return self._sum(rows, share * self._bytes[rows])

    def _sum(self, rows: Indices, values: Floats | None) -> Floats:
        return np.bincount(self._link_of_row[rows], values, len(self.links)).astype(np.float64)


class Arguments:
    """Which task's row each access belongs to."""

    def __init__(self, trace: Trace) -> None:
        self._accesses, self.ids = trace.accesses, trace.tasks["id"].copy()
        self.owners = rows_of(self.ids, trace.accesses["task"])

    def of(self, row: int) -> Table:
        first, last = self.owners.searchsorted([row, row + 1])
        return self._accesses[first:last]
