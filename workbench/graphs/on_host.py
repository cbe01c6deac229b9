"""Launching a group of compiled calls on the CPU workers.

Tiny calls are a bundle, which one worker runs from first to last, since handing one to another
worker would cost more than running it. Larger ones are spread: they become ordinary tasks, admitted
in bulk. The time that an earlier launch took says which they are.
"""

from typing import cast

import numpy as np

from workbench.core.model import HOST
from workbench.dispatch import blas
from workbench.dispatch.executor import Executor
from workbench.dispatch.pages import Page
from workbench.dispatch.submission import Refusal
from workbench.engine import records
from workbench.graphs.bundles import Requests, job_maker, request
from workbench.graphs.calls import Span
from workbench.graphs.groups import Group

# About what a task costs the workers. Spreading must save each call this much.
_TASK_NS = 800
# Beside a call this long that cost is small, and other tasks should not wait for a whole bundle.
_LONG_NS = 20_000
# Bundles are timed about once in so many calls.
_CALLS_PER_TIMING = 4096


class OnHost:
    # Until a launch has been timed. Spreading tiny calls once loses less than bundling long ones.
    _is_tiny = False

    def __init__(self, executor: Executor, group: Group) -> None:
        self._executor, self._calls = executor, group.calls
        self._requests = requests = Requests(group.calls, HOST)
        self._each = records.Batch.new(requests=requests.address, count=len(group.calls))
        self._may_call_blas = any(call.recipe.plan.may_call_blas for call in group.calls)

        self._make_job, self._worker = job_maker(executor, group), group.calls[0].recipe.plan.worker
        job = self._make_job()
        pairs = zip(job.regions, job.modes, strict=True)
        accesses = [word for r, mode in pairs for word in (r.record.address, mode | job.bundled)]
        fields = {"label": job.label, "priority": job.priority, "worker": self._worker}
        self._bundle = request(executor, accesses, requests.scalars, **fields)
        self._bundle_address = np.array([self._bundle.address], np.int64)
        self._whole = records.Batch.new(requests=self._bundle_address.ctypes.data, count=1)

        workers = 1 if self._worker else min(executor.cpus, group.width)
        longest = _LONG_NS if workers == 1 else _TASK_NS / (1 - 1 / workers)
        self._longest_ns = len(group.calls) * longest
        self._untimed_launches = 0
        # The rows of the launch that is being timed, and the nanoseconds of the one timed before.
        self._timed: list[Span] = []
        self._last_ns = float("inf")

    def launch(self, spans: list[Span], *, may_bundle: bool) -> None:
        engine, first = self._executor.engine, len(spans)
        if self._untimed_launches:
            self._untimed_launches -= 1
        elif self._timed:
            self._read_timing()
        if self._may_call_blas:
            blas.limit.impose(engine)
        if not (may_bundle and self._is_tiny and self._submit_bundle(spans)):
            self._spread(spans)
        if self._may_call_blas:  # An idle dispatcher may have lifted it in between.
            blas.limit.impose(engine)
        if not self._timed and len(self._calls) > 1:
            self._timed = spans[first:]

    def _read_timing(self) -> None:
        nanoseconds, succeeded = 0, True
        for page, first, count in reversed(self._timed):
            rows = page.rows[first : first + count]
            if rows["status"][-1] < records.DONE or rows["status"].min() < records.DONE:
                return
            succeeded &= rows["status"].max() == records.DONE
            nanoseconds += int((rows["end"] - rows["start"]).sum())
        self._timed = []
        if succeeded:
            # A worker may have lost its core once, but hardly twice running.
            self._is_tiny = min(nanoseconds, self._last_ns) < self._longest_ns
            self._last_ns = nanoseconds
            if nanoseconds < self._longest_ns:
                self._untimed_launches = _CALLS_PER_TIMING // len(self._calls)

    def _admit(self, batch: records.Batch, first: int) -> tuple[Page, int]:
        """Submit requests until one is refused. Return their page, and how many there were."""
        executor = self._executor
        while True:
            page = executor.log.page
            batch.page = cast(records.Page, page.address)
            page.kept.add(self._requests)
            count = executor.engine.submit_batch(batch.address, first)
            if count or batch.refusal != records.PAGE_FULL:
                return page, count
            executor.submitter.turn_page(page, may_wait=True)

    def _submit_bundle(self, spans: list[Span]) -> bool:
        page, admitted = self._admit(self._whole, 0)
        index, submitter = self._whole.first_row, self._executor.submitter
        if not admitted:  # Its data must come back from a device, for instance.
            try:
                scalars = self._requests.scalars
                page, index = submitter.submit(self._make_job(), 0, scalars, worker=self._worker)
            except Refusal:  # It reads a region that only its own calls have yet to write.
                return False
            page.kept.add(self._requests)
        spans.append((page, index, 1))
        return True

    def _spread(self, spans: list[Span]) -> None:
        at = 0
        while at < len(self._calls):
            page, count = self._admit(self._each, at)
            spans.append(
                (page, self._each.first_row, count) if count else self._calls[at].submit({})
            )
            at += count or 1
