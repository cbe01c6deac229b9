"""The thread between the engine, the core and the drivers. It decides nothing itself."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

from workbench.clock import now
from workbench.core import model
from workbench.core.core import Core
from workbench.core.model import HOST, Lane, Launch, Transfer
from workbench.data.store import Store
from workbench.dispatch import blas
from workbench.dispatch.failures import Failures
from workbench.dispatch.jobs import Job
from workbench.dispatch.lanes import Flight, LaneThread
from workbench.dispatch.log import Log
from workbench.dispatch.memory import Memory
from workbench.dispatch.waiting import this_thread
from workbench.drivers.base import Device, Driver
from workbench.drivers.prints import diversion
from workbench.engine import records
from workbench.engine.binding import Engine
from workbench.errors import TaskError
from workbench.modes import Mode

# Devices are polled, since a thread that blocks in a driver cannot be stopped. The pause grows
# with the time that an operation has taken so far, which bounds both the delay and the cost.
_SHORTEST_PAUSE_US, _LONGEST_PAUSE_US = 20, 2000
_PAUSE_SHARE = 16
_BLAS_PAUSE_US = 20_000
_FOREVER = -1


class Dispatcher:
    def __init__(
        self,
        engine: Engine,
        core: Core,
        devices: Sequence[Device],
        jobs: dict[int, Job],
        stores: dict[int, Store],
        log: Log,
        failures: Failures,
        on_released: Callable[[Store], None],
    ) -> None:
        self._engine, self._core, self._jobs = engine, core, jobs
        self._log, self._failures, self._on_released = log, failures, on_released
        self._devices = dict(enumerate(devices, start=1))
        self._drivers: dict[int, Driver] = {n: device.open() for n, device in self._devices.items()}
        self._memory = Memory(self._drivers, stores, log)
        self._cpus = len(log.workers) - len(devices)
        queues = [(HOST, Lane.KERNELS), *((node, lane) for node in self._drivers for lane in Lane)]
        self._lanes: dict[Any, LaneThread] = {
            (node, lane): LaneThread(f"{log.nodes[node].name} {lane.name.lower()}", engine.poke)
            for node, lane in queues
        }
        self._on_host: dict[int, Launch] = {}
        self._errands: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._thread = threading.Thread(
            target=self._serve, name="workbench dispatcher", daemon=True
        )
        self._thread.start()

    def run_soon(self, errand: Callable[[], object]) -> None:
        """Run `errand` on the dispatcher's thread. A finalizer may call this."""
        self._errands.put(errand)
        self._engine.poke()

    def threads(self) -> list[threading.Thread]:
        return [self._thread, *(lane.thread for lane in self._lanes.values())]

    def close_drivers(self) -> None:
        for driver in self._drivers.values():
            with contextlib.suppress(Exception):  # The tasks of a dead device have reported it.
                driver.close()

    def _serve(self) -> None:
        engine, this_thread.is_ours = self._engine, True
        try:
            while not engine.state.closed:
                pause = self._step()
                if pause:
                    engine.wait_for_mail(pause)
        except BaseException:
            # A fault of ours. Closing the engine ends every wait with an error and not a hang.
            engine.close()
            raise
        finally:
            for lane in self._lanes.values():
                lane.stop()

    def _step(self) -> int:
        """Do all that can be done now, and return how many microseconds to pause."""
        while not self._errands.empty():
            self._errands.get()()
        letters = self._engine.collect_mail()
        for kind, token, address, value in letters:
            if kind == records.OFFERED:
                self._offer(self._jobs[token], address, cause=value)
            elif kind == records.FINISHED:
                self._jobs.pop(token, None)
                self._finish_on_host(token, value * 1e-9 if value > 0 else None)
            else:
                self._sweep(self._jobs.pop(token))
        pause = self._poll()
        if self._engine in blas.limit.engines:
            blas.limit.lift_if_idle(self._engine)
            pause = _BLAS_PAUSE_US if pause == _FOREVER else pause
        return 0 if letters else pause

    def _handle(self, event: model.Event) -> None:
        for command in self._core.handle(event, now() * 1e-9):
            if isinstance(command, Launch):
                if command.node == HOST:
                    self._start_on_host(command)
                else:
                    self._start_on_device(command)
            elif isinstance(command, Transfer):
                self._start_transfer(command)
            elif isinstance(command, model.Allocate):
                # If this fails, the operation that needs the buffer tries again and reports it.
                with contextlib.suppress(MemoryError):
                    self._memory.buffer(command.copy)
            elif isinstance(command, model.Free):
                self._memory.free(command.copy)

    def _offer(self, job: Job, address: int, cause: int) -> None:
        job.address = address
        # A hold may be given up before it has written, so its data must always be there.
        modes = [Mode(job.modes[0] | Mode.R)] if job.kind == records.HOLD else job.modes
        accesses = [(region.area, mode) for region, mode in zip(job.regions, modes, strict=True)]
        job.cause = cause if job.kind == records.KERNEL else 0
        task = model.Task(job.token, accesses, job.choices, job.priority, cancelled=job.cause != 0)
        self._handle(model.Offered(task))

    def _start_on_host(self, launch: Launch) -> None:
        job = self._jobs[launch.task.id]
        self._on_host[job.token] = launch
        # A `TaskError` comes from a failed task, and the engine knows what that has poisoned.
        errors = (source.error for source in launch.inputs)
        job.error = next((e for e in errors if e and not isinstance(e, TaskError)), None)
        if job.kind == records.KERNEL and (job.error or job.cause):
            self._settle(job, HOST, job.error, None)
        else:
            self._engine.run_on_host(job.address, job.priority)

    def _finish_on_host(self, token: int, seconds: float | None) -> None:
        if launch := self._on_host.pop(token, None):
            self._handle(model.Finished(launch, seconds))

    def _sweep(self, job: Job) -> None:
        store, poison = job.regions[0].store, 0
        if job.error:
            poison = records.Task(job.address).serial
            self._failures.record(poison, f"{store.name!r} could not be brought home.", job.error)
        self._finish_on_host(job.token, None)
        self._handle(model.Dropped(store.layout))
        self._log.note_sweep(store, job.swept)
        if job.kind == records.RELEASE:
            self._on_released(store)
        self._engine.end_sweep(job.address, poison)
        if job.kind == records.RELEASE:
            store.given_back.set()

    def _start_on_device(self, launch: Launch) -> None:
        job, enqueue = self._jobs[launch.task.id], None
        if not job.cause:
            try:
                buffers = [self._memory.buffer(copy) for copy in launch.copies]
                enqueue = partial(job.launchers[launch.node], self._drivers[launch.node], buffers)
            except MemoryError as error:
                launch.error = error
        if job.prints:
            diversion.begin()
        self._lanes[launch.queue].put(Flight(launch, enqueue))
        if not job.cause:
            self._engine.issue(job.address)

    def _start_transfer(self, transfer: Transfer) -> None:
        try:
            enqueue = self._memory.mover(transfer)
        except MemoryError as error:
            transfer.error, enqueue = error, None
        self._lanes[transfer.queue].put(Flight(transfer, enqueue))

    def _poll(self) -> int:
        pause, budget = _FOREVER, self._cpus
        for (node, kind), lane in self._lanes.items():
            while lane.flights and lane.has_landed(lane.flights[0]):
                self._land(lane.flights.popleft())
                pause = 0
            if not lane.flights:
                continue
            head = lane.flights[0]
            if not head.leading_since:
                head.leading_since = now()
                if isinstance(head.operation, Launch) and not head.operation.task.cancelled:
                    address = self._jobs[head.operation.task.id].address
                    self._engine.mark_running(address, self._worker_of(node))
            if node != HOST and kind is Lane.KERNELS:
                budget -= self._devices[node].cores
            if head.enqueued:  # Until then, the lane's thread will poke us.
                waited = (now() - head.leading_since) // 1000
                wanted = min(_SHORTEST_PAUSE_US + waited // _PAUSE_SHARE, _LONGEST_PAUSE_US)
                pause = wanted if pause == _FOREVER else min(pause, wanted)
        # While a CPU OpenCL device is busy, as many CPU workers stand back as it has cores.
        if max(budget, 1) != self._engine.state.budget:
            self._engine.set_budget(max(budget, 1))
        return pause

    def _worker_of(self, node: int) -> int:
        return self._cpus + node - 1

    def _land(self, flight: Flight) -> None:
        operation, times = flight.operation, flight.times
        inherited = operation.inherited_error()
        operation.error = inherited or operation.error
        if isinstance(operation, Launch):
            job = self._jobs.pop(operation.task.id)
            if job.prints:
                with contextlib.suppress(Exception):  # A dead device has nothing more to say.
                    self._drivers[operation.node].flush_prints()
                diversion.end()
            if isinstance(inherited, TaskError):
                self._settle(job, operation.node, None, None)
            else:
                operation.error = self._settle(job, operation.node, operation.error, times)
        elif isinstance(operation, Transfer) and times:
            source, target = operation.source, operation.target
            if source.node != target.node:
                array = source.array.id
                self._log.note_transfer(array, source.node, target.node, operation.nbytes, *times)
        self._handle(model.Finished(operation, (times[1] - times[0]) * 1e-9 if times else None))

    def _settle(
        self, job: Job, node: int, error: BaseException | None, times: tuple[int, int] | None
    ) -> TaskError | None:
        """End a kernel's task. It ran if it has `times` or an `error`, and else is cancelled."""
        failure, worker = None, 0
        if error and not job.cause:
            place = self._log.nodes[node].name
            what = self._log.labels[job.label].describe_failure(place, node, error)
            failure = self._failures.record(records.Task(job.address).serial, what, error)
        if node != HOST and (times or failure):
            worker = self._engine.workers[self._worker_of(node)].address
        start, end = times or (now(), now())
        self._engine.settle(job.address, worker, start, end, failure is not None, job.cause)
        return failure
