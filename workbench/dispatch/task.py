"""The task that a call returns."""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, TypeAlias

from workbench.engine.records import CANCELLED, DONE, FAILED

if TYPE_CHECKING:
    from workbench.dispatch.executor import Executor
    from workbench.dispatch.pages import Page

Tag: TypeAlias = str | int

_STATES = ("pending", "running", "done", "failed", "cancelled")


class Task:
    """One call of a codelet. It runs in the background, whether or not this object is kept."""

    __slots__ = ("_executor", "_index", "_page")

    def __init__(self, executor: Executor, page: Page, index: int) -> None:
        self._executor = executor
        self._page = page
        self._index = index

    def _column(self, name: str) -> int:
        return int(self._page.rows[name][self._index])

    @property
    def worker(self) -> str | None:
        """The worker that ran or is running the task, such as `"cpu:1"`, or None."""
        index = self._column("worker")
        return None if index < 0 else self._executor.log.workers[index].name

    def wait(self) -> None:
        """Return when the task has ended. Raise `TaskError` if it failed or was cancelled."""
        if self._column("status") < DONE:
            self._executor.waiting.for_row(self._page.row_address(self._index))
        status, cause = self._column("status"), self._column("cause")
        if status == FAILED:
            raise self._executor.failures.explain(cause)
        if status == CANCELLED:
            consequence = f"The task {self._name()} was cancelled, because of an earlier one."
            raise self._executor.failures.explain(cause, consequence)

    def __await__(self) -> Generator[Any, None, None]:
        pause = 1e-4
        while self._column("status") < DONE and not self._executor.engine.state.closed:
            self._executor.waiting.check_awaited(self._page.row_address(self._index))
            yield from asyncio.sleep(pause).__await__()
            pause = min(2 * pause, 0.02)
        self.wait()

    def _mark(self, tag: Tag | None, iteration: int | None) -> None:
        self._page.marks[self._index] = (tag, iteration)

    def _name(self) -> str:
        return self._executor.log.labels[self._column("label")].name

    def __repr__(self) -> str:
        place = f" on {self.worker}" if self.worker else ""
        return f"<Task {self._name()}: {_STATES[self._column('status')]}{place}>"
