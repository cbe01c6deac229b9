"""Tags: names for tasks, which can be waited for before their task exists."""

import threading

from workbench.basics.interrupts import uninterrupted
from workbench.basics.latch import Latch
from workbench.engine.constants import CIRCULAR, DONE, Kind
from workbench.errors import DeadlockError
from workbench.execution.engines import Engine
from workbench.execution.log.pages import Page
from workbench.execution.tasks.failures import Failures
from workbench.execution.tasks.submission import Submitter
from workbench.execution.tasks.task import Tag, Task
from workbench.execution.tasks.waiting import Waiting

_FEWEST_TO_TIDY = 1024


class Tags:
    """A tag means the latest task that was given it, or if there is none yet, the next."""

    def __init__(
        self, engine: Engine, submitter: Submitter, waiting: Waiting, failures: Failures
    ) -> None:
        self._engine, self._submitter = engine, submitter
        self._waiting, self._failures = waiting, failures
        self.lock = threading.RLock()
        self._tasks: dict[Tag, Task] = {}
        # A task keeps its page of the log alive, so of one that succeeded only the tag is kept.
        self._done: set[Tag] = set()
        self._tidy_at = _FEWEST_TO_TIDY
        # For the tags that have no task yet: the rows that stand for them, and who waits for them.
        self._gates: dict[Tag, tuple[Page, int]] = {}
        self._awaited: dict[Latch, Tag] = {}

    def any_missing(self) -> bool:
        return bool(self._gates or self._awaited)

    def missing(self) -> Tag | None:
        """Return a tag that is waited for and has no task, after dropping the gates of no use."""
        with self.lock, uninterrupted():
            # The calls that made them may have been refused, or their tasks cancelled.
            for tag, (page, index) in list(self._gates.items()):
                if not self._engine.is_awaited(page.row_address(index)):
                    self._engine.open_gate(page.row_address(index), 0, 0)
                    del self._gates[tag]
            return next(iter([*self._awaited.values(), *self._gates]), None)

    def row(self, tag: Tag) -> tuple[Page, int] | None:
        """Return the row to depend on for `tag`, or None if its task has succeeded.

        The caller holds `lock` until its task is submitted, or the gate would seem of no use.
        """
        with self.lock:
            if task := self._tasks.get(tag):
                return task._page, task._index
            if tag not in self._gates and tag not in self._done:
                submitter = self._submitter
                with uninterrupted():
                    self._gates[tag] = submitter.submit(submitter.errand(Kind.GATE, None))
            return self._gates.get(tag)

    def define(self, tag: Tag, task: Task) -> None:
        with self.lock:
            self._tasks[tag] = task
            self._done.discard(tag)
            if len(self._tasks) >= self._tidy_at:
                self._tidy()
            for latch in [latch for latch, awaited in self._awaited.items() if awaited == tag]:
                del self._awaited[latch]
                latch.set()
            if tag in self._gates:
                with uninterrupted():
                    self._open(tag, task)

    def _open(self, tag: Tag, task: Task) -> None:
        engine, (page, index) = self._engine, self._gates[tag]
        gate = page.row_address(index)
        opened = engine.open_gate(gate, task._page.row_address(task._index), 0)
        if opened:
            page.late_edges.append((task._column("serial"), int(page.rows["serial"][index])))
        else:
            engine.open_gate(gate, 0, CIRCULAR)
        del self._gates[tag]
        if not opened:
            raise DeadlockError(
                f"The task with the tag {tag!r} must itself wait for one that waits for that tag. "
                "The tasks that waited for it are cancelled. Check `after=`, and the order of the "
                "calls on their data."
            )

    def _tidy(self) -> None:
        for tag, task in list(self._tasks.items()):
            if task._column("status") == DONE:
                self._done.add(tag)
                del self._tasks[tag]
        self._tidy_at = max(2 * len(self._tasks), _FEWEST_TO_TIDY)

    def wait(self, tag: Tag) -> None:
        latch = Latch()
        try:
            with self.lock:
                if tag in self._tasks or tag in self._done:
                    latch.set()
                else:
                    self._awaited[latch] = tag
            self._waiting.for_event(latch)
        finally:
            with self.lock:
                self._awaited.pop(latch, None)
        if task := self._tasks.get(tag):
            task.wait()

    def abandon(self) -> None:
        """Cancel the tasks that wait for a tag, since none can be given any more."""
        with self.lock:
            self.missing()
            while self._gates:
                tag, (page, index) = self._gates.popitem()
                cause = DeadlockError(f"Submit a task with `.options(tag={tag!r})` before closing.")
                what = f"Tasks that waited for the tag {tag!r} did not run, since no task had it."
                serial = int(page.rows["serial"][index])
                self._failures.record(serial, what, cause)
                self._engine.open_gate(page.row_address(index), 0, serial)
