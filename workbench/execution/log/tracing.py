"""Turning what the log has noted into the tables of a run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from workbench.basics.boxes import Box
from workbench.basics.clock import now
from workbench.engine.constants import DONE
from workbench.execution.log import pages
from workbench.execution.log.notes import LoggedArray, Recording
from workbench.execution.log.recipes import Recipes
from workbench.execution.tasks.jobs import Label
from workbench.execution.ways import Ways
from workbench.models.descriptions import NodeInfo, RegionInfo, WorkerInfo
from workbench.traces import trace
from workbench.traces.trace import Table, Trace


class Tracer:
    def __init__(
        self,
        recording: Recording,
        machine: Callable[[], tuple[tuple[NodeInfo, ...], tuple[WorkerInfo, ...]]],
        labels: Sequence[Label],
        plans: Mapping[int, Ways],
    ) -> None:
        self._recording, self._plans = recording, plans
        words = np.concatenate([page.used_rows().view(np.int64) for page in recording.pages])
        rows, first = words.view(pages.ROW), recording.first_serial
        self._rows = rows[np.searchsorted(rows["serial"], first) :] if first else rows
        # After the rows, so that each of them has its label and its worker.
        self._nodes, self._workers = machine()
        self._labels = list(labels)
        self._codelets = tuple(dict.fromkeys(label.name for label in self._labels))
        self._regions: dict[int, RegionInfo] = {}
        self._region_ids: dict[tuple[int, Box], int] = {}
        self._last_region = 0

    def whole(self) -> Trace:
        recording, first = self._recording, self._recording.first_serial
        edges, accesses = pages.edges_and_accesses(recording.pages, first, len(self._rows))
        errands, hinted = self._errands()
        if len(hinted):
            accesses = pages.join(trace.ACCESS, [accesses, hinted])
            accesses = accesses[np.argsort(accesses["task"], kind="stable")]
        accesses = self._described(accesses)
        outline, arrays = self._trace(), {a.id: a for a in recording.arrays}
        recipes = Recipes(self._labels, self._codelets, self._nodes)
        outline.tasks["recipe"] = recipes.of_rows(self._rows, self._plans)
        marks = self._noted("marks")
        iterations = [(task, number) for task, (_, number) in marks if number is not None]
        holdings = [
            (self._region(arrays[array], box), node, self._region(arrays[array], copy))
            for array, box, node, copy in recording.holdings
            if array in arrays
        ]
        waits = [
            (self._seconds(start), self._seconds(end), serial - first + 1, task, pending)
            for start, end, serial, task, pending in recording.waits
            if task < 0 or task >= first
        ]
        compilations = [
            (self._seconds(start), self._seconds(end), self._codelets.index(name))
            for start, end, name in recording.compilations
            if name in self._codelets
        ]
        return replace(
            outline,
            edges=edges,
            accesses=accesses,
            errands=errands,
            earlier_tasks_end=min(self._earlier_tasks_end(), outline.duration),
            tags={task: tag for task, (tag, _) in marks if tag is not None},
            iterations=np.array(iterations, trace.ITERATION),
            estimates=pages.estimate_table(recording.pages, first, len(self._rows)),
            packings=self._transfers(within_a_node=True),
            holdings=np.array(holdings, trace.HOLDING),
            waits=np.array(waits, trace.WAIT),
            compilations=np.array(compilations, trace.COMPILATION),
            recipes=tuple(recipes.infos),
            forms=tuple(recipes.forms),
            variants=tuple(recipes.variants),
        )

    def _trace(self) -> Trace:
        recording = self._recording
        codelet_of_label = [self._codelets.index(label.name) for label in self._labels]
        arrays = dict.fromkeys([*recording.arrays, *(moved[0] for moved in recording.transfers)])
        allocations = [
            (self._seconds(time), node, array.id, nbytes, self._region(array, box), evicted)
            for time, node, array, nbytes, box, evicted in sorted(
                recording.allocations, key=itemgetter(0)
            )
        ]
        return Trace(
            nodes=self._nodes,
            workers=self._workers,
            codelets=self._codelets,
            arrays={
                array.id: replace(array.info, blank=False)
                if array.info.blank and array in recording.filled
                else array.info
                for array in arrays
            },
            regions=self._regions,
            tasks=pages.task_table(self._rows, recording.began, codelet_of_label),
            transfers=self._transfers(within_a_node=False),
            allocations=np.array(allocations, trace.ALLOCATION),
            duration=self._seconds(now()),
        )

    def _earlier_tasks_end(self) -> float:
        last, first = 0, self._recording.first_serial
        for rows in (page.used_rows() for page in self._recording.earlier):
            rows = rows[(rows["serial"] < first) & (rows["label"] >= 0) & (rows["worker"] >= 0)]
            last = max(last, np.where(rows["status"] < DONE, now(), rows["end"]).max(initial=0))
        return self._seconds(int(last))

    def _seconds(self, nanoseconds: int) -> float:
        return max(nanoseconds - self._recording.began, 0) * 1e-9

    def _noted(self, what: str) -> list[tuple[int, Any]]:
        """Return the serial number and the note of each row that has one in a page's `what`."""
        first = self._recording.first_serial
        return [
            (serial, note)
            for page in self._recording.pages
            for index, note in sorted(getattr(page, what).copy().items())
            if first <= (serial := page.first_serial() + index) < first + len(self._rows)
        ]

    def _errands(self) -> tuple[Table, Table]:
        """Return the errands, and the accesses of the hints, which the engine does not note."""
        noted, ends = self._noted("errands"), dict(self._noted("hold_ends"))
        errands = [
            (task, errand, node, self._seconds(ends[task]) if task in ends else np.nan)
            for task, (errand, node, _) in noted
        ]
        hinted = [(task, *access) for task, (_, _, access) in noted if access]
        return np.array(errands, trace.ERRAND), np.array(hinted, trace.ACCESS)

    def _described(self, accesses: Table) -> Table:
        """Describe their regions. Outside a recording, those of arrays that are gone are lost."""
        used = set(np.unique(accesses["region"]).tolist())
        for array in self._recording.arrays:
            for region, box in dict(array.boxes).items():
                if region in used:
                    self._regions[region] = RegionInfo(array.id, box, array.is_packed(box))
                    self._region_ids[array.id, box] = region
        self._last_region = max(used, default=0)
        if len(self._regions) == len(used):
            return accesses
        return accesses[np.isin(accesses["region"], list(self._regions))]

    def _region(self, array: LoggedArray, box: Box | None) -> int:
        if box is None:
            return -1
        if (array.id, box) not in self._region_ids:
            self._last_region += 1
            self._region_ids[array.id, box] = self._last_region
            self._regions[self._last_region] = RegionInfo(array.id, box, array.is_packed(box))
        return self._region_ids[array.id, box]

    def _transfers(self, *, within_a_node: bool) -> Table:
        rows = [
            (
                *(array.id, source, target, nbytes, self._seconds(start), self._seconds(end)),
                self._region(array, box),
            )
            for array, source, target, nbytes, start, end, box in self._recording.transfers
            if (source == target) == within_a_node
        ]
        return np.array(rows, trace.TRANSFER)
