"""The loop in which a CPU worker lives."""

from workbench.engine.bundles import run_bundle
from workbench.engine.containers import append, goes_before, new_vector, pop_ready
from workbench.engine.lifecycle import end_later, end_settled, may_start, wake_workers
from workbench.engine.poison import is_bundle, obstacle
from workbench.engine.records import (
    ERROR_INFO_OFFSET,
    IDLE,
    RAISED,
    REQUEST_BYTES,
    RETURNED,
    RETURNED_NONE,
    RUNNING,
    STEP_OUT,
    STEPPED,
    STOPPED,
    State,
    Task,
    Vector,
    Worker,
)
from workbench.engine.requests import scalars_of
from workbench.engine.sync import (
    FOREVER,
    lock,
    new_bell,
    unlock,
    wait,
)
from workbench.engine.unsafe import call_variant, compiled, load, read_clock

# How long an idle worker watches for work before it sleeps.
_WATCH_NS = 100_000


@compiled
def _first(heap: Vector) -> Task:
    return Task(load(heap.data, 0))


@compiled
def _common_heap(engine: State, worker: Worker) -> Vector:
    """Return where `worker` looks for a task that any worker could run."""
    heap, own = engine.ready, worker.local
    if own.size and (heap.size == 0 or _first(own).priority >= _first(heap).priority):
        return own
    victim = worker.index
    while heap.size == 0 and engine.local_tasks:
        victim = (victim + 1) % engine.workers.size
        heap = Worker(load(engine.workers.data, victim)).local
    return heap


@compiled
def _is_held_back(engine: State, task: Task) -> bool:
    """A task that will not run ends even during a pause."""
    return not obstacle(engine, task) and not may_start(engine, task)


@compiled
def _take(engine: State, worker: Worker) -> Task:
    """Return the next task for `worker`, waiting for one. Return none when the engine closes."""
    while not engine.closed:
        pinned = worker.ready
        heap = _common_heap(engine, worker) if engine.running < engine.budget else pinned
        if pinned.size and (heap.size == 0 or goes_before(_first(pinned), _first(heap))):
            heap = pinned
        if heap.size == 0 or (engine.paused and _is_held_back(engine, _first(heap))):
            if engine.stepping:
                break
            if wait(engine, engine.has_work, worker.bell, _WATCH_NS, FOREVER):
                engine.waking -= 1
            continue
        task = pop_ready(heap)
        if heap.address != pinned.address and heap.address != engine.ready.address:
            engine.local_tasks -= 1
        task.cause = obstacle(engine, task)
        if not task.cause:
            task.started = 1
            return task
        end_later(engine, task)
        end_settled(engine)
    return Task(0)


def work(engine_at: int, worker_at: int, failed: int) -> int:
    """Run tasks until one needs Python. `failed` tells how the last such task went.

    A stepping engine runs one task at most, and does not wait for it.
    """
    engine, worker = State(engine_at), Worker(worker_at)
    # These share a line of the cache with the lock, so they are read once.
    task, clock, dry = worker.task, engine.clock, engine.dry
    if task and is_bundle(task) and not run_bundle(engine, worker, task):
        return RAISED
    while True:
        end = read_clock(clock)
        lock(engine)
        if task:
            task.failed, task.row.end = failed, end
            worker.tasks += 1
            worker.busy += end - task.row.start
            engine.running -= 1
            if engine.stealing:
                engine.releaser = worker
            end_later(engine, task)
            end_settled(engine)
            worker.task = Task(0)
            if engine.releaser:
                engine.releaser = Worker(0)
            if engine.stepping:
                unlock(engine)
                return STEPPED
        task = worker.task = _take(engine, worker)
        if not task:
            unlock(engine)
            return STOPPED if engine.closed else IDLE
        engine.running += 1
        engine.changes += 1
        wake_workers(engine)
        unlock(engine)

        request, row = task.request, task.row
        worker.token, worker.serial, worker.label = request.token, task.serial, request.label
        row.start, row.worker, row.status = read_clock(clock), worker.index, RUNNING
        failed = 0
        if not request.entry:
            if not is_bundle(task):
                return STEP_OUT
            if not run_bundle(engine, worker, task):
                return RAISED
            continue
        if dry:
            continue
        worker.error_code = call_variant(
            request.entry,
            worker.address + ERROR_INFO_OFFSET,
            request.address + REQUEST_BYTES,
            scalars_of(request),
        )
        if worker.error_code != RETURNED and worker.error_code != RETURNED_NONE:
            return RAISED


def add_worker(engine_at: int, worker_at: int) -> int:
    worker = Worker(worker_at)
    worker.bell, worker.ready, worker.local = new_bell(), new_vector(), new_vector()
    append(State(engine_at).workers, worker_at)
    return 0
