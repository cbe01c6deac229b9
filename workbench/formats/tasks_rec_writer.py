"""Any trace as a `tasks.rec`.

StarPU's tools know less of the syntax than recutils does. They take no comments, descriptors or
folded lines, need the fields in StarPU's order, and drop a record that no blank line follows.
"""

import json
import math
import re
import zlib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.files import replacing
from workbench.formats.recutils import Codes, is_plain
from workbench.formats.tasks_rec_fields import MODES
from workbench.formats.tasks_rec_handles import NO_SHAPE, distinct
from workbench.modes import Mode
from workbench.runs.descriptions import worker_numbers
from workbench.runs.graph import Graph, Neighbours, Rows, grouped, rows_of
from workbench.runs.trace import Errand, Table, Trace

_ROWS_AT_ONCE = 10_000
_SPELLINGS = {int(mode): word for word, mode in MODES.items()} | {Mode.Reduce: "X"}
_NONE = -(2**63)


def write(trace: Trace, path: Path) -> None:
    with replacing(path) as file:
        for text in _Writer(trace).pieces():
            file.write(text.encode())


class _Writer:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.tasks = trace, trace.tasks
        self.graph = graph = Graph(trace.tasks, trace.edges)
        self.ids = graph.ids if (graph.ids >= 0).all() else np.arange(1, len(graph) + 1)
        self.orders = self._by_row(trace.orders, "order")
        if not len(trace.orders):
            self.orders = np.arange(1, len(graph) + 1)
        self.iterations = self._by_row(trace.iterations, "iteration")
        self.hints = self._by_row(trace.errands, "errand") == Errand.RETIRE
        self.ran = (self.tasks["worker"] >= 0) & (self.tasks["codelet"] >= 0)
        # The reader gave this time to the rows that had none. Without it, they keep their places.
        assumed = (np.diff(self.tasks["submitted"], prepend=0) == 0) & (self.orders == _NONE)
        self.submitted = np.where(assumed & ~self.ran, np.nan, self.tasks["submitted"])
        self.kinds, self.heads, self.tails = self._describe_kinds()
        self.places = _places(trace)

        accesses = trace.accesses
        self.accesses = grouped(graph.rows(accesses["task"]), np.arange(len(accesses)), len(graph))
        regions = np.array(list(trace.regions), np.int64)
        self.regions = rows_of(regions, accesses["region"])
        self.words = np.array(list(_handles(trace)), object).reshape(-1, 3)
        self.spellings = np.array([_SPELLINGS.get(mode, "RW") for mode in range(64)], object)

        self.ending = "Predicted: yes\n" * trace.predicted
        self.ending += f"Scheduler: {_on_one_line(trace.scheduler)}\n" * bool(trace.scheduler)
        self.ending += "MPIRank: -1\n\n"

    def pieces(self) -> Iterator[str]:
        if not len(self.tasks):  # An empty file would be taken for a damaged one.
            yield f"JobId: 1\n{self.ending}"
        for first in range(0, len(self.tasks), _ROWS_AT_ONCE):
            yield "".join(self._records(slice(first, first + _ROWS_AT_ONCE)))

    def _records(self, rows: slice) -> Iterator[str]:
        tasks = self.tasks[rows]
        earlier, cuts = _lists(self.graph.predecessors, rows)
        awaited = _joined(list(map(str, self.ids[earlier].tolist())), cuts)
        accesses, cuts = _lists(self.accesses, rows)
        buffers = [_joined(words.tolist(), cuts) for words in self.words[self.regions[accesses]].T]
        modes = _joined(self.spellings[self.trace.accesses["mode"][accesses]].tolist(), cuts)
        columns: list[NDArray[Any]] = [
            *(c[rows] for c in (self.ids, self.orders, self.iterations, self.hints, self.ran)),
            *(self.kinds[rows], tasks["id"], tasks["worker"], tasks["priority"]),
            *(times * 1000 for times in (self.submitted[rows], tasks["start"], tasks["end"])),
            tasks["flops"] / 1e9,
        ]
        lists = zip(awaited, *buffers, modes, strict=True)
        for row in zip(*(column.tolist() for column in columns), lists, strict=True):
            job, order, iteration, hint, ran, kind, task, worker, priority, *rest = row
            submitted, start, end, gflop, (after, shapes, handles, sizes, mode) = rest
            hint = hint and handles
            yield (
                f"Control: WontUse\nJobId: {job}\n" if hint else f"{self.heads[kind]}JobId: {job}\n"
            )
            if order != _NONE:
                yield f"SubmitOrder: {order}\n"
            yield f"Priority: {priority}\n"
            if after:
                yield f"DependsOn: {after}\n"
            yield _tag(self.trace.tags.get(task))
            if ran:
                yield self.places[worker]
            if math.isfinite(submitted):
                yield f"SubmitTime: {submitted:.9f}\n"
            if ran and math.isfinite(start):
                yield f"StartTime: {start:.9f}\n"
                if math.isfinite(end):
                    yield f"EndTime: {end:.9f}\n"
            yield self.tails[kind]
            if 0 < gflop < math.inf:
                yield f"GFlop: {gflop:.15g}\n"
            if iteration != _NONE:
                yield f"Iteration: {iteration}\n"
            if hint:
                yield f"Handles: {handles}\n"
            elif ran and handles:
                # `starpu_replay` counts the buffers in Parameters.
                yield f"Parameters: {shapes}\nHandles: {handles}\nModes: {mode}\nSizes: {sizes}\n"
            yield self.ending

    def _by_row(self, table: Table, column: str) -> NDArray[np.int64]:
        values, rows = np.full(len(self.tasks), _NONE), self.graph.rows(table["task"])
        values[rows[rows >= 0]] = table[column][rows >= 0]
        return values

    def _describe_kinds(self) -> tuple[Rows, list[str], list[str]]:
        """Return the kind of each row, and the lines that each kind has early and late."""
        tasks, workers = self.tasks, self.trace.workers
        kinds, examples = distinct(tasks["codelet"], tasks["recipe"], self.ran)
        timed = self.ran & np.isfinite(tasks["end"] - tasks["start"])
        nodes = np.array([worker.node for worker in workers], np.intp)
        pairs, firsts = distinct(kinds[timed], places := nodes[tasks["worker"][timed]])
        spent = np.bincount(pairs, (tasks["end"] - tasks["start"])[timed]) / np.bincount(pairs)
        keys = zip(kinds[timed][firsts].tolist(), places[firsts].tolist(), strict=True)
        means = dict(zip(keys, (f"{seconds * 1e6:.6g}" for seconds in spent), strict=True))
        in_order = nodes[np.argsort(worker_numbers(self.trace.nodes, workers))].tolist()

        heads, tails = [], []
        for kind, row in enumerate(examples.tolist()):
            labels, footprint = _labels(self.trace, tasks[row], ran=self.ran[row])
            heads.append("".join(f"{key}: {_on_one_line(text)}\n" for key, text in labels.items()))
            tails.append(f"Footprint: {footprint}\n")
            if quoted := [key for key, text in labels.items() if _on_one_line(text) != text]:
                heads[-1] += f"Quoted: {' '.join(quoted)}\n"
            # Without this, `starpu_tasks_rec_complete` stops at a model that it has no file for.
            if self.ran[row] and labels["Model"] == labels["Name"]:
                estimates = " ".join(means.get((kind, node), "nan") for node in in_order[:64])
                tails[-1] += f"EstimatedTime: {estimates}\n"
        return kinds, heads, tails


