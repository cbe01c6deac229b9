"""Between the engine and the real core. It does one thing at a time, and each takes time."""

import itertools
from collections import deque

from workbench.core import leases, messages
from workbench.core.core import Core
from workbench.core.foresight import Upcoming
from workbench.core.model import HOST, Launch, Operation, Purpose, Task, Transfer
from workbench.core.policies import Policy, is_built_in, name_of
from workbench.errors import WorkbenchError
from workbench.modes import Mode
from workbench.runs.trace import Errand
from workbench.simulation.clock import Clock
from workbench.simulation.devices import Devices
from workbench.simulation.engine import Engine
from workbench.simulation.notes import Notes
from workbench.simulation.program import Program
from workbench.simulation.threads import SWITCH_SECONDS, Threads


class _Agenda:
    def __init__(self, program: Program, engine: Engine) -> None:
        self._program, self._rows = program, engine.upcoming

    def __contains__(self, row: int) -> bool:
        return row in self._rows

    def newest(self) -> int:
        return next(reversed(self._rows), -1)

    def first(self, count: int) -> list[Upcoming]:
        return [self._upcoming(row) for row in itertools.islice(self._rows, count)]

    def _upcoming(self, row: int) -> Upcoming:
        program = self._program
        errand, choice = program.errands.get(row, (None,))[0], program.choices[row]
        accesses = [(program.data.area(r, errand), mode) for r, mode in program.accesses(row)]
        purpose = Purpose.KERNEL if errand is None else Purpose[errand.name]
        return Upcoming(row, accesses, choice.nodes if choice else (), purpose)


