"""The log's latest tasks as a table, converting only what is new since last time."""

from collections.abc import Sequence

import numpy as np

from workbench.execution.log.pages import ROW, Page, join, task_table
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

    def tasks(self, pages: Sequence[Page], codelet_of_label: list[int]) -> Table:
        """Return the rows of `pages`, but for any that have come since the labels were read."""
        finished, tables = {}, []
        for page in pages:
            is_final = page is not pages[-1] and not page.record.unfinished
            table = self._finished.get(page.first_serial())
            if table is None:
                rows = join(ROW, [page.used_rows()])
                late = np.flatnonzero(rows["label"] >= len(codelet_of_label))
                rows = rows[: late[0]] if len(late) else rows
                table = task_table(rows, self._began, codelet_of_label)
                is_final &= not len(late)
            if is_final:
                finished[page.first_serial()] = table
            tables.append(table)
        self._finished = finished
        return join(trace.TASK, tables)
