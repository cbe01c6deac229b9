"""Which runtime a dashboard shows."""

from collections.abc import Callable, Hashable

from workbench.execution.watching import Watched

Source = Callable[[], Watched | None]


class Follower:
    """`runtime` is the current one, or the last if it `is_closed`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.runtime: Watched | None = None
        self.is_closed = False
        # The current runtime, and its version when the one on show was found closed.
        self._passed_over: tuple[int, Hashable] | None = None

    def update(self, *, afresh: bool = False) -> None:
        """`afresh` takes the current runtime even if it has done nothing new."""
        current = self._source()
        # A runtime is no longer current while it finishes its tasks, which are worth watching.
        if self.runtime and self.runtime.is_closing():
            return
        if current is not None and not afresh and self._is_only_uncovered(current):
            current = None
        else:
            self._passed_over = None
        self.runtime, self.is_closed = current or self.runtime, current is None

    def _is_only_uncovered(self, current: Watched) -> bool:
        """Closing a runtime makes the one around it current again.

        Until that does something new, the closed one's picture is the one that the user wants.
        """
        shown, now = self.runtime, (id(current), current.version())
        if shown is None or shown.is_open():
            return False
        if current.lifetime()[0] > shown.lifetime()[1] or current.controls()["pending"]:
            return False
        if self._passed_over is None or self._passed_over[0] != id(current):
            self._passed_over = now
        return self._passed_over == now
