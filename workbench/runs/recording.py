"""`wb.record()`."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from workbench.data import observers
from workbench.errors import TaskError
from workbench.execution.log.recording import recorded
from workbench.execution.runtimes import runtime
from workbench.execution.threads import refuse_in_capture
from workbench.runs.reruns import storage
from workbench.runs.reruns.recorder import Recorder
from workbench.runs.run import Run
from workbench.traces.trace import Trace


@contextlib.contextmanager
def record(*, data: bool = False) -> Iterator[Run]:
    """Record the tasks submitted in a `with` block. Leaving the block waits for them.

    If any failed, that raises `TaskError`, and the run is complete all the same.

    With `data=True` the run also keeps copies of the inputs and outputs, and the codelets' code.
    `rerun` then starts from those inputs, checks the outputs, and works from a saved file.
    """
    if not isinstance(data, bool):
        raise TypeError(f"data= is True or False, not {data!r}.")
    refuse_in_capture("record a run")
    run, executor = Run(), runtime()._executor
    recorder, interrupted = Recorder(executor, data=data), True
    traces: list[Trace] = []
    try:
        with recorded(executor, traces.append):
            observers.attach(executor.registry, recorder)
            yield run
        interrupted = False
    except TaskError:
        interrupted = False
        raise
    finally:
        try:
            for trace in traces:
                run._finish(trace)
                run._calls = recorder.finish(trace, interrupted=interrupted)
                run._finish(replace(trace, scalars=run._calls.scalars))
        finally:
            observers.detach(executor.registry, recorder)
        if data and run._calls:
            run._finish(replace(run._trace, attachments=storage.store(run._calls)))