class Dispatcher:
    def __init__(
        self,
        program: Program,
        policy: Policy,
        engine: Engine,
        threads: Threads,
        clock: Clock,
        notes: Notes,
    ) -> None:
        self._program, self._engine, self._clock, self._notes = program, engine, clock, notes
        self._threads, self._is_asleep = threads, True
        self.core = Core(
            program.platform.nodes, policy, program.durations, _Agenda(program, engine)
        )
        self._landed: list[Operation] = []
        # The express rows under way, those that have ended, and how many offers were passed over.
        self._express: set[int] = set()
        self._express_landed = deque[Launch]()
        self._passed_over = 0
        self._has_express = is_built_in(policy) and program.platform.disk is None
        self._has_express &= any(choice and choice.express for choice in program.choices)
        self._devices = Devices(program, clock, notes, threads, self._land, self._express)
        self._issued: list[tuple[float, Operation]] = []
        self._on_host: dict[int, Launch] = {}
        self._order = None if is_built_in(policy) else itertools.count()
        self._cost, self._free_at = program.platform.dispatch_seconds, 0.0
        self._nodes = {node.name: index for index, node in enumerate(self.core.nodes)}
        self._codelets = program.trace.tasks["codelet"].copy().data

    def restore(self) -> None:
        """Put the data where the run found it, in no time."""
        data = self._program.data
        for region, mode, node in data.held():
            area, limit = data.area(region), self._program.platform.nodes[node].limit
            if limit is None or area.elements * area.array.itemsize <= limit:
                task = Task(-1, [(area, mode)], {node: None}, purpose=Purpose.HOLD)
                operations = deque(self._ask(messages.Offered([task])))
                while operations:
                    operations += self._ask(messages.Finished(operations.popleft(), None))
        self._notes.note_beginning(self.core.memory)

    def step(self) -> None:
        engine, now = self._engine, self._clock.now
        if self._has_express:
            self._serve_express()
        if now < self._free_at:
            return
        was_asleep = self._is_asleep
        self._is_asleep = not (engine.offered or engine.finished or self._landed)
        if self._is_asleep:
            return
        self._free_at = now + (self._threads.waking() if was_asleep else 0.0)
        if self._free_at > now:
            self._clock.at(self._free_at, _wake)
            return
        finished, offered, landed = engine.finished, engine.offered, self._landed[:]
        engine.finished, engine.offered, self._passed_over = [], [], 0
        self._landed.clear()
        for row in finished:
            if launch := self._on_host.pop(row, None):
                self._send(messages.Finished(launch, None))
                if launch.task.purpose is Purpose.HOMING:
                    self._send(messages.Dropped(launch.task.accesses[0][0].array))
                    self._notes.homings[row] = now
        for operation in landed:
            if isinstance(operation, Launch):
                engine.settle(operation.task.id)
            self._send(messages.Finished(operation, None))
        if offered:
            self._send(messages.Offered([self._task(row) for row in offered]))
        for time, operation in self._issued:
            # A queue's thread needs the GIL, which this one keeps until it has done.
            start = time if operation.queue is None else min(self._free_at, time + SWITCH_SECONDS)
            self._clock.at(start, self._start, operation)
        self._issued.clear()
        self._clock.at(self._free_at, _wake)

    def _land(self, operation: Operation) -> None:
        if isinstance(operation, Launch) and operation.task.id in self._express:
            self._express_landed.append(operation)
        else:
            self._landed.append(operation)

    def _serve_express(self) -> None:
        """Express tasks pass through the core here, to keep their order, but at no cost."""
        engine = self._engine
        while self._express_landed:
            launch = self._express_landed.popleft()
            self._express.remove(launch.task.id)
            if all(earlier.done for earlier in launch.after):
                engine.settle(launch.task.id)
                self._start_all(messages.Finished(launch, None))
            else:  # The core must first hear of what it was chained behind.
                self._landed.append(launch)
        while fresh := engine.offered[self._passed_over :]:
            tasks = {row: task for row in fresh if (task := self._as_express(row))}
            engine.offered[self._passed_over :] = [row for row in fresh if row not in tasks]
            self._passed_over = len(engine.offered)
            if tasks:
                self._express.update(tasks)
                self._start_all(messages.Offered(list(tasks.values())))

    def _as_express(self, row: int) -> Task | None:
        choice = self._program.choices[row]
        if not choice or not choice.express:
            return None
        node = max(choice.nodes)
        if node == HOST or self.core.express_seconds(choice.nodes, node) is None:
            return None
        task = self._task(row)
        found = leases.standings(self.core.memory, row, task.accesses, node, self._clock.now)
        return task if found else None

    def _start_all(self, event: messages.Event) -> None:
        for operation in self._ask(event):
            self._start(operation)

    def _task(self, row: int) -> Task:
        program = self._program
        data, choice = program.data, program.choices[row]
        if choice is None:
            errand, node = program.errands[row]
            ((region, mode),) = program.accesses(row)
            mode = Mode(mode | Mode.R) if errand is Errand.HOLD else mode
            accesses = [(data.area(region, errand), mode)]
            return Task(row, accesses, {node: None}, purpose=Purpose[errand.name])
        accesses, forms = [], choice.forms
        for region, mode in data.accesses(row):
            if mode is not Mode.Reduce:
                accesses.append((data.area(region), mode))
            elif area := self._engine.turns.private_copy(row, region):
                accesses.append((area, mode))
            else:
                forms = None
        name = program.trace.codelets[self._codelets[row]]
        return Task(row, accesses, choice.nodes, program.priorities[row], name=name, forms=forms)

    def _ask(self, first: messages.Event) -> list[Operation]:
        events, operations, now = deque([first]), [], self._clock.now
        while events:
            for command in self.core.handle(events.popleft(), now):
                if isinstance(command, Operation):
                    operations.append(command)
                elif isinstance(command, messages.Allocate):
                    self._notes.note_copies(now, command.copies, 1, evicted=False)
                    if command.node != HOST:
                        events.append(messages.Allocated(command.node))
                elif isinstance(command, messages.Free):
                    self._notes.note_copies(now, [command.copy], -1, evicted=command.evicted)
                elif isinstance(command, messages.PolicyFailed):
                    raise WorkbenchError(
                        f"The scheduler {name_of(command.policy)} failed in the simulation, with "
                        f"{command.error!r}. Mend it, or use another."
                    ) from command.error
        return operations

    def _send(self, event: messages.Event) -> None:
        for operation in self._ask(event):
            if self._cost:
                self._free_at += self._threads.compute(self._cost)
                self._issued.append((self._free_at, operation))
            else:
                self._start(operation)

    def _start(self, operation: Operation) -> None:
        if isinstance(operation, Transfer):
            self._devices.put(operation)
            return
        assert isinstance(operation, Launch)
        task, engine = operation.task, self._engine
        if operation.error and task.purpose is Purpose.KERNEL:
            raise WorkbenchError(f"{task.name}: {operation.error} Raise `memory_limit`.")
        self._notes.note_placement(operation, self._nodes)
        if task.purpose is not Purpose.KERNEL:
            self._on_host[task.id] = operation
            engine.settle(task.id)
        elif operation.node == HOST:
            self._on_host[task.id] = operation
            engine.run_on_host(task.id, next(self._order) if self._order else None)
        else:
            engine.issue(task.id)
            self._devices.put(operation)


def _wake(_: None) -> None:
    """The clock has the dispatcher look at its mail after every event."""
