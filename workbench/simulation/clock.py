"""The virtual clock."""

import heapq
import itertools
from collections.abc import Callable
from typing import Any


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._due: list[tuple[float, int, Callable[[Any], None], Any]] = []
        self._order = itertools.count()

    def at(self, time: float, action: Callable[[Any], None], argument: Any = None) -> None:
        heapq.heappush(self._due, (time, next(self._order), action, argument))

    def is_due_now(self) -> bool:
        return bool(self._due) and self._due[0][0] <= self.now

    def run(self, decide: Callable[[], None]) -> None:
        """Run until nothing is due. `decide` follows all that happens at one instant.

        So of the tasks that become ready together, the best is chosen and not the first.
        """
        due, pop = self._due, heapq.heappop
        while due:
            time, _, action, argument = pop(due)
            if time > self.now:
                self.now = time
            action(argument)
            if not due or due[0][0] > self.now:
                decide()
