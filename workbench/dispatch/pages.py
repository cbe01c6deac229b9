"""The pages of the log, which the engine writes, and how they become a run's tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from workbench.core.policies import Option
from workbench.engine import records
from workbench.runs import trace
from workbench.runs.trace import Reason, Table

ROW = np.dtype([(name, "f8" if name == "flops" else "i8") for name in records.Row.FIELDS])
_MODE_BITS = 2**records.NOTE_ROW_SHIFT - 1
_NOTES_PER_PAGE = 12 * records.PAGE_ROWS


class Page:
    """Up to `PAGE_ROWS` consecutive tasks: a row each, and notes of their edges and accesses."""

    __slots__ = (
        "_first_row",
        "address",
        "late_edges",
        "marks",
        "notes",
        "placements",
        "record",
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
        # The rows for which `cancel` has said yes.
        self.withdrawn: set[int] = set()
        # Edges into gates, which are known only once their tags have a task.
        self.late_edges: list[tuple[int, int]] = []
        # By serial number, for the tasks that had a choice: the node, why, and what was compared.
        self.placements: dict[int, tuple[int, Reason, Sequence[Option]]] = {}

    def row_address(self, index: int) -> int:
        return self.record.rows + index * records.ROW_BYTES

    def first_serial(self) -> int:
        return self._first_row.serial

    def used_rows(self) -> Table:
        return self.rows[: self.record.size]


def join(dtype: np.dtype[Any], parts: Iterable[Table]) -> Table:
    return np.concatenate([np.empty(0, dtype), *parts])


def read_notes(page: Page) -> tuple[Table, Table]:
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


def estimate_table(pages: Sequence[Page], nodes: Sequence[str], first: int) -> Table:
    rows = [
        (serial, nodes.index(option.node), reason * (option.node == nodes[node]), *option[1:])
        for page in pages
        for serial, (node, reason, options) in sorted(page.placements.copy().items())
        if serial >= first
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
