"""`wb.record()`."""

import contextlib
from collections.abc import Iterator

from workbench.dispatch.recording import recorded
from workbench.dispatch.runtimes import runtime
from workbench.run import Run


@contextlib.contextmanager
def record() -> Iterator[Run]:
    """Record the tasks submitted in a `with` block. Leaving the block waits for them.

    If any failed, that raises `TaskError`, and the run is complete all the same.
    """
    run = Run()
    with recorded(runtime()._executor, run._finish):
        yield run
