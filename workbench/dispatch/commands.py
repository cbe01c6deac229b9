"""Carrying out the core's commands, and telling it how they went."""

import contextlib
import itertools
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial

from workbench.clock import now
from workbench.core import messages
from workbench.core.core import Core
from workbench.core.model import HOST, Commit, Launch, Operation, Queue, Transfer
from workbench.core.policies import Policy, is_built_in
from workbench.data.store import Store
from workbench.dispatch import suspects
from workbench.dispatch.buffers import Buffers
from workbench.dispatch.express import Express
from workbench.dispatch.failures import Failures
from workbench.dispatch.flights import FOREVER, Flights
from workbench.dispatch.jobs import Job
from workbench.dispatch.lanes import Flight
from workbench.dispatch.leasing import Leasing
from workbench.dispatch.log import Log
from workbench.dispatch.machine import Topology
from workbench.dispatch.membership import Membership
from workbench.dispatch.movers import Movers
from workbench.dispatch.outcomes import Outcomes
from workbench.dispatch.pinning import Pinning
from workbench.dispatch.submission import Submitter
from workbench.drivers.base import Driver, Ended, Fence
from workbench.drivers.prints import diversion
from workbench.engine import records
from workbench.engine.binding import Engine
from workbench.errors import NodeLostError, TaskError


