"""When each task of a run could have started, and what it waited for last."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.modes import Mode
from workbench.runs.analysis.intervals import Times
from workbench.runs.analysis.paths import Indices
from workbench.traces.graph import Graph, rows_of
from workbench.traces.trace import Errand, Trace, has_run

# A stall must be this long before we look for a cause that the trace does not list.
_LONG_STALL = 1e-3


class Schedule:
    """Columns for the tasks that ran, in order of start. An index of -1 is no task.

    Changes of layout are left out, since they move data for the other tasks.
    """

    def __init__(self, trace: Trace) -> None:
        tasks, graph = trace.tasks, Graph(trace.tasks, trace.edges)
        ran = has_run(tasks)
        conversions = trace.errands["task"][trace.errands["errand"] == Errand.CONVERSION]
        converts = np.isin(graph.ids, conversions)
        self.conversions = tasks[ran & converts]
        ran &= ~converts
        rows = np.flatnonzero(ran)
        rows = rows[np.lexsort((tasks["end"][rows], tasks["start"][rows]))]
        self.id, self.codelet, self.recipe, self.worker, self.start = (
            tasks[name][rows] for name in ("id", "codelet", "recipe", "worker", "start")
        )
        self.end: Times = np.maximum(tasks["end"][rows], self.start)
        self.node = trace.nodes_of(self.worker)
        if not len(rows):
            return
        # StarPU's traces may begin with a runtime that is paused, and may have no such times.
        submitted = np.minimum(tasks["submitted"][rows], self.start)
        known = np.isfinite(submitted).any() and not trace.from_starpu
        self.begin = float(np.nanmin(submitted) if known else self.start[0])
        self.submitted: Times = np.fmax(submitted, self.begin)

        index = np.full(len(tasks) + 1, -1)
        index[rows] = np.arange(len(rows))
        ready, awaited = _last_awaited(trace, graph, ran)
        self.predecessor: Indices = index[awaited[rows]]
        self.ready: Times = ready[rows].clip(self.begin, self.start)
        # When the program let it go: by its call, or by leaving an `acquire` block.
        held = np.where(self.predecessor < 0, self.ready, self.begin)
        self.called: Times = np.maximum(self.submitted, held)
        self.previous = previous_alike(self.worker)
        self.worker_free = np.where(self.previous < 0, self.begin, self.end[self.previous])
        self.worker_free = np.minimum(self.worker_free, self.start)

        commuting = trace.accesses[trace.accesses["mode"] == Mode.Commute]
        self._take_turns(index[graph.rows(commuting["task"])], commuting["region"])
        self.alone = self.predecessor < 0
        self.alone[self.predecessor[~self.alone]] = False
        self.alone[index[graph.before[ran[graph.before] & ran[graph.after]]]] = False

    def __len__(self) -> int:
        return len(self.start)

    def available(self) -> Times:
        """Return when each had been called, with its predecessors ended and its worker free."""
        return np.maximum(np.maximum(self.called, self.ready), self.worker_free)

    def last_ended(self, times: Times) -> Indices:
        """Return the task that ended last at or before each time."""
        order = np.argsort(self.end, kind="stable")
        return np.append(order, -1)[np.searchsorted(self.end[order], times, "right") - 1]

    def find_hidden_edges(self, unexplained: NDArray[np.bool_]) -> None:
        """Take a task that stalled until just after another had ended to have waited for it.

        Traces have no edges for StarPU's tags, or for a core that a CPU OpenCL device borrows.
        """
        stall = self.start - self.available()
        stalled = np.flatnonzero(unexplained & (stall > _LONG_STALL))
        others = self.last_ended(self.start[stalled])
        likely = self.start[stalled] - self.end[others] < stall[stalled] / 10
        likely &= (others >= 0) & (self.end[others] - self.start[others] > _LONG_STALL)
        self._add_edges(others[likely], stalled[likely])

    def _take_turns(self, tasks: Indices, regions: NDArray[np.int64]) -> None:
        order = np.argsort(tasks, kind="stable")[(tasks < 0).sum() :]
        tasks, previous = tasks[order], previous_alike(regions[order])
        self._add_edges(tasks[previous[previous >= 0]], tasks[previous >= 0])

    def _add_edges(self, before: Indices, after: Indices) -> None:
        before, after = before[before < after], after[before < after]
        ends = np.minimum(self.end[before], self.start[after])
        np.maximum.at(self.ready, after, ends)
        last = ends == self.ready[after]
        self.predecessor[after[last]] = before[last]


def previous_alike(keys: NDArray[Any]) -> Indices:
    """Return for each index the last one before it that has the same key, or -1."""
    order = np.argsort(keys, kind="stable")
    previous, alike = np.full(len(keys), -1), keys[order[1:]] == keys[order[:-1]]
    previous[order[1:][alike]] = order[:-1][alike]
    return previous


def _last_awaited(trace: Trace, graph: Graph, ran: NDArray[np.bool_]) -> tuple[Times, Indices]:
    """Return when the last predecessor of each row ended, and which task that was.

    The rows that did not run pass theirs on. The task is -1 if it was the end of a hold.
    """
    ends = np.where(ran, trace.tasks["end"], -np.inf)
    holds = trace.errands[np.isfinite(trace.errands["end"])]
    ends[rows_of(graph.ids, holds["task"])] = holds["end"]
    sources, before, after = graph.latest_ancestors(ends, ~ran), graph.before, graph.after
    ends, enders = ends[sources], np.where(ran[sources], sources, -1)
    ready, awaited, arrivals = np.full(len(ran), -np.inf), np.full(len(ran), -1), ends[before]
    np.maximum.at(ready, after, arrivals)
    last = arrivals == ready[after]
    awaited[after[last]] = enders[before[last]]
    return ready, awaited
