"""The engine's one lock, and condition variables on it.

No holder of the lock needs the GIL or makes a system call that waits, so Python may take it
without letting go of the GIL.
"""

from __future__ import annotations

from workbench.engine.constants import FOREVER
from workbench.engine.language.primitives import (
    allow_finalizers,
    atomic_exchange,
    atomic_load,
    atomic_store,
    free,
    free_semaphore,
    new_semaphore,
    post_semaphore,
    read_clock,
    wait_semaphore,
    yield_processor,
)
from workbench.engine.language.records import create
from workbench.engine.records import Bell, Condition, Engine

_WATCHING, _ASLEEP, _RUNG = range(3)
_SPINS_BEFORE_YIELDING = 2000


def lock(engine: Engine) -> None:
    while atomic_exchange(engine.address, 1):
        spins = 0
        while atomic_load(engine.address):
            spins += 1
            if spins > _SPINS_BEFORE_YIELDING:
                yield_processor()  # The holder has probably lost its core.
    allow_finalizers(False)


def unlock(engine: Engine) -> None:
    """Release the lock, and only then wake those who were notified under it."""
    bell = engine.to_ring
    engine.to_ring = Bell(0)
    atomic_store(engine.address, 0)
    while bell:
        following, semaphore = bell.next, bell.semaphore
        if atomic_exchange(bell.address, _RUNG) == _ASLEEP:
            post_semaphore(semaphore)
        bell = following
    allow_finalizers(True)


def tick(engine: Engine) -> None:
    if engine.clock >= 0:
        engine.now = read_clock(engine.clock)


def new_bell() -> Bell:
    """Never call this with the lock: under `tracemalloc`, CPython's allocator takes the GIL."""
    bell = create(Bell, 0)
    bell.semaphore = new_semaphore()
    wait_semaphore(bell.semaphore, 0, 0)
    return bell


def free_bell(bell: Bell) -> None:
    free_semaphore(bell.semaphore)
    free(bell.address)


def notify_one(engine: Engine, condition: Condition) -> None:
    bell = condition.first
    if bell:
        condition.first = bell.next
        bell.next = engine.to_ring
        engine.to_ring = bell


def notify_all(engine: Engine, condition: Condition) -> None:
    while condition.first:
        notify_one(engine, condition)


def _withdraw(condition: Condition, bell: Bell) -> bool:
    if condition.first == bell:
        condition.first = bell.next
        return True
    earlier = condition.first
    while earlier and earlier.next != bell:
        earlier = earlier.next
    if earlier:
        earlier.next = bell.next
    return bool(earlier)


def wait(engine: Engine, condition: Condition, bell: Bell, watch_ns: int, timeout_us: int) -> bool:
    """Let go of the lock until a notification, the timeout or a signal. Say if it was the first.

    Watching the bell for a moment before sleeping saves both sides a system call.
    """
    bell.state = _WATCHING
    bell.next = condition.first
    condition.first = bell
    unlock(engine)
    until = read_clock(engine.clock) + watch_ns
    while atomic_load(bell.address) != _RUNG and read_clock(engine.clock) < until:
        yield_processor()
    notified = (
        atomic_exchange(bell.address, _ASLEEP) == _RUNG
        or wait_semaphore(bell.semaphore, timeout_us, 1) == 1
    )
    lock(engine)
    if notified or _withdraw(condition, bell):
        return notified
    # It is being rung at this moment, and cannot be used again until that is over.
    unlock(engine)
    wait_semaphore(bell.semaphore, FOREVER, 0)
    lock(engine)
    return True
