"""The queues of the drivers: kernels on each device, and copies in and out."""

import math
from bisect import insort
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from workbench.core.model import HOST, Lane, Launch, Operation, Queue, Transfer
from workbench.simulation.chains import Chains
from workbench.simulation.clock import Clock
from workbench.simulation.links import Links
from workbench.simulation.measured import is_on_cores
from workbench.simulation.network import Network
from workbench.simulation.notes import Notes
from workbench.simulation.program import Program
from workbench.simulation.threads import Threads

# A transfer, the worker of its lane unless it needs none, and the nodes that it has yet to pass.
_Journey = tuple[Transfer, int | None, list[int]]


@dataclass(slots=True)
class _Lane:
    # A queue of copies has a worker of its own, numbered -1, unless the device is on the host's
    # cores. Such a one copies with the threads that run its kernels.
    free: list[int]
    workers: int
    waiting: deque[Operation] = field(default_factory=deque)
    operations: int = 0
    # When its thread is awake, and since when its next operation has been the next.
    awake_at: float = 0.0
    next_since: float = 0.0


class Devices:
    def __init__(
        self,
        program: Program,
        clock: Clock,
        notes: Notes,
        threads: Threads,
        on_end: Callable[[Operation], None],
        express: set[int],
    ) -> None:
        """The rows in `express` are launched by a thread that needs no GIL."""
        self._express = express
        self._program, self._clock, self._notes, self._on_end = program, clock, notes, on_end
        self._threads, self._costs = threads, program.platform.costs
        self._links, self._infos = Links(program.platform, clock), program.platform.infos
        self._network, self._chains = (
            Network(program.platform, clock, self._links),
            Chains(self._begin),
        )
        self._lanes: dict[Queue, _Lane] = {}
        for node, (info, crew) in enumerate(zip(self._infos, program.platform.crews, strict=True)):
            workers = crew[:] if node != HOST else [-1] * max(len(crew), 1)
            for kind in Lane:
                shared = kind is Lane.KERNELS or info.cores
                self._lanes[node, kind] = _Lane(workers, len(workers)) if shared else _Lane([-1], 1)
        self._seconds: dict[int, memoryview[float]] = {}
        # The tasks that were issued and have yet to end, and the lanes that wait for each.
        self._running: dict[int, list[_Lane]] = {}

    def put(self, operation: Operation) -> None:
        assert operation.queue is not None
        node, kind = operation.queue
        lane = self._lanes[node, kind]
        if isinstance(operation, Launch):
            self._running[operation.task.id] = []
            if node not in self._seconds:
                self._seconds[node] = self._program.durations.on(node)
        if operation.chained:
            self._clock.at(self._arrival(operation, node, lane), self._chains.add, operation)
        else:
            self._begin(operation)

    def _arrival(self, operation: Operation, node: int, lane: _Lane) -> float:
        """Return when a chained operation reaches its device, which may be long before its turn."""
        now, threads = self._clock.now, self._threads
        if self._infos[node].site:
            # The notebook sends its own data with no command ahead of it.
            is_pushed = isinstance(operation, Transfer) and operation.source.node == HOST
            way = 0.0 if is_pushed else self._network.command_seconds(node)
            lane.awake_at = max(lane.awake_at, now + threads.waking() + way)
        elif not self._is_express(operation):
            start = max(lane.awake_at, now + threads.waking())
            lane.awake_at = start + threads.yielding(2, start)
        return max(lane.awake_at, now)

    def _begin(self, operation: Operation) -> None:
        assert operation.queue is not None
        node, kind = operation.queue
        lane = self._lanes[node, kind]
        if isinstance(operation, Transfer) and self._infos[node].site and kind is not Lane.KERNELS:
            self._move((operation, None, _stops(operation)))
            return
        if not lane.operations and not operation.chained:
            waking = 0.0 if self._is_express(operation) else self._threads.waking()
            lane.awake_at = lane.next_since = self._clock.now + waking
            if kind is Lane.KERNELS:
                self._threads.take_cores(self._infos[node].cores)
        lane.operations += 1
        if operation.chained and lane.waiting and _rank(operation) < _rank(lane.waiting[-1]):
            insort(lane.waiting, operation, key=_rank)
        else:
            lane.waiting.append(operation)
        self._feed(lane)

    def _is_express(self, operation: Operation) -> bool:
        return isinstance(operation, Launch) and operation.task.id in self._express

    def _feed(self, lane: _Lane) -> None:
        waiting, free = lane.waiting, lane.free
        while waiting and free:
            # Several workers on one node need not keep one order, nor does a node that chains.
            in_order = lane.workers == 1 and not waiting[0].chained
            for index, operation in enumerate([waiting[0]] if in_order else waiting):
                if (worker := self._worker_for(operation, lane)) is not None:
                    del waiting[index]
                    break
            else:
                return
            free.remove(worker)
            start = self._clock.now + self._costs.launch
            if not operation.chained:
                start = max(self._clock.now, lane.awake_at) + self._costs.launch
                # A driver lets go of the GIL in each of its calls.
                start += 0.0 if self._is_express(operation) else self._threads.yielding(2)
            if isinstance(operation, Launch):
                self._run(operation, worker, start)
            elif isinstance(operation, Transfer) and operation.converter:
                self._convert(operation, worker, start)
            elif isinstance(operation, Transfer):
                self._clock.at(start, self._move, (operation, worker, _stops(operation)))

    def _worker_for(self, launch: Operation, lane: _Lane) -> int | None:
        if not isinstance(launch, Launch):
            return lane.free[0]
        row, (starts, predecessors) = launch.task.id, self._program.predecessors
        # The core orders only what overlaps, and an edge holds all the same.
        for earlier in predecessors.data[starts[row] : starts[row + 1]]:
            if earlier in self._running:
                self._running[earlier].append(lane)
                return None
        allowed = self._program.choices[row].workers  # type: ignore[union-attr]
        return next((w for w in lane.free if allowed is None or w in allowed), None)

    def _run(self, launch: Launch, worker: int, start: float) -> None:
        row, notes = launch.task.id, self._notes
        end = start + self._seconds[launch.node][row]
        notes.worker[row], notes.start[row], notes.end[row] = worker, start, end
        self._clock.at(end, self._end_kernel, launch)

    def _end_kernel(self, launch: Launch) -> None:
        waiting = self._running.pop(launch.task.id)
        self._end((launch, self._notes.worker[launch.task.id]))
        for lane in waiting:
            self._feed(lane)

    def _convert(self, transfer: Transfer, worker: int, start: float) -> None:
        converter, name = transfer.converter, self._infos[transfer.source.node].name
        assert converter is not None
        end = start + (self._program.durations.duration(name, converter.work) or 0.0)
        self._notes.conversions.append((converter.label, converter.launcher, worker, start, end))
        self._clock.at(end, self._end, (transfer, worker))

    def _move(self, journey: _Journey) -> None:
        transfer, _, (source, target, *_) = journey
        if self._network.carries(source, target):
            self._network.send(source, target, transfer.nbytes, partial(self._arrive, journey))
            return
        delay = self._costs.first_transfer * transfer.nbytes * transfer.first
        arrive = partial(self._arrive, journey, self._clock.now, delay)
        self._links.send(source, target, transfer.nbytes, delay, lambda _: arrive())

    def _arrive(self, journey: _Journey, start: float, delay: float = 0.0) -> None:
        (transfer, worker, (source, target, *further)), now = journey, self._clock.now
        self._notes.note_transfer(transfer, source, target, start, now)
        if not all(is_on_cores(self._infos[node]) for node in (source, target)):
            self._threads.compute(delay)
        elif not self._lanes[source or target, Lane.KERNELS].operations or source == target:
            self._threads.compute(now - start)
        if further:
            self._move((transfer, worker, [target, *further]))
        else:
            self._end((transfer, worker))

    def _end(self, ended: tuple[Operation, int | None]) -> None:
        operation, worker = ended
        assert operation.queue is not None
        node, kind = operation.queue
        # What follows it joins the queue first, since it may be more urgent than what is there.
        if operation.chained:
            self._chains.end(operation)
        self._report(operation, node)
        if worker is None:
            return
        lane = self._lanes[node, kind]
        lane.free.append(worker)
        lane.operations -= 1
        if kind is Lane.KERNELS and not lane.operations:
            self._threads.take_cores(-self._infos[node].cores)
        lane.next_since = self._clock.now
        rivals = [self._lanes[node, other] for other in Lane] if self._infos[node].cores else [lane]
        for rival in sorted(rivals, key=lambda rival: rival.next_since):
            self._feed(rival)

    def _report(self, operation: Operation, node: int) -> None:
        if isinstance(operation, Launch) and not all(earlier.done for earlier in operation.after):
            # The core must hear of those first, so it cannot hear of this the express way.
            self._express.discard(operation.task.id)
        came_home = isinstance(operation, Transfer) and operation.target.node == HOST
        if self._infos[node].site and not came_home:
            heard = self._clock.now + self._network.report_seconds(node)
            self._clock.at(heard, self._on_end, operation)
        else:
            self._on_end(operation)


def _stops(transfer: Transfer) -> list[int]:
    return [transfer.source.node, *[HOST] * transfer.staged, transfer.target.node]


def _rank(operation: Operation) -> float:
    return -operation.task.priority if isinstance(operation, Launch) else -math.inf
