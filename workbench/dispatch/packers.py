"""The threads that pack tiles on the host, and write them back."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue

from workbench.core.model import Operation
from workbench.dispatch.lanes import Flight
from workbench.dispatch.threads import start_thread
from workbench.drivers.base import Fence


class Packers:
    """They keep no order, and are started as they are needed.

    One thread copies too slowly to feed many workers, so there may be as many as there are workers.
    """

    def __init__(self, most: int, poke: Callable[[], object]) -> None:
        self._most, self._poke = most, poke
        self.flights: set[Flight] = set()
        self._todo: SimpleQueue[Flight | None] = SimpleQueue()
        self._ended: deque[Flight] = deque()
        self._threads: list[threading.Thread] = []

    def put(self, operation: Operation, enqueue: Callable[[], Fence] | None) -> None:
        self.flights.add(flight := Flight(operation, enqueue))
        self._todo.put(flight)
        if len(self._threads) < min(len(self.flights), self._most):
            self._threads.append(start_thread(f"packer {len(self._threads)}", self._serve))

    def _serve(self) -> None:
        while self._copy_one():
            pass

    def _copy_one(self) -> bool:
        if (flight := self._todo.get()) is None:
            return False
        flight.take_off()
        self._ended.append(flight)
        self._poke()
        return True

    def take_landed(self) -> Iterator[Flight]:
        while self._ended and self._ended[0].has_landed():
            self.flights.remove(flight := self._ended.popleft())
            yield flight

    def leaders(self) -> Sequence[Flight]:
        """None has to be watched, since each wakes the dispatcher when it has ended."""
        return ()

    def stop(self) -> list[threading.Thread]:
        for _ in self._threads:
            self._todo.put(None)
        return self._threads
