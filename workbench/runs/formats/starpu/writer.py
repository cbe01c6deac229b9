"""Any trace as a `tasks.rec`.

StarPU's tools know less of the syntax than recutils does. They take no comments, descriptors or
folded lines, need the fields in StarPU's order, and drop a record that no blank line follows.
"""

import gzip
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.basics.files import replacing
from workbench.modes import Mode
from workbench.runs.formats.starpu import labels
from workbench.runs.formats.starpu.fields import MODES
from workbench.runs.formats.starpu.recutils import quoted
from workbench.traces.graph import Graph, Neighbours, Rows, grouped, rows_of
from workbench.traces.trace import ORDER, Errand, Mask, Table, Trace, has_worker, table_of

_ROWS_AT_ONCE = 10_000
_SPELLINGS = {int(mode): word for word, mode in MODES.items()} | {Mode.Reduce: "X"}
_NONE = -(2**63)

Texts = NDArray[np.object_]


def write(trace: Trace, path: Path) -> None:
    """Write a `tasks.rec`, packed with gzip if its name ends in `.gz`."""
    pieces = map(str.encode, _Writer(_with_hints_apart(_numbered(trace))).pieces())
    with replacing(path) as file:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed:
                packed.writelines(pieces)
        else:
            file.writelines(pieces)


def _numbered(trace: Trace) -> Trace:
    if len(trace.orders):
        return trace
    orders = table_of(ORDER, trace.tasks["id"], np.arange(1, len(trace.tasks) + 1))
    return replace(trace, orders=orders)


def _with_hints_apart(trace: Trace) -> Trace:
    """Give each hint that a task waits for a new row, and leave the edges with its old one.

    `starpu_replay` never submits a WontUse as a task, so whatever waited for one would hang.
    """
    hints = trace.errands["task"][trace.errands["errand"] == Errand.RETIRE]
    awaited = hints[np.isin(hints, trace.edges["before"])]
    if trace.from_starpu or not len(awaited):
        return trace
    rows = rows_of(trace.tasks["id"], awaited)
    added = trace.tasks[rows]
    added["id"] = trace.tasks["id"].max() + 1 + np.arange(len(added))
    moved: dict[str, Any] = {}
    for name in ("accesses", "orders", "errands"):
        moved[name] = table = getattr(trace, name).copy()
        which = rows_of(awaited, table["task"])
        table["task"][which >= 0] = added["id"][which[which >= 0]]
    return replace(trace, tasks=np.insert(trace.tasks, rows, added), **moved)


