"""When the latest tasks were ready. The engine notes no such time, so their edges must tell."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from workbench.engine.constants import DONE, PENDING
from workbench.execution.log.pages import Page, edges_into
from workbench.traces.trace import Table

Times = NDArray[np.float64]


class _Rows:
    """The first `size` rows of a page. Their edges and submissions never change."""

    def __init__(self, page: Page, size: int, began: int) -> None:
        self.size, self.first = size, page.first_serial()
        self.submitted: Times = (page.rows["submitted"][:size] - began) * 1e-9
        self.is_kernel = page.rows["label"][:size] >= 0
        self.after, self.before = edges_into(page, size)
        # Once all have ended: when each did, and from and until when the kernels were ready.
        self.final: tuple[Times, Times, Times] | None = None

    @cached_property
    def first_to_free_one(self) -> int:
        """No row is ready before the task with this serial number, or a later one, has ended."""
        last = np.zeros(self.size, np.int64)
        np.maximum.at(last, self.after, self.before)
        return int(last.min())

    def ready(self, ids: NDArray[np.int64], ends: Times) -> Times:
        """A predecessor before `ids`, or in a gap of them, ended long ago. One beyond has not."""
        at = np.searchsorted(ids, self.before).clip(max=len(ids) - 1)
        ended = np.where(ids[at] == self.before, ends[at], 0.0)
        ended[self.before > ids[-1]] = np.inf
        ready = self.submitted.copy()
        np.maximum.at(ready, self.after, ended)
        return ready


class Readiness:
    """It serves one thread at a time, and works on a finished page only once."""

    def __init__(self, began: int) -> None:
        self._began = began
        self._known: dict[int, _Rows] = {}

    def intervals(
        self, tasks: Table, drawn: Sequence[tuple[Page, int]], later: Sequence[Page]
    ) -> tuple[Times, Times]:
        """Return when tasks became ready, and when those that have started did so.

        `tasks` has as many rows of each page as `drawn` says. No task of `later` has started.
        """
        known, self._known = self._known, {}
        ids, ends = np.ascontiguousarray(tasks["id"]), np.empty(len(tasks))
        since, until, offset = [np.empty(0)], [np.empty(0)], 0
        for page, size in (pair for pair in drawn if pair[1]):
            rows, part = self._rows(known, page, size), slice(offset, offset + size)
            found = rows.final or _follow(rows, tasks[part], ids, ends, part)
            ends[part], offset = found[0], offset + size
            since.append(found[1])
            until.append(found[2])
        for page in (page for page in later if page.record.size and len(ids)):
            rows = self._rows(known, page, page.record.size)
            if rows.first_to_free_one <= ids[-1]:
                ready = rows.ready(ids, ends)
                since.append(ready[rows.is_kernel & (ready < np.inf)])
        return np.concatenate(since), np.concatenate(until)

    def _rows(self, known: dict[int, _Rows], page: Page, size: int) -> _Rows:
        rows = known.get(page.first_serial())
        if rows is None or rows.size != size:
            rows = _Rows(page, size, self._began)
        self._known[rows.first] = rows
        return rows


def _follow(
    rows: _Rows, tasks: Table, ids: NDArray[np.int64], ends: Times, part: slice
) -> tuple[Times, Times, Times]:
    has_ended, is_untimed = tasks["outcome"] >= DONE, np.isnan(tasks["end"])
    ends[part] = np.where(has_ended, np.fmax(tasks["end"], rows.submitted), np.inf)
    ready = rows.ready(ids, ends)
    # A row with no times of its own, such as a join, ended as soon as it could.
    if (passing := has_ended & is_untimed & (ready < np.inf)).any():
        ends[part][passing] = ready[passing]
        ready = rows.ready(ids, ends)
    started = np.where(tasks["outcome"] == PENDING, np.inf, tasks["start"])
    waits = rows.is_kernel & (ready < started)
    found = ends[part].copy(), ready[waits], started[waits & (started < np.inf)]
    rows.final = found if has_ended.all() else None
    return found
