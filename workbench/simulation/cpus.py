"""The CPU workers, and the engine's queues from which they take their tasks."""

from collections.abc import Callable
from heapq import heappop, heappush

from workbench.core.model import HOST
from workbench.simulation.clock import Clock
from workbench.simulation.notes import Notes
from workbench.simulation.program import Program

_Heap = list[tuple[float, int]]


class Cpus:
    def __init__(
        self,
        program: Program,
        clock: Clock,
        notes: Notes,
        on_end: Callable[[int], None],
        *,
        stealing: bool,
    ) -> None:
        self._choices, self._clock, self._notes, self._on_end = (
            program.choices,
            clock,
            notes,
            on_end,
        )
        self._crew, self._costs = program.platform.crews[HOST], program.platform.costs
        self._seconds, self._stealing = program.durations.on(HOST), stealing
        # How many may work at once. A device on the host's cores lowers it.
        self.budget = self.crew_size = len(self._crew)
        # The one that became idle last is asked first.
        self._idle = self._crew[::-1]
        self._since = dict.fromkeys(self._crew, -1.0)
        self._common: _Heap = []
        self._local: dict[int, _Heap] = {worker: [] for worker in self._crew}
        self._bound: dict[tuple[int, ...], _Heap] = {}
        self._bound_to: dict[int, list[_Heap]] = {worker: [] for worker in self._crew}
        self._releaser: int | None = None
        self._ready = 0
        # The task of each worker that has one.
        self._tasks: dict[int, int] = {}

    @property
    def running(self) -> int:
        return len(self._tasks)

    def hold_up(self, seconds: float) -> None:
        """Make a running task take longer, a different one each time."""
        for worker in self._tasks:
            row = self._tasks[worker] = self._tasks.pop(worker)
            self._notes.end[row] += seconds
            return

    def put(self, row: int, rank: float) -> None:
        workers = self._choices[row].workers  # type: ignore[union-attr]
        if workers is None:
            heap = self._common if self._releaser is None else self._local[self._releaser]
        elif workers in self._bound:
            heap = self._bound[workers]
        else:
            heap = self._bound[workers] = []
            for worker in self._bound_to.keys() & workers:
                self._bound_to[worker].append(heap)
        heappush(heap, (rank, row))
        self._ready += 1

    def take_tasks(self) -> None:
        idle, at = self._idle, len(self._idle)
        while self._ready and at:
            at -= 1
            if heap := self._heap_for(idle[at]):
                self._ready -= 1
                self._start(idle.pop(at), heappop(heap)[1])

    def _heap_for(self, worker: int) -> _Heap:
        heap = self._common
        if len(self._tasks) >= self.budget:
            heap = []
        elif self._stealing:
            own = self._local[worker]
            if own and (not heap or own[0][0] <= heap[0][0]):
                heap = own
            elif not heap:
                at = self._crew.index(worker)
                victims = (self._local[other] for other in self._crew[at:] + self._crew[:at])
                heap = next(filter(None, victims), heap)
        for bound in self._bound_to[worker]:
            if bound and (not heap or bound[0] < heap[0]):
                heap = bound
        return heap

    def _start(self, worker: int, row: int) -> None:
        now, notes = self._clock.now, self._notes
        start = now + (self._costs.task if self._since[worker] == now else self._costs.wake)
        end = start + self._seconds[row]
        notes.worker[row], notes.start[row], notes.end[row] = worker, start, end
        self._tasks[worker] = row
        self._clock.at(end, self._finish, row)

    def _finish(self, row: int) -> None:
        worker, end = self._notes.worker[row], self._notes.end[row]
        if end > self._clock.now:
            self._clock.at(end, self._finish, row)
            return
        del self._tasks[worker]
        self._idle.append(worker)
        self._since[worker] = self._clock.now
        self._releaser = worker if self._stealing else None
        self._on_end(row)
        self._releaser = None
