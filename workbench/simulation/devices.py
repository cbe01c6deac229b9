"""The queues of the drivers: kernels on each device, and copies in and out."""

from collections import deque
from collections.abc import Callable
from functools import partial

from workbench.core.model import HOST, Lane, Launch, Operation, Queue, Transfer
from workbench.simulation.clock import Clock
from workbench.simulation.links import Links
from workbench.simulation.notes import Notes
from workbench.simulation.program import Program


class Devices:
    def __init__(
        self, program: Program, clock: Clock, notes: Notes, on_end: Callable[[Operation], None]
    ) -> None:
        self._program, self._clock, self._notes, self._on_end = program, clock, notes, on_end
        platform = program.platform
        self._links = Links(platform, clock)
        self._queues: dict[Queue, deque[Operation]] = {}
        # The free workers of each queue of kernels. Every other queue has one of its own.
        self._free: dict[Queue, list[int]] = {}
        self._seconds: dict[int, memoryview[float]] = {}
        # The tasks that were issued and have yet to end, and the queues that wait for each.
        self._running: dict[int, list[Queue]] = {}
        self._on_cores = [(i, node.cores) for i, node in enumerate(platform.infos) if node.cores]
        self._kernels = [0] * len(platform.infos)

    def cores_taken(self) -> int:
        return sum(cores for node, cores in self._on_cores if self._kernels[node])

    def put(self, operation: Operation) -> None:
        queue = operation.queue
        assert queue is not None
        if queue not in self._queues:
            node, lane = queue
            runs_kernels = lane is Lane.KERNELS and node != HOST
            self._free[queue] = self._program.platform.crews[node][:] if runs_kernels else [-1]
            self._queues[queue] = deque()
            if runs_kernels:
                self._seconds[node] = self._program.durations.on(node)
        if isinstance(operation, Launch):
            self._running[operation.task.id] = []
            self._kernels[operation.node] += 1
        self._queues[queue].append(operation)
        self._feed(queue)

    def _feed(self, queue: Queue) -> None:
        waiting, free = self._queues[queue], self._free[queue]
        while waiting and free:
            operation = waiting[0]
            worker = (
                self._worker_for(operation, queue) if isinstance(operation, Launch) else free[0]
            )
            if worker is None:
                return
            waiting.popleft()
            free.remove(worker)
            if isinstance(operation, Launch):
                self._run(operation, worker)
            elif isinstance(operation, Transfer) and operation.converter:
                self._convert(operation, worker)
            elif isinstance(operation, Transfer):
                stops = [operation.source.node, *[HOST] * operation.staged, operation.target.node]
                self._move(operation, worker, stops)

    def _worker_for(self, launch: Launch, queue: Queue) -> int | None:
        row, (starts, predecessors) = launch.task.id, self._program.predecessors
        # The core knows only of data. An edge that has none holds all the same.
        for earlier in predecessors.data[starts[row] : starts[row + 1]]:
            if earlier in self._running:
                self._running[earlier].append(queue)
                return None
        allowed = self._program.choices[row].workers  # type: ignore[union-attr]
        return next((w for w in self._free[queue] if allowed is None or w in allowed), None)

    def _run(self, launch: Launch, worker: int) -> None:
        row, now, notes = launch.task.id, self._clock.now, self._notes
        end = now + self._seconds[launch.node][row]
        notes.worker[row], notes.start[row], notes.end[row] = worker, now, end
        self._clock.at(end, self._end_kernel, launch)

    def _end_kernel(self, launch: Launch) -> None:
        self._kernels[launch.node] -= 1
        waiting = self._running.pop(launch.task.id)
        self._end((launch, self._notes.worker[launch.task.id]))
        for queue in waiting:
            self._feed(queue)

    def _convert(self, transfer: Transfer, worker: int) -> None:
        converter, now, program = transfer.converter, self._clock.now, self._program
        assert converter is not None
        name = program.platform.infos[transfer.source.node].name
        end = now + (program.durations.duration(name, converter.work) or 0.0)
        self._notes.conversions.append((converter.label, converter.launcher, worker, now, end))
        self._clock.at(end, self._end, (transfer, worker))

    def _move(self, transfer: Transfer, worker: int, stops: list[int]) -> None:
        arrive = partial(self._arrive, transfer, worker, stops, self._clock.now)
        self._links.send(stops[0], stops[1], transfer.nbytes, arrive)

    def _arrive(
        self, transfer: Transfer, worker: int, stops: list[int], start: float, _: None
    ) -> None:
        self._notes.note_transfer(transfer, stops[0], stops[1], start, self._clock.now)
        if len(stops) > 2:
            self._move(transfer, worker, stops[1:])
        else:
            self._end((transfer, worker))

    def _end(self, ended: tuple[Operation, int]) -> None:
        operation, worker = ended
        assert operation.queue is not None
        self._free[operation.queue].append(worker)
        self._on_end(operation)
        self._feed(operation.queue)
