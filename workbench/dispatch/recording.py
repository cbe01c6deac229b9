"""`wb.record()`."""

import contextlib
from collections.abc import Iterator

import numpy as np

from workbench.dispatch.executor import Executor
from workbench.dispatch.log import Recording
from workbench.dispatch.runtimes import runtime
from workbench.engine.records import DONE
from workbench.runs.run import Run


@contextlib.contextmanager
def record() -> Iterator[Run]:
    """Record the tasks submitted in a `with` block. Leaving the block waits for them.

    If any failed, that raises `TaskError`, and the run is complete all the same.
    """
    executor, run = runtime()._executor, Run()
    recording = executor.log.start_recording()
    try:
        try:
            yield run
        except Exception:
            _wait_for(recording, executor)
            raise
        _wait_for(recording, executor)
    finally:
        run._finished = executor.log.end_recording(recording)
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
