"""Recording all that happens during a `with` block."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from workbench.dispatch.executor import Executor
from workbench.dispatch.log import Recording
from workbench.engine.records import DONE
from workbench.runs.trace import Trace


@contextlib.contextmanager
def recorded(executor: Executor, deliver: Callable[[Trace], None]) -> Iterator[None]:
    """Leaving the block waits for its tasks, delivers their trace, and then raises failures."""
    recording = executor.log.start_recording()
    try:
        try:
            yield
        except Exception:
            _wait_for(recording, executor)
            raise
        _wait_for(recording, executor)
    finally:
        deliver(executor.log.end_recording(recording))
    if failure := executor.failures.take_unreported(recording.first_serial):
        raise failure


def _wait_for(recording: Recording, executor: Executor) -> None:
    executor.submitter.merge_reductions()
    for page, size in [(page, page.record.size) for page in reversed(recording.pages)]:
        rows = page.rows[:size]
        unfinished = (rows["status"] < DONE) & (rows["serial"] >= recording.first_serial)
        # The last tasks tend to end last, so going backwards seldom sleeps more than once.
        for index in np.flatnonzero(unfinished & (rows["label"] >= 0))[::-1]:
            executor.waiting.for_row(page.row_address(int(index)))
