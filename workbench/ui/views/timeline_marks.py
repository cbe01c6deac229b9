"""The tasks that stand out on the timeline: the selected one, and its neighbours."""

from typing import Any

import numpy as np

from workbench.traces.trace import Table, Trace, started
from workbench.ui.views.scene import Focus, Scene

MOST_NEIGHBOURS = 40


def outline(scene: Scene, focus: Focus) -> dict[str, Any] | None:
    """Where the selected task ran, and the tasks just `before` and `after` it. Run 0 is the top."""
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
    return {
        "run": 0 if other is None else other + 1,
        "task": own[0],
        "before": before,
        "after": after,
    }


def _places(trace: Trace, tasks: Table) -> list[dict[str, float]]:
    rows = tasks[started(tasks)][:MOST_NEIGHBOURS][["id", "worker", "start", "end"]].tolist()
    return [
        {"id": task, "lane": lane, "start": start, "end": trace.duration if np.isnan(end) else end}
        for task, lane, start, end in rows
    ]