def _labels(trace: Trace, task: Any, *, ran: bool) -> tuple[dict[str, str], str]:
    """Return a row's Name and Model, and its Footprint."""
    if task["codelet"] < 0:
        return {}, "0"
    name = trace.codelets[task["codelet"]]
    if not ran:
        return {"Name": name}, "0"
    works = trace.recipes[task["recipe"]].works if task["recipe"] >= 0 else ()
    if len(works) == 1 and not works[0].kind and re.fullmatch("[0-9a-f]{1,16}", works[0].footprint):
        return {"Name": name, "Model": works[0].model}, works[0].footprint
    # One of StarPU's models serves every kind of worker, and each of our variants has its own.
    outline = json.dumps(sorted((work.kind, work.model, work.footprint) for work in works))
    return {"Name": name, "Model": name}, f"{zlib.crc32(outline.encode()):08x}"


def _places(trace: Trace) -> list[str]:
    """Return the lines that say where each worker's tasks ran."""
    places = []
    for worker, number in zip(
        trace.workers, worker_numbers(trace.nodes, trace.workers), strict=True
    ):
        given = re.fullmatch("device:([0-9]+)", trace.nodes[worker.node].name)
        memory = int(given[1]) + 1 if given and worker.number is not None else worker.node
        places.append(f"WorkerId: {number}\nMemoryNode: {memory}\n")
    return places


def _handles(trace: Trace) -> Iterator[tuple[str, str, str]]:
    """Yield the shape, address and size of each region."""
    addresses = Codes()
    for region in trace.regions.values():
        array, lengths = trace.arrays[region.array], [stop - start for start, stop in region.box]
        size = str(math.prod(lengths) * array.itemsize)
        if trace.from_starpu and (named := re.fullmatch(r"([0-9a-f]+)(?: (\S+))?", array.name)):
            shape = named[2] or NO_SHAPE
            yield shape if is_plain(shape) else NO_SHAPE, named[1], size
        else:
            # A variable, vector, matrix, block or tensor, with the fastest axis first.
            shape = "vVMBT"[min(len(lengths), 4)] + "x".join(
                map(str, [*lengths[::-1], array.itemsize])
            )
            yield shape, f"{addresses[region.array, region.box] + 1:x}", size


def _lists(neighbours: Neighbours, rows: slice) -> tuple[Rows, list[int]]:
    """Return the neighbours of some rows, end to end, and where those of each row begin."""
    starts = neighbours.starts[rows.start : rows.stop + 1]
    return neighbours.rows[starts[0] : starts[-1]], (starts - starts[0]).tolist()


def _joined(words: list[str], cuts: list[int]) -> list[str]:
    return [" ".join(words[start:stop]) for start, stop in pairwise(cuts)]


def _on_one_line(text: str) -> str:
    return text if is_plain(text) else json.dumps(text)


def _tag(tag: str | int | None) -> str:
    if tag is None:
        return "Tag: 0\n"
    if isinstance(tag, str):
        return f"Tag: 0\nExactTag: {json.dumps(tag)}\n"
    return f"Tag: {tag:x}\n" if 0 < tag < 2**64 else f"Tag: 0\nExactTag: {tag:d}\n"
