"""Devices that join, retire or are lost while tasks run. This is on the dispatcher's thread.

A lost node is given no more to do, and what was in its queues is left to fail. Only then is the
core told, so that nothing stale can land on a buffer that it goes on to use.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol
from weakref import WeakValueDictionary

from workbench.boxes import Box
from workbench.core import messages
from workbench.core.model import ArraySpec, Operation
from workbench.core.models import Work
from workbench.data.latch import Latch
from workbench.data.store import Store
from workbench.dispatch.choices import choices_now
from workbench.dispatch.failures import Failures
from workbench.dispatch.jobs import Job
from workbench.dispatch.log import Log
from workbench.dispatch.machine import Topology
from workbench.drivers.base import Device, Driver
from workbench.engine import records
from workbench.engine.binding import Engine
from workbench.errors import NodeLostError, TaskError

_NAMES_SHOWN = 4


class Planner(Protocol):
    def forget_plans(self) -> None: ...


class Channel(Protocol):
    """The way to the core and the drivers."""

    def send(self, first: messages.Event) -> None: ...

    def is_flying(self, node: int) -> bool: ...

    def has_lent(self, node: int) -> bool: ...

    def fail_unplaced(self, job: Job, error: BaseException | None) -> None: ...


class Membership:
    def __init__(
        self,
        machine: Topology,
        engine: Engine,
        drivers: dict[int, Driver],
        jobs: dict[int, Job],
        stores: dict[int, Store],
        log: Log,
        failures: Failures,
        channel: Channel,
    ) -> None:
        self._machine, self._engine, self._drivers = machine, engine, drivers
        self._jobs, self._stores, self._log, self._failures = jobs, stores, log, failures
        self._channel = channel
        # Those who remember which nodes can run a call.
        self.planners = WeakValueDictionary[int, Planner]()
        self.has_changed = False
        # The nodes that are lost, until the core has been told, and from then on.
        self.sinking: dict[int, NodeLostError] = {}
        self.forgotten: set[int] = set()
        # The tasks that the core has given back, until the dispatcher has offered them again.
        self.unplaced: list[Job] = []
        # For each node that is to retire, the tokens of the tasks that only it can run.
        self._duties: dict[int, list[int]] = {}
        self._latches: dict[int, list[Latch]] = {}
        self._cause: NodeLostError | None = None

    def add(self, device: Device, limit: int, driver: Driver) -> None:
        machine = self._machine
        self._drivers[len(machine.nodes)] = driver
        self._engine.add_device_workers(device.workers)
        machine.join(device, limit)
        self._channel.send(messages.Regrouped(machine.nodes))
        self._log.note_machine(machine.infos, machine.workers)
        machine.devices += (device,)
        self._note_change()

    def retire(self, name: str, done: Latch) -> None:
        machine = self._machine
        node = next((n for n, each in enumerate(machine.devices, 1) if each.name == name), None)
        if node is None or node in self.forgotten:
            done.set()
            return
        self._latches.setdefault(node, []).append(done)
        if node not in machine.leaving and node not in machine.gone:
            machine.leaving.add(node)
            self._channel.send(messages.Regrouped(machine.nodes))
            self._note_change()
            self._find_duties()

    def _find_duties(self) -> None:
        """Tasks that were submitted for a node in particular run before it retires."""
        machine = self._machine
        self._duties = {node: [] for node in machine.leaving}
        for job in self._jobs.copy().values():
            for node in self._choices_or_none(job) if job.kind == records.KERNEL else ():
                if node in machine.leaving:
                    self._duties[node].append(job.token)

    def _choices_or_none(self, job: Job) -> Iterable[int]:
        if self._machine.leaving.isdisjoint(job.choices):
            return ()
        try:
            return choices_now(job, self._log.labels[job.label], self._machine)
        except NodeLostError:
            return ()

    def lose(self, error: NodeLostError) -> None:
        """Give up the nodes that `error` names, unless that has been done."""
        machine = self._machine
        for node, device in enumerate(machine.devices, start=1):
            if device.name in error.nodes and node not in machine.gone:
                self._close_to_tasks(node, str(error))
                if self._channel.has_lent(node):
                    # What the express path has launched cannot be taken back, so it must end first.
                    self._channel.send(messages.Retiring(node))
                    continue
            if device.name in error.nodes and node not in self.forgotten:
                self.sinking.setdefault(node, error)

    def _close_to_tasks(self, node: int, reason: str) -> None:
        self._machine.gone[node] = reason
        self._machine.leaving.discard(node)
        self._duties.pop(node, None)
        self._note_change()

    def will_withdraw(self, operation: Operation) -> bool:
        """Say whether it is in the queue of a lost node, and so must never be `Finished`."""
        return operation.queue is not None and operation.queue[0] in self.sinking

    def obstacle(self, operation: Operation) -> NodeLostError | None:
        """Return why an operation cannot be carried out, if it needs a node that is lost."""
        nodes = [copy.node for copy in operation.copies]
        for node in (operation.queue[0], *nodes) if operation.queue else nodes:
            if node in self.sinking or node in self.forgotten:
                return NodeLostError(self._machine.gone[node], [self._machine.nodes[node].name])
        return None

    def poll(self) -> bool:
        """Take the next steps of the departures under way, and say whether there were any."""
        if not (self._duties or self.sinking):
            return False
        for node, tokens in self._duties.items():
            while tokens and tokens[-1] not in self._jobs:
                tokens.pop()
            if not tokens:
                self._close_to_tasks(node, f"{self._machine.nodes[node].name} has retired.")
                self._channel.send(messages.Retiring(node))
                return True
        if not self.sinking or any(map(self._channel.is_flying, self.sinking)):
            return False
        nodes, self._cause = list(self.sinking), next(iter(self.sinking.values()))
        self.sinking.clear()
        self.forgotten.update(nodes)
        # As after a failed task, the engine knows what is spoiled, and says why.
        self._channel.send(messages.Lost(nodes, TaskError("The data was lost.")))
        for node in nodes:
            for latch in self._latches.pop(node, ()):
                latch.set()
        return True

    def obey(self, command: messages.Consequence) -> None:
        if isinstance(command, messages.Unplaced):
            jobs = [self._jobs[task.id] for task in command.tasks]
            for job in jobs:
                self._engine.unissue(job.address)
            self.unplaced += jobs
        elif isinstance(command, messages.Spoiled):
            self._spoil(command.pieces)
        else:  # It is let go as if it were lost, though nothing is, unless a copy has failed.
            name = self._machine.nodes[command.node].name
            reason = self._machine.gone[command.node]
            self.sinking.setdefault(command.node, NodeLostError(reason, [name]))

    def _spoil(self, pieces: Sequence[tuple[ArraySpec, Box]]) -> None:
        assert self._cause is not None
        cause, names = self._cause, dict[str, None]()
        # It is recorded first, since a thread that waits may run into the poison at once.
        number = self._failures.record_loss(_describe(cause, ["some data"]), cause)
        for array, box in pieces:
            store = self._stores[array.id]
            if store.lose(box, lambda piece: self._engine.lose_piece(piece, number)):
                names[repr(store.name)] = None
        self._failures.record_loss(_describe(cause, list(names)), cause, number)

    def choices_for(self, job: Job, cause: int) -> dict[int, Work | None] | None:
        """Return the nodes that an offered job may use by now. If it has none, end it."""
        machine = self._machine
        is_seen = job.kind == records.RELEASE and job.regions[0].store.lent is not None
        if job.kind == records.KERNEL or is_seen:
            self._failures.awaken(cause)
        for region, mode in zip(job.regions, job.modes, strict=True) if job.bundled else ():
            if mode.reads and self._failures.losses:  # A bundle finds its own causes.
                self._failures.awaken(region.store.state(region.area.box)[0])
        if job.kind != records.KERNEL:
            if min(job.choices) not in (*machine.gone, *machine.leaving):
                return dict(job.choices)
            self._channel.fail_unplaced(job, None)
            return None
        try:
            return choices_now(job, self._log.labels[job.label], machine)
        except NodeLostError as error:
            self._channel.fail_unplaced(job, error.with_traceback(None))
            return None

    def _note_change(self) -> None:
        self.has_changed = True
        for reference in self.planners.valuerefs():  # Another thread may be adding one.
            if planner := reference():
                planner.forget_plans()

    def close(self) -> None:
        while self._latches:
            for latch in self._latches.popitem()[1]:
                latch.set()


def _describe(cause: NodeLostError, names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
    return (
        f"The only valid copy of {', '.join(names[:_NAMES_SHOWN])}{more}, or of a part of it, was "
        f"lost with {' and '.join(cause.nodes)}. Write it again with the mode wb.W. With "
        "`wb.Runtime(keep_host_copy=True)` such a loss loses nothing."
    )
