"""Which runtime a dashboard shows."""

from collections.abc import Callable, Hashable

from workbench.execution.watching import Watched

Source = Callable[[], Watched | None]


class Follower:
    """`log` is the current runtime's, or that of the last if it `is_closed`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.log: Watched | None = None
        self.is_closed = False
        # The current runtime, and its version when the one on show was found closed.
        self._passed_over: tuple[int, Hashable] | None = None

    def update(self, *, afresh: bool = False) -> None:
        """`afresh` takes the current runtime even if it has done nothing new."""
        log = self._source()
        # A runtime is no longer current while it finishes its tasks, which are worth watching.
        if self.log and self.log.is_closing():
            return
        if log is not None and not afresh and self._is_only_uncovered(log):
            log = None
        else:
            self._passed_over = None
        self.log, self.is_closed = log or self.log, log is None

    def _is_only_uncovered(self, log: Watched) -> bool:
        """Closing a runtime makes the one around it current again.

        Until that does something new, the closed one's picture is the one that the user wants.
        """
        shown, now = self.log, (id(log), log.version())
        if shown is None or shown.is_open():
            return False
        if log.lifetime()[0] > shown.lifetime()[1] or log.controls()["pending"]:
            return False
        if self._passed_over is None or self._passed_over[0] != id(log):
            self._passed_over = now
        return self._passed_over == now
