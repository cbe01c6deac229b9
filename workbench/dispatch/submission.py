"""Handing requests to the engine."""

import contextlib
import functools
import itertools
import struct
import threading
from collections.abc import Sequence
from typing import Protocol

from workbench.boxes import Box, overlap, volume
from workbench.clock import now
from workbench.core.model import HOST, Converter
from workbench.data.store import Store
from workbench.dispatch.jobs import Job
from workbench.dispatch.log import Log
from workbench.dispatch.pages import Page
from workbench.dispatch.threads import this_thread
from workbench.dispatch.waiting import Waiting
from workbench.engine import records
from workbench.engine.binding import Engine
from workbench.interrupts import uninterrupted
from workbench.modes import Mode
from workbench.runs.trace import Errand

# The submitter is held back at this many pending tasks, so that memory stays bounded, unless none
# ends for a while: they may be waiting for something that the submitter has yet to do.
_MOST_PENDING = 2**17
_PATIENCE_SECONDS = 0.25


class Refusal(Exception):
    """The engine refused a request, because of the access at this index."""

    def __init__(self, code: int, access: int) -> None:
        self.code, self.access = code, access


class OpenReduction(Protocol):
    def merge(self) -> None: ...


@functools.cache
def request_format(accesses: int) -> str:
    """Return the `struct` format of a request up to its scalars."""
    header = "".join("d" if name == "flops" else "q" for name in records.Request.FIELDS)
    return f"={header}{2 * accesses}q"


