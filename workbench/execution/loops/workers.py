"""The CPU workers. They live in the engine, and step out only to run Python or report a failure."""

import ctypes
import os
from typing import Any, cast

from workbench.basics.native import thread_key
from workbench.engine.binding import c_address
from workbench.engine.constants import HOST, PACKED, RAISED, STEP_OUT, STOPPED
from workbench.engine.loops import assignment, host, sharing
from workbench.engine.records import Operation
from workbench.engine.walks import accesses_of, is_bundle, mode_of, scalars_of
from workbench.execution import blas
from workbench.execution.engines import Engine
from workbench.execution.log.log import Log
from workbench.execution.loops.exceptions import recover
from workbench.execution.loops.operations import Operations
from workbench.execution.tasks.failures import Failures
from workbench.execution.tasks.jobs import Job
from workbench.modes import Array

WORKER_KEY = "workbench_worker_key"
"""By this symbol, compiled code finds the record of the worker that runs it."""
_key = thread_key(WORKER_KEY)


class CpuWorker:
    def __init__(
        self,
        index: int,
        engine: Engine,
        jobs: dict[int, Job],
        log: Log,
        failures: Failures,
        operations: Operations,
    ) -> None:
        self._operations = operations
        self._engine, self._jobs, self._log, self._failures = engine, jobs, log, failures
        self.record, self.name = engine.workers[index], log.workers[index].name
        self.record.assign_part = c_address(assignment.assign_part)
        self.record.copy_part = c_address(host.copy_part)
        # What the task in hand has raised.
        self.error: BaseException | None = None

    def serve(self, core: int | None) -> None:
        if core is not None:
            os.sched_setaffinity(0, [core])
        blas.limit.confine_this_thread()
        self.record.share = c_address(sharing.share)
        ctypes.pythonapi.PyThread_tss_set(_key, ctypes.c_void_p(self.record.address))
        while self.work() != STOPPED:
            pass

    def work(self) -> int:
        """Run tasks until one has needed Python, or the engine says to stop, and return which."""
        worker, failed, self.error = self.record, self.error is not None, None
        try:
            outcome = self._engine.work(worker, failed)
            if outcome == STEP_OUT and (it := worker.conversion):
                worker.conversion = Operation(0)
                self._operations.convert_on_host(it, worker.index)
            elif outcome == STEP_OUT:
                self._call(self._jobs.pop(worker.token))
            if outcome != RAISED:
                return outcome
            error = recover(worker.error_code, worker.error_info)
        except BaseException as raised:
            if not worker.task:  # Ctrl-C, on a caller that goes step by step.
                raise
            # Compiled code that calls back into Python can leave its error pending.
            pending = isinstance(raised, SystemError) and raised.__cause__
            error = pending or raised
        what = self._log.labels[worker.label].describe_failure(self.name, HOST, error)
        if is_bundle(worker.task):  # It goes on with its other calls.
            cause = self._failures.record_within(worker.serial, what, error)
            self._engine.end_call(worker.task, cause)
        else:
            self.error = error
            self._failures.record(worker.serial, what, error)
        return RAISED

    def _call(self, job: Job) -> None:
        if job.private_copies:
            job.take_private_copies(self.record.task)
        if self._engine.state.dry:
            return
        if job.call:
            job.run(job.call, self._arrays_of(job) if job.regions else [])
        else:
            assert job.compiled is not None
            request = self.record.task.request
            job.run(job.compiled, accesses_of(request), scalars_of(request))

    def _arrays_of(self, job: Job) -> list[Array]:
        # Each call gets views of its own, whose shape or flags it may change.
        pairs = zip(job.regions, job.modes, strict=True)
        arrays = [(r.writable if mode.writes else r.readable).view() for r, mode in pairs]
        request = (task := self.record.task).request
        way = request.plan.ways[HOST]
        for at, use in enumerate(task.uses) if way.forms else ():
            if use.copy.form:
                arrays[at] = cast(Any, self._operations.in_form(use.copy))
        for at, region in enumerate(job.regions) if way.strided else ():
            if region.record.view != region.record.data and not mode_of(request, at) & PACKED:
                arrays[at] = region.store.view(region.area.box).reshape(arrays[at].shape)
        return arrays
