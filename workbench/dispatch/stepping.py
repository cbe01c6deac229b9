"""A runtime with no threads of its own, which its caller moves on one task at a time."""

import threading
import time
from collections.abc import Sequence

from workbench.dispatch.callbacks import Callbacks
from workbench.dispatch.commands import Commands
from workbench.dispatch.dispatcher import Dispatcher
from workbench.dispatch.flights import FOREVER
from workbench.dispatch.threads import this_thread
from workbench.dispatch.workers import CpuWorker
from workbench.engine import records
from workbench.interrupts import uninterrupted


class Stepper:
    def __init__(
        self,
        dispatcher: Dispatcher,
        commands: Commands,
        workers: Sequence[CpuWorker],
        callbacks: Callbacks,
    ) -> None:
        self._dispatcher, self._commands = dispatcher, commands
        self._workers, self._callbacks = workers, callbacks
        self._lock = threading.RLock()

    def advance(self) -> int | None:
        """Do one thing. Return the serial number of a task that it ran, 0 for none, or None."""
        with self._lock:
            if self._callbacks.run_next(block=False):
                return 0
            try:
                this_thread.is_ours = True
                return self._advance()
            finally:
                this_thread.is_ours = False

    def _advance(self) -> int | None:
        self._commands.outcomes.last_run = 0
        with uninterrupted():
            pause = self._dispatcher.step()
        if pause != FOREVER:
            time.sleep(pause * 1e-6)
            return self._commands.outcomes.last_run
        for worker in self._workers:
            if serial := _run_one(worker):
                return serial
        with uninterrupted():
            moved = self._commands.flights.feed_one() or self._dispatcher.step() != FOREVER
        return self._commands.outcomes.last_run if moved else None


def _run_one(worker: CpuWorker) -> int:
    interrupt = None
    while (outcome := worker.work()) in (records.STEP_OUT, records.RAISED):
        interrupt = worker.error if isinstance(worker.error, KeyboardInterrupt) else None
    if interrupt:
        raise interrupt
    return worker.record.serial if outcome == records.STEPPED else 0
