"""Why a task did not start at once, when it was ready and its worker was free."""

from enum import IntEnum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.runs.analysis.intervals import Level, Times
from workbench.runs.analysis.paths import Indices
from workbench.runs.analysis.schedule import Schedule, previous_alike
from workbench.traces.trace import TRANSFER, Table, Trace

# A first launch on a device has compiled if it took this much longer than its likes.
_WARM_UP_SECONDS, _WARM_UP_RATIO = 10e-3, 4
# Packing a smaller tile takes less time than arranging that does, so it counts as overhead.
_PACKING_BYTES = 2**18
# The time of a `python` variant includes its wait for the GIL. With this median and mean, that
# wait is all of it.
_GIL_MEDIAN, _GIL_MEAN = 50e-6, 1e-3


class Cause(IntEnum):
    PROGRAM = 0  # It had yet to call the next task.
    OVERHEAD = auto()
    DEPENDENCY = auto()
    WAIT = auto()  # The program stood still until a task had ended.
    DATA = auto()
    QUEUE = auto()  # A ready task waited for a busy worker.
    STRAGGLER = auto()  # A task went on after those beside it had ended.
    COMPILING = auto()


class Stalls:
    """Each task stalled from its `start` to its `end`, for its `cause`, and then computed."""

    def __init__(self, trace: Trace, tasks: Schedule, kinds: Indices) -> None:
        self.moves = _moves(trace, tasks)
        fetching = _moving(trace, tasks, self.moves)
        moving, (warm_up, cold) = fetching > 0, _warm_ups(trace, tasks, kinds, fetching)
        tasks.find_hidden_edges(~moving & ~cold)
        self.start = tasks.available()
        self.end: Times = np.where(_all_overhead(trace, tasks), tasks.end, tasks.start + warm_up)
        self.seconds = self.end - self.start
        compiling = Level(trace.compilations["start"], trace.compilations["end"])
        cold |= compiling.between(self.start, self.end) > self.seconds / 2
        # The rest of what a codelet's first use takes, such as loading its code.
        compiled = np.isin(tasks.codelet, trace.compilations["codelet"])
        cold |= compiled & (previous_alike(tasks.codelet) < 0) & ~moving
        self.cause = np.select([cold, moving], [Cause.COMPILING, Cause.DATA], Cause.OVERHEAD)


def medians(groups: NDArray[Any], values: Times, count: int) -> Times:
    """Return the lower median of each group below `count`, or NaN if it has no values."""
    counts = np.bincount(groups, minlength=count)
    middles = np.where(counts > 0, counts.cumsum() - counts + (counts - 1) // 2, -1)
    return np.append(values[np.lexsort((values, groups))], np.nan)[middles]


def _moves(trace: Trace, tasks: Schedule) -> Table:
    """Return the transfers, the packings, and the changes of layout as if they were packings."""
    changes = np.zeros(len(tasks.conversions), TRANSFER)
    changes["source"] = changes["target"] = trace.nodes_of(tasks.conversions["worker"])
    changes["start"], changes["end"] = tasks.conversions["start"], tasks.conversions["end"]
    packings = trace.packings[trace.packings["bytes"] >= _PACKING_BYTES]
    moves: Table = np.concatenate([trace.transfers, packings, changes])
    return moves.compress(np.isfinite(moves["end"] - moves["start"]))


def _moving(trace: Trace, tasks: Schedule, moves: Table) -> Times:
    """Return for how much of each stall data was reaching the task's node, or making room there."""
    seconds, available = np.zeros(len(tasks)), tasks.available()
    evicting = trace.allocations["node"][trace.allocations["evicted"]]
    for node in np.unique(tasks.node) if len(moves) else ():
        near = moves[(moves["target"] == node) | ((moves["source"] == node) & (node in evicting))]
        own = tasks.node == node
        seconds[own] = Level(near["start"], near["end"]).between(available[own], tasks.start[own])
    return seconds


def _warm_ups(
    trace: Trace, tasks: Schedule, kinds: Indices, moving: Times
) -> tuple[Times, NDArray[np.bool_]]:
    """Return the time within each task that a device spent compiling, and whether it did.

    A driver may compile at the first launch, either before the kernel's own start or after it.
    """
    within, cold = np.zeros(len(tasks)), np.zeros(len(tasks), bool)
    own = np.flatnonzero(np.array([node.kind != "cpu" for node in trace.nodes])[tasks.node])
    groups = kinds[own] * len(trace.nodes) + tasks.node[own]
    first, seconds = previous_alike(groups) < 0, (tasks.end - tasks.start)[own]
    later = medians(groups[~first], seconds[~first], groups.max(initial=0) + 1)
    own, seconds, usual = own[first], seconds[first], np.fmin(later[groups], seconds)[first]
    extra = (tasks.start - tasks.available() - moving)[own] + seconds - usual
    expected = np.maximum(usual, moving[own])
    cold[own] = extra > np.maximum(_WARM_UP_SECONDS, _WARM_UP_RATIO * expected)
    within[own] = (seconds - usual) * cold[own]
    return within, cold


def _all_overhead(trace: Trace, tasks: Schedule) -> NDArray[np.bool_]:
    in_python = [variant.codelet for variant in trace.variants if variant.target == "python"]
    own, count = np.isin(tasks.codelet, in_python) & (tasks.node == 0), len(trace.codelets)
    codelets, seconds = tasks.codelet[own], (tasks.end - tasks.start)[own]
    brief = np.bincount(codelets, seconds - _GIL_MEAN, count) < 0
    brief &= medians(codelets, seconds, count) < _GIL_MEDIAN
    return np.asarray(own & brief[tasks.codelet])
