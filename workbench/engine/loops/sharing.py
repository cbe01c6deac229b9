"""A CPU task's parallel loop, whose parts the idle workers help with.

The task stays its worker's. Nothing waits for a helper to come, so a busy machine loses nothing.
A helper stays a moment for that worker's next loop, so a chain of short loops needs no lock.
"""

from __future__ import annotations

from workbench.engine.constants import FOREVER, RETURNED, RETURNED_NONE, SHORTEST_SHARED, Note
from workbench.engine.language.entries import blocking
from workbench.engine.language.primitives import (
    WORD,
    atomic_add,
    atomic_exchange,
    atomic_load,
    atomic_store,
    call_variant,
    clear_bytes,
    read_clock,
    store,
    yield_processor,
)
from workbench.engine.mail import begin_note
from workbench.engine.records import Engine, Loop, Worker
from workbench.engine.sync import lock, notify_all, unlock, wait
from workbench.engine.tasks.states import wake_worker

# How long a worker watches for work, or for its helpers' end, before it sleeps.
WATCH_NS = 100_000
# A task that is expected to take this long calls for help at once. So does a loop that was long
# the last time. Others first run a part alone, to see.
_SURELY_LONG, _LOOPS_KEPT = 1_000_000, 16
# A copy is shared in parts of at least this size.
COPY_PART_BYTES = 2**18
# How long a helper stays for the next loop, and how often it looks for other work meanwhile.
_STAY_NS, _GLANCE_NS = 50_000, 4000
# The bits of a loop's door.
_INSIDE, _OPEN, _AWAITED = 2**16 - 1, 2**16, 2**17
ERROR_INFO, _PART_ERROR = Worker.offset("error_info"), Worker.offset("part_error")
_OPENED, _DOOR, _HELPED = Loop.offset("opened"), Loop.offset("door"), Loop.offset("helped")


def _run_part(engine: Engine, worker: Worker, loop: Loop, step: int) -> bool:
    """Each worker begins with parts of its own, so it meets the same data in every sweep.

    It then goes backwards, through the parts that the others would reach last.
    """
    parts, workers = loop.parts, engine.host.workers
    first, end = worker.index * parts // workers, (worker.index + 1) * parts // workers
    part = first + step if first + step < end else (end - 1 - step + parts) % parts
    claim = loop.claims.data + part * WORD
    if part > loop.failed_part or atomic_load(claim) or atomic_exchange(claim, 1):
        return False
    status = call_variant(loop.body, worker.address + _PART_ERROR, loop.context, part)
    if status not in (RETURNED, RETURNED_NONE):
        lock(engine)
        if part < loop.failed_part:
            loop.failed_part, loop.status, loop.error_info = part, status, worker.part_error
        unlock(engine)
    return True


def _call_for_help(engine: Engine, loop: Loop, wanted: int) -> None:
    lock(engine)
    engine.loops.append(loop)
    loop.is_listed = True
    while engine.has_work.first and engine.waking < min(wanted, engine.budget - engine.running):
        wake_worker(engine)
    unlock(engine)


def _unlist(engine: Engine, loop: Loop) -> None:
    if loop.is_listed:
        engine.loops.remove(loop)
        loop.is_listed = False


def _close(engine: Engine, worker: Worker, loop: Loop) -> None:
    door, until = loop.address + _DOOR, read_clock(engine.clock) + _GLANCE_NS
    atomic_add(door, -_OPEN)
    while atomic_load(door) and read_clock(engine.clock) < until:
        pass
    if loop.is_listed or atomic_load(door):
        lock(engine)
        _unlist(engine, loop)
        atomic_add(door, _AWAITED)
        while atomic_load(door) & _INSIDE:
            wait(engine, loop.ended, worker.waiter, WATCH_NS, FOREVER)
        atomic_add(door, -_AWAITED)
        unlock(engine)