class _Writer:
    def __init__(self, trace: Trace) -> None:
        tasks, accesses = trace.tasks, trace.accesses
        self.trace, self.graph = trace, Graph(tasks, trace.edges)
        self.ids = tasks["id"] if (tasks["id"] >= 0).all() else np.arange(1, len(tasks) + 1)
        self.orders = self._by_row(trace.orders, "order")
        self.iterations = self._by_row(trace.iterations, "iteration")
        self.ran = has_worker(tasks)

        self.kinds, names, footprints = labels.work_lines(trace, self.ran)
        self.names, self.footprints = _texts(names), _texts(footprints)
        self.workers = _texts([*labels.worker_lines(trace), ""])
        self.accesses = grouped(
            self.graph.rows(accesses["task"]), np.arange(len(accesses)), len(tasks)
        )
        self.regions = rows_of(np.array(list(trace.regions), np.int64), accesses["region"])
        self.shapes, self.addresses, self.sizes = _texts(labels.handles(trace)).reshape(-1, 3).T
        self.hints = self._by_row(trace.errands, "errand") == Errand.RETIRE

        self.ending = "Predicted: yes\n" * trace.predicted
        self.ending += f"Scheduler: {quoted(trace.scheduler)}\n" * bool(trace.scheduler)
        self.ending += "MPIRank: -1\n\n"

    def pieces(self) -> Iterator[str]:
        if not len(self.ids):  # An empty file would be taken for a damaged one.
            yield f"JobId: 1\n{self.ending}"
        for first in range(0, len(self.ids), _ROWS_AT_ONCE):
            lines = np.stack(list(self._columns(slice(first, first + _ROWS_AT_ONCE))), axis=1)
            yield "".join(lines.ravel().tolist())

    def _columns(self, rows: slice) -> Iterator[Texts]:
        """Yield, field by field, the line that each of some rows has."""
        tasks, ran, kinds = self.trace.tasks[rows], self.ran[rows], self.kinds[rows]
        earlier, edge_cuts = _lists(self.graph.predecessors, rows)
        accesses, cuts = _lists(self.accesses, rows)
        regions, modes = self.regions[accesses], self.trace.accesses["mode"][accesses].tolist()
        hints, buffers = (mask & (np.diff(cuts) > 0) for mask in (self.hints[rows], ran))

        yield np.where(hints, _texts(["Control: WontUse\n"]), self.names[kinds])
        yield _lines("JobId: %d\n", self.ids[rows])
        yield _lines("SubmitOrder: %d\n", self.orders[rows], self.orders[rows] != _NONE)
        yield _lines("Priority: %d\n", tasks["priority"])
        awaited = _joined(map(str, self.ids[earlier].tolist()), edge_cuts)
        yield _lines("DependsOn: %s\n", awaited, np.diff(edge_cuts) > 0)
        yield _texts(map(labels.tag_lines, map(self.trace.tags.get, tasks["id"].tolist())))
        yield self.workers[np.where(ran, tasks["worker"], -1)]
        submitted, start, end = tasks["submitted"], tasks["start"], tasks["end"]
        yield _lines("SubmitTime: %.9f\n", submitted * 1000, np.isfinite(submitted))
        yield _lines("StartTime: %.9f\n", start * 1000, ran & np.isfinite(start))
        yield _lines("EndTime: %.9f\n", end * 1000, ran & np.isfinite(end - start))
        yield self.footprints[kinds]
        flops = tasks["flops"]
        yield _lines("GFlop: %.15g\n", flops / 1e9, (flops > 0) & (flops < 1e39))
        yield _lines("Iteration: %d\n", self.iterations[rows], self.iterations[rows] != _NONE)
        # `starpu_replay` counts the buffers in Parameters.
        yield _lines("Parameters: %s\n", _joined(self.shapes[regions], cuts), buffers)
        yield _lines("Handles: %s\n", _joined(self.addresses[regions], cuts), buffers | hints)
        yield _lines("Modes: %s\n", _joined(map(_SPELLINGS.__getitem__, modes), cuts), buffers)
        yield _lines("Sizes: %s\n", _joined(self.sizes[regions], cuts), buffers)
        yield _texts([self.ending] * len(tasks))

    def _by_row(self, table: Table, column: str) -> NDArray[np.int64]:
        values = np.full(len(self.graph), _NONE)
        values[self.graph.rows(table["task"])] = table[column]
        return values


def _texts(texts: Iterable[Any]) -> Texts:
    return np.array(list(texts), object)


def _lines(pattern: str, values: NDArray[Any], present: Mask | slice = slice(None)) -> Texts:
    lines = np.full(len(values), "", object)
    lines[present] = _texts(map(pattern.__mod__, values[present].tolist()))
    return lines


def _lists(neighbours: Neighbours, rows: slice) -> tuple[Rows, list[int]]:
    """Return the neighbours of some rows, end to end, and where those of each row begin."""
    starts = neighbours.starts[rows.start : rows.stop + 1]
    return neighbours.rows[starts[0] : starts[-1]], (starts - starts[0]).tolist()


def _joined(words: Iterable[str], cuts: list[int]) -> Texts:
    listed = list(words)
    return _texts([" ".join(listed[start:stop]) for start, stop in pairwise(cuts)])
