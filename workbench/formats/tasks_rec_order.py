"""The ids and edges of a `tasks.rec`, and the order of its records in the program."""

import numpy as np
from numpy.typing import NDArray

from workbench.formats.recutils import LARGEST, Records
from workbench.runs.graph import CycleError, Graph, Rows, rows_of
from workbench.runs.trace import EDGE, Table

Integers = NDArray[np.int64]


def read_ids(records: Records, orders: Integers) -> Integers:
    ids = records.take_each("JobId", -1)
    # A hint needs no JobId, since nothing waits for it.
    if len(hints := np.flatnonzero(ids < 0)):
        first = int(ids.max()) + 1 if ids.max() < LARGEST - len(hints) else 0
        unused = np.setdiff1d(first + np.arange(len(hints) if first else len(ids)), ids)
        ids[hints[np.argsort(orders[hints], kind="stable")]] = unused[: len(hints)]
    by_id = np.argsort(ids, kind="stable")
    if len(again := np.flatnonzero(np.diff(ids[by_id]) == 0)):
        earlier, later = by_id[again[0] : again[0] + 2]
        raise records.mistake(
            later,
            f"the JobId {ids[later]} is a duplicate of the one in the record at line "
            f"{records.lines[earlier]}. Give each record its own, and each run its own file.",
        )
    return ids


def arrange(
    records: Records, ids: Integers, orders: Integers, submitted: NDArray[np.float64]
) -> tuple[Rows, Table]:
    """Return the record for each row, and the edges. Neither depends on the order in the file."""
    after, awaited = records.take("DependsOn")
    before = rows_of(ids, awaited)
    before, after = before[before >= 0], after[before >= 0]

    rows = _by_submission(ids, orders, submitted)
    graph = _graph(ids, rows, before, after)
    try:
        order = graph.order()
    except CycleError as error:
        cycle = rows_of(ids, np.array(error.ids))
        lines = ", ".join(map(str, records.lines[cycle[:8]])) + ", …" * (len(cycle) > 8)
        raise records.mistake(
            cycle.min(),
            f"the dependencies form a cycle: {error} (the records at lines {lines}). "
            "Remove one of these from DependsOn.",
        ) from None
    loose = (orders[rows] < 0) & np.isnan(submitted[rows])
    if loose.any() and not loose.all():
        rows = rows[_after_predecessors(graph, order, loose)]
        graph = _graph(ids, rows, before, after)
    return rows, _edges(graph.ids, graph.before, graph.after)


def _by_submission(ids: Integers, orders: Integers, submitted: NDArray[np.float64]) -> Rows:
    """Sort by SubmitOrder. A record without one follows those that were submitted before it."""
    rows = np.lexsort((ids, orders))
    internal, numbered = np.split(rows, [np.count_nonzero(orders < 0)])
    internal = internal[np.lexsort((ids[internal], submitted[internal]))]
    clock = np.maximum.accumulate(np.nan_to_num(submitted[numbered], nan=-np.inf))
    return np.insert(numbered, np.searchsorted(clock, submitted[internal], "right"), internal)


def _after_predecessors(graph: Graph, order: Rows, loose: NDArray[np.bool_]) -> Rows:
    """Sort the rows so that each `loose` one follows the last that it waits for, or comes first."""
    places, depths = np.where(loose, -1, np.arange(len(graph))), loose.astype(np.intp)
    starts, predecessors = (part.data for part in graph.predecessors)
    place, depth = places.data, depths.data
    for row in order[loose[order]].tolist():
        for earlier in predecessors[starts[row] : starts[row + 1]]:
            place[row] = max(place[row], place[earlier])
            depth[row] = max(depth[row], depth[earlier] + 1)
    return np.lexsort((depths, places))


def _graph(ids: Integers, rows: Rows, before: Rows, after: NDArray[np.int32]) -> Graph:
    """Return the graph with `rows` in that order, and each edge once."""
    row_of = np.argsort(rows)
    pairs = np.sort(row_of[after] * len(rows) + row_of[before])
    later, earlier = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], len(rows))
    # It has no edges to look up, since their rows are known.
    graph = Graph(ids[rows].view([("id", ids.dtype)]), np.empty(0, EDGE))
    graph.before, graph.after = earlier, later
    return graph


def _edges(ids: Integers, before: Rows, after: Rows) -> Table:
    edges = np.empty(len(before), EDGE)
    edges["before"], edges["after"] = ids[before], ids[after]
    return edges
