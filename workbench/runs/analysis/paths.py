"""Paths through the graph of a run, in linear time and with no recursion."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.traces.graph import Graph
from workbench.traces.trace import Trace, has_run

Indices = NDArray[np.intp]


class CriticalPath(NamedTuple):
    """The chain whose durations add up to the most: all its rows, and the ids of those that ran."""

    seconds: float
    rows: Indices
    ids: NDArray[np.int64]


def critical_path(trace: Trace) -> CriticalPath:
    tasks, graph, ran = trace.tasks, Graph(trace.tasks, trace.edges), has_run(trace.tasks)
    lengths = np.where(ran, tasks["end"] - tasks["start"], 0.0).clip(min=0)
    parents = np.full(len(graph), -1, np.intp)
    starts, predecessors = (part.data for part in graph.predecessors)
    length_of, parent_of = lengths.data, parents.data
    for row in graph.order().data:
        longest, parent = -1, -1
        for earlier in predecessors[starts[row] : starts[row + 1]]:
            if length_of[earlier] > longest:
                longest, parent = length_of[earlier], earlier
        if parent >= 0:
            length_of[row] += longest
            parent_of[row] = parent
    rows = ancestry(parents, int(lengths.argmax()) if len(graph) else -1)
    return CriticalPath(float(lengths.max(initial=0)), rows, tasks["id"][rows[ran[rows]]])


def ancestry(parents: Indices, last: int) -> Indices:
    """Return the rows that lead to `last`, and itself. A parent of -1 ends them, as does a loop."""
    parent_of, path, row = parents.copy().data, [], last
    while row >= 0 and (parent := parent_of[row]) != -2:
        path.append(row)
        parent_of[row], row = -2, parent
    return np.array(path[::-1], np.intp)
