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
    send_bytes,
    wait_semaphore,
    yield_processor,
)
from workbench.engine.language.records import create
from workbench.engine.records import Condition, Engine, Waiter

_WATCHING, _ASLEEP, _WOKEN = range(3)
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
    waiter, rings = engine.to_wake, engine.rings
    engine.to_wake = Waiter(0)
    if rings:
        engine.rings = False
    atomic_store(engine.address, 0)
    if rings:
        send_bytes(engine.bell, engine.address, 1, 0)
    while waiter:
        following, semaphore = waiter.next, waiter.semaphore
        if atomic_exchange(waiter.address, _WOKEN) == _ASLEEP:
            post_semaphore(semaphore)
        waiter = following
    allow_finalizers(True)


def tick(engine: Engine) -> None:
    if engine.clock >= 0:
        engine.now = read_clock(engine.clock)


def new_waiter() -> Waiter:
    """Never call this with the lock: under `tracemalloc`, CPython's allocator takes the GIL."""
    waiter = create(Waiter, 0)
    waiter.semaphore = new_semaphore()
    wait_semaphore(waiter.semaphore, 0, 0)
    return waiter


def free_waiter(waiter: Waiter) -> None:
    free_semaphore(waiter.semaphore)
    free(waiter.address)


def notify_one(engine: Engine, condition: Condition) -> None:
    waiter = condition.first
    if waiter:
        condition.first = waiter.next
        waiter.next = engine.to_wake
        engine.to_wake = waiter


def notify_all(engine: Engine, condition: Condition) -> None:
    while condition.first:
        notify_one(engine, condition)


def wake_network(engine: Engine) -> None:
    """Its thread sleeps on sockets, so it takes a byte on one of those."""
    if engine.is_network_asleep:
        engine.is_network_asleep, engine.rings = False, True


def _withdraw(condition: Condition, waiter: Waiter) -> bool:
    if condition.first == waiter:
        condition.first = waiter.next
        return True
    earlier = condition.first
    while earlier and earlier.next != waiter:
        earlier = earlier.next
    if earlier:
        earlier.next = waiter.next
    return bool(earlier)


def wait(
    engine: Engine, condition: Condition, waiter: Waiter, watch_ns: int, timeout_us: int
) -> bool:
    """Let go of the lock until a notification, the timeout or a signal. Say if it was the first.

    Watching the waiter for a moment before sleeping saves both sides a system call.
    """
    waiter.state = _WATCHING
    waiter.next = condition.first
    condition.first = waiter
    unlock(engine)
    until = read_clock(engine.clock) + watch_ns
    while atomic_load(waiter.address) != _WOKEN and read_clock(engine.clock) < until:
        yield_processor()
    notified = (
        atomic_exchange(waiter.address, _ASLEEP) == _WOKEN
        or wait_semaphore(waiter.semaphore, timeout_us, 1) == 1
    )
    lock(engine)
    if notified or _withdraw(condition, waiter):
        return notified
    # It is being woken at this moment, and cannot be used again until that is over.
    unlock(engine)
    wait_semaphore(waiter.semaphore, FOREVER, 0)
    lock(engine)
    return True
