"""The bounded log. The engine writes its pages, and everything else reads them."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.boxes import Box
from workbench.clock import now
from workbench.core.model import Launch
from workbench.data.store import Region, Store
from workbench.dispatch.jobs import Job, Label
from workbench.dispatch.pages import ROW, Page, estimate_table, join, read_notes, task_table
from workbench.engine import records
from workbench.engine.binding import Engine
from workbench.runs import trace
from workbench.runs.descriptions import ArrayInfo, NodeInfo, RegionInfo, WorkerInfo
from workbench.runs.trace import Trace

_PAGES_KEPT = 6
_TRANSFERS_KEPT = 20_000


@dataclass(frozen=True, eq=False)
class _Array:
    id: int
    info: ArrayInfo
    boxes: dict[int, Box]


_Transfer = tuple[_Array, int, int, int, int, int]
_Allocation = tuple[int, int, _Array, int]


@dataclass(eq=False)
class Recording:
    """All that the log has seen since some moment. It is not bounded."""

    began: int
    first_serial: int
    pages: list[Page]
    arrays: list[_Array]
    allocations: list[_Allocation]
    transfers: list[_Transfer] = field(default_factory=list)


class Log:
    def __init__(
        self, engine: Engine, nodes: Sequence[NodeInfo], workers: Sequence[WorkerInfo]
    ) -> None:
        self.nodes, self.workers = tuple(nodes), tuple(workers)
        self.labels: list[Label] = []
        self.transfer_count = self.bytes_transferred = self.evictions = self.disk_peak = 0
        self._engine = engine
        self._began = now()
        self._lock = threading.RLock()
        self._changes = 0
        self._arrays: dict[int, _Array] = {}
        self._contents: Counter[tuple[int, _Array]] = Counter()
        self._transfers: deque[_Transfer] = deque(maxlen=_TRANSFERS_KEPT)
        self._recordings: list[Recording] = []
        self.page = Page()
        self._pages = [self.page]
        engine.turn_page(self.page.address)

    def add_label(self, label: Label) -> int:
        with self._lock:
            self.labels.append(label)
            return len(self.labels) - 1

    def turn_page(self, full: Page) -> None:
        with self._lock:
            if self.page is full:
                page = Page(self._engine.state.notes_needed)
                older, recent = self._pages[:-_PAGES_KEPT], self._pages[-_PAGES_KEPT:]
                self._pages = [*(old for old in older if old.record.unfinished), *recent, page]
                for recording in self._recordings:
                    recording.pages.append(page)
                self.page = page
            self._engine.turn_page(self.page.address)

    def note_registration(self, store: Store) -> None:
        with self._lock:
            array = _Array(
                store.id, ArrayInfo(store.name, store.shape, str(store.dtype)), store.boxes
            )
            self._arrays[store.id] = array
            for recording in self._recordings:
                recording.arrays.append(array)

    def note_sweep(self, store: Store, regions: Sequence[Region]) -> None:
        with self._lock:
            for region in () if self._recordings else regions:
                store.boxes.pop(region.record.id, None)

    def note_release(self, array_id: int) -> None:
        with self._lock:
            for node in range(len(self.nodes)):
                self.note_contents(node, array_id, 0)
            del self._arrays[array_id]

    def note_contents(self, node: int, array_id: int, nbytes: int) -> None:
        with self._lock:
            held = self._contents[node, self._arrays[array_id]]
            self.note_allocation(node, array_id, nbytes - held)

    def note_placement(self, job: Job, launch: Launch) -> None:
        serial, placement = job.serial(), launch.placement
        self.find(serial)[0].placements[serial] = (launch.node, placement.reason, placement.options)

    def find(self, serial: int) -> tuple[Page, int]:
        """Return the page and index of a task that is pending, or has only just ended."""
        for page in reversed(self._pages):
            if 0 < (first := page.first_serial()) <= serial:
                return page, serial - first
        raise KeyError(serial)

    def note_allocation(self, node: int, array_id: int, nbytes: int) -> None:
        with self._lock:
            array = self._arrays.get(array_id)
            if array is None:  # It has been given back, and is the user's again.
                return
            self._changes += 1
            self._contents[node, array] += nbytes
            if not self._contents[node, array]:
                del self._contents[node, array]
            for recording in self._recordings if nbytes else ():
                recording.allocations.append((now(), node, array, nbytes))

    def note_transfer(
        self, array_id: int, source: int, target: int, nbytes: int, start: int, end: int
    ) -> None:
        with self._lock:
            transfer = (self._arrays[array_id], source, target, nbytes, start, end)
            self._changes += 1
            self.transfer_count += 1
            self.bytes_transferred += nbytes
            self._transfers.append(transfer)
            for recording in self._recordings:
                recording.transfers.append(transfer)

    def used(self) -> list[int]:
        """Return the bytes in use on each node."""
        used = [0] * len(self.nodes)
        with self._lock:
            for (node, _), nbytes in self._contents.items():
                used[node] += nbytes
        return used

    def has_pending(self, *, up_to: int) -> bool:
        """Say whether any task with a serial number up to this one has yet to end."""
        pages = (page.used_rows() for page in self._pages if page.record.unfinished)
        return any(
            ((rows["status"] < records.DONE) & (rows["serial"] <= up_to)).any() for rows in pages
        )

    def version(self) -> Hashable:
        """Return a value that changes whenever something happens."""
        return (self._began, self._engine.state.changes, self._changes)

    def recent(self) -> Trace:
        """Return the tasks that the log still holds, and what is on each node now."""
        with self._lock:
            recording = self._snapshot(self._began, list(self._pages), first_serial=0)
            recording.transfers = list(self._transfers)
        return self._trace(recording, with_notes=False)

    def start_recording(self) -> Recording:
        with self._lock:
            recording = self._snapshot(now(), [self.page], self._engine.state.serial + 1)
            self._recordings.append(recording)
            return recording

    def end_recording(self, recording: Recording) -> Trace:
        with self._lock:
            self._recordings.remove(recording)
        return self._trace(recording, with_notes=True)

    def _snapshot(self, began: int, pages: list[Page], first_serial: int) -> Recording:
        contents = [(began, node, array, n) for (node, array), n in self._contents.items()]
        return Recording(began, first_serial, pages, list(self._arrays.values()), contents)

    def _trace(self, recording: Recording, *, with_notes: bool) -> Trace:
        def seconds(nanoseconds: Any) -> Any:
            return (nanoseconds - recording.began) * 1e-9

        first = recording.first_serial
        notes = [read_notes(page) for page in recording.pages] if with_notes else []
        rows = np.concatenate([page.used_rows().view(np.int64) for page in recording.pages]).view(
            ROW
        )
        rows = rows[rows["serial"] >= first] if first else rows
        labels = [label.name for label in self.labels]
        codelets = list(dict.fromkeys(labels))
        edges = join(trace.EDGE, [edges for edges, _ in notes])
        accesses = join(trace.ACCESS, [accesses for _, accesses in notes])
        accesses = accesses[accesses["task"] >= first]
        used = set(np.unique(accesses["region"]).tolist())
        arrays = [*recording.arrays, *(transfer[0] for transfer in recording.transfers)]
        marks = {
            int(page.rows["serial"][index]): mark
            for page in (recording.pages if with_notes else ())
            for index, mark in page.marks.copy().items()
            if page.rows["serial"][index] >= first
        }
        iterations = [(task, number) for task, (_, number) in marks.items() if number is not None]
        return Trace(
            tags={task: tag for task, (tag, _) in marks.items() if tag is not None},
            iterations=np.array(iterations, trace.ITERATION),
            estimates=estimate_table(
                recording.pages if with_notes else (), [node.name for node in self.nodes], first
            ),
            nodes=self.nodes,
            workers=self.workers,
            codelets=tuple(codelets),
            arrays={array.id: array.info for array in arrays},
            regions={
                region: RegionInfo(array.id, box)
                for array in (recording.arrays if with_notes else ())
                for region, box in list(array.boxes.items())
                if region in used
            },
            tasks=task_table(rows, recording.began, [codelets.index(name) for name in labels]),
            edges=edges[edges["before"] >= first],
            accesses=accesses,
            transfers=np.array(
                [
                    (
                        array.id,
                        source,
                        target,
                        nbytes,
                        max(seconds(start), 0),
                        max(seconds(end), 0),
                        -1,
                    )
                    for array, source, target, nbytes, start, end in recording.transfers
                ],
                trace.TRANSFER,
            ),
            allocations=np.array(
                [
                    (seconds(time), node, array.id, n, -1, False)
                    for time, node, array, n in recording.allocations
                ],
                trace.ALLOCATION,
            ),
            duration=seconds(now()),
        )
