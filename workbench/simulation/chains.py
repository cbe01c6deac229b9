"""The operations that a device holds back itself, until those in their `after` have ended."""

from collections import OrderedDict
from collections.abc import Callable

from workbench.core.model import Operation


class Chains:
    def __init__(self, begin: Callable[[Operation], None]) -> None:
        self._begin = begin
        self._blockers: dict[Operation, int] = {}
        self._followers: dict[Operation, list[Operation]] = {}
        # Those that have ended, until the core knows it too.
        self._ended: OrderedDict[Operation, None] = OrderedDict()

    def add(self, operation: Operation) -> None:
        """Take an operation that has reached its device."""
        awaited = [e for e in operation.after if not e.done and e not in self._ended]
        for earlier in awaited:
            self._followers.setdefault(earlier, []).append(operation)
        if awaited:
            self._blockers[operation] = len(awaited)
        else:
            self._begin(operation)

    def end(self, operation: Operation) -> None:
        ended, blockers = self._ended, self._blockers
        while ended and next(iter(ended)).done:
            ended.popitem(last=False)
        ended[operation] = None
        for follower in self._followers.pop(operation, ()):
            blockers[follower] -= 1
            if not blockers[follower]:
                del blockers[follower]
                self._begin(follower)
