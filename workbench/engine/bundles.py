"""Captured calls: submitted in bulk, or run as a bundle, which is one task that stands for many.

While none of a bundle's data is poisoned, its calls need no judgement. Otherwise each is judged
and marks its own outputs, in program order, as a task would.
"""

from workbench.engine.poison import is_spoiled, poison_in, spoil
from workbench.engine.records import (
    ABANDONED,
    ERROR_INFO_OFFSET,
    RECTANGLE_BYTES,
    REQUEST_BYTES,
    RETURNED,
    RETURNED_NONE,
    WORD,
    Batch,
    Bundle,
    Rectangle,
    Request,
    State,
    Task,
    Worker,
)
from workbench.engine.requests import bundle_of, scalars_of
from workbench.engine.submission import admit
from workbench.engine.sync import lock, unlock
from workbench.engine.unsafe import call_variant, compiled, load, memcpy

# Taking the lock costs as much as admitting a task, but the workers need it too.
_ADMITTED_AT_ONCE = 8


def submit_batch(engine_at: int, batch_at: int, first: int) -> int:
    """Admit requests from `first` on until one is refused, and return how many. See `Batch`."""
    engine, batch, at = State(engine_at), Batch(batch_at), first
    lock(engine)
    while at < batch.count:
        request = Request(load(batch.requests, at))
        request.page = batch.page
        result = admit(engine, request)
        if result < 0:
            batch.refusal = result
            break
        if at == first:
            batch.first_row = result
        at += 1
        if (at - first) % _ADMITTED_AT_ONCE == 0:
            unlock(engine)
            lock(engine)
    unlock(engine)
    return at - first


@compiled
def _present(bundle: Bundle) -> Request:
    return Request(load(bundle.steps, bundle.at))


@compiled
def _end_call(engine: State, task: Task, bundle: Bundle, cause: int) -> None:
    engine.any_poison |= cause
    spoil(_present(bundle), task.serial, cause)
    bundle.at += 1
    if not bundle.cause:
        bundle.cause = cause


@compiled
def _skip_cancelled(engine: State, task: Task, bundle: Bundle) -> None:
    bundle.careful = 1
    while bundle.at < bundle.count:
        cause = poison_in(_present(bundle))
        if not _present(bundle).accesses or not (cause or engine.abandoning):
            return
        bundle.calls -= 1
        engine.cancelled += 1
        _end_call(engine, task, bundle, cause if cause else ABANDONED)


@compiled
def _begin(engine: State, task: Task) -> None:
    if engine.any_poison:
        lock(engine)
        if is_spoiled(task.request):
            _skip_cancelled(engine, task, bundle_of(task.request))
        unlock(engine)


@compiled
def _go_on(engine: State, task: Task, cause: int) -> None:
    bundle = bundle_of(task.request)
    lock(engine)
    bundle.failed |= cause != 0
    _end_call(engine, task, bundle, cause)
    _skip_cancelled(engine, task, bundle)
    unlock(engine)


def begin_bundle(engine_at: int, task_at: int) -> int:
    """Move a bundle on to its first step that may run. If it is then `careful`, use `end_call`."""
    _begin(State(engine_at), Task(task_at))
    return 0


def end_call(engine_at: int, task_at: int, cause: int) -> int:
    """Note the failure of a bundle's present step, or 0, and move on to one that may run."""
    _go_on(State(engine_at), Task(task_at), cause)
    return 0


@compiled
def _copy(step: Request) -> None:
    for address in range(scalars_of(step), scalars_of(step) + step.scalars * WORD, RECTANGLE_BYTES):
        it = Rectangle(address)
        for row in range(it.rows):
            memcpy(it.target + row * it.target_pitch, it.source + row * it.source_pitch, it.width)


@compiled
def run_bundle(engine: State, worker: Worker, task: Task) -> bool:
    """Run a bundle's calls on a CPU worker, and say whether it got to the end or one raised."""
    bundle = bundle_of(task.request)
    if not bundle.careful:
        _begin(engine, task)
    while bundle.at < bundle.count:
        step, error_info = _present(bundle), worker.address + ERROR_INFO_OFFSET
        if step.accesses:
            accesses = step.address + REQUEST_BYTES
            status = call_variant(step.entry, error_info, accesses, scalars_of(step))
            if status != RETURNED and status != RETURNED_NONE:
                worker.error_code, worker.label = status, step.label
                return False
        else:
            _copy(step)
        if bundle.careful or engine.abandoning:
            _go_on(engine, task, 0)
        else:
            bundle.at += 1
    worker.tasks += bundle.calls - 1
    return True
