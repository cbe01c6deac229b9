"""What the engine has logged in a simulation, as a run like any other."""

import math
from dataclasses import replace

import numpy as np

from workbench.engine.constants import DENSE, HOST, TO_HOME, VIA_HOST, Kind, Note
from workbench.execution.log.journal import as_box, notes_in
from workbench.execution.log.pages import estimates_in
from workbench.models.descriptions import RegionInfo
from workbench.runs.simulation.program import Program
from workbench.runs.simulation.simulator import Simulator
from workbench.traces import trace as tables
from workbench.traces.graph import rows_of
from workbench.traces.subset import only_tasks
from workbench.traces.trace import Errand, Outcome, Table, Trace


def without_conversions(trace: Trace) -> Trace:
    """The engine makes its own changes of layout, so the recorded ones must go."""
    converts = trace.errands["errand"] == Errand.CONVERSION
    if not converts.any():
        return trace
    return only_tasks(trace, ~np.isin(trace.tasks["id"], trace.errands["task"][converts]))


class Prediction:
    def __init__(self, program: Program, simulator: Simulator) -> None:
        self._program, self._simulator, self._trace = program, simulator, program.trace
        self._rows = simulator.rows[program.added :]
        self._ids = np.ascontiguousarray(program.trace.tasks["id"])
        self._regions = dict(program.trace.regions)
        # By the array and the words of the box.
        self._known = {(r.array, *sum(r.box, ())): key for key, r in self._regions.items()}
        self._last_region = max(self._regions, default=0)
        self._moves: list[tuple[object, ...]] = []
        self._copies: list[tuple[object, ...]] = []
        self._conversions: list[list[int]] = []
        # When each array's home was first written to by a transfer.
        self._homecomings: dict[int, float] = {}
        self._read_journal()

    def trace(self, scheduler: str) -> Trace:
        trace, platform, homes = self._trace, self._simulator.platform, self._program.data.homes
        tasks, errands = self._tasks_and_errands()
        transfers = np.array(self._moves, tables.TRANSFER)
        within = transfers["source"] == transfers["target"]
        allocations = np.array([*self._homes(), *self._copies], tables.ALLOCATION)
        pauses, waits = self._program.pauses, trace.waits.copy()
        pauses = pauses[pauses["is_release"] == 0]
        waits["start"], waits["end"] = pauses["began"] / 1e9, pauses["ended"] / 1e9
        compilations, delays = trace.compilations.copy(), waits["end"] - trace.waits["end"]
        passed = np.searchsorted(trace.waits["end"], compilations["start"], "right")
        for column in ("start", "end"):
            compilations[column] = np.maximum(
                compilations[column] + np.append(0, delays)[passed], 0
            )
        return replace(
            trace,
            duration=max(
                self._simulator.engine.state.now / 1e9, compilations["end"].max(initial=0)
            ),
            nodes=platform.infos,
            workers=platform.workers,
            arrays={key: replace(array, home=homes[key]) for key, array in trace.arrays.items()},
            tasks=tasks,
            errands=errands,
            transfers=transfers[~within],
            packings=transfers[within],
            allocations=allocations[np.argsort(allocations["time"], kind="stable")],
            holdings=np.array(self._program.data.holdings, tables.HOLDING),
            regions=self._regions,
            estimates=self._estimates(),
            waits=waits,
            compilations=compilations,
            calibration=platform.calibration,
            scheduler=scheduler,
            predicted=True,
            earlier_tasks_end=0.0,
            pauses=(),
            attachments={},
        )

    def _region(self, array: int, box: list[int]) -> int:
        if (key := (array, *box)) not in self._known:
            self._known[key] = self._last_region = self._last_region + 1
            self._regions[self._last_region] = RegionInfo(array, as_box(box))
        return self._known[key]

    def _read_journal(self) -> None:
        allocation, transfer = int(Note.ALLOCATION), int(Note.TRANSFER)  # Members are slow to get.
        for note, it in notes_in(self._simulator.journal()):
            if note == allocation and it[2]:
                array, node, change, time, evicted = it[:5]
                self._copies.append(
                    (time / 1e9, node, array, change, self._region(array, it[5:]), evicted)
                )
            elif note == transfer:
                array, source, target, nbytes, start, end, flags = it[:7]
                rest = nbytes, start / 1e9, end / 1e9, self._region(array, it[7:])
                if flags & VIA_HOST:
                    self._moves.append((array, source, HOST, *rest))
                self._moves.append((array, HOST if flags & VIA_HOST else source, target, *rest))
                if flags & TO_HOME:
                    self._homecomings.setdefault(array, start / 1e9)
            elif note == Note.CONVERSION:
                self._conversions.append(it)

    def _tasks_and_errands(self) -> tuple[Table, Table]:
        tasks, errands, rows = self._trace.tasks.copy(), self._trace.errands.copy(), self._rows
        tasks["worker"], tasks["submitted"] = rows["worker"], rows["submitted"] / 1e9
        for column in ("start", "end"):
            tasks[column] = np.where(rows["worker"] >= 0, rows[column] / 1e9, np.nan)
        tasks["outcome"][tasks["outcome"] == Outcome.RUNNING] = Outcome.PENDING
        at = rows_of(self._ids, errands["task"])
        kinds = self._program.steps["kind"][at + self._program.added]
        errands["node"] = [self._program.errand_nodes.get(row, HOST) for row in at.tolist()]
        errands["errand"][kinds == Kind.HOLD] = Errand.HOLD
        errands["errand"][kinds == Kind.READ] = Errand.READ
        is_hold = np.isfinite(errands["end"]) & ((kinds == Kind.HOLD) | (kinds == Kind.READ))
        errands["end"] = np.where(is_hold, rows["end"][at] / 1e9, np.nan)
        errands = errands[(kinds != Kind.GATE) | (errands["errand"] != Errand.PREFETCH)]
        added, why = [], []
        for task, words in enumerate(self._conversions, start=int(self._ids.max(initial=0)) + 1):
            form, node, packs, worker, start, end = words
            converter = self._program.plans.forms[form].converters[node][not packs]
            times = start / 1e9, start / 1e9, end / 1e9
            added.append(
                (task, converter.label, worker, Outcome.DONE, 0, *times, 0, converter.launcher)
            )
            why.append((task, Errand.CONVERSION, node, np.nan))
        if added:
            tasks = np.append(tasks, np.array(added, tables.TASK))
            errands = np.append(errands, np.array(why, tables.ERRAND))
        return tasks, errands

    def _estimates(self) -> Table:
        options = self._simulator.options[: self._simulator.record.page.options.size]
        table = estimates_in(options, -self._program.added)
        table["task"] = self._ids[table["task"]]
        return table

    def _homes(self) -> list[tuple[float, int, int, int, int, bool]]:
        """An array's home takes memory from its first use until the array is given back."""
        trace, data = self._trace, self._program.data
        early = trace.allocations["array"][trace.allocations["time"] == 0].tolist()
        firsts = self._homecomings | {key: 0.0 for key in early if not trace.arrays[key].blank}
        lasts, kinds = dict[int, int](), self._program.steps["kind"][self._program.added :]
        regions, first = np.unique(data.regions, return_index=True)
        last = len(data.regions) - 1 - np.unique(data.regions[::-1], return_index=True)[1]
        rows = data.rows[first]
        uses = (
            regions,
            self._rows["submitted"][rows] / 1e9,
            kinds[rows] == Kind.KERNEL,
            data.rows[last],
        )
        for region, time, is_kernel, row in zip(*(each.tolist() for each in uses), strict=True):
            key = trace.regions[region].array
            lasts[key] = max(lasts.get(key, 0), row)
            if not trace.arrays[key].blank or (
                is_kernel and data.records[region].fits_home == DENSE
            ):
                firsts[key] = min(firsts.get(key, math.inf), time)
        found = []
        for key, time in firsts.items():
            nbytes = math.prod(trace.arrays[key].shape) * trace.arrays[key].itemsize
            found.append((time, data.homes[key], key, nbytes, -1, False))
            if key in lasts and kinds[lasts[key]] == Kind.SWEEP:
                end = self._rows["end"][lasts[key]] / 1e9
                found.append((end, data.homes[key], key, -nbytes, -1, False))
        return [row for row in found if row[3]]
