"""Which runtime a dashboard shows."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Protocol

from workbench.runs.trace import Trace
from workbench.views.scene import Live
from workbench.widgets.steering import Steerable


class Log(Live, Protocol):
    """What a dashboard needs of a runtime. Its methods are called from another thread."""

    def version(self) -> Hashable:
        """Return, cheaply, a value that changes whenever anything has happened."""

    def recent(self) -> Trace:
        """Return the latest tasks and the nodes' contents. Its `duration` is the present."""


Source = Callable[[], Log | None]


class Follower:
    """`log` is the current runtime's, or that of the last if it `is_closed`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.log: Log | None = None
        self.is_closed = False
        self.left_idle: deque[tuple[int, Hashable]] = deque(maxlen=8)

    def update(self, *, is_moving: bool) -> None:
        log, previous = self._source(), None if self.is_closed else self.log
        # A runtime is no longer current while it finishes its tasks, which are worth watching.
        if isinstance(previous, Steerable) and previous.is_closing():
            return
        # Closing a runtime makes the one around it current again. Until that does something new,
        # the closed one's picture is the one that the user wants.
        if log is not None and (id(log), log.version()) in self.left_idle:
            log = None
        if previous is not None and log is not None and log is not previous and not is_moving:
            self.left_idle.append((id(previous), previous.version()))
        self.log, self.is_closed = log or self.log, log is None
