"""Arrays whose home is the user's file: reading ahead of their tasks, and writing behind them.

A task may wait for its predecessors, or for its turn in a reduction, long after its tiles could
have been read. So reads follow the order of submission, a few tasks ahead of those that have begun.
"""

from __future__ import annotations

from workbench.engine.constants import COMMUTES, HOST, READS, WRITES, Kind, State
from workbench.engine.memory.coherence import fetch
from workbench.engine.memory.copies import add_copy, find_copy, remove_copy
from workbench.engine.memory.eviction import spare_copy
from workbench.engine.memory.operations import is_pending, mention
from workbench.engine.records import Copy, Engine, Form, Region, Task
from workbench.engine.walks import mode_of, pieces, region_of

# Beside two for each CPU worker. They take this part of the host's limit at most.
_TASKS_AHEAD, _SHARE_OF_LIMIT = 8, 4


def _reads_file(task: Task, access: int) -> bool:
    region = region_of(task.request, access)
    if region.root.is_read_abroad and task.request.plan.only != HOST:
        return False
    return region.root.is_in_file and mode_of(task.request, access) & READS != 0


def _bytes_to_read(task: Task) -> int:
    nbytes = 0
    for access in range(task.request.accesses):
        nbytes += region_of(task.request, access).nbytes * _reads_file(task, access)
    return nbytes


def note_reads(engine: Engine, task: Task) -> None:
    if engine.has_files and task.request.kind == Kind.KERNEL and _bytes_to_read(task):
        added = engine.to_read.add()
        added.task, added.serial = task, task.serial


def _is_to_come(task: Task, serial: int) -> bool:
    return task.serial == serial and task.state < State.ALLOCATING and not task.cause


def _is_worth_reading(engine: Engine, task: Task, region: Region) -> bool:
    """An earlier task on it has seen to it, or will write it. Other copies may be half written."""
    is_first = not region.uses.first or region.uses.first.task == task
    is_missing = False
    for piece in pieces(region.runs):
        if piece.holders.size and region.root.is_lent:
            return False
        is_missing |= piece.nbytes > 0 and not piece.holders.size
    return is_first and is_missing and region.data != 0 and region.nbytes <= engine.host.limit


def _begin_reads(engine: Engine, task: Task) -> bool:
    """Say no if there is no room for now. Nothing is written back or read twice to make it."""
    host = engine.host
    for access in range(task.request.accesses):
        region = region_of(task.request, access).base
        if not (_reads_file(task, access) and _is_worth_reading(engine, task, region)):
            continue
        copy = find_copy(region, host, Form(0))
        while not copy and host.used + region.nbytes > host.limit:
            host.is_crowded, victim = True, spare_copy(engine, task.serial)
            if not victim:
                return False
            remove_copy(engine, victim, True)
        fetch(engine, region, copy or add_copy(engine, region, host, Form(0), Copy(0)), Copy(0))
    return True


def read_ahead(engine: Engine) -> bool:
    """See to the tiles of one more task, if it is time to, and say whether it was."""
    queue, window, nbytes = engine.to_read, engine.reading, 0
    if engine.next_to_read == queue.size or engine.abandoning:
        return False
    for index in range(window.size - 1, -1, -1):
        # Tasks may be cancelled faster than their tiles are read.
        if _is_to_come(window[index].task, window[index].serial) or is_pending(
            window[index].transfer
        ):
            nbytes += window[index].nbytes
        else:
            window.discard(index)
    task = queue[engine.next_to_read].task
    if _is_to_come(task, queue[engine.next_to_read].serial):
        own, before, host = _bytes_to_read(task), engine.operation_serial, engine.host
        is_full = window.size >= 2 * host.workers + _TASKS_AHEAD
        is_full |= nbytes > 0 and nbytes + own > host.limit // _SHARE_OF_LIMIT
        if is_full or not _begin_reads(engine, task):
            return False
        added = window.add()
        added.task, added.serial, added.nbytes = task, task.serial, own
        if engine.operation_serial != before:
            mention(added.transfer, engine.operations.last)
        engine.last_read = task.serial
    engine.next_to_read += 1
    if 2 * engine.next_to_read >= queue.size:
        for index in range(engine.next_to_read, queue.size):
            queue.move(index - engine.next_to_read, index)
        queue.size, engine.next_to_read = queue.size - engine.next_to_read, 0
    return True


def may_write_file(engine: Engine, task: Task) -> bool:
    """Say whether evicting one of its copies could write to a file.

    Such a task keeps its copies until it has been judged, so that spoiled data is known as that.
    """
    for access in range(task.request.accesses if engine.has_files else 0):
        root = region_of(task.request, access).root
        if root.is_in_file and root.is_lent:
            return True
    return False


def write_behind(engine: Engine, task: Task) -> None:
    """Start to write a task's final results, if a wait or an eviction is going to."""
    request = task.request
    for access in range(request.accesses):
        region, copy = region_of(request, access), task.uses[access].copy
        is_due = region.root.is_in_file and mode_of(request, access) & (WRITES | COMMUTES) == WRITES
        if is_due and not copy.is_stray:
            for piece in pieces(region.runs):
                is_due &= piece.last_change == task.serial
                is_due &= piece.awaited_by > task.serial or copy.node.is_crowded
            if is_due:
                fetch(engine, region, region.root.home, copy)
