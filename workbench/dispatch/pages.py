"""The pages of the log, which the engine writes, and how they become a run's tables."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from workbench.core.model import Form
from workbench.core.models import Work
from workbench.core.policies import Option
from workbench.engine import records
from workbench.engine.records import WRITES
from workbench.modes import Mode
from workbench.runs import trace
from workbench.runs.descriptions import NodeInfo
from workbench.runs.trace import Errand, Reason, Table

ROW = np.dtype([(name, "f8" if name == "flops" else "i8") for name in records.Row.FIELDS])
_MODE_BITS = 2**records.NOTE_ROW_SHIFT - 1
_NOTES_PER_PAGE = 12 * records.PAGE_ROWS

# The node that a task went to, why, and what was compared.
_Placement: TypeAlias = tuple[int, Reason, Sequence[Option]]
_Job: TypeAlias = tuple[int, Mapping[int, Work | None], Mapping[int, Sequence[Form | None]] | None]


class Page:
    """Up to `PAGE_ROWS` consecutive tasks: a row each, and notes of their edges and accesses."""

    __slots__ = (
        "__weakref__",
        "_first_row",
        "address",
        "errands",
        "hold_ends",
        "jobs",
        "kept",
        "late_edges",
        "marks",
        "notes",
        "placements",
        "record",
        "reduced",
        "rows",
        "withdrawn",
    )

    def __init__(self, notes: int = 0) -> None:
        self.rows = np.zeros(records.PAGE_ROWS, ROW)
        self.notes = np.empty(max(notes, _NOTES_PER_PAGE), np.int64)
        self.record = records.Page.new(
            rows=self.rows.ctypes.data, notes=self.notes.ctypes.data, notes_capacity=len(self.notes)
        )
        self.address, self._first_row = self.record.address, records.Row(self.record.rows)
        # The tag and the iteration of the few rows that have either.
        self.marks: dict[int, tuple[str | int | None, int | None]] = {}
        # The regions that a row reduces into, which are not among its accesses.
        self.reduced: dict[int, list[int]] = {}
        # The rows for which `cancel` has said yes.
        self.withdrawn: set[int] = set()
        # The memory that its bundles of captured calls read, which may outlive their graph.
        self.kept: set[object] = set()
        # Edges into gates, which are known only once their tags have a task.
        self.late_edges: list[tuple[int, int]] = []
        # For the rows that had a choice of nodes.
        self.placements: dict[int, _Placement] = {}
        # The rest is noted only for recordings. A kernel's label, choices and forms; what another
        # row does, on which node, and for a hint to which region in which mode; when a hold ended.
        self.jobs: dict[int, _Job] = {}
        self.errands: dict[int, tuple[Errand, int, tuple[int, int] | None]] = {}
        self.hold_ends: dict[int, int] = {}

    def row_address(self, index: int) -> int:
        return self.record.rows + index * records.ROW_BYTES

    def first_serial(self) -> int:
        return self._first_row.serial

    def has_begun(self) -> bool:
        """Say whether any of its kernels has started or been cancelled."""
        rows = self.used_rows()
        return bool(((rows["status"] != records.PENDING) & (rows["label"] >= 0)).any())

    def count_kernels(self) -> int:
        return int(np.count_nonzero(self.used_rows()["label"] >= 0))

    def regions_written(self, tasks: Sequence[int]) -> list[tuple[int, int]]:
        """Return the serial number and a region's id for each write by those that are here."""
        first, size = self.first_serial(), self.record.size
        if not (indices := [task - first for task in tasks if 0 <= task - first < size]):
            return []
        notes = self.notes[: self.record.notes_size]
        notes = notes[notes & Mode.W > 0]
        rows = (notes >> records.NOTE_ROW_SHIFT) % records.PAGE_ROWS
        found = np.isin(rows, indices)
        regions = notes[found] >> records.NOTE_VALUE_SHIFT
        return list(zip((first + rows[found]).tolist(), regions.tolist(), strict=True))

    def outputs(self, first: int, count: int) -> set[int]:
        """Return the ids of the regions that some consecutive rows write."""
        notes, size = self.notes.data, self.record.notes_size
        start, stop = (bisect_left(notes, at, 0, size, key=_row) for at in (first, first + count))
        found = {note >> records.NOTE_VALUE_SHIFT for note in notes[start:stop] if note & WRITES}
        for index in range(first, first + count) if self.reduced else ():
            found.update(self.reduced.get(index, ()))
        return found

    def used_rows(self) -> Table:
        return self.rows[: self.record.size]


