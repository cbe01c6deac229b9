"""Who worked on the tasks of a trace. Beside a task's own worker, idle ones may have helped."""

import numpy as np
from numpy.typing import NDArray

from workbench.traces.graph import rows_of
from workbench.traces.trace import Table, Trace


def _rows_helped(trace: Trace, helps: Table) -> NDArray[np.intp]:
    if not len(helps):
        return np.empty(0, np.intp)
    return rows_of(np.ascontiguousarray(trace.tasks["id"]), helps["task"])


def as_tasks(trace: Trace, helps: Table) -> Table:
    """Return for each help its task's row, with the helper's own worker and times."""
    rows: Table = trace.tasks[_rows_helped(trace, helps)]
    for column in ("worker", "start", "end"):
        rows[column] = helps[column]
    return rows


def with_helps(trace: Trace) -> Table:
    """Return every stretch of work: the tasks, and then the helps."""
    if not len(trace.helps):
        return trace.tasks
    return np.append(trace.tasks, as_tasks(trace, trace.helps))


def seconds_of_work(trace: Trace) -> NDArray[np.float64]:
    """Return each task's duration, with the time that other workers have helped it."""
    seconds: NDArray[np.float64] = trace.tasks["end"] - trace.tasks["start"]
    np.add.at(seconds, _rows_helped(trace, trace.helps), trace.helps["end"] - trace.helps["start"])
    return seconds
