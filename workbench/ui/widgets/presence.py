"""Which pages of a browser show a dashboard."""

import time

# How long a browser may take to show a new dashboard, which until then counts as there.
_ARRIVAL_SECONDS = 20.0
CALL_SECONDS = 3.0
# Calls are counted, not seconds, so that a kernel that stood still loses no page by it.
MISSED_CALLS = 10


class Presence:
    """A page may go without a word, so during a pause the kernel calls, and pages answer.

    A page could not call by itself: a browser holds back the timers of a tab in the background.
    """

    def __init__(self) -> None:
        # The calls that each page has missed, of those that can answer while a cell runs.
        self._prompt: dict[str, int] = {}
        self._slow: set[str] = set()
        self._expected_until = self._next_call = 0.0

    @property
    def is_empty(self) -> bool:
        return not (self._prompt or self._slow)

    @property
    def is_reachable(self) -> bool:
        """Whether clicks are expected to arrive while a cell runs."""
        return bool(self._prompt) or time.monotonic() < self._expected_until

    def expect_page(self) -> None:
        self._expected_until = time.monotonic() + _ARRIVAL_SECONDS

    def hear(self, page: str, *, is_prompt: bool) -> None:
        if is_prompt:
            self._prompt[page] = 0
        else:
            self._slow.add(page)
            self._expected_until = 0.0

    def forget(self, page: str) -> None:
        self._prompt.pop(page, None)
        self._slow.discard(page)

    def is_call_due(self) -> bool:
        return time.monotonic() >= self._next_call

    def count_call(self) -> bool:
        """Forget the pages that have missed too many, and say whether the last went with them."""
        self._next_call = time.monotonic() + CALL_SECONDS
        before = self._prompt
        self._prompt = {page: count + 1 for page, count in before.items() if count < MISSED_CALLS}
        return bool(before) and self.is_empty
