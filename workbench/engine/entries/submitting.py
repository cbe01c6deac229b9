"""Submitting tasks, and waiting for them."""

from __future__ import annotations

from workbench.engine.constants import DONE, NO_LIMIT
from workbench.engine.language.entries import blocking, entry
from workbench.engine.language.primitives import contents_of_bytes, load, new_int
from workbench.engine.records import Batch, Engine, Page, Request, Row, Waiter
from workbench.engine.settling import enter, leave, transition
from workbench.engine.sync import free_waiter, lock, new_waiter, unlock, wait
from workbench.engine.tasks.admission import admit

# Taking the lock costs as much as admitting a task, but the workers need it too.
_ADMITTED_AT_ONCE = 8
# How long a wait for one task watches for its end before it sleeps, if a core is free for that.
_WATCH_NS = 200_000


@entry
def submit(_self: int, packed: int) -> int:
    """This is a built-in function of Python's: it takes a `bytes` object, and returns an `int`."""
    request = Request(contents_of_bytes(packed))
    if not request:
        return 0  # It is no `bytes`, and Python raises.
    enter(request.engine)
    result = admit(request.engine, request)
    leave(request.engine)
    return new_int(result)


@transition
def submit_batch(engine: Engine, batch: Batch, first: int) -> int:
    """Admit requests from `first` on until one is refused, and return how many."""
    for at in range(first, batch.count):
        request = Request(load(batch.requests, at))
        request.page = batch.page
        result = admit(engine, request)
        if result < 0:
            batch.refusal = result
            return at - first
        if at == first:
            batch.first_row = result
        if (at + 1 - first) % _ADMITTED_AT_ONCE == 0:
            leave(engine)
            enter(engine)
    return batch.count - first


@transition
def turn_page(engine: Engine, page: Page) -> None:
    engine.page = page


def _parked(engine: Engine) -> int:
    """Count the active tasks that will get no room unless the user does something."""
    if engine.host.limit == NO_LIMIT or engine.operations.first or engine.paused:
        return 0
    count = engine.undecided.size + engine.pooled
    for node in engine.nodes:
        count += node.waiting.size
    return count


@transition
def parked(engine: Engine) -> int:
    return 0 if engine.closed else _parked(engine)


def _verdict(engine: Engine, waiter: Waiter, reached: bool) -> int:
    """0 while something is moving. Otherwise a negative number that names this standstill."""
    is_moving = not engine.closed and engine.active > _parked(engine)
    result = 1 if reached else 0 if is_moving else -1 - engine.changes
    unlock(engine)
    free_waiter(waiter)
    return result


@blocking
def wait_for_row(engine: Engine, row: Row, timeout_us: int) -> int:
    """Return 1 once a task has ended or a hold is granted. Otherwise see `_verdict`."""
    waiter = new_waiter()
    lock(engine)
    if row.status < DONE and timeout_us and not engine.closed:
        row.task.watched = True
        watch = _WATCH_NS if engine.viewers and engine.running + 2 < engine.budget else 0
        wait(engine, engine.progress, waiter, watch, timeout_us)
    return _verdict(engine, waiter, row.status >= DONE)


@blocking
def wait_for_level(engine: Engine, level: int, timeout_us: int) -> int:
    """Return 1 once no more than `level` tasks are pending. Otherwise see `_verdict`."""
    waiter = new_waiter()
    lock(engine)
    if engine.pending > level and timeout_us and not engine.closed:
        engine.drain_level = max(engine.drain_level, level)
        wait(engine, engine.drained, waiter, 0, timeout_us)
    return _verdict(engine, waiter, engine.pending <= level)
