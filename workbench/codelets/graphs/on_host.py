"""Launching a group of compiled calls on the CPU workers.

Tiny calls are a bundle, which one worker runs from first to last, since handing one to another
worker would cost more than running it. Larger ones are spread: they become ordinary tasks, admitted
in bulk. The time that an earlier launch took says which they are.
"""

import ctypes

from workbench.codelets.graphs.bundles import Requests, job_maker, request
from workbench.codelets.graphs.groups import Group
from workbench.engine import records
from workbench.engine.constants import DONE, PAGE_FULL
from workbench.engine.language.primitives import WORD
from workbench.execution import blas
from workbench.execution.log.pages import Page, Span
from workbench.execution.tasks.submission import Refusal

# The workers get through one task in about this time, however many they are.
_TASK_NS = 2200
# Beside a call this long that cost is small, and other tasks should not wait for a whole bundle.
_LONG_NS = 20_000
# A task costs this many times as much if its tiles must be packed.
_PACKED = 4
# Bundles are timed about once in so many calls.
_CALLS_PER_TIMING = 4096


class OnHost:
    # Until a launch has been timed. Spreading tiny calls once loses less than bundling long ones.
    _is_tiny = False

    def __init__(self, group: Group) -> None:
        executor = self._executor = group.executor
        self.calls = group.calls
        self._may_call_blas = any(call.recipe.plan.may_call_blas for call in group.calls)
        has_halos = len(group.steps) > len(group.calls)
        self._steps = Requests(group.steps, group)
        self._alone = Requests(group.calls, group) if has_halos else self._steps
        self._batch = records.Batch.new(requests=self._alone.address, count=len(group.calls))
        self._make_job, self._worker = job_maker(group), group.calls[0].worker
        # The bundle's request, and the page that it was made for.
        self._packed = b""
        self._page: Page | None = None

        is_serial = self._worker or executor.cpus == 1 or group.width == 1
        longest = (_LONG_NS if is_serial else _TASK_NS) * (_PACKED if has_halos else 1)
        self._longest_ns = len(group.calls) * longest
        self._untimed_launches = 0
        # The rows of the launch that is being timed, and the nanoseconds of the one timed before.
        self._timed: list[Span] = []
        self._last_ns = float("inf")

    def launch(self, spans: list[Span], named: object) -> None:
        first = len(spans)
        if self._timed:
            self._read_timing()
        if self._may_call_blas:
            blas.limit.impose(self._executor.engine)
        if not (self._is_tiny and self._submit_bundle(spans)):
            self._spread(spans)
        if self._may_call_blas:  # An idle runtime may have lifted it in between.
            blas.limit.impose(self._executor.engine)
        if self._untimed_launches:
            self._untimed_launches -= 1
        elif not self._timed and len(self.calls) > 1:
            self._timed = spans[first:]

    def _read_timing(self) -> None:
        page, first, count = self._timed[-1]
        if page.rows["status"][first + count - 1] < DONE:
            return
        timed = [page.rows[first : first + count] for page, first, count in self._timed]
        if any(rows["status"].min() < DONE for rows in timed):
            return
        self._timed = []
        if not any(rows["cause"].any() for rows in timed):
            nanoseconds = sum(int((rows["end"] - rows["start"]).sum()) for rows in timed)
            # A worker may have lost its core once, but hardly twice running.
            self._is_tiny = min(nanoseconds, self._last_ns) < self._longest_ns
            self._last_ns = nanoseconds
            if nanoseconds < self._longest_ns:
                self._untimed_launches = _CALLS_PER_TIMING // len(self.calls)

    def _submit_bundle(self, spans: list[Span]) -> bool:
        executor = self._executor
        if executor.waiting.may_be_blocked:
            return False
        page = executor.log.page
        if page is not self._page:
            self._pack_for(page)
        index = executor.engine.submit(self._packed)
        if index < 0:  # The page is full, or its data must come back from a device, for instance.
            job, scalars = self._make_job(), self._steps.scalars
            try:
                page, index = executor.submitter.submit(job, 0, scalars, worker=self._worker)
            except Refusal:  # Tasks are watched, or it reads what only its own calls will write.
                return False
            page.kept.add(self._steps)
        spans.append((page, index, 1))
        return True

    def _pack_for(self, page: Page) -> None:
        job, scalars = self._make_job(), self._steps.scalars
        pairs = zip(job.regions, job.modes, strict=True)
        accesses = [word for r, mode in pairs for word in (r.record.address, mode | job.bundled[r])]
        made = request(accesses, scalars, label=job.label, priority=job.priority, page=page.record)
        made.engine, made.plan = self._executor.engine.state, job.ways.record
        made.worker = records.Worker(self._worker)
        size = records.Request.BYTES + len(accesses) * WORD + len(scalars)
        page.kept.add(self._steps)
        self._packed, self._page = ctypes.string_at(made.address, size), page

    def _spread(self, spans: list[Span]) -> None:
        executor, batch, at = self._executor, self._batch, 0
        while at < len(self.calls):
            page = executor.log.page
            batch.page = page.record
            if count := executor.engine.submit_batch(batch, at):
                spans.append((page, batch.first_row, count))
                at += count
            elif batch.refusal == PAGE_FULL:
                executor.submitter.turn_page(page, may_wait=True)
            else:
                self.calls[at].launch(spans, {})
                at += 1