class Submitter:
    def __init__(self, engine: Engine, log: Log, waiting: Waiting) -> None:
        self._engine, self._log, self._waiting = engine, log, waiting
        self.jobs: dict[int, Job] = {}
        # The reductions whose private copies have yet to be merged, and the lock for them.
        self.reductions: dict[Store, dict[Box, OpenReduction]] = {}
        self.reducing = threading.RLock()
        self._merger = 0
        # The boxes of registered arrays that jobs have written, each with the latest one's token.
        self.written: dict[Store, dict[Box, int]] = {}
        self._noting = threading.RLock()
        self._tokens = itertools.count(1)

    def name(self, job: Job) -> int:
        """Give `job` the token by which the engine will refer to it, once it is submitted."""
        job.token = next(self._tokens)
        return job.token

    def _keep(self, job: Job) -> None:
        self.jobs[job.token or self.name(job)] = job

    def submit(
        self,
        job: Job,
        entry: int = 0,
        scalars: bytes = b"",
        after: Sequence[int] = (),
        flops: float = 0.0,
        worker: int = 0,
    ) -> tuple[Page, int]:
        """Return the page and index of the new task's row, or raise `Refusal`.

        The other arguments are for kernels, and are those of `records.Request`.
        """
        results: list[int] = []
        try:
            return self._submit(job, entry, scalars, after, flops, worker, results)
        except BaseException:
            # Nobody else would drop a job that the engine has not taken, or the data that it holds.
            if not results or results[-1] < 0:
                self.jobs.pop(job.token, None)
            raise
        finally:
            if job.token and job.kind <= records.HOLD:
                self._note_written(job)

    def _note_written(self, job: Job) -> None:
        for region, mode in zip(job.regions, job.modes, strict=True):
            if mode.writes and (store := region.store).lent is not None:
                with self._noting:
                    self.written.setdefault(store, {})[region.area.box] = job.token
                if store.root.given_back:  # It may have been forgotten already.
                    self.written.pop(store, None)

    def settle_written(self, store: Store, boxes: dict[Box, int]) -> None:
        """Forget the writes to `store`, unless another thread has added to them."""
        with self._noting:
            if self.written.get(store) == boxes:
                self.written.pop(store, None)

    def _submit(
        self,
        job: Job,
        entry: int,
        scalars: bytes,
        after: Sequence[int],
        flops: float,
        worker: int,
        results: list[int],
    ) -> tuple[Page, int]:
        engine = self._engine
        host_only = HOST in job.choices and not job.launchers and job.kind != records.HINT
        if job.token or (not ((entry or job.bundled) and host_only) and job.kind < records.JOIN):
            self._keep(job)
        tail = scalars + struct.pack(f"{len(after)}q", *after) if after else scalars
        merging = records.MERGING if self._merger and self._merger == threading.get_ident() else 0
        template = job.template.address if job.template else 0
        while True:
            page = self._log.page
            accesses: list[int] = []
            for region, mode in zip(job.regions, job.modes, strict=True):
                accesses += (region.record.address, mode | merging | job.bundled)
            head = struct.pack(
                request_format(len(job.regions)),
                engine.state.address, job.kind, entry, job.label, host_only, job.token,
                len(job.regions), len(scalars) // records.WORD, len(after), template,
                job.priority, flops, worker, page.address,
                *accesses,
            )  # fmt: skip
            # Ctrl-C could come between a plain call and the assignment of its result.
            results += map(engine.submit, [head + tail])
            result = results[-1]
            if result >= 0:
                if self._log.recordings:
                    _note(job, page, result)
                return page, result
            if result == records.PAGE_FULL:
                self.turn_page(page, may_wait=job.kind == records.KERNEL)
                continue
            access, code = divmod(-result, records.REFUSALS)
            if not self._remedy(job, -code, access):
                raise Refusal(-code, access)

    def turn_page(self, full: Page, *, may_wait: bool) -> None:
        if may_wait and self._engine.state.pending > _MOST_PENDING:
            self._throttle()
        self._log.turn_page(full)

    def _throttle(self) -> None:
        if not this_thread.is_ours:
            began = now()
            self._waiting.for_level(_MOST_PENDING, _PATIENCE_SECONDS)
            self._log.note_wait(began, pending=_MOST_PENDING)

    def _remedy(self, job: Job, refusal: int, access: int) -> bool:
        """Do what the engine asks for before it takes `job`, and say whether there is any such."""
        if refusal == records.NEEDS_DISPATCHER:
            self._keep(job)
        elif refusal in (records.JOIN_READERS, records.JOIN_COMMUTERS):
            mode = Mode.Commute if refusal == records.JOIN_READERS else Mode.R
            self.submit(Job([job.regions[access]], [mode], {}, records.JOIN))
        elif refusal == records.NEEDS_MERGE and job.kind != records.SWEEP:
            self.merge_reductions(job.regions[access].store, job.regions[access].area.box)
        elif refusal == records.MIXED_MODES:
            # Data that is also given with another mode is used in program order.
            job.modes = [Mode.RW if mode is Mode.Commute else mode for mode in job.modes]
        else:
            if not all(region.store.given_back.is_set for region in job.regions):
                self._waiting.refuse_if_inherited()
            return False
        return True

    def merge_reductions(self, store: Store | None = None, box: Box = ()) -> None:
        """Submit the merges of the open reductions that overlap `box` of `store`, or of all."""
        with self.reducing:
            for each in list(self.reductions) if store is None else [store]:
                found = self.reductions.get(each, {})
                # Open reductions do not overlap each other, so an exact match is the only one.
                for other in [box] if store and volume(box) and box in found else list(found):
                    if store is None or overlap(box, other) or not volume(other):
                        self._merge(each, other)
                if not found:
                    self.reductions.pop(each, None)

    def _merge(self, store: Store, box: Box) -> None:
        with uninterrupted():
            try:
                self._merger = threading.get_ident()
                self.reductions[store].pop(box).merge()
            finally:
                # Until now, other threads that want the result are refused, and wait for the lock.
                self._merger = 0
                store.set_piece_field(box, "reducing", 0)

    def note_conversion(
        self, converter: Converter, node: int, worker: records.Worker, start: int, end: int
    ) -> None:
        """Give a row to a change of layout, so that it shows as a task."""
        job = Job([], [], {}, label=converter.label)
        with contextlib.suppress(Refusal):
            page, index = self.submit(job)
            del self.jobs[job.token]
            page.rows["submitted"][index] = start
            page.jobs[index] = (job.label, {node: converter.work}, None)
            page.errands[index] = (Errand.CONVERSION, node, None)
            self._engine.settle(int(page.rows["task"][index]), worker.address, start, end, 0, 0)


def _note(job: Job, page: Page, index: int) -> None:
    if not job.choices or job.bundled:
        return
    if job.kind == records.KERNEL:
        page.jobs[index] = (job.label, job.choices, job.forms)
    else:
        access = (job.regions[0].record.id, job.modes[0]) if job.kind == records.HINT else None
        page.errands[index] = (Errand[job.purpose.name], min(job.choices), access)
