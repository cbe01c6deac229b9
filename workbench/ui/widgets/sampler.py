"""One thread that refreshes every live view, whatever the kernel is busy with."""

import threading
import time
from collections.abc import Callable

from workbench.basics.switching import prompt_turns

PERIOD = 0.22
LONGEST_PAUSE = 1.0
# A refresh holds the GIL, so a slow one is followed by a pause at least this many times as long.
REST = 3


class Sampler:
    """Calls its jobs a few times a second, on a thread that lives only while it has any."""

    def __init__(self) -> None:
        self._jobs: set[Callable[[], None]] = set()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, job: Callable[[], None]) -> None:
        """Start calling `job`, which must not raise."""
        with self._lock:
            self._jobs.add(job)
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(
                    target=self._run, name="workbench-views", daemon=True
                )
                self._thread.start()

    def discard(self, job: Callable[[], None]) -> None:
        # No lock: a widget's finaliser calls this, and may do so while this thread holds it.
        self._jobs.discard(job)

    def __contains__(self, job: Callable[[], None]) -> bool:
        return job in self._jobs

    def _run(self) -> None:
        cost = elapsed = 0.0
        while True:
            time.sleep(min(max(PERIOD - elapsed, REST * cost), LONGEST_PAUSE))
            with self._lock:
                jobs = self._jobs.copy()
                if not jobs:
                    self._thread = None
                    return
            began, spent = time.monotonic(), time.thread_time()
            with prompt_turns():
                for job in jobs:
                    job()
            elapsed, cost = time.monotonic() - began, time.thread_time() - spent


SAMPLER = Sampler()
