"""A worker's operations, each held back until those before it have ended."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from workbench.devices.remote.messages import Start


@dataclass(slots=True)
class _Entry:
    command: Start
    blockers: int = 0
    followers: list["_Entry"] = field(default_factory=list)


class PendingOperations:
    """Any thread may call it, so a kernel's successor starts with no turn of the event loop."""

    def __init__(self, begin: Callable[[Start], None], skip: Callable[[Start], None]) -> None:
        """`skip` is told of an operation that has failed because its input has."""
        self._begin, self._skip = begin, skip
        self._lock = threading.Lock()
        self._pending: dict[int, _Entry] = {}
        self._failed: set[int] = set()

    def add(self, command: Start) -> None:
        with self._lock:
            entry = self._pending[command.id] = _Entry(command)
            for earlier in command.after:
                if other := self._pending.get(earlier):
                    other.followers.append(entry)
                    entry.blockers += 1
            if entry.blockers:
                return
        self._start([command])

    def end(self, operation: int, *, failed: bool) -> bool:
        """Start what waited only for this operation, and say whether anything did."""
        self._start(free := self._remove(operation, failed))
        return bool(free)

    def _start(self, free: list[Start]) -> None:
        for command in free:  # It grows meanwhile.
            if self._failed.isdisjoint(command.inputs):
                self._begin(command)
            else:
                self._skip(command)
                free += self._remove(command.id, True)

    def _remove(self, operation: int, failed: bool) -> list[Start]:
        free = []
        with self._lock:
            if failed:
                self._failed.add(operation)
            for follower in self._pending.pop(operation).followers:
                follower.blockers -= 1
                if not follower.blockers:
                    free.append(follower.command)
        return free
