"""A runtime with no threads of its own, which its caller moves on one task at a time."""

import threading
import time
from collections.abc import Sequence

from workbench.basics.interrupts import uninterrupted
from workbench.engine.constants import FOREVER, RAISED, STEP_OUT, STEPPED
from workbench.execution.loops.coordinator import Coordinator
from workbench.execution.loops.workers import CpuWorker
from workbench.execution.tasks.callbacks import Callbacks
from workbench.execution.threads import this_thread

_FRAME_SECONDS = 2e-4


class Stepper:
    def __init__(
        self, coordinator: Coordinator, workers: Sequence[CpuWorker], callbacks: Callbacks
    ) -> None:
        self._coordinator, self._queues = coordinator, coordinator.queues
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

    def run_errands(self) -> None:
        """Do what the coordinator has been asked to, and run no task."""
        with self._lock:
            self._coordinator.step()

    def _advance(self) -> int | None:
        self._queues.last_run, engine = 0, self._coordinator.engine
        was_held, events = engine.state.frames_holding, engine.state.frame_events
        with uninterrupted():
            pause = 0 if engine.pack(engine.packer) else self._coordinator.step()
        if pause != FOREVER:
            time.sleep(pause * 1e-6)
            return self._queues.last_run
        for worker in self._workers:
            if serial := _run_one(worker):
                return serial
        with uninterrupted():
            moved = self._queues.feed_one() or self._coordinator.step() != FOREVER
        if not moved and (was_held or engine.state.frame_events != events):
            time.sleep(_FRAME_SECONDS)  # A picture may be about to let a task go on.
            moved = True
        return self._queues.last_run if moved or engine.pack(engine.packer) else None


def _run_one(worker: CpuWorker) -> int:
    interrupt = None
    while (outcome := worker.work()) in (STEP_OUT, RAISED):
        interrupt = worker.error if isinstance(worker.error, KeyboardInterrupt) else None
    if interrupt:
        raise interrupt
    return worker.record.serial if outcome == STEPPED else 0
