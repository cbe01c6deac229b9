"""The ids and edges of a `tasks.rec`, and the order of its records in the program."""

import numpy as np
from numpy.typing import NDArray

from workbench.runs.formats.starpu.recutils import Records
from workbench.traces.graph import CycleError, Graph, Rows, rows_of
from workbench.traces.trace import EDGE, Table, table_of

Integers = NDArray[np.int64]


def arrange(
    records: Records, orders: Integers, submitted: NDArray[np.float64]
) -> tuple[Integers, Rows, Table]:
    """Return each record's id, the record for each row, and the edges.

    Neither the rows nor the edges depend on the order of the records in the file.
    """
    after, awaited = records.take("DependsOn")
    ids = _ids(records, orders, awaited)
    before = rows_of(ids, awaited)
    before, after = before[before >= 0], after[before >= 0]

    rows = _by_submission(ids, orders, submitted)
    graph = Graph(np.arange(len(rows)).view([("id", np.intp)]), _edges(rows, before, after))
    try:
        order = graph.order()
    except CycleError as error:
        cycle = rows[error.ids]
        lines = ", ".join(map(str, records.lines[cycle[:8]])) + ", …" * (len(cycle) > 8)
        raise records.mistake(
            cycle.min(),
            f"the dependencies form a cycle: {CycleError(ids[cycle].tolist())} (the records at "
            f"lines {lines}). Remove one of these from DependsOn.",
        ) from None
    loose = (orders[rows] < 0) & np.isnan(submitted[rows])
    if loose.any() and not loose.all():
        rows = rows[_after_predecessors(graph, order, loose)]
    edges = _edges(rows, before, after)
    for end in ("before", "after"):
        edges[end] = ids[rows][edges[end]]
    return ids, rows, edges


def _ids(records: Records, orders: Integers, awaited: Integers) -> Integers:
    ids = records.take_each("JobId", -1)
    # A hint needs no JobId, since nothing waits for it.
    if len(hints := np.flatnonzero(ids < 0)):
        # The lowest that no record has or waits for.
        unused = np.setdiff1d(np.arange(len(ids) + len(awaited)) + 1, np.append(ids, awaited))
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


def _edges(rows: Rows, before: Rows, after: NDArray[np.int32]) -> Table:
    """Return the edges between records as edges between their rows, in order and each once."""
    row_of = np.argsort(rows)
    pairs = np.sort(row_of[after] * len(rows) + row_of[before])
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return table_of(EDGE, pairs % len(rows), pairs // len(rows))
