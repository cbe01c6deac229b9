"""The notes of a simulation, as a run like any other."""

import math
from dataclasses import replace

import numpy as np

from workbench.boxes import Box
from workbench.runs import trace as tables
from workbench.runs.descriptions import RegionInfo
from workbench.runs.graph import rows_of
from workbench.runs.subset import only_tasks
from workbench.runs.trace import Errand, Outcome, Table, Trace
from workbench.simulation.notes import Notes
from workbench.simulation.program import Program


def without_conversions(trace: Trace) -> Trace:
    """The core makes its own changes of layout, so the recorded ones must go."""
    converts = trace.errands["errand"] == Errand.CONVERSION
    if not converts.any():
        return trace
    return only_tasks(trace, ~np.isin(trace.tasks["id"], trace.errands["task"][converts]))


class Prediction:
    def __init__(self, program: Program, notes: Notes) -> None:
        self._program, self._notes, self._trace = program, notes, program.trace
        self._ids = np.ascontiguousarray(program.trace.tasks["id"])
        self._regions = dict(program.trace.regions)
        self._known = {(info.array, info.box): key for key, info in self._regions.items()}
        self._last_region = max(self._regions, default=0)

    def trace(self, scheduler: str, duration: float) -> Trace:
        trace, notes, platform = self._trace, self._notes, self._program.platform
        tasks, errands = self._tasks_and_errands()
        moved = [(*row[:-1], self._region(row[0], row[-1])) for row in notes.transfers]
        transfers = np.array(moved, tables.TRANSFER)
        within = transfers["source"] == transfers["target"]
        holdings = [
            (self._region(array, box), node, self._region(array, copy))
            for array, box, node, copy in notes.holdings
        ]
        waits = [(*w[:3], self._ids[w[3]] if w[3] >= 0 else -1, w[4]) for w in notes.waits]
        compilations, (since, delays) = trace.compilations.copy(), np.array(notes.delays).T
        delay = delays[np.searchsorted(since, compilations["start"], "right") - 1]
        for column in ("start", "end"):
            compilations[column] = np.maximum(compilations[column] + delay, 0)
        homes = self._program.data.arrays
        return replace(
            trace,
            duration=max(duration, compilations["end"].max(initial=0.0)),
            nodes=platform.infos,
            workers=platform.workers,
            arrays={key: replace(a, home=homes[key].home) for key, a in trace.arrays.items()},
            tasks=tasks,
            errands=errands,
            transfers=transfers[~within],
            packings=transfers[within],
            allocations=self._allocations(),
            holdings=np.array(holdings, tables.HOLDING),
            regions=self._regions,
            estimates=self._estimates(),
            waits=np.array(waits, tables.WAIT),
            compilations=compilations,
            calibration=platform.calibration,
            scheduler=scheduler,
            predicted=True,
            earlier_tasks_end=0.0,
            pauses=(),
            attachments={},
        )

    def _region(self, array: int, box: Box | None) -> int:
        if box is None:
            return -1
        if (array, box) not in self._known:
            self._known[array, box] = self._last_region = self._last_region + 1
            self._regions[self._last_region] = RegionInfo(array, box)
        return self._known[array, box]

    def _tasks_and_errands(self) -> tuple[Table, Table]:
        trace, notes, platform = self._trace, self._notes, self._program.platform
        tasks, errands = trace.tasks.copy(), trace.errands.copy()
        for column in ("worker", "submitted", "start", "end"):
            tasks[column] = np.asarray(getattr(notes, column))[: len(tasks)]
        tasks["outcome"][tasks["outcome"] == Outcome.RUNNING] = Outcome.PENDING
        rows = rows_of(self._ids, errands["task"]).tolist()
        done = [self._program.errands.get(row) for row in rows]
        errands["node"] = [errand[1] if errand else 0 for errand in done]
        errands["end"] = [notes.hold_ends.get(row, np.nan) for row in rows]
        errands = errands[
            np.array([bool(e) for e in done], bool) | (errands["errand"] != Errand.PREFETCH)
        ]
        added, why = [], []
        for task, row in enumerate(notes.conversions, start=int(self._ids.max(initial=0)) + 1):
            codelet, recipe, worker, start, end = row
            added.append((task, codelet, worker, Outcome.DONE, 0, start, start, end, 0.0, recipe))
            why.append((task, Errand.CONVERSION, platform.workers[worker].node, np.nan))
        if added:
            tasks = np.concatenate([tasks, np.array(added, tables.TASK)])
        return tasks, np.concatenate([errands, np.array(why, tables.ERRAND)])

    def _estimates(self) -> Table:
        columns = tables.ESTIMATE.names or ()
        noted = np.frombuffer(self._notes.estimates).reshape(-1, len(columns))
        order, table = np.argsort(noted[:, 0], kind="stable"), np.empty(len(noted), tables.ESTIMATE)
        for index, column in enumerate(columns):
            table[column] = noted[order, index]
        table["task"] = self._ids[table["task"]]
        return table

    def _allocations(self) -> Table:
        copies = [
            (time, node, array, nbytes, self._region(array, box), evicted)
            for time, node, array, nbytes, box, evicted in self._notes.allocations
        ]
        table = np.array([*self._homes(), *copies], tables.ALLOCATION)
        return table[np.argsort(table["time"], kind="stable")]

    def _homes(self) -> list[tuple[float, int, int, int, int, bool]]:
        """An array's home takes memory from its first use until the array is given back."""
        trace, notes, data = self._trace, self._notes, self._program.data
        early = trace.allocations["array"][trace.allocations["time"] == 0].tolist()
        firsts = {key: 0.0 for key in early if not trace.arrays[key].blank}
        lasts: dict[int, int] = {}
        regions, first = np.unique(data.regions, return_index=True)
        last = len(data.regions) - 1 - np.unique(data.regions[::-1], return_index=True)[1]
        uses = zip(
            regions.tolist(), data.rows[first].tolist(), data.rows[last].tolist(), strict=True
        )
        for region, first_row, last_row in uses:
            key, area = trace.regions[region].array, data.area(region)
            lasts[key] = max(lasts.get(key, 0), last_row)
            in_place = not area.packed and bool(self._program.choices[first_row])
            if in_place or not trace.arrays[key].blank:
                firsts[key] = min(firsts.get(key, math.inf), notes.submitted[first_row])
        for index in notes.homecomings:
            key, _, _, _, start, _, _ = notes.transfers[index]
            firsts[key] = min(firsts.get(key, math.inf), start)
        rows = []
        for key, time in firsts.items():
            array = data.arrays[key]
            nbytes = math.prod(array.shape) * array.itemsize
            rows.append((time, array.home, key, nbytes, -1, False))
            if lasts.get(key) in notes.homings:
                rows.append((notes.homings[lasts[key]], array.home, key, -nbytes, -1, False))
        return [row for row in rows if row[3]]
