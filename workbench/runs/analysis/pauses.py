"""When the program stood still for its tasks."""

import numpy as np

from workbench.basics.boxes import volume
from workbench.modes import Mode
from workbench.runs.analysis.schedule import Schedule
from workbench.traces.graph import rows_of
from workbench.traces.trace import WAIT, Table, Trace

# Into fresh memory, as `read()` copies.
_SLOWEST_COPY_BYTES_PER_SECOND = 3e8
_LONG_SILENCE = 1e-3


def pauses(trace: Trace, tasks: Schedule) -> Table:
    """Return the waits. That of a `read()` lasts until it has made its copy."""
    if trace.from_starpu and not len(trace.waits):
        return _inferred(tasks)
    waits, holds = trace.waits.copy(), trace.errands[np.isfinite(trace.errands["end"])]
    if len(holds):
        reads = trace.accesses[np.isin(trace.accesses["task"], holds["task"])]
        reads = reads[(reads["mode"] == Mode.R) & np.isin(reads["task"], waits["task"])]
        nbytes = np.array([_size(trace, region) for region in reads["region"].tolist()])
        own, hold = (rows_of(table["task"], reads["task"]) for table in (waits, holds))
        copied = waits["end"][own] + nbytes / _SLOWEST_COPY_BYTES_PER_SECOND
        waits["end"][own] = np.minimum(holds["end"][hold], copied)
    waits["end"] = np.maximum.accumulate(waits["end"])
    return waits


def _size(trace: Trace, region_id: int) -> float:
    region = trace.regions.get(region_id)
    return volume(region.box) * trace.arrays[region.array].itemsize if region else 0


def _inferred(tasks: Schedule) -> Table:
    """StarPU lists no waits. One shows as a silence that ends just after all tasks so far have."""
    order = np.argsort(tasks.submitted, kind="stable")
    calls, drained = tasks.submitted[order], np.maximum.accumulate(tasks.end[order])[:-1]
    silence, late = np.diff(calls), calls[1:] - drained
    waited = (silence > _LONG_SILENCE) & (late >= 0) & (late < silence / 10)
    waits = np.zeros(waited.sum(), WAIT)
    waits["start"], waits["end"] = calls[:-1][waited], calls[1:][waited]
    return waits