class Commands:
    def __init__(
        self,
        machine: Topology,
        engine: Engine,
        core: Core,
        drivers: dict[int, Driver],
        submitter: Submitter,
        stores: dict[int, Store],
        log: Log,
        failures: Failures,
        *,
        expresses: dict[int, Express],
        on_policy_failed: Callable[[Policy], None],
    ) -> None:
        self._machine, self._engine, self._core, self._drivers = machine, engine, core, drivers
        self._jobs = submitter.jobs
        self._log, self._failures, self._on_policy_failed = log, failures, on_policy_failed
        self._buffers = Buffers(drivers, stores, log)
        self._pinning = Pinning(self._buffers, tiles=machine.disk is None)
        self._movers = Movers(drivers, stores, self._buffers, self._pinning)
        self.flights = Flights(machine, engine, drivers, self._note_lead, self._land)
        self.leasing = Leasing(engine, core, expresses, self._buffers)
        self.membership = Membership(
            *(machine, engine, drivers, submitter.jobs, stores, log, failures), channel=self
        )
        self.is_flying = self.flights.is_flying
        self.outcomes = Outcomes(machine, engine, submitter, stores, log, failures)
        self.fail_unplaced = self.outcomes.fail_unplaced
        self._on_host: dict[int, Launch] = {}
        # What a pause keeps from each queue: a kernel, and all that must stay behind it.
        self._held: dict[Queue | None, OrderedDict[Launch | Transfer, None]] = {}
        self._order = itertools.count(1)
        # The tasks and transfers that the core has issued.
        self.operations = 0

    def send(self, first: messages.Event) -> None:
        events = deque([first])
        while events:
            for command in self._core.handle(events.popleft(), now() * 1e-9):
                self.operations += isinstance(command, Operation)
                if isinstance(command, Launch):
                    if answer := self._start(command):
                        events.append(answer)
                elif isinstance(command, Transfer):
                    self._enqueue(command)
                elif isinstance(command, messages.Allocate):
                    allocated = self._allocate(command)
                    if command.node != HOST:
                        events.append(allocated)
                elif isinstance(command, messages.Free):
                    self._buffers.free(command.copy, evicted=command.evicted)
                elif isinstance(command, messages.Recall):
                    self.leasing.recall(command.node)
                elif isinstance(command, Commit):
                    self.outcomes.commit(command)
                    self._buffers.free_passing()
                    events.append(messages.Finished(command, None))
                elif isinstance(command, messages.Consequence):
                    self._forget_withdrawn()
                    self.membership.obey(command)
                elif isinstance(command, messages.PolicyFailed):
                    name = type(command.policy).__name__
                    what = f"The scheduler {name} failed, and the default one has taken its place."
                    self._failures.record_aside(what, command.error)
                    self._on_policy_failed(command.policy)

    def _allocate(self, command: messages.Allocate) -> messages.Allocated:
        try:
            if command.node not in self.membership.sinking:
                return self._buffers.allocate(command.node, command.copies)
        except NodeLostError as error:
            self.membership.lose(error)
        return messages.Allocated(command.node)  # Its task is about to be withdrawn.

    def _forget_withdrawn(self) -> None:
        for queue, held in list(self._held.items()):
            self._held[queue] = OrderedDict.fromkeys(op for op in held if not op.withdrawn)
        self.outcomes.forget_withdrawn()
        self._buffers.free_passing()

    def has_lent(self, node: int) -> bool:
        return bool(self._core.memory.rooms[node].leased)

    def finish_on_host(self, token: int, seconds: float | None) -> None:
        if launch := self._on_host.pop(token, None):
            self.send(messages.Finished(launch, seconds))

    def drop(self, store: Store) -> None:
        """Free all of an array but its home."""
        self._pinning.forget(store.id)
        self._pinning.unpin(idle=not self.flights)
        self.send(messages.Dropped(store.spec))

    def poll(self) -> int:
        """Land what has ended, and return how many microseconds may pass until the next poll."""
        for queue, held in list(self._held.items()) if self._held else ():
            while held and self._try_to_enqueue(next(iter(held))):
                held.popitem(last=False)
            if not held:
                del self._held[queue]
        while returned := self.leasing.take_returned():
            self.send(returned)
        pause = self.flights.poll()
        if self.membership.has_changed and self.membership.poll():
            pause = 0
        if pause == FOREVER and self._pinning.needless:
            self._pinning.unpin(idle=not self.flights)
        return pause

    def _start(self, launch: Launch) -> messages.Finished | None:
        job = self._jobs[launch.task.id]
        if job.kind == records.HINT:  # If it has failed, whoever needs the data will say so.
            job.error = _fetch_error(launch)
            self._engine.settle(job.address, 0, 0, 0, False, 0)
            return messages.Finished(launch, None)
        if launch.placement.options:
            self._log.note_placement(job, launch)
        if launch.node == HOST:
            self._start_on_host(job, launch)
        else:
            self._enqueue(launch)
        return None

    def _enqueue(self, operation: Launch | Transfer) -> None:
        queue = operation.queue
        for other, held in self._held.items():
            if any(earlier in held for earlier in operation.after):
                queue = other
        if queue in self._held or not self._try_to_enqueue(operation):
            self._held.setdefault(queue, OrderedDict())[operation] = None

    def _try_to_enqueue(self, operation: Launch | Transfer) -> bool:
        if self.membership.has_changed and (error := self.membership.obstacle(operation)):
            if not self.membership.will_withdraw(operation):
                operation.error = error
                self.flights.put(operation, None)
            return True
        if isinstance(operation, Launch):
            return self._start_on_device(self._jobs[operation.task.id], operation)
        self.flights.put(operation, self._movers.mover(operation))
        return True

    def _start_on_host(self, job: Job, launch: Launch) -> None:
        self._on_host[job.token] = launch
        job.error = _fetch_error(launch)
        if job.kind == records.KERNEL and (job.error or job.cause):
            self.outcomes.settle(job, HOST, job.error, None)
        elif is_built_in(self._core.policy):
            self._engine.run_on_host(job.address, job.priority * self._engine.state.by_priority)
        else:
            self._engine.run_on_host(job.address, -next(self._order))

    def _start_on_device(self, job: Job, launch: Launch) -> bool:
        enqueue: Callable[[], Fence] | None = None
        if not job.cause and not launch.error:
            # The core knows of no order on data that has no elements.
            leads = not launch.provisional and all(
                area.elements for area, _ in launch.task.accesses
            )
            if (cause := self._engine.issue(job.address, leads)) == records.NOT_YET:
                return False
            job.cause = cause
        if not job.cause and not launch.error:
            if job.bundled:  # Poison cancels only some of its calls, and it knows which.
                launch.inputs = [source for source in launch.inputs if not _is_poisoned(source)]
            pairs = zip(launch.copies, job.regions, strict=True)
            buffers = [self._buffers.on_device(copy, region.area.box) for copy, region in pairs]
            enqueue = partial(job.launchers[launch.node], self._drivers[launch.node], buffers)
            if job.context:
                enqueue = partial(job.context.run, enqueue)
            if self._engine.state.dry:
                enqueue = _skip
        if job.prints:
            diversion.begin()
        self.flights.put(launch, enqueue)
        return True

    def _note_lead(self, flight: Flight) -> None:
        launch = flight.operation
        if isinstance(launch, Launch) and not (job := self._jobs[launch.task.id]).cause:
            worker = self._machine.worker_of(launch.node, flight.worker)
            self._engine.mark_running(job.address, worker)

    def _land(self, flight: Flight) -> None:
        operation, times = flight.operation, flight.times
        if operation.error:
            suspects.examine(flight, self._machine, self._jobs)
        inherited = operation.inherited_error()
        if isinstance(operation.error, NodeLostError):
            self.membership.lose(operation.error)
        operation.error = inherited or operation.error
        if isinstance(operation, Launch) and self._jobs[operation.task.id].prints:
            with contextlib.suppress(Exception):  # A dead device has nothing more to say.
                self._drivers[operation.node].flush_prints()
            diversion.end()
        if self.membership.sinking and self.membership.will_withdraw(operation):
            if isinstance(operation, Launch) and flight.leading_since and not inherited:
                self._jobs[operation.task.id].losses += 1
            return
        if isinstance(operation, Launch) and operation.provisional:
            self.outcomes.put_off(operation, flight)
        elif isinstance(operation, Launch):
            job = self._jobs.pop(operation.task.id)
            if job.template and times and not operation.error:
                # In this order its successors find their leases when it ends.
                self._finish(flight)
                self.leasing.note_landing(job)
                self.outcomes.settle(job, operation.node, None, times, flight.worker)
                return
            if isinstance(inherited, TaskError):
                self.outcomes.settle(job, operation.node, None, None)
            else:
                error, worker = operation.error, flight.worker
                operation.error = self.outcomes.settle(job, operation.node, error, times, worker)
        elif isinstance(operation, Transfer) and times:
            self.outcomes.note_transfer(operation, *times)
        self._finish(flight)

    def _finish(self, flight: Flight) -> None:
        operation, times = flight.operation, flight.times
        seconds = flight.cost or ((times[1] - times[0]) * 1e-9 if times else None)
        # A kernel that ran wholly beside others says nothing of its cost.
        self.send(messages.Finished(operation, seconds or None if operation.chained else seconds))


def _fetch_error(launch: Launch) -> BaseException | None:
    # A `TaskError` comes from a failed task, and the engine knows what that has poisoned.
    errors = (e for source in launch.inputs if (e := source.error))
    return launch.error or next((e for e in errors if not isinstance(e, TaskError)), None)


def _is_poisoned(source: Operation) -> bool:
    """Say whether it is a task that has failed, or copies what one wrote."""
    if source.error or not isinstance(source, Transfer):
        return isinstance(source.error, TaskError)
    return any(map(_is_poisoned, source.inputs))


def _skip() -> Fence:
    return Ended(now(), now())
