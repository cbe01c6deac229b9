"""All that a trace says about copies, as one list of events in order of time."""

from enum import IntEnum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.basics.boxes import Box, contains, overlap
from workbench.modes import Mode
from workbench.runs.analysis.parts import Parts
from workbench.runs.analysis.paths import Indices
from workbench.runs.analysis.schedule import last_awaited, previous_alike
from workbench.traces.graph import Graph, rows_of
from workbench.traces.trace import OWN_SHARE, SCRATCH, Errand, Table, Trace, has_worker, table_of

HOME = -1
"""Stands for the buffer of an array's home. Any other is known by the part that it holds."""


class Event(IntEnum):
    BEGIN = 0  # The array is registered, and valid at home.
    FORGET = auto()  # It was not valid at home after all, when the trace began.
    HOLD = auto()  # It was valid in this buffer then.
    EXIST = auto()  # This buffer was there then, valid or not.
    LAND = auto()
    ALLOCATE = auto()
    FREE = auto()
    EVICT = auto()
    CLEAR = auto()  # The node has none of the array left.
    READ = auto()
    WRITE = auto()
    WANT = auto()  # A prefetch is due.
    DEPART = auto()
    COPY = auto()  # A transfer that took no time.


EVENT = np.dtype(
    [("time", "f8"), ("event", "i1"), ("part", "i4"), ("node", "i2"), ("buffer", "i4")]
)


def copy_events(trace: Trace, parts: Parts) -> Table:
    """Events at one instant are in the order of `Event`, but allocations keep their own."""
    homes = np.array([array.home for array in trace.arrays.values()], np.intp)
    blank = np.array([array.blank for array in trace.arrays.values()], bool)
    moves = _moves(trace, parts)
    allocations = _allocations(trace, parts)
    held = _holdings(trace, parts, allocations)
    uses = _uses(trace, parts, homes)
    travels = np.zeros(len(homes), bool)
    for events in (moves, held, uses):
        arrays = parts.array[events["part"]]
        travels[arrays[events["node"] != homes[arrays]]] = True

    # Of an array that stays at home, all that shows is when it is first written and given back.
    def travelling(events: Table) -> Table:
        return events.compress(travels[parts.array[events["part"]]])

    fills = uses[(blank & ~travels)[parts.array[uses["part"]]] & (uses["event"] == Event.WRITE)]
    fills = fills[np.argsort(fills["time"], kind="stable")]
    fills = fills[previous_alike(fills["part"]) < 0]
    kept = travels[parts.array[allocations["part"]]] | (allocations["event"] == Event.CLEAR)
    moves, uses = travelling(moves), travelling(uses)
    lands, reads = moves["event"] == Event.LAND, uses["event"] == Event.READ
    born = _births(trace, parts, [moves, uses])
    events = np.concatenate(
        [
            _events(born, Event.BEGIN, np.arange(len(homes)), homes, HOME)[~blank],
            *(travelling(held), moves[lands], allocations[kept]),
            *(uses[reads], uses[~reads], fills, moves[~lands]),
        ]
    )
    return events[np.argsort(events["time"], kind="stable")]


def _events(time: Any, event: Any, part: Indices, node: Any, buffer: Any) -> Table:
    events = table_of(EVENT, time, event, part, node, buffer)
    known = (part >= 0) & np.isfinite(events["time"])
    return events if known.all() else events[known]


def _births(trace: Trace, parts: Parts, others: list[Table]) -> NDArray[np.float64]:
    times, allocations = np.full(len(trace.arrays), np.inf), trace.allocations
    np.minimum.at(times, parts.whole(allocations["array"]), allocations["time"])
    times[np.isinf(times)] = 0
    for events in others:
        np.minimum.at(times, parts.array[events["part"]], events["time"])
    return times


def _holdings(trace: Trace, parts: Parts, allocations: Table) -> Table:
    rows = trace.holdings
    part, buffer = parts.of(rows["region"]), parts.of(rows["copy"])
    held = [_events(0, event, part, rows["node"], buffer) for event in (Event.FORGET, Event.HOLD)]
    # A buffer may have been stale, and then shows only when it goes.
    keys = allocations["part"].astype(np.int64) * len(trace.nodes) + allocations["node"]
    goes = np.isin(allocations["event"], (Event.FREE, Event.EVICT))
    seen = np.concatenate([held[1], allocations[goes & (previous_alike(keys) < 0)]])
    buffers, nodes = np.unique([seen["buffer"], seen["node"]], axis=1)
    return np.concatenate([*held, _events(0, Event.EXIST, buffers, nodes, buffers)])


