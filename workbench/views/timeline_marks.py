"""The tasks that stand out on the timeline: the selected one, and those of the critical path."""

from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.paths import longest_path
from workbench.runs.graph import Graph
from workbench.runs.trace import Table, Trace
from workbench.views.scene import Focus, Scene

MOST_NEIGHBOURS = 40


class Place(TypedDict):
    id: int
    lane: int
    start: float
    end: float


class Outline(TypedDict):
    """Where the selected task ran, and the tasks just `before` and `after` it. Run 0 is the top."""

    run: int
    task: Place
    before: list[Place]
    after: list[Place]


class CriticalPath(NamedTuple):
    seconds: float
    ids: NDArray[np.int64]


def critical_path(trace: Trace) -> CriticalPath:
    """Return the chain that `run.summary()` reports."""
    tasks = trace.tasks
    lengths = tasks["end"] - tasks["start"]
    timed = (tasks["codelet"] >= 0) & np.isfinite(lengths)
    lengths = np.where(timed, lengths, 0.0).clip(min=0)
    seconds, rows = longest_path(Graph(tasks, trace.edges), lengths)
    return CriticalPath(seconds, tasks["id"][rows[timed[rows]]])


def outline(scene: Scene, focus: Focus) -> Outline | None:
    task, other = focus.selection.get("task"), focus.selection.get("run")
    if not isinstance(task, int) or other not in (None, *range(len(focus.others))):
        return None
    trace = (scene if other is None else focus.others[other][1]).trace
    tasks, edges = trace.tasks, trace.edges
    own = _places(trace, tasks[tasks["id"] == task])
    if not own:
        return None
    before, after = (
        _places(trace, tasks[np.isin(tasks["id"], edges[far][edges[near] == task])])
        for near, far in (("after", "before"), ("before", "after"))
    )
    return Outline(run=0 if other is None else other + 1, task=own[0], before=before, after=after)


def _places(trace: Trace, tasks: Table) -> list[Place]:
    ran = ~np.isnan(tasks["start"]) & (tasks["codelet"] >= 0) & (tasks["worker"] >= 0)
    rows = tasks[ran][:MOST_NEIGHBOURS][["id", "worker", "start", "end"]].tolist()
    return [
        Place(id=task, lane=lane, start=start, end=trace.duration if np.isnan(end) else end)
        for task, lane, start, end in rows
    ]
