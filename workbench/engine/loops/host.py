"""The CPU workers, which also pack the host's tiles, and a thread that packs when all are busy."""

from __future__ import annotations

from workbench.engine.constants import (
    FOREVER,
    NOTHING_TO_DO,
    RAISED,
    RETURNED,
    RUNNING,
    STEP_OUT,
    STEPPED,
    STOPPED,
    State,
)
from workbench.engine.heaps import goes_before, take
from workbench.engine.language.containers import Vector
from workbench.engine.language.entries import blocking, entry
from workbench.engine.language.primitives import copy_bytes, read_clock
from workbench.engine.loops.bundles import call, run_bundle
from workbench.engine.loops.sharing import (
    COPY_PART_BYTES,
    ERROR_INFO,
    WATCH_NS,
    help_out,
    note_help,
    share,
)
from workbench.engine.memory import operations
from workbench.engine.memory.spans import copy_box, copy_on_host, lay_out
from workbench.engine.records import Engine, Span, Task, Ticket, Worker
from workbench.engine.scheduling.landing import complete
from workbench.engine.scheduling.learning import is_worth_timing, learn
from workbench.engine.settling import settle
from workbench.engine.sync import lock, tick, unlock, wait
from workbench.engine.tasks.poison import obstacle
from workbench.engine.tasks.states import finish, may_start, move, wake_workers
from workbench.engine.walks import is_bundle

# A large copy is cut into parts, with which idle workers help, unless its rows are short.
_MOST_PARTS, _SHORT_ROW = 64, 64


