"""The work that one node has been given."""

import heapq
from dataclasses import dataclass, field

from workbench.core.model import Launch, Node, Placement, Transfer
from workbench.core.models import Work

# A device is given enough work to ride out a dispatcher that is waiting for the GIL, and its data
# is fetched meanwhile. The rest stays here, where a task of higher priority can still overtake it.
DEPTH_SECONDS = 0.025
_MAX_DEPTH = 512
_TASKS_PER_WORKER = 2
_TINY_SECONDS, _ONE_IN = 1e-4, 16


@dataclass
class Load:
    node: Node
    # A heap of the tasks that wait, their estimates, and how many of them could run elsewhere.
    queue: list[Placement] = field(default_factory=list)
    queued_seconds: float = 0.0
    movable: int = 0
    # The kernels whose data is reserved, and those of them that wait for no data.
    launched: int = 0
    launched_seconds: float = 0.0
    issued: int = 0
    # The kernels that are chained behind each transfer, as the last that they need.
    _awaited: dict[Transfer, set[Launch]] = field(default_factory=dict)
    _waiting: dict[Launch, Transfer] = field(default_factory=dict)
    # The task whose buffers are being allocated.
    allocating: Placement | None = None
    # The time that workers have stood idle while a task's data was on its way, summed.
    fetching_seconds: float = 0.0
    # The last work that was timed here, and how many times in a row.
    _streak: tuple[Work | None, int] = (None, 0)

    @property
    def tasks(self) -> int:
        return self.launched + len(self.queue) + (self.allocating is not None)

    def backlog(self, workers: int) -> float:
        """Return the seconds until one of this many workers is free."""
        if self.tasks < workers:
            return 0.0
        return (self.queued_seconds + self.launched_seconds) / workers

    def has_room(self, *, deep: bool) -> bool:
        if self.launched < _TASKS_PER_WORKER * self.node.workers:
            return True
        kernels = self.launched_seconds - self.launched * self.node.overhead
        return deep and self.launched < _MAX_DEPTH and kernels < DEPTH_SECONDS * self.node.workers

    def put(self, placement: Placement) -> None:
        heapq.heappush(self.queue, placement)
        self.queued_seconds += placement.estimate
        self.movable += len(placement.task.choices) > 1

    def take(self, index: int) -> Placement:
        queue, placement = self.queue, self.queue[index]
        while index:  # Its ancestors each move down a level, which leaves the root to be removed.
            queue[index], index = queue[(index - 1) // 2], (index - 1) // 2
        heapq.heappop(queue)
        self.queued_seconds = self.queued_seconds - placement.estimate if self.queue else 0.0
        self.movable -= len(placement.task.choices) > 1
        return placement

    def note_issue(self, launch: Launch) -> None:
        for earlier in reversed(launch.after):
            if (
                type(earlier) is Transfer
                and not earlier.done
                and earlier.target.node == launch.node
            ):
                self._awaited.setdefault(earlier, set()).add(launch)
                self._waiting[launch] = earlier
                return
        self.issued += 1

    def note_end(self, launch: Launch) -> None:
        self.launched -= 1
        if transfer := self._waiting.pop(launch, None):  # Its end is heard of before that one's.
            self._awaited[transfer].remove(launch)
        else:
            self.issued -= launch.issued
        self.launched_seconds -= launch.placement.estimate
        if not self.launched:
            self.issued, self.launched_seconds = 0, 0.0
            self._awaited.clear()

    def note_arrival(self, transfer: Transfer) -> None:
        for launch in self._awaited.pop(transfer, ()):
            del self._waiting[launch]
            self.issued += 1

    def is_worth_timing(self, work: Work, seconds: float) -> bool:
        """Of a long run of tiny tasks, a few say enough, and learning costs as much as they do."""
        last, count = self._streak
        self._streak = (work, count + 1 if work == last and seconds < _TINY_SECONDS else 0)
        return self._streak[1] < _ONE_IN or not self._streak[1] % _ONE_IN

    def pass_time(self, seconds: float) -> None:
        if (idle := self.node.workers - self.issued) > 0:
            self.fetching_seconds += seconds * min(idle, self.tasks - self.issued)
