"""The state machine: events go in, and commands come out."""

from collections.abc import Iterable, Iterator, Sequence

from workbench.core import leases, ordering
from workbench.core.estimates import Estimates
from workbench.core.foresight import Agenda
from workbench.core.loads import Load
from workbench.core.memory import Memory
from workbench.core.messages import (
    Allocated,
    Change,
    Command,
    Dropped,
    Event,
    Finished,
    Offered,
    Returned,
    Switched,
)
from workbench.core.model import (
    HOST,
    Commit,
    Copy,
    Lane,
    Launch,
    Node,
    Operation,
    Placement,
    Purpose,
    Task,
    Transfer,
)
from workbench.core.models import Models, Work
from workbench.core.placement import Placer
from workbench.core.planning import plan, plan_backups
from workbench.core.policies import Policy, is_built_in
from workbench.core.precedents import Choices
from workbench.core.roster import Roster
from workbench.core.routes import Routes

_FEW_NODES, _COUNTING_SECONDS = 5, 50e-6


class Core:
    """Places tasks on nodes, finds room for their data, and keeps it coherent."""

    def __init__(
        self,
        nodes: Sequence[Node],
        policy: Policy,
        models: Models,
        agenda: Agenda | None = None,
        *,
        keep_host_copy: bool = False,
    ) -> None:
        self.models, self.keeps_host_copy = models, keep_host_copy
        self.loads = [Load(node) for node in nodes]
        # Why a node's next task has no room and will get none unaided: the disk is full.
        self.obstruction: BaseException | None = None
        self._commands: list[Command] = []
        routes = Routes(nodes, keep_host_copy=keep_host_copy)
        self.memory = Memory(nodes, routes, self._commands, agenda)
        estimates = Estimates(self.loads, self.memory, models)
        self._placer = Placer(self.loads, estimates, models, policy, self._commands)
        self._roster = Roster(self.loads, self.memory, estimates, self._placer, self._commands)
        self.precedent, self.note_repeats = self._placer.precedent, self._placer.note_repeats
        # Arrays that go home once their write-backs have ended, which are allowed to fail.
        self._homing: list[Placement] = []
        self._now, self._counted, self._has_moved_a_task = 0.0, 0.0, False

    @property
    def nodes(self) -> Sequence[Node]:
        return self._roster.nodes

    @property
    def policy(self) -> Policy:
        return self._placer.policy

    def waiting(self) -> Iterator[Task]:
        """Yield the tasks that were offered and are not yet launched."""
        for placements in (self._placer.waiting(), *(load.queue for load in self.loads)):
            yield from (placement.task for placement in placements)

    def count_waiting(self) -> int:
        return self._placer.count_waiting() + sum(len(load.queue) for load in self.loads)

    def handle(self, event: Event, now: float) -> list[Command]:
        # Only statistics need this, and a cluster has many events and many nodes.
        if now - self._counted >= _COUNTING_SECONDS * (len(self.loads) - _FEW_NODES):
            for load in self.loads:
                if load.launched or load.queue:
                    load.pass_time(now - self._counted)
            self._counted = now
        self._now = self._placer.now = now
        if isinstance(event, Finished):
            self._finish(event.operation, event.seconds)
        elif isinstance(event, Offered):
            self._offer(event.tasks)
        elif isinstance(event, Allocated):
            self._allocated(event)
        elif isinstance(event, Dropped):
            self.memory.drop(event.array)
        elif isinstance(event, Returned):
            self.memory.note_return(event.node)
        elif isinstance(event, Switched):
            self._placer.policy = event.policy
            self._offer([placement.task for placement in self._placer.reconsider()])
        elif isinstance(event, Change):
            self._roster.change(event, self._homing)
        else:
            self._retry()
        self._pump()
        if self._roster.retiring:
            self._roster.hand_back()
        if not self._commands:
            return []
        commands = self._commands.copy()
        self._commands.clear()
        for command in commands:
            if isinstance(command, Operation):
                self._roster.issued[command] = None
            if isinstance(command, Launch) and command.task.purpose is Purpose.KERNEL:
                self.loads[command.node].note_issue(command)
        return commands

    def express_seconds(self, choices: Choices, node: int) -> float | None:
        """Return how long a task would take on `node`, or None if it is not to go express there."""
        is_contested, work = len(choices) > 1, choices[node]
        if is_contested and not ((won := self.precedent(choices)) and won.node == node):
            return None
        seconds = self.models.duration(self.nodes[node].make, work) if work else None
        is_short = leases.is_short(seconds, self.nodes[node], contested=is_contested)
        return (seconds or 0.0) if is_short else None

    def note_bypass(self, timings: Iterable[tuple[int, Work, float]], used: Iterable[Copy]) -> None:
        """Learn from express tasks: the node, work and seconds of each, and the copies used."""
        for node, work, seconds in timings:
            self._time(node, work, seconds)
        for copy in used:
            self.memory.rooms[copy.node].touch(copy)

    def _time(self, node: int, work: Work, seconds: float) -> None:
        if self.loads[node].is_worth_timing(work, seconds):
            self.models.record_duration(self.loads[node].node.make, work, seconds)

    def check(self) -> None:
        """Assert the invariants."""
        self.memory.check()
        self._placer.check()
        for load, room in zip(self.loads, self.memory.rooms, strict=True):
            moving = load.launched or load.allocating or room.is_busy or room.saving
            assert moving or self.obstruction or not load.queue, f"{load.node.name} has stalled"
            assert 0 <= load.issued <= load.launched

    def _offer(self, tasks: Sequence[Task]) -> None:
        kernels = []
        for task in tasks:
            if task.purpose is Purpose.KERNEL and not task.cancelled:
                kernels.append(self._placer.rank(task))
            else:
                self._run_errand(Placement(task, 0.0))
        self._placer.place_together(kernels)

    def _run_errand(self, placement: Placement) -> None:
        """Launch a task that runs no kernel. It joins a queue only if it needs room."""
        task = placement.task
        node, purpose = min(task.choices), task.purpose
        if purpose is Purpose.RETIRE:
            self.memory.retire(task.accesses[0][0])
            self._launch(placement, node, with_data=False)
        elif task.cancelled and (node != HOST or self.nodes[HOST].limit is not None):
            # Otherwise it takes over what it writes, since the direct path relies on that.
            self._launch(placement, node, with_data=False)
        elif purpose is Purpose.HOMING and self.memory.is_saving(task.accesses[0][0].array):
            self._homing.append(placement)
        elif (
            purpose in (Purpose.HOMING, Purpose.READ) or not self.memory.working_set(task, node)[1]
        ):
            self._launch(placement, node)
        else:
            placement.rank = float("-inf") if purpose is Purpose.HOLD else 0.0
            self.loads[node].put(placement)

    def _retry(self) -> None:
        for room in self.memory.rooms:
            room.stuck.clear()
        cancelled = []
        for load in self.loads:
            queue = [load.take(0) for _ in range(len(load.queue))]
            for placement in queue:
                if placement.task.cancelled:
                    cancelled.append(placement.task)
                else:
                    load.put(placement)
        self._offer([*cancelled, *(placement.task for placement in self._placer.reconsider())])

    def _pump(self) -> None:
        """Launch all that the nodes have the time and the memory for."""
        self.obstruction, self._has_moved_a_task = None, True
        while self._has_moved_a_task:
            self._has_moved_a_task = False
            self._placer.feed_idle_nodes()
            for node, load in enumerate(self.loads):
                while load.queue and not load.allocating and self._has_time(node):
                    if not self._start_next(node):
                        break

    def _has_time(self, node: int) -> bool:
        # The engine has a queue for the CPU workers. Tasks wait here instead only if their order is
        # ours to choose, if another node may yet take them, or so as not to hold memory early.
        policy = self._placer.policy
        unlimited = node == HOST and self.nodes[HOST].limit is None
        if unlimited and is_built_in(policy) and not policy.steals:
            return True
        load = self.loads[node]
        return load.queue[0].task.purpose is Purpose.HOLD or load.has_room(deep=node != HOST)

    def _start_next(self, node: int) -> bool:
        """Reserve the whole working set of a node's next task, or say that it must wait."""
        load, index = self.loads[node], self._placer.next_on(node)
        task = load.queue[index].task
        present, wanted = self.memory.working_set(task, node)
        gently = task.purpose is Purpose.PREFETCH
        if wanted:
            if not self.memory.make_room(node, present, wanted, self._now, gently=gently):
                return self._do_without_room(node, index, gently=gently)
            self.memory.create(node, wanted)
        if wanted and node != HOST:
            load.allocating = load.take(index)
        else:
            self._launch(load.take(index), node)
        return True

    def _do_without_room(self, node: int, index: int, *, gently: bool) -> bool:
        """Give up on a task for which no room will come, and say whether it was one."""
        load, room = self.loads[node], self.memory.rooms[node]
        if room.saving or room.is_busy:
            return False
        error = next(iter(room.stuck.values()), None)
        if isinstance(error, OSError) and not gently:
            self.obstruction = error
            return False
        room.stuck.clear()
        error = error or MemoryError(f"The task's data does not fit on {load.node.name}.")
        self._give_up(load.take(index), node, error)
        return True

    def _allocated(self, answer: Allocated) -> None:
        node, load = answer.node, self.loads[answer.node]
        placement, load.allocating = load.allocating, None
        assert placement is not None
        if not answer.refused:
            self._launch(placement, node)
            return
        present, _ = self.memory.working_set(placement.task, node)
        if self.memory.take_back(answer.refused, present, self._now):
            load.put(placement)
        else:
            self._give_up(placement, node, answer.error)

    def _give_up(self, placement: Placement, node: int, error: BaseException | None) -> None:
        """Send a task that can get no room on `node` to another, or else let it fail."""
        task = placement.task
        if len(task.choices) == 1:
            self._launch(placement, node, with_data=False, error=error)
            return
        task.choices = {other: work for other, work in task.choices.items() if other != node}
        self._placer.note_end(task)
        self._placer.place(placement)
        self._has_moved_a_task = True

    def _launch(
        self,
        placement: Placement,
        node: int,
        *,
        with_data: bool = True,
        error: BaseException | None = None,
    ) -> None:
        task, load = placement.task, self.loads[node]
        launch = Launch(
            queue=None, copies=[], task=task, node=node, placement=placement, error=error
        )
        if task.purpose is Purpose.KERNEL:
            load.launched += 1
            load.launched_seconds += placement.estimate
            launch.queue = None if node == HOST else (node, Lane.KERNELS)
            launch.chained = load.node.chains
            launch.expected_end = self._now + max(
                load.launched_seconds / load.node.workers, placement.estimate
            )
        operations: list[Operation] = [*(plan(launch, self.memory) if with_data else ()), launch]
        if self.keeps_host_copy and launch.queue and with_data:
            operations += plan_backups(launch, self.memory)
        for operation in operations:
            ordering.start(operation, self._commands)

    def _finish(self, operation: Operation, seconds: float | None) -> None:
        del self._roster.issued[operation]
        ordering.finish(operation, self._commands)
        if isinstance(operation, Transfer):
            self._finish_transfer(operation, seconds)
        elif isinstance(operation, Launch):
            self._finish_launch(operation, seconds)
        elif isinstance(operation, Commit):
            operation.launch.superseded.clear()

    def _finish_transfer(self, transfer: Transfer, seconds: float | None) -> None:
        source, target = (self.loads[copy.node].node.make for copy in transfer.copies)
        self.memory.note_end(transfer)
        self.loads[transfer.target.node].note_arrival(transfer)
        if seconds is not None and not transfer.error:
            if transfer.converter:
                self.models.record_duration(source, transfer.converter.work, seconds)
            elif not transfer.staged and transfer.source.node != transfer.target.node:
                self.models.record_transfer(source, target, transfer.nbytes, seconds)
                if transfer.first:
                    self.models.record_first_transfer(source, target, transfer.nbytes, seconds)
        if transfer.saves:
            waiting, self._homing = self._homing, []
            for placement in waiting:
                self._run_errand(placement)

    def _finish_launch(self, launch: Launch, seconds: float | None) -> None:
        task, load = launch.task, self.loads[launch.node]
        if not launch.provisional:
            launch.superseded.clear()
        if launch.error and (launch.node == HOST or task.commutes):
            # Nothing was queued behind it, and the engine alone knows what is spoiled for whom.
            launch.error = None
        if task.purpose is not Purpose.KERNEL:
            return
        work = task.choices[launch.node]
        if seconds is not None and work:
            self._time(launch.node, work, seconds)
        # Not from the host, where a task on the direct path may be the next to write.
        if launch.node != HOST and not launch.error:
            self.memory.send_home_early(launch)
        load.note_end(launch)
        self._placer.note_end(task)
