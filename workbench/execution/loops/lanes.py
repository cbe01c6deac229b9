"""The operations that Python has given to a driver, and the order in which they may go there."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue

from workbench.devices.base import ChainingDriver, Ended, Fence, Several
from workbench.engine.binding import native
from workbench.engine.constants import Lane
from workbench.engine.loops.feeding import is_skipped
from workbench.engine.records import Operation
from workbench.execution.loops.operations import Operations
from workbench.execution.threads import start_thread

_FILE_BYTES_AT_ONCE = 24 * 2**20


@dataclass(eq=False, slots=True)
class PendingOperation:
    """An operation from the moment that it is taken until it is seen to have ended."""

    operation: Operation
    operations: Operations
    lane: Lane
    # For a device that chains: its driver, and the operations to follow.
    driver: ChainingDriver | None = None
    earlier: Sequence["PendingOperation"] = ()
    followers: list["PendingOperation"] = field(default_factory=list)
    blockers: int = 0
    with_feeder: bool = False
    fence: Fence | None = None
    enqueued: bool = False
    has_ended: bool = False
    # When it reached the head of its queue, and which of its node's workers has it.
    leading_since: int = 0
    worker: int = 0
    times: tuple[int, int] = (0, 0)

    def enqueue(self) -> None:
        it = self.operation
        if not native(is_skipped)(it) and not it.node.is_sinking:
            if self.driver:
                self._follow(self.driver)
            self.fence = self.operations.enqueue(it, self.lane)
        self.enqueued = True

    def _follow(self, driver: ChainingDriver) -> None:
        it = self.operation
        driver.follow(self.lane, self._fences(), it.task.request.priority if it.task else 0)

    def _parts(self) -> list[Fence]:
        parts = self.fence.parts if isinstance(self.fence, Several) else [self.fence]
        return [part for part in parts if part and not isinstance(part, Ended)]

    def _fences(self) -> list[Fence]:
        """Return what the device must wait for, so as to follow all the earlier operations."""
        found, stack, seen = (
            list[Fence](),
            list(self.earlier),
            set[PendingOperation](),
        )
        while stack:
            if not (op := stack.pop()).has_ended and op not in seen:
                seen.add(op)
                found += (parts := op._parts())
                # If it never reached the device, it stands for those before it.
                stack += [] if parts else op.earlier
        return found

    def poll(self) -> bool:
        """Say whether it has ended, and note its times or its error."""
        if self.fence is None or not self.enqueued:
            return self.enqueued
        try:
            times = self.fence.poll()
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # The end of a `cupy` variant may raise anything.
            self.operations.fail(self.operation, error, was_enqueued=True)
            return True
        self.times = times or self.times
        return times is not None


class Feeder:
    """Threads that call a driver, so that a call which blocks holds up nothing else.

    With no `threads`, whoever drives the runtime calls `feed_one`.
    """

    def __init__(self, name: str, poke: Callable[[], object], threads: int) -> None:
        self._todo: SimpleQueue[PendingOperation | None] = SimpleQueue()
        self._poke, self.put = poke, self._todo.put
        self.threads = [start_thread(name, self._feed) for _ in range(threads)]

    def __bool__(self) -> bool:
        return not self._todo.empty()

    def _feed(self) -> None:
        while self.feed_one():
            pass

    def feed_one(self) -> bool:
        if op := self._todo.get():
            op.enqueue()
            self._poke()
        return op is not None


class Line:
    """The operations of one lane that keeps their order."""

    def __init__(self, feeder: Feeder) -> None:
        self._feeder = feeder
        self.pending: deque[PendingOperation] = deque()

    def put(self, op: PendingOperation) -> None:
        self.pending.append(op)
        self._feeder.put(op)

    def take_ended(self) -> Iterator[PendingOperation]:
        while self.pending and self.pending[0].poll():
            yield self.pending.popleft()

    def leaders(self) -> Sequence[PendingOperation]:
        """Return the operations that are probably under way."""
        return [self.pending[0]] if self.pending else ()


class FileQueue:
    """The reads and writes of opened files, which keep no order.

    Each has buffers inside its library, which no limit counts. So more than `width` are under way
    only while they are small, which hides the latency of a remote store.
    """

    def __init__(self, feeder: Feeder, width: int) -> None:
        self._feeder, self._width = feeder, width
        self.pending: list[PendingOperation] = []
        self._waiting: deque[PendingOperation] = deque()

    def put(self, op: PendingOperation) -> None:
        self._waiting.append(op)
        self._feed()

    def _feed(self) -> None:
        # One that is enqueued has ended, or is a remote worker's to read.
        ours = [op for op in self.pending if not op.enqueued] if self._waiting else []
        while self._waiting and len(ours) < max(len(self._feeder.threads), 1):
            nbytes = sum(op.operation.nbytes for op in (*ours, self._waiting[0]))
            if len(ours) >= self._width and nbytes > _FILE_BYTES_AT_ONCE:
                break
            self.pending.append(op := self._waiting.popleft())
            ours.append(op)
            self._feeder.put(op)

    def take_ended(self) -> Iterator[PendingOperation]:
        ended = [op for op in self.pending if op.poll()]
        if gone := set(ended):
            self.pending = [op for op in self.pending if op not in gone]
        self._feed()
        return iter(ended)

    def leaders(self) -> Sequence[PendingOperation]:
        return ()


class Chain:
    """The operations of a device that chains. With no `feeder`, its driver is called at once."""

    def __init__(
        self, driver: ChainingDriver, workers: int, feeder: Callable[[Lane], Feeder] | None
    ) -> None:
        self._driver, self._feeder = driver, feeder
        # By their operations' serial numbers.
        self.pending: dict[int, PendingOperation] = {}
        # Those that follow none that has yet to end, and those that wait for another lane.
        self._front: dict[PendingOperation, None] = {}
        self._unfed: list[PendingOperation] = []
        self._running: list[PendingOperation | None] = [None] * workers

    def put(self, op: PendingOperation) -> None:
        it = op.operation
        op.driver = self._driver
        op.earlier = list(filter(None, (self.pending.get(each.serial) for each in it.after)))
        self.pending[it.serial], op.blockers = op, len(op.earlier)
        for other in op.earlier:
            other.followers.append(op)
        if not op.blockers:
            self._front[op] = None
        if not self._feed(op):
            self._unfed.append(op)

    def _feed(self, op: PendingOperation) -> bool:
        """It goes to its lane once the earlier operations will have their fences by its turn."""
        if self._feeder is None:
            op.enqueue()
        elif all(e.enqueued or (e.with_feeder and e.lane == op.lane) for e in op.earlier):
            op.with_feeder = True
            self._feeder(op.lane).put(op)
        else:
            return False
        return True

    def take_ended(self) -> Iterator[PendingOperation]:
        """Yield the operations that have ended, in the order in which they did."""
        ended, pending = [], list(self._front)
        for op in pending:  # It grows meanwhile.
            if op.poll():
                op.has_ended = True
                ended.append(op)
                for follower in op.followers:
                    follower.blockers -= 1
                    if not follower.blockers:
                        self._front[follower] = None
                        pending.append(follower)
        self._unfed = [op for op in self._unfed if not self._feed(op)]
        for op in ended:
            del self._front[op], self.pending[op.operation.serial]
            if self._running[op.worker] is op:
                self._running[op.worker] = None
            op.earlier, op.followers = (), []
            op.worker = getattr(op.fence, "worker", op.worker)
        yield from sorted(ended, key=lambda op: op.times[1])

    def leaders(self) -> Sequence[PendingOperation]:
        """Return those that are probably under way: a kernel per worker, and the copies."""
        found = []
        for op in self._front:
            if op.lane != Lane.KERNELS or self._running[op.worker] is op:
                found.append(op)
            elif None in self._running:
                op.worker = self._running.index(None)
                self._running[op.worker] = op
                found.append(op)
        return found