@blocking
def share(worker: Worker, body: int, context: int, parts: int, error_info: int) -> int:
    """Run the parts of a loop, and return the status of the first that fails. Kernels call this."""
    engine, loop, helped = worker.engine, worker.loop, worker.loop.helped
    loop.owner, loop.body, loop.context = worker, body, context
    loop.parts, loop.failed_part, loop.status = parts, parts, RETURNED
    loop.claims.resize(parts)
    clear_bytes(loop.claims.data, parts * WORD)
    while worker.long_loops.size < _LOOPS_KEPT:
        worker.long_loops.append(0)
    memo = (body >> 4) % _LOOPS_KEPT
    is_long = worker.long_loops[memo] == body or not worker.task
    is_long = is_long or worker.task.estimate >= _SURELY_LONG
    began, is_open, has_called, worker.width = read_clock(engine.clock), False, False, 1
    for step in range(parts):
        left = parts - step - 1
        if not is_open and left and (engine.running < engine.budget or not engine.ready.size):
            elapsed = read_clock(engine.clock) - began
            is_open = is_long or (step > 0 and elapsed * left >= SHORTEST_SHARED * step)
            if is_open:
                atomic_add(loop.address + _DOOR, _OPEN)
                atomic_store(loop.address + _OPENED, loop.opened + 1)
        if is_open and not has_called and loop.helpers < min(left, engine.budget - 1):
            _call_for_help(engine, loop, left - loop.helpers)
            has_called = True
        _run_part(engine, worker, loop, step)
    work = read_clock(engine.clock) - began
    if is_open:
        _close(engine, worker, loop)
    worker.long_loops[memo] = body if work + loop.helped - helped >= 2 * SHORTEST_SHARED else 0
    worker.width = engine.host.workers
    store(error_info, 0, loop.error_info)
    return loop.status


def note_help(engine: Engine, worker: Worker) -> None:
    """Log the stretch for which a worker has helped with one task's loops, if it has."""
    if worker.helping:
        begin_note(engine, Note.HELP, 4)
        for word in (worker.helping, worker.index, worker.help_start, worker.help_end):
            engine.journal.append(word)
        worker.helping = 0


def _has_tasks(engine: Engine, worker: Worker) -> bool:
    return engine.ready.size + engine.local_tasks + worker.ready.size > 0


def _run_parts(engine: Engine, worker: Worker, loop: Loop) -> bool:
    """Say whether none is left. They stop for a task that is ready."""
    start, step, has_helped, serial = read_clock(engine.clock), 0, False, loop.owner.serial
    while step < loop.parts and not (has_helped and _has_tasks(engine, worker)):
        has_helped |= _run_part(engine, worker, loop, step)
        step += 1
    if has_helped and loop.owner.task:
        if worker.helping != serial:
            if worker.helping:  # The end of a task logs its helpers, so this is rare.
                lock(engine)
                note_help(engine, worker)
                unlock(engine)
            worker.helping, worker.help_start = serial, start
        worker.help_end = read_clock(engine.clock)
        worker.busy += worker.help_end - start
        atomic_add(loop.address + _HELPED, worker.help_end - start)
    return step == loop.parts


def _visit(engine: Engine, worker: Worker, loop: Loop) -> bool:
    """Help with the loop if it is still open, and say whether that left none of its parts."""
    door = loop.address + _DOOR
    is_open = atomic_add(door, 1) & _OPEN != 0
    is_done = not is_open or _run_parts(engine, worker, loop)
    if is_open and is_done and loop.is_listed:
        lock(engine)
        _unlist(engine, loop)
        unlock(engine)
    if atomic_add(door, -1) == _AWAITED + 1:
        lock(engine)
        notify_all(engine, loop.ended)
        unlock(engine)
    return is_done


def _is_needed(engine: Engine, worker: Worker, loop: Loop) -> bool:
    if atomic_load(engine.address):  # The holder of the lock may be about to take what is ready.
        return False
    if engine.host.queue.first or engine.conversions.first or _has_tasks(engine, worker):
        return True
    return bool(engine.loops.first) and engine.loops.first != loop


def _await_next(engine: Engine, worker: Worker, loop: Loop, opened: int) -> bool:
    began = glanced = read_clock(engine.clock)
    while atomic_load(loop.address + _OPENED) == opened:
        now = read_clock(engine.clock)
        if now >= glanced + _GLANCE_NS:
            if now >= began + _STAY_NS or _is_needed(engine, worker, loop):
                return False
            yield_processor()
            glanced = now
    return not _is_needed(engine, worker, loop) and engine.running <= engine.budget


def help_out(engine: Engine, worker: Worker) -> bool:
    """Run parts of another's loops until there is other work, and say if there was such a loop."""
    loop = engine.loops.first
    if not loop or engine.running >= engine.budget:
        return False
    loop.helpers += 1
    engine.running += 1
    unlock(engine)
    stays, worker.width = True, 1
    while stays:
        opened = atomic_load(loop.address + _OPENED)
        stays = _visit(engine, worker, loop) and _await_next(engine, worker, loop, opened)
    lock(engine)
    engine.running -= 1
    loop.helpers -= 1
    return True
