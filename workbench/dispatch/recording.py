"""Recording all that happens during a `with` block."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from workbench.clock import now
from workbench.core.policies import name_of
from workbench.dispatch.calibration import calibration, works_of
from workbench.dispatch.executor import Executor
from workbench.dispatch.notes import Recording
from workbench.engine.records import DONE
from workbench.runs.descriptions import Calibration, Costs
from workbench.runs.trace import Trace

_MANY_PAGES = 32


@contextlib.contextmanager
def recorded(executor: Executor, deliver: Callable[[Trace], None]) -> Iterator[None]:
    """Leaving the block waits for its tasks, delivers their trace, and then raises failures."""
    recording, effort = executor.log.start_recording(), executor.effort()
    # The dispatcher does this before it sees any task of the block.
    executor.run_soon(lambda: recording.holdings.extend(executor.core.memory.holdings()))
    try:
        try:
            yield
        except Exception:
            _wait_for(recording, executor)
            raise
        _wait_for(recording, executor)
    finally:
        deliver(_finish(recording, executor, effort))
    if failure := executor.failures.take_unreported(recording.first_serial):
        raise failure


def _finish(recording: Recording, executor: Executor, effort: tuple[float, int]) -> Trace:
    executor.consult(lambda: None)  # It may still be noting the last transfers.
    trace, core = executor.log.end_recording(recording), executor.core
    _give_memory_back(recording)
    seconds, operations = (a - b for a, b in zip(executor.effort(), effort, strict=True))
    costs = Costs(dispatch=seconds / operations if operations else 0.0)
    works = works_of(trace.recipes, trace.nodes)
    measured = executor.consult(partial(calibration, core.nodes, core.models, works, costs))
    return replace(trace, calibration=measured or Calibration(), scheduler=name_of(executor.policy))


def _give_memory_back(recording: Recording) -> None:
    """The C library would keep the pages of a long recording, which outweigh the run itself."""
    is_long = len(recording.pages) > _MANY_PAGES
    recording.pages.clear()
    if is_long and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _wait_for(recording: Recording, executor: Executor) -> None:
    executor.submitter.merge_reductions()
    began, waits = now(), len(recording.waits)
    for page, size in [(page, page.record.size) for page in reversed(recording.pages)]:
        rows = page.rows[:size]
        unfinished = (rows["status"] < DONE) & (rows["serial"] >= recording.first_serial)
        # The last tasks tend to end last, so going backwards seldom sleeps more than once.
        for index in np.flatnonzero(unfinished & (rows["label"] >= 0))[::-1]:
            executor.waiting.for_row(page.row_address(int(index)))
    del recording.waits[waits:]
    executor.log.note_wait(began)
