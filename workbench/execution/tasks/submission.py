"""Handing requests to the engine."""

import contextlib
import functools
import itertools
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from workbench.basics.boxes import Box, overlap, volume
from workbench.basics.clock import now
from workbench.basics.interrupts import uninterrupted
from workbench.data.store import Region, Store
from workbench.engine import records
from workbench.engine.constants import (
    DONE,
    HOST,
    JOIN_COMMUTERS,
    JOIN_READERS,
    MERGING,
    MIXED_MODES,
    NEEDS_DISPERSE,
    NEEDS_GATHER,
    NEEDS_JOB,
    NEEDS_MERGE,
    OUTDATED,
    PAGE_FULL,
    REFUSALS,
    Kind,
)
from workbench.engine.language.primitives import WORD
from workbench.execution.engines import Engine
from workbench.execution.log.log import Log
from workbench.execution.log.pages import Page
from workbench.execution.tasks.jobs import Job
from workbench.execution.tasks.waiting import Waiting
from workbench.execution.threads import this_thread
from workbench.execution.ways import Plans
from workbench.models.nodes import Converter
from workbench.modes import Mode
from workbench.traces.trace import Errand

# The submitter is held back at this many pending tasks, so that memory stays bounded, unless none
# ends for a while: they may be waiting for something that the submitter has yet to do.
_MOST_PENDING = 2**17
_PATIENCE_SECONDS = 0.25
# The same patience for a sweep, when pieces are to be joined after it.
_SWEEP_SECONDS, _SWEEP_BYTES_PER_SECOND = 1.0, 5e8


class Refusal(Exception):
    """The engine refused a request, because of the access at this index."""

    def __init__(self, code: int, access: int) -> None:
        self.code, self.access = code, access


class OpenReduction(Protocol):
    def merge(self, position: int) -> None: ...


@functools.cache
def request_format(accesses: int) -> str:
    """Return the `struct` format of a request up to its scalars."""
    header = "".join("d" if name == "flops" else "q" for name in records.Request.FIELDS)
    return f"={header}{2 * accesses}q"