Span: TypeAlias = tuple[Page, int, int]
"""Consecutive rows of the log: their page, the first, and how many."""


def _row(note: int) -> int:
    return (note >> records.NOTE_ROW_SHIFT) % records.PAGE_ROWS


def join(dtype: np.dtype[Any], parts: Iterable[Table]) -> Table:
    return np.concatenate([np.empty(0, dtype), *parts])


def edges_and_accesses(pages: Sequence[Page], first: int, count: int) -> tuple[Table, Table]:
    """Return those of the `count` rows from the serial number `first` on."""

    def among(serials: Any) -> Any:
        return (serials >= first) & (serials < first + count)

    all_edges, all_accesses = [], []
    for edges, accesses in map(_read_notes, pages):
        all_edges.append(edges[among(edges["before"]) & among(edges["after"])])
        all_accesses.append(accesses[among(accesses["task"])])
    return join(trace.EDGE, all_edges), join(trace.ACCESS, all_accesses)


def edges_into(page: Page, size: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the row and the predecessor of each edge into the first `size` rows, with repeats."""
    notes = page.notes[: page.record.notes_size]
    notes = notes[notes & _MODE_BITS == 0]
    rows = (notes >> records.NOTE_ROW_SHIFT) & (records.PAGE_ROWS - 1)
    return rows[rows < size], notes[rows < size] >> records.NOTE_VALUE_SHIFT


def _read_notes(page: Page) -> tuple[Table, Table]:
    """Return a page's edges, each once, and its accesses."""
    notes = page.notes[: page.record.notes_size]
    is_edge = notes & _MODE_BITS == 0
    tables = []
    for chosen, dtype, columns in (
        (np.unique(notes[is_edge]), trace.EDGE, ("after", "before")),
        (notes[~is_edge], trace.ACCESS, ("task", "region", "mode")),
    ):
        serials = page.rows["serial"][(chosen >> records.NOTE_ROW_SHIFT) % records.PAGE_ROWS]
        table = np.empty(len(chosen), dtype)
        values = (serials, chosen >> records.NOTE_VALUE_SHIFT, chosen & _MODE_BITS)
        for column, value in zip(columns, values, strict=False):
            table[column] = value
        tables.append(table)
    return join(trace.EDGE, [tables[0], np.array(page.late_edges[:], trace.EDGE)]), tables[1]


def estimate_table(
    placements: Sequence[tuple[int, _Placement]], nodes: Sequence[NodeInfo]
) -> Table:
    names = [node.name for node in nodes]
    rows = [
        (serial, names.index(option.node), reason * (option.node == names[node]), *option[1:])
        for serial, (node, reason, options) in placements
        for option in options
    ]
    return np.array(rows, trace.ESTIMATE)


def task_table(rows: Table, began: int, codelet_of_label: list[int]) -> Table:
    status = np.where(rows["status"] == records.HELD, records.RUNNING, rows["status"])
    started = (rows["worker"] >= 0) & (status != records.PENDING)
    tasks = np.empty(len(rows), trace.TASK)
    tasks["id"], tasks["priority"], tasks["flops"] = rows["serial"], rows["priority"], rows["flops"]
    tasks["codelet"] = np.array([*codelet_of_label, -1])[rows["label"]]
    tasks["worker"] = np.where(started, rows["worker"], -1)
    tasks["outcome"], tasks["recipe"] = status, -1
    tasks["submitted"] = (rows["submitted"] - began) * 1e-9
    tasks["start"] = np.where(started, (rows["start"] - began) * 1e-9, np.nan)
    tasks["end"] = np.where(
        started & (status >= records.DONE), (rows["end"] - began) * 1e-9, np.nan
    )
    return tasks
