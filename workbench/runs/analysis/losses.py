"""Where the time of a run went.

At each instant the machine is in part computing, in part stalled and in part starved. A worker
is stalled while its next task is ready and has not started, and the cause is that task's. It is
starved while it has no task, and the cause is whatever held up the run at that instant. That is
found on the chain which leads back from the last task, through what each waited for last.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.runs.analysis.capacity import kinds_of, shares
from workbench.runs.analysis.intervals import Level, Times, covered
from workbench.runs.analysis.paths import Indices, ancestry
from workbench.runs.analysis.pauses import pauses
from workbench.runs.analysis.schedule import Schedule
from workbench.runs.analysis.stalls import Cause, Stalls, medians
from workbench.traces.trace import Trace

Flags = NDArray[np.bool_]

# A kernel that is shorter than this is not worth a task, whatever it holds up.
_TINY = 20e-6
# Calls that are further apart than this have the program's own work between them. Those that are
# closer go at the runtime's pace, which on a busy machine may be several times its usual one.
_SLOWEST_CALL, _PACE_MARGIN = 150e-6, 5
# A call that slices a new region is slower. Among this many tiny tasks, that is taken to be why.
_SLOWEST_SLICING, _SWARM = 600e-6, 1000
_STRAGGLER_RATIO = 2


class Losses:
    """`seconds[cause]` of the whole machine were lost, of the `span` that the user waited."""

    def __init__(self, trace: Trace, tasks: Schedule) -> None:
        self._trace, self._tasks, kinds = trace, tasks, kinds_of(tasks)
        self.stalls, self.waits = Stalls(trace, tasks, kinds), pauses(trace, tasks)
        self.durations = tasks.end - np.where(
            self.stalls.cause == Cause.COMPILING, self.stalls.end, tasks.start
        )
        self.shares = shares(trace, tasks, kinds, self.durations)
        self._weights = self.shares[tasks.node]
        helps = trace.helps
        self._busy = (
            np.append(self.stalls.start, helps["start"]),
            np.append(tasks.end, helps["end"]),
            np.append(self._weights, self.shares[trace.nodes_of(helps["worker"])]),
        )
        self._occupied = Level(*self._busy)
        self.seconds = np.zeros(len(Cause))
        # The straggler that lost the most, if there is one.
        self.straggler = -1
        self._add(self.stalls.cause, self.stalls.seconds * self._weights)
        self._follow_the_chain()
        self.span = self._add_the_margins() + float(tasks.end.max()) - tasks.begin

    def _add(self, causes: Any, seconds: Times) -> None:
        self.seconds += np.bincount(np.broadcast_to(causes, len(seconds)), seconds, len(Cause))

    def _starved(self, starts: Times, ends: Times) -> Times:
        return (ends - starts - self._occupied.between(starts, ends)).clip(min=0)

    def _add_the_margins(self) -> float:
        """Add the compiling before the first call and the copying after the last task."""
        compilations, moves = self._trace.compilations, self.stalls.moves
        first, last = self._tasks.begin, self._tasks.end.max()
        before = covered(compilations["start"].clip(max=first), compilations["end"].clip(max=first))
        after = covered(moves["start"].clip(min=last), moves["end"].clip(min=last))
        self.seconds[[Cause.COMPILING, Cause.DATA]] += before, after
        return before + after

    def _follow_the_chain(self) -> None:
        """A link is a task or a wait. Before each the program runs; then it stalls, and runs."""
        tasks, stalls, waits = self._tasks, self.stalls, self.waits
        parents, queued = self._parents()
        chain = ancestry(parents, int(tasks.end.argmax()))
        stretches = ((stalls.start, "start"), (stalls.end, "end"), (tasks.end, "end"))
        moments = np.stack([np.append(own, waits[name])[chain] for own, name in stretches], axis=1)
        moments = np.maximum.accumulate(moments.ravel().clip(min=tasks.begin))
        available, start, end = moments.reshape(-1, 3).T
        self._blame_the_program(np.append(tasks.begin, end[:-1]), available)

        is_task, stalled = chain < len(tasks), self._starved(available, start)
        moving = Level(stalls.moves["start"], stalls.moves["end"])
        fetching = moving.between(available[~is_task], start[~is_task]) > 0
        self._add(np.where(fetching, Cause.DATA, Cause.WAIT), stalled[~is_task])
        self._add(stalls.cause[chain[is_task]], stalled[is_task])
        # The last link is a task, and stands in for its own successor.
        successors = np.append(chain[1:], chain[-1])[is_task]
        self._blame_the_tasks(chain[is_task], successors, queued, start[is_task], end[is_task])

    def _blame_the_tasks(
        self, links: Indices, successors: Indices, queued: Flags, start: Times, end: Times
    ) -> None:
        """Explain why other workers starved while these tasks of the chain ran."""
        tasks, waited = self._tasks, successors >= len(self._tasks)
        successors = np.where(waited, links, successors)
        blocks = queued[successors] & (successors != links)
        wanted = np.maximum(tasks.called, tasks.ready)[successors].clip(start, end)
        wanted = np.where(blocks, wanted, end)
        overhead = np.median(self.stalls.seconds) * (self.stalls.cause[links] == Cause.OVERHEAD)
        tiny = self.durations[links] < np.maximum(overhead, _TINY)
        straggles = self._straggling(links, queued[links], ~blocks & ~waited) & ~tiny
        causes, alone = [Cause.OVERHEAD, Cause.STRAGGLER, Cause.WAIT], self._starved(start, wanted)
        self._add(np.select([tiny, straggles, waited], causes, Cause.DEPENDENCY), alone)
        self._add(np.where(tiny, Cause.OVERHEAD, Cause.QUEUE), self._starved(wanted, end))
        if straggles.any():
            self.straggler = int(links[straggles][alone[straggles].argmax()])

    def _parents(self) -> tuple[Indices, Flags]:
        """Return what last held up each task and then each wait, and if that was a worker."""
        tasks, waits, count = self._tasks, self.waits, len(self._tasks)
        wait = np.searchsorted(waits["end"], tasks.called, "right") - 1
        depends = (tasks.predecessor >= 0) & (tasks.ready >= self.stalls.start)
        queued = ~depends & (tasks.previous >= 0) & (tasks.worker_free >= self.stalls.start)
        choices = [tasks.predecessor, tasks.previous, count + wait]
        of_tasks = np.select([depends, queued, wait >= 0], choices, -1)
        awaited, places = tasks.last_ended(waits["end"]), np.arange(len(waits))
        blocked = (awaited >= 0) & (tasks.end[awaited] > waits["start"])
        of_waits = np.select([blocked, places > 0], [awaited, count + places - 1], -1)
        return np.concatenate([of_tasks, of_waits]), queued

    def _straggling(self, links: Indices, queued: Flags, awaited: Flags) -> Flags:
        """Say which tasks of the chain are an uneven share of work that ran side by side."""
        tasks, seconds = self._tasks, self.durations[links]
        usual = medians(tasks.codelet, self.durations, len(self._trace.codelets))[
            tasks.codelet[links]
        ]
        alone = tasks.alone[links]
        usual[alone] = np.minimum(usual[alone], np.quantile(self.durations, 0.5, method="lower"))
        begun = np.searchsorted(tasks.start, tasks.end[links])
        beside = begun - np.searchsorted(np.sort(tasks.end), tasks.start[links], "right") > 1
        long = (seconds > _STRAGGLER_RATIO * usual) & (beside | queued)
        # Long tasks that depend on each other are a critical path.
        paired = long[:-1] & long[1:] & awaited[:-1]
        long &= ~np.append(paired, False) & ~np.append(False, paired)
        return np.asarray(long | (alone & queued))

    def _blame_the_program(self, starts: Times, ends: Times) -> None:
        """Share these stretches among compiling, the cost of calls, and the program's own work."""
        tasks, compilations = self._tasks, self._trace.compilations
        starts, ends = starts[ends > starts], ends[ends > starts]
        lost = rest = self._starved(starts, ends).sum()
        length = (ends - starts).sum()
        compiling = Level(compilations["start"], compilations["end"]).between(starts, ends).sum()
        if compiling:
            more = compilations["start"], compilations["end"], np.ones(len(compilations))
            accounted = Level(*map(np.append, self._busy, more))
            rest = max(length - accounted.between(starts, ends).sum(), 0)
        times = np.sort(tasks.submitted)
        calls = np.searchsorted(times, [starts, ends], "right")
        pace = float(np.median(np.diff(times))) if len(times) > 1 else 0.0
        swarm = len(tasks) >= _SWARM and np.median(self.durations) < _TINY
        slowest = _SLOWEST_SLICING if swarm else _SLOWEST_CALL
        each = pace * _PACE_MARGIN if pace < slowest else _SLOWEST_CALL / 3
        calling = min((calls[1] - calls[0]).sum() * each / max(length - compiling, 1e-12), 1)
        causes = [Cause.COMPILING, Cause.OVERHEAD, Cause.PROGRAM]
        self.seconds[causes] += lost - rest, rest * calling, rest * (1 - calling)
