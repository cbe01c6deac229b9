"""A queue of operations and the thread that feeds it to a driver, so that nothing else blocks."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from queue import SimpleQueue

from workbench.core.model import Operation
from workbench.dispatch.threads import start_thread
from workbench.drivers.base import Fence


@dataclass(eq=False, slots=True)
class Flight:
    """An operation from the moment that it is issued until it is seen to have ended."""

    operation: Operation
    # None when there is nothing to do but to keep its place in the order.
    enqueue: Callable[[], Fence] | None
    fence: Fence | None = None
    enqueued: bool = False
    # When it reached the head of its queue, and which of its node's workers has it.
    leading_since: int = 0
    worker: int = 0
    times: tuple[int, int] | None = None
    # The seconds that the models should learn, where those are not simply its `times`.
    cost: float | None = None

    def take_off(self) -> None:
        """Hand it to its driver, unless its input is known to have failed."""
        operation = self.operation
        operation.error = operation.error or operation.inherited_error()
        if self.enqueue and not operation.error:
            try:
                self.fence = self.enqueue()
            except BaseException as error:
                operation.error = error
        self.enqueue, self.enqueued = None, True

    def has_landed(self) -> bool:
        """Say whether it has ended, and note its times or its error."""
        if not self.enqueued:
            return False
        if self.fence is None:
            return True
        try:
            self.times = self.fence.poll()
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # The end of a `cupy` variant may raise anything.
            self.operation.error = error
            return True
        return self.times is not None


class Feeder:
    """Without `threaded`, whoever drives the runtime calls `feed_one`.

    One that is `quiet` pokes only when it has caught up, so a backlog needs polling.
    """

    def __init__(
        self, name: str, poke: Callable[[], object], *, threaded: bool, quiet: bool = False
    ) -> None:
        self.quiet = quiet
        self._todo: SimpleQueue[Flight | None] = SimpleQueue()
        self._poke, self.put = poke, self._todo.put
        self.thread = start_thread(name, self._feed) if threaded else None

    def __bool__(self) -> bool:
        return not self._todo.empty()

    def stop(self) -> None:
        self._todo.put(None)

    def _feed(self) -> None:
        while self.feed_one():
            pass

    def feed_one(self) -> bool:
        flight = self._todo.get()
        if flight is None:
            return False
        flight.take_off()
        if not (self.quiet and self):
            self._poke()
        return True


class Line:
    """The flights of one lane that keeps their order."""

    def __init__(self, feeder: Feeder) -> None:
        self._feeder = feeder
        self.flights: deque[Flight] = deque()

    def put(self, operation: Operation, enqueue: Callable[[], Fence] | None) -> None:
        self.flights.append(flight := Flight(operation, enqueue))
        self._feeder.put(flight)

    def take_landed(self) -> Iterator[Flight]:
        while self.flights and self.flights[0].has_landed():
            yield self.flights.popleft()

    def leaders(self) -> Sequence[Flight]:
        """Return the flights that are probably under way."""
        return [self.flights[0]] if self.flights else ()
