"""A CPU task's parallel loop, whose parts the idle workers help with.

The task stays its worker's. Nothing waits for a helper to come, so a busy machine loses nothing.
"""

from __future__ import annotations

from workbench.engine.constants import FOREVER, RETURNED, RETURNED_NONE, SHORTEST_SHARED, Note
from workbench.engine.language.entries import blocking
from workbench.engine.language.primitives import (
    WORD,
    atomic_exchange,
    atomic_load,
    call_variant,
    clear_bytes,
    read_clock,
    store,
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
_PART_ERROR = Worker.offset("part_error")


def _run_part(engine: Engine, worker: Worker, loop: Loop, step: int) -> bool:
    """Each worker begins at a place of its own, so it meets the same data in every sweep."""
    part = (worker.index * loop.parts // engine.host.workers + step) % loop.parts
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


def _open(engine: Engine, loop: Loop, wanted: int) -> None:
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
    lock(engine)
    _unlist(engine, loop)
    while loop.helpers:
        wait(engine, loop.ended, worker.waiter, WATCH_NS, FOREVER)
    unlock(engine)


@blocking
def share(worker: Worker, body: int, context: int, parts: int, error_info: int) -> int:
    """Run the parts of a loop, and return the status of the first that fails. Kernels call this."""
    engine, loop, helped = worker.engine, worker.loop, worker.helped
    loop.owner, loop.body, loop.context = worker, body, context
    loop.parts, loop.failed_part, loop.status = parts, parts, RETURNED
    loop.claims.resize(parts)
    clear_bytes(loop.claims.data, parts * WORD)
    while worker.long_loops.size < _LOOPS_KEPT:
        worker.long_loops.append(0)
    memo = (body >> 4) % _LOOPS_KEPT
    is_long = worker.long_loops[memo] == body or worker.task.estimate >= _SURELY_LONG
    began, is_open, worker.width = read_clock(engine.clock), False, 1
    for step in range(parts):
        left = parts - step - 1
        if not is_open and left and engine.running < engine.budget:
            elapsed = read_clock(engine.clock) - began
            is_open = is_long or (step > 0 and elapsed * left >= SHORTEST_SHARED * step)
            if is_open:
                _open(engine, loop, left)
        _run_part(engine, worker, loop, step)
    work = read_clock(engine.clock) - began
    if is_open:
        _close(engine, worker, loop)
    worker.long_loops[memo] = body if work + worker.helped - helped >= 2 * SHORTEST_SHARED else 0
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


def help_out(engine: Engine, worker: Worker) -> bool:
    """Run parts of another's loop until a task is ready, and say if there was such a loop."""
    loop = engine.loops.first
    if not loop or engine.running >= engine.budget:
        return False
    loop.helpers += 1
    engine.running += 1
    unlock(engine)
    start, step, has_helped, worker.width = read_clock(engine.clock), 0, False, 1
    while step < loop.parts and not (has_helped and (engine.ready.size or worker.ready.size)):
        has_helped |= _run_part(engine, worker, loop, step)
        step += 1
    end = read_clock(engine.clock)
    lock(engine)
    if has_helped:
        if worker.helping != loop.owner.serial:
            note_help(engine, worker)
            worker.helping, worker.help_start = loop.owner.serial, start
        worker.help_end = end
        worker.busy += end - start
        loop.owner.helped += end - start
    if step == loop.parts:
        _unlist(engine, loop)
    engine.running -= 1
    loop.helpers -= 1
    if not loop.helpers:
        notify_all(engine, loop.ended)
    return True
