"""Paths through the graph of a run, in linear time and with no recursion."""

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.intervals import Times
from workbench.runs.graph import Graph

Indices = NDArray[np.intp]


def longest_path(graph: Graph, seconds: Times) -> tuple[float, Indices]:
    """Return the length and the rows of the chain whose `seconds` add up to the most."""
    if not len(graph):
        return 0.0, np.empty(0, np.intp)
    lengths, parents = seconds.copy(), np.full(len(graph), -1, np.intp)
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
    last = int(lengths.argmax())
    return float(lengths[last]), ancestry(parents, last)


def ancestry(parents: Indices, last: int) -> Indices:
    """Return the rows that lead to `last`, and itself. A parent of -1 ends them, as does a loop."""
    parent_of, path, row = parents.copy().data, [], last
    while row >= 0 and (parent := parent_of[row]) != -2:
        path.append(row)
        parent_of[row], row = -2, parent
    return np.array(path[::-1], np.intp)
