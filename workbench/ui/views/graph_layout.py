"""Arranging a small acyclic graph in columns, so that every edge points to the right."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from graphlib import TopologicalSorter
from itertools import accumulate
from statistics import fmean
from typing import TypeAlias

Predecessors: TypeAlias = dict[int, set[int]]
"""Those of each node. Every node comes after its own."""

TALLEST = 24
_SWEEPS = 4


def in_order(nodes: Iterable[int], edges: Iterable[tuple[int, int]]) -> Predecessors:
    graph: Predecessors = {node: set() for node in nodes}
    for before, after in edges:
        graph[after].add(before)
    return {node: graph[node] for node in TopologicalSorter(graph).static_order()}


def bypassed(graph: Predecessors, junctions: Collection[int]) -> Predecessors:
    """Replace each junction with direct edges, unless that takes more of them."""
    graph = {node: set(earlier) for node, earlier in graph.items()}
    later = _reversed(graph)
    # Going backwards first drops the junctions that lead nowhere, so that they do not count.
    for node in [*reversed(graph), *graph]:
        if node in junctions and node in graph:
            inward, outward = graph[node], later[node]
            if len(inward) * len(outward) <= len(inward) + len(outward):
                for before in inward:
                    later[before] = later[before] - {node} | outward
                for after in outward:
                    graph[after] = graph[after] - {node} | inward
                del graph[node]
    return graph


def reduced(graph: Predecessors) -> Predecessors:
    """Leave out the edges that longer paths imply."""
    bit = {node: 1 << place for place, node in enumerate(graph)}
    ancestors: dict[int, int] = {}
    kept: Predecessors = {}
    for node, earlier in graph.items():
        implied = 0
        for before in earlier:
            implied |= ancestors[before]
        kept[node] = {before for before in earlier if not implied & bit[before]}
        ancestors[node] = implied | sum(bit[before] for before in earlier)
    return kept


def arranged(graph: Predecessors) -> dict[int, tuple[int, float]]:
    """Return each node's column and height. Those in a column are at least 1 apart."""
    later = _reversed(graph)
    column = _columns(graph, later)
    columns: list[list[int]] = [[] for _ in range(max(column.values(), default=-1) + 1)]
    for node in sorted(graph):
        columns[column[node]].append(node)
    tallest = max(map(len, columns), default=0)
    height = {
        node: place + (tallest - len(nodes)) / 2
        for nodes in columns
        for place, node in enumerate(nodes)
    }
    for near, sweep in [(later, columns[::-1]), (graph, columns)] * _SWEEPS:
        for nodes in sweep:
            wish = {n: fmean([height[other] for other in near[n] or [n]]) for n in nodes}
            nodes.sort(key=wish.__getitem__)
            height.update(zip(nodes, _spread([wish[n] for n in nodes], tallest), strict=True))
    return {node: (column[node], height[node]) for node in graph}


def _columns(graph: Predecessors, later: Predecessors) -> dict[int, int]:
    """Put each node in the first column after its predecessors that has room."""
    ahead: dict[int, int] = {}
    for node in reversed(graph):
        ahead[node] = 1 + max((ahead[after] for after in later[node]), default=0)
    column: dict[int, int] = {}
    filled = Counter[int]()
    # The longest chains choose first, so a full column does not make them longer.
    for node in sorted(graph, key=lambda node: (-ahead[node], not graph[node], node)):
        place = 1 + max((column[before] for before in graph[node]), default=-1)
        while filled[place] == TALLEST:
            place += 1
        column[node] = place
        filled[place] += 1
    # A node that waits for nothing would otherwise have an edge across the whole picture.
    for node in graph:
        if later[node] and not graph[node]:
            places = range(column[node] + 1, min(column[after] for after in later[node]))
            filled[column[node]] -= 1
            column[node] = max((p for p in places if filled[p] < TALLEST), default=column[node])
            filled[column[node]] += 1
    return column


def _spread(wishes: Sequence[float], tallest: int) -> list[float]:
    """Return heights near the sorted `wishes` that are at least 1 apart, and below `tallest`."""
    slack = [wish - place for place, wish in enumerate(wishes)]
    pushed_down, pushed_up = accumulate(slack, max), [*accumulate(slack[::-1], min)][::-1]
    return [
        place + min(max((down + up) / 2, 0), tallest - len(wishes))
        for place, (down, up) in enumerate(zip(pushed_down, pushed_up, strict=True))
    ]


def _reversed(graph: Predecessors) -> Predecessors:
    later: Predecessors = {node: set() for node in graph}
    for node, earlier in graph.items():
        for before in earlier:
            later[before].add(node)
    return later
