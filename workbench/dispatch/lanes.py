"""A queue of operations and the thread that feeds it to a driver, so that nothing else blocks."""

from collections import deque
from collections.abc import Callable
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
    # When it reached the head of its queue.
    leading_since: int = 0
    times: tuple[int, int] | None = None


class Feeder:
    """Without `threaded`, whoever drives the runtime calls `feed_one`."""

    def __init__(self, name: str, poke: Callable[[], object], *, threaded: bool) -> None:
        # The dispatcher's side: the flights that have not ended, oldest first.
        self.flights: deque[Flight] = deque()
        self._todo: SimpleQueue[Flight | None] = SimpleQueue()
        self._poke = poke
        self.thread = start_thread(name, self._feed) if threaded else None

    def put(self, flight: Flight) -> None:
        self.flights.append(flight)
        self._todo.put(flight)

    def has_landed(self, flight: Flight) -> bool:
        """Say whether `flight` has ended, and note its times or its error."""
        if not flight.enqueued:
            return False
        if flight.fence is None:
            return True
        try:
            flight.times = flight.fence.poll()
        except Exception as error:
            flight.operation.error = error
            return True
        return flight.times is not None

    def stop(self) -> None:
        self._todo.put(None)

    def _feed(self) -> None:
        while self.feed_one():
            pass

    def feed_one(self) -> bool:
        flight = self._todo.get()
        if flight is None:
            return False
        operation = flight.operation
        operation.error = operation.error or operation.inherited_error()
        if flight.enqueue and not operation.error:
            try:
                flight.fence = flight.enqueue()
            except BaseException as error:
                operation.error = error
        flight.enqueue, flight.enqueued = None, True
        self._poke()
        return True