def _allocations(trace: Trace, parts: Parts) -> Table:
    rows = trace.allocations
    arrays, part = parts.whole(rows["array"]), parts.of(rows["region"])
    keys = arrays * len(trace.nodes) + rows["node"]
    order = np.argsort(keys, kind="stable")
    totals = np.append(0, rows["bytes"][order].cumsum())
    empty = np.empty(len(rows), bool)
    empty[order] = totals[1:] == totals[np.searchsorted(keys[order], keys[order])]
    event = np.select(
        [rows["evicted"], rows["bytes"] < 0], [Event.EVICT, Event.FREE], Event.ALLOCATE
    )
    # The copies from before the trace have no rows of their own, and go with the last bytes.
    cleared = empty & (rows["bytes"] < 0) & ~rows["evicted"]
    event, part = np.where(cleared, Event.CLEAR, event), np.where(cleared, arrays, part)
    return _events(rows["time"], event, part, rows["node"], part)


def _moves(trace: Trace, parts: Parts) -> Table:
    rows = trace.transfers
    # A transfer through a buffer on the host is listed as two at once, and leaves no copy there.
    staged = np.zeros(len(rows), bool)
    staged[:-1] = (rows["target"][:-1] == 0) & (rows["source"][1:] == 0)
    for name in ("array", "region", "start", "end"):
        staged[:-1] &= rows[name][:-1] == rows[name][1:]
    rows = np.concatenate([rows[~staged], trace.packings])
    part = np.where(rows["region"] < 0, parts.whole(rows["array"]), parts.of(rows["region"]))
    part[_for_the_user(trace, parts, rows, part)] = -1
    lasts, node = rows["end"] > rows["start"], rows["target"]
    return np.concatenate(
        [
            _events(rows["start"], np.where(lasts, Event.DEPART, Event.COPY), part, node, part),
            _events(rows["end"], Event.LAND, np.where(lasts, part, -1), node, part),
        ]
    )


def _for_the_user(trace: Trace, parts: Parts, moves: Table, moved: Indices) -> list[int]:
    """Return the moves that fill the result of a `read()`, which is no copy of the runtime's."""
    reads = trace.errands[trace.errands["errand"] == Errand.READ]
    if not len(reads):
        return []
    accesses = trace.accesses[np.isin(trace.accesses["task"], reads["task"])]
    calls = trace.tasks["submitted"][rows_of(trace.tasks["id"], accesses["task"])]
    ends = reads["end"][rows_of(reads["task"], accesses["task"])]
    inbound = np.flatnonzero((moves["target"] == 0) & (moved >= 0))
    inbound = inbound[np.argsort(moves["end"][inbound], kind="stable")]
    windows = np.searchsorted(moves["end"][inbound], [calls, ends], "right").T
    found = []
    for part, (first, last) in zip(parts.of(accesses["region"]), windows, strict=True):
        # They are its last, and earlier ones in the window are for the tasks that it waited for.
        filled: list[Box] = []
        for move in inbound[first:last][::-1].tolist():
            box = parts.boxes[moved[move]]
            alike = parts.array[moved[move]] == parts.array[part]
            inside = alike and contains(parts.boxes[part], box)
            if inside and not any(overlap(box, other) for other in filled):
                found.append(move)
                filled.append(box)
    return found


def _uses(trace: Trace, parts: Parts, homes: Indices) -> Table:
    """A task has its data from its start, and the user from the end of the wait for it."""
    tasks, errands, accesses = trace.tasks, trace.errands, trace.accesses
    ids, node = np.ascontiguousarray(tasks["id"]), trace.nodes_of(tasks["worker"]).clip(min=0)
    time = np.where(has_worker(tasks), tasks["start"], np.nan)
    holds = errands[errands["errand"] == Errand.HOLD]
    granted = np.append(trace.waits["end"], np.inf)[rows_of(trace.waits["task"], holds["task"])]
    rows = rows_of(ids, holds["task"])
    time[rows], node[rows] = np.minimum(granted, holds["end"]), 0
    held, wanted = np.zeros((2, len(tasks)), bool)
    held[rows] = True
    if len(hints := errands[errands["errand"] == Errand.PREFETCH]):
        ready, _ = last_awaited(trace, Graph(tasks, trace.edges), np.isfinite(tasks["end"]))
        rows = rows_of(ids, hints["task"])
        time[rows] = np.fmax(ready[rows], tasks["submitted"][rows])
        node[rows], wanted[rows] = hints["node"], True

    rows, mode = rows_of(ids, accesses["task"]), accesses["mode"]
    # Which of a reduction's private copies a task took is not known.
    shares = (mode != Mode.Reduce) & (mode & (SCRATCH | OWN_SHARE) == 0)
    part, node = np.where(shares, parts.of(accesses["region"]), -1), node[rows]
    home = np.append(homes[parts.array], -1)[part]
    at_home = (node == home) & (held[rows] | ~parts.are_packed(accesses["region"]))
    event = np.where(mode & Mode.W, np.int8(Event.WRITE), np.int8(Event.READ))
    event[wanted[rows]] = Event.WANT
    return _events(time[rows], event, part, node, np.where(at_home, HOME, part))
