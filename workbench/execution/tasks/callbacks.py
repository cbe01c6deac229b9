"""The functions to call when tasks end. They run one at a time, on a thread of their own."""

import asyncio
import threading
from collections.abc import Callable, Collection, Generator
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from workbench.basics.interrupts import uninterrupted
from workbench.basics.latch import Latch
from workbench.engine.constants import DONE
from workbench.execution.engines import Engine
from workbench.execution.tasks.failures import Failures
from workbench.execution.tasks.task import Task
from workbench.execution.threads import start_thread


class Callbacks:
    def __init__(self, engine: Engine, failures: Failures) -> None:
        self._engine, self._failures = engine, failures
        self._lock = threading.RLock()
        # By serial number, until the last of a task's functions has returned.
        self._pending: dict[int, tuple[Task, list[Callable[[Task], object]], Latch]] = {}
        self._on_loops: dict[tuple[Task, object], asyncio.Future[None]] = {}
        self._ended: SimpleQueue[int | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._caller: int | None = None
        # Counts the tasks whose callbacks have all run.
        self.calls = 0

    def add(self, task: Task, function: Callable[[Task], object]) -> None:
        serial, row = task._column("serial"), task._page.row_address(task._index)
        with self._lock, uninterrupted():
            later = serial in self._pending or self._engine.announce(row)
            if later:
                self._pending.setdefault(serial, (task, [], Latch()))[1].append(function)
                if self._thread is None and not self._engine.state.stepping:
                    self._thread = start_thread("callbacks", self._serve, ours=False)
        if not later:
            self._call(function, task)

    def add_on_loop(self, task: Task, function: Callable[[Task], object]) -> None:
        """Serve `asyncio.wait`, whose callbacks may be called only by their own event loop."""

        def call(watch: asyncio.Future[None]) -> None:
            if self._on_loops.pop((task, function), None) and not watch.cancelled():
                if error := watch.exception():
                    self._failures.record_aside(f"{task._name()} could not be awaited.", error)
                function(task)

        watch = asyncio.ensure_future(_Results(task))
        self._on_loops[task, function] = watch
        watch.add_done_callback(call)

    def remove(self, task: Task, function: Callable[[Task], object]) -> int:
        if watch := self._on_loops.pop((task, function), None):
            watch.cancel()
            return 1
        with self._lock:
            _, functions, _ = self._pending.get(task._column("serial"), (task, [], None))
            count = functions.count(function)
            functions[:] = [other for other in functions if other != function]
        return count

    def note_end(self, serial: int) -> None:
        self._ended.put(serial)

    def unfinished(self) -> Latch | None:
        """Return what to wait on for some callback, unless the caller is one itself."""
        with self._lock:
            latches = (latch for _, _, latch in self._pending.values())
            return None if self._caller == threading.get_ident() else next(latches, None)

    def are_due(self, stuck: Collection[int]) -> bool:
        """Say whether a callback is running or about to, unless its thread is among `stuck`."""
        with self._lock:
            tasks = [task for task, _, _ in self._pending.values()]
        return self._caller not in stuck and any(task._column("status") >= DONE for task in tasks)

    def run_next(self, *, block: bool) -> bool:
        try:
            serial = self._ended.get(block)
        except Empty:
            return False
        if serial is None:
            return False
        outer, self._caller = self._caller, threading.get_ident()
        try:
            while step := self._next_function(serial):
                self._call(*step)
        except KeyboardInterrupt:  # On a caller that goes step by step.
            if serial in self._pending:
                self._ended.put(serial)
            raise
        finally:
            self._caller = outer
        return True

    def _next_function(self, serial: int) -> tuple[Callable[[Task], object], Task] | None:
        with self._lock:
            task, functions, latch = self._pending[serial]
            if functions:
                return functions.pop(0), task
            self.calls += 1
            del self._pending[serial]
            latch.set()
            return None

    def _call(self, function: Callable[[Task], object], task: Task) -> None:
        try:
            function(task)
        except BaseException as error:
            if (
                isinstance(error, KeyboardInterrupt)
                and threading.current_thread() is not self._thread
            ):
                raise
            name = getattr(function, "__name__", repr(function))
            self._failures.record_aside(f"The callback {name} of {task._name()} failed.", error)

    def _serve(self) -> None:
        while self.run_next(block=True):
            pass

    def stop(self) -> None:
        self._ended.put(None)


class _Results(NamedTuple):
    """Awaits a task, and leaves its failure for whoever asks."""

    task: Task

    def __await__(self) -> Generator[Any, None, None]:
        return self.task._await_results()
