"""The log's latest tasks and transfers as tables, converting only what is new since last time."""

from collections.abc import Sequence

import numpy as np

from workbench.execution.log.notes import LoggedArray, Transfer
from workbench.execution.log.pages import Page, task_table
from workbench.traces import trace
from workbench.traces.trace import Table

# The pages that are drawn beyond the last on which a task has started. The rest are only counted.
_PAGES_AHEAD = 1


def near_the_front(pages: Sequence[Page]) -> tuple[list[Page], list[Page]]:
    """Part the pages into those that a view draws, and those that are far from their turn."""
    stop = len(pages)
    while stop and not pages[stop - 1].has_begun():
        stop -= 1
    return list(pages[: stop + _PAGES_AHEAD]), list(pages[stop + _PAGES_AHEAD :])


class Outline:
    """Times are counted from `began`. It serves one thread at a time."""

    def __init__(self, began: int) -> None:
        self._began = began
        self._finished: dict[int, Table] = {}
        self._transfers, self._transfers_seen = np.empty(0, trace.TRANSFER), 0
        # Those that the transfers refer to, which may be gone.
        self.arrays: dict[int, LoggedArray] = {}

    def tasks(self, pages: Sequence[Page], codelet_of_label: list[int]) -> Table:
        """Return the rows of `pages`, but for any that have come since the labels were read."""
        finished, tables = {}, []
        for page in pages:
            is_final = page is not pages[-1] and not page.record.unfinished
            table = self._finished.get(page.first_serial())
            if table is None:
                rows = page.used_rows().view(np.int64).copy().view(page.rows.dtype)
                late = np.flatnonzero(rows["label"] >= len(codelet_of_label))
                rows = rows[: late[0]] if len(late) else rows
                table = task_table(rows, self._began, codelet_of_label)
                is_final &= not len(late)
            if is_final:
                finished[page.first_serial()] = table
            tables.append(table)
        self._finished = finished
        return _joined(tables)

    def transfers(self, latest: Sequence[Transfer], count: int) -> Table:
        """`latest` are the last of the `count` transfers that there have been."""
        if fresh := min(count - self._transfers_seen, len(latest)):
            new, began = latest[-fresh:], self._began
            rows = [
                (array.id, source, target, nbytes, (start - began) * 1e-9, (end - began) * 1e-9, -1)
                for array, source, target, nbytes, start, end, _ in new
            ]
            table = _joined([self._transfers, np.array(rows, trace.TRANSFER)])[-len(latest) :]
            known = self.arrays | {array.id: array for array, *_ in new}
            self.arrays = {array: known[array] for array in np.unique(table["array"]).tolist()}
            self._transfers, self._transfers_seen = table, count
        return self._transfers


def _joined(tables: Sequence[Table]) -> Table:
    # As bytes, since NumPy would copy records one field at a time.
    return np.concatenate([table.view(np.uint8) for table in tables]).view(tables[0].dtype)