def _parts_of(span: Span) -> int:
    nbytes, outer = 1, span.axes[span.axes.size - 1]
    for axis in span.axes:
        nbytes *= axis.length
    most = _MOST_PARTS if span.axes[0].length >= _SHORT_ROW else 1
    return min(nbytes // COPY_PART_BYTES, outer.length, most)


@entry
def copy_part(_result: int, _error_info: int, owner: Worker, part: int) -> int:
    span, parts = owner.span, owner.loop.parts
    axis = span.axes.size - 1
    outer = span.axes[axis]
    first, end = outer.length * part // parts, outer.length * (part + 1) // parts
    if not axis:
        copy_bytes(span.target + first, span.source + first, end - first)
    for index in range(first, end if axis else first):
        source, target = span.source + index * outer.source, span.target + index * outer.target
        copy_on_host(span, axis - 1, source, target)
    return RETURNED


def _pack(engine: Engine, worker: Worker) -> None:
    it, span, parts = operations.take(engine.host.queue), worker.span, 0
    wake_workers(engine)
    is_large = it.nbytes >= 2 * COPY_PART_BYTES
    if is_large and worker.copy_part != 0 and engine.running + 1 < engine.budget:
        lay_out(span, it.source, it.target, it.box.data)
        parts = _parts_of(span)
    engine.running += parts > 1
    unlock(engine)
    it.start = read_clock(engine.clock)
    if parts > 1:
        share(worker, worker.copy_part, worker.address, parts, worker.address + ERROR_INFO)
    else:
        copy_box(span, it.source, it.target, it.box.data)
    it.end = read_clock(engine.clock)
    lock(engine)
    engine.running -= parts > 1
    engine.now = max(engine.now, it.end)
    complete(engine, it)
    settle(engine)


@blocking
def pack(engine: Engine, worker: Worker) -> bool:
    """Say whether there was anything to pack. Only a stepping engine does not wait for more."""
    lock(engine)
    found = bool(engine.host.queue.first)
    while not engine.closed and (engine.host.queue.first or not engine.stepping):
        if engine.host.queue.first:
            _pack(engine, worker)
        else:
            wait(engine, engine.host.queue.has_work, worker.waiter, 0, FOREVER)
    unlock(engine)
    return found


def _common_heap(engine: Engine, worker: Worker) -> Vector[Ticket]:
    """Return where `worker` looks for a task that any worker could run."""
    heap, own, crew = engine.ready, worker.local, engine.host.crew
    if own.size and (heap.size == 0 or own[0].rank <= heap[0].rank):
        return own
    for step in range(1, crew.size + 1 if engine.local_tasks else 0):
        if heap.size == 0:
            heap = crew[(worker.index + step) % crew.size].local
    return heap


def next_task(engine: Engine, worker: Worker) -> Task:
    """Return the task that `worker` is to run now, if there is one."""
    while True:
        pinned = worker.ready
        heap = _common_heap(engine, worker) if engine.running < engine.budget else pinned
        if pinned.size and (
            heap.size == 0 or goes_before(pinned[0].rank, pinned[0].serial, heap[0])
        ):
            heap = pinned
        if heap.size == 0:
            return Task(0)
        # A task that will not run ends even during a pause.
        task = heap[0].task
        cause = obstacle(engine, task)
        if not cause and not may_start(engine, task):
            return Task(0)
        take(heap, 0)
        if heap != pinned and heap != engine.ready:
            engine.local_tasks -= 1
        if not cause:
            move(task, State.RUNNING)
            task.started, worker.task = True, task
            note_help(engine, worker)
            engine.running += 1
            engine.changes += 1
            return task
        task.cause = cause
        finish(engine, task)
        settle(engine)


def end_task(engine: Engine, worker: Worker, end: int, failed: bool) -> None:
    task, worker.task = worker.task, Task(0)
    task.failed, task.row.end = failed, end
    worker.tasks += 1
    worker.busy += end - task.row.start
    engine.running -= 1
    if not failed and is_worth_timing(task):
        learn(engine, task, end - task.row.start + worker.loop.helped)
    if worker.loop.helped:
        worker.loop.helped = 0
        for helper in engine.host.crew:
            if helper.helping == task.serial:
                note_help(engine, helper)
    if engine.stealing:
        engine.releaser = worker
    finish(engine, task)


def _wait_for_task(engine: Engine, worker: Worker) -> Task:
    while not engine.closed:
        if engine.host.queue.first:
            _pack(engine, worker)
            continue
        if engine.conversions.first:
            worker.conversion = operations.take(engine.conversions)
            note_help(engine, worker)
            wake_workers(engine)
            break
        task = next_task(engine, worker)
        if task or engine.stepping:
            return task
        if help_out(engine, worker):
            continue
        if wait(engine, engine.has_work, worker.waiter, WATCH_NS, FOREVER):
            engine.waking -= 1
        tick(engine)
    return Task(0)


@blocking
def work(engine: Engine, worker: Worker, failed: bool) -> int:
    """Run tasks until one needs Python. `failed` tells how the last such task went.

    A stepping engine runs one task at most, and does not wait for it.
    """
    task, clock, dry = worker.task, engine.clock, engine.dry
    if task and is_bundle(task) and not run_bundle(engine, worker, task):
        return RAISED
    while True:
        end = read_clock(clock)
        lock(engine)
        engine.now = max(engine.now, end)
        if task:
            end_task(engine, worker, end, failed)
            # It takes a task itself next, so no other need be woken for that one.
            engine.waking += 1
            settle(engine)
            engine.waking -= 1
            if engine.releaser:
                engine.releaser = Worker(0)
            if engine.stepping:
                unlock(engine)
                return STEPPED
        task = _wait_for_task(engine, worker)
        if not task:
            unlock(engine)
            if worker.conversion:
                return STEP_OUT
            return STOPPED if engine.closed else NOTHING_TO_DO
        wake_workers(engine)
        unlock(engine)
        request, row, failed = task.request, task.row, False
        worker.serial, worker.label = task.serial, request.label
        worker.width = 1 if request.worker else engine.host.workers
        row.start, row.worker, row.status = read_clock(clock), worker.index, RUNNING
        if is_bundle(task):
            if not run_bundle(engine, worker, task):
                return RAISED
        elif not request.entry:
            worker.token, request.token = request.token, 0
            return STEP_OUT
        elif not dry and not call(worker, request):
            return RAISED
