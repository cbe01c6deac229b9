"""Telling the engine, the log and the user how the dispatcher's tasks and transfers went."""

import itertools

from workbench.clock import now
from workbench.core.model import HOST, Commit, Launch, Transfer
from workbench.data.store import Store
from workbench.dispatch.failures import Failures
from workbench.dispatch.homes import DiskHome
from workbench.dispatch.jobs import Job
from workbench.dispatch.lanes import Flight
from workbench.dispatch.log import Log
from workbench.dispatch.machine import Topology
from workbench.dispatch.submission import Submitter
from workbench.engine import records
from workbench.engine.binding import Engine
from workbench.errors import NodeLostError, TaskError


class Outcomes:
    def __init__(
        self,
        machine: Topology,
        engine: Engine,
        submitter: Submitter,
        stores: dict[int, Store],
        log: Log,
        failures: Failures,
    ) -> None:
        self._machine, self._engine, self._log, self._failures = machine, engine, log, failures
        self._submitter, self._jobs, self._stores = submitter, submitter.jobs, stores
        # How the kernels went whose results have yet to reach the host.
        self._provisional: dict[Launch, tuple[Flight, BaseException | None]] = {}
        # The serial number of the task that a device last ran, for a caller who goes step by step.
        self.last_run = 0

    def put_off(self, launch: Launch, flight: Flight) -> None:
        """Keep a kernel's outcome until its `commit`."""
        self._provisional[launch] = (flight, launch.error)
        launch.error = launch.error and TaskError("It failed.")

    def forget_withdrawn(self) -> None:
        self._provisional = {k: v for k, v in self._provisional.items() if not k.withdrawn}

    def fail_unplaced(self, job: Job, error: BaseException | None) -> None:
        """End a task, or a hint, whose nodes are gone."""
        if job.kind == records.HINT:
            self._engine.settle(job.address, 0, 0, 0, False, 0)
        elif job.fault:
            job.cause = 0  # Its inputs may be lost too, but it has run.
            self.settle(job, *job.fault, None)
        else:
            self.settle(job, max(job.choices), error, None)

    def commit(self, commit: Commit) -> None:
        """End a task whose results are on the host too, or will never be."""
        launch = commit.launch
        flight, error = self._provisional.pop(launch)
        if commit.error:
            error = error or NodeLostError(self._machine.gone[launch.node])
        elif not isinstance(failure := commit.inherited_error(), TaskError):
            error = error or failure
        job = self._jobs.pop(launch.task.id)
        self.settle(job, launch.node, error, flight.times, flight.worker)

    def note_transfer(self, transfer: Transfer, start: int, end: int) -> None:
        source, target = transfer.copies
        array = source.array.id
        if transfer.converter:
            worker = self._engine.workers[self._machine.worker_of(source.node)]
            self._submitter.note_conversion(transfer.converter, source.node, worker, start, end)
        else:
            stops = [source.node, *[HOST] * transfer.staged, target.node]
            for leg in itertools.pairwise(stops):
                self._log.note_transfer(array, transfer.box, *leg, transfer.nbytes, start, end)
        disk, home = self._machine.disk, self._stores[array].elsewhere
        if target.home and disk and isinstance(home, DiskHome):
            self._log.note_contents(target.node, array, home.file.stored)
            self._log.disk_peak = max(self._log.disk_peak, disk.used)

    def settle(
        self,
        job: Job,
        node: int,
        error: BaseException | None,
        times: tuple[int, int] | None,
        index: int = 0,
    ) -> TaskError | None:
        """End a kernel's task. It ran if it has `times` or an `error`, and else is cancelled."""
        failure, worker = None, 0
        if error and not job.cause:
            place = self._log.nodes[node].name
            what = self._log.labels[job.label].describe_failure(
                place, job.planned_like(node), error
            )
            failure = self._failures.record(job.serial(), what, error)
        if node != HOST and (times or failure):
            worker = self._engine.workers[self._machine.worker_of(node, index)].address
            if self._engine.state.stepping:
                self.last_run = job.serial()
        start, end = times or (now(), now())
        cause = job.serial() if job.fault else job.cause
        self._engine.settle(job.address, worker, start, end, failure is not None, cause)
        return failure