class Submitter:
    def __init__(self, engine: Engine, plans: Plans, log: Log, waiting: Waiting) -> None:
        self._engine, self._log, self._waiting = engine, log, waiting
        self.jobs: dict[int, Job] = {}
        # The reductions whose private copies have yet to be merged, and the lock for them.
        self.reductions: dict[Store, dict[Box, OpenReduction]] = {}
        self.shares: dict[object, dict[int, tuple[int, int]]] = {}
        self.reducing = threading.RLock()
        self._merger = 0
        # The threads that are inside `one_statement`.
        self._statements: set[int] = set()
        self.tokens, self._plans = itertools.count(1), plans
        self._ways_on = functools.cache(lambda node: plans.get({node: None}))

    def errand(
        self, kind: Kind, region: Region | None, mode: Mode = Mode.R, node: int = HOST
    ) -> Job:
        """Return a job that runs no kernel."""
        return Job([region] if region else [], [mode] if region else [], self._ways_on(node), kind)

    def name(self, job: Job) -> int:
        """Give `job` the token by which the engine will refer to it, once it is submitted."""
        job.token = next(self.tokens)
        return job.token

    def _keep(self, job: Job) -> None:
        for each in (job, *job.rivals):
            self.jobs[each.token or self.name(each)] = each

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
        for region in job.regions:
            is_due = region.store.needs_sweep and job.kind <= Kind.READ and not self._merger
            if is_due and not this_thread.is_ours:  # The coordinator must not wait.
                self._sweep(region.store, job.kind)
        try:
            return self._submit(job, entry, scalars, after, flops, worker, results)
        except BaseException:
            # Nobody else would drop a job that the engine has not taken, or the data that it holds.
            if not results or results[-1] < 0:
                for each in (job, *job.rivals):
                    self.jobs.pop(each.token, None)
            raise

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
        engine, is_kernel = self._engine, job.kind == Kind.KERNEL
        if job.token or (job.needs_python if is_kernel else job.regions):
            self._keep(job)  # An errand's region may have no other owner.
        tail = scalars + struct.pack(f"{len(after)}q", *after) if after else scalars
        merging = MERGING if self._merger and self._merger == threading.get_ident() else 0
        while True:
            page = self._log.page
            accesses: list[int] = []
            for region, mode in zip(job.regions, job.modes, strict=True):
                accesses += (region.record.address, mode | merging | job.bundled.get(region, 0))
            head = struct.pack(
                request_format(len(job.regions)),
                engine.state.address, job.kind, entry, job.label, job.token, job.in_python,
                len(job.regions), len(scalars) // WORD, len(after), worker,
                job.ways.address, job.priority, flops, page.address,
                *accesses,
            )  # fmt: skip
            # Ctrl-C could come between a plain call and the assignment of its result.
            results += map(engine.submit, [head + tail])
            result = results[-1]
            if result >= 0:
                if self._log.recordings:
                    _note(job, page, result)
                return page, result
            if result == PAGE_FULL:
                self.turn_page(page, may_wait=job.kind == Kind.KERNEL)
                continue
            access, code = divmod(-result, REFUSALS)
            if not self._remedy(job, -code, access):
                raise Refusal(-code, access)

    @contextlib.contextmanager
    def one_statement(self) -> Iterator[int]:
        """Give the block's tasks one position, since the program has no state between them."""
        state, is_outermost = self._engine.state, threading.get_ident() not in self._statements
        try:
            self._statements.add(threading.get_ident())
            state.statement = position = state.statement or state.serial + 1
            yield position
        finally:
            if is_outermost:
                self.end_statement()

    def end_statement(self) -> None:
        self._statements.discard(threading.get_ident())
        if not self._statements:
            self._engine.state.statement = 0

    def funnel(self, region: Region) -> None:
        with contextlib.suppress(Refusal):  # The array has been given back.
            self.submit(self.errand(Kind.FUNNEL, region))

    def _sweep(self, store: Store, before: Kind) -> None:
        # A sweep follows all use of the array. That may wait for `acquire` or a missing tag, and a
        # read should wait for its own data alone.
        is_risky = before != Kind.KERNEL or self._waiting.may_be_blocked
        if is_risky and self._engine.is_in_use(store.root):
            return
        job, rows = self.errand(Kind.SWEEP, store.whole(), Mode.RW), []

        def submit(unused: list[Region]) -> int:
            job.swept = unused
            with contextlib.suppress(Refusal):  # It is being reduced, or has been given back.
                page, index = self.submit(job)
                rows.append(page.rows[index])
                return page.first_serial() + index
            return 0

        def left() -> int:
            return 0 if rows[0]["status"] == DONE else self._engine.state.pending

        patience = _SWEEP_SECONDS + store.nbytes / _SWEEP_BYTES_PER_SECOND
        store.sweep(submit, lambda: self._waiting.hold_back(left, patience))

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
        if refusal == NEEDS_JOB:
            self._keep(job)
        elif refusal == OUTDATED:
            job.regions[access].store.renew(job.regions[access])
        elif refusal in (JOIN_READERS, JOIN_COMMUTERS):
            mode = Mode.Commute if refusal == JOIN_READERS else Mode.R
            self.submit(self.errand(Kind.JOIN, job.regions[access], mode))
        elif refusal in (NEEDS_GATHER, NEEDS_DISPERSE):
            kind = Kind.GATHER if refusal == NEEDS_GATHER else Kind.DISPERSE
            self.submit(self.errand(kind, job.regions[access]))
        elif refusal == NEEDS_MERGE and job.kind != Kind.SWEEP:
            self.merge_reductions(job.regions[access].store, job.regions[access].area.box)
        elif refusal == MIXED_MODES:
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
        with uninterrupted(), self.one_statement() as position:
            try:
                self._merger = threading.get_ident()
                self.reductions[store].pop(box).merge(position)
            finally:
                # Until now, other threads that want the result are refused, and wait for the lock.
                self._merger = 0
                store.set_piece_field(box, "reducing", 0)

    def fill_blanks(self, store: Store, box: Box, fill: Callable[[Box], None]) -> None:
        """Have `fill` submit a task for each unfilled part of `box`.

        Other threads' tasks there wait as they do for a merge, or a fill could overwrite them.
        """
        with self.reducing:
            blanks = store.unfilled_in(box)
            try:
                self._merger = threading.get_ident()
                for blank in blanks:
                    store.set_piece_field(blank, "reducing", 1)
                for blank in store.unfilled_in(box):  # Another thread may have come first.
                    fill(blank)
            finally:
                with uninterrupted():
                    self._merger = 0
                    for blank in blanks:
                        store.set_piece_field(blank, "reducing", 0)

    def note_conversion(
        self, converter: Converter, node: int, worker: int, start: int, end: int
    ) -> None:
        """Give a row to a change of layout, so that it shows as a task."""
        job = self.errand(Kind.GATHER, None)
        job.label, job.ways = converter.label, self._plans.get({node: converter.work})
        with contextlib.suppress(Refusal):
            page, index = self.submit(job)
            row = records.Row(page.row_address(index))
            row.submitted, row.start, row.end, row.worker = start, start, end, worker
            page.errands[index] = (Errand.CONVERSION, node, None)


def _note(job: Job, page: Page, index: int) -> None:
    if Kind.KERNEL < job.kind < Kind.JOIN:
        is_homing = job.kind in (Kind.SWEEP, Kind.RELEASE)
        errand = Errand.HOMING if is_homing else Errand[job.kind.name]
        access = (job.regions[0].record.id, job.modes[0]) if job.kind >= Kind.PREFETCH else None
        page.errands[index] = (errand, min(job.ways.works), access)
