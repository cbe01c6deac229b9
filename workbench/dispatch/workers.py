"""The CPU workers. They live in the engine, and step out only to run Python or report a failure."""

import os
from typing import cast

from workbench.core.model import HOST
from workbench.dispatch import blas
from workbench.dispatch.failures import Failures
from workbench.dispatch.jobs import Job
from workbench.dispatch.log import Log
from workbench.engine import records
from workbench.engine.binding import Engine
from workbench.engine.exceptions import recover


class CpuWorker:
    def __init__(
        self, index: int, engine: Engine, jobs: dict[int, Job], log: Log, failures: Failures
    ) -> None:
        self._engine, self._jobs, self._log, self._failures = engine, jobs, log, failures
        self.record, self.name = engine.workers[index], log.workers[index].name
        # What the task in hand has raised.
        self.error: BaseException | None = None

    def serve(self, core: int | None) -> None:
        if core is not None:
            os.sched_setaffinity(0, [core])
        blas.limit.confine_this_thread()
        while self.work() != records.STOPPED:
            pass

    def work(self) -> int:
        """Run tasks until one has needed Python, or the engine says to stop, and return which."""
        worker, failed, self.error = self.record, self.error is not None, None
        try:
            outcome = self._engine.work(worker.address, failed)
            if outcome == records.STEP_OUT:
                self._call(self._jobs[worker.token])
            if outcome != records.RAISED:
                return outcome
            error = recover(worker.error_code, worker.error_info)
        except BaseException as raised:
            if not worker.task:  # Ctrl-C, on a caller that goes step by step.
                raise
            # Compiled code that calls back into Python can leave its error pending.
            pending = isinstance(raised, SystemError) and raised.__cause__
            error = pending or raised
        what = self._log.labels[worker.label].describe_failure(self.name, HOST, error)
        if records.bundle_in(cast(int, worker.task)):  # It goes on with its other calls.
            cause = self._failures.record_within(worker.serial, what, error)
            self._engine.end_call(worker.task, cause)
        else:
            self.error = error
            self._failures.record(worker.serial, what, error)
        return records.RAISED

    def _call(self, job: Job) -> None:
        if not job.address:  # Otherwise the dispatcher has it too, and will drop it.
            del self._jobs[job.token]
            job.take_private_copies(self.record.task)  # type: ignore[arg-type]
        assert job.call is not None
        if not self._engine.state.dry:
            # Each call gets views of its own, whose shape or flags it may change.
            pairs = zip(job.regions, job.modes, strict=True)
            arrays = [(r.writable if mode.writes else r.readable).view() for r, mode in pairs]
            if job.context:
                job.context.run(job.call, arrays)
            else:
                job.call(arrays)
