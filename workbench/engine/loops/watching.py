"""The thread that sees a device's marks end, and completes their operations.

It polls, since a thread that waits inside a driver would miss the other streams.
"""

from __future__ import annotations

from workbench.engine.constants import FOREVER, Action
from workbench.engine.language.entries import blocking, entry
from workbench.engine.language.primitives import (
    atomic_load,
    free,
    load,
    read_clock,
    yield_processor,
)
from workbench.engine.language.records import create
from workbench.engine.loops import cuda, opencl
from workbench.engine.loops.feeding import WATCH_NS, free_buffer, is_skipped
from workbench.engine.loops.ports import NOT_READY, Mark, Port, Scratch, Stager
from workbench.engine.loops.rounds import host_end
from workbench.engine.loops.staging import stand_in
from workbench.engine.memory.spans import copy_box
from workbench.engine.records import Copy, Engine, Operation
from workbench.engine.scheduling.landing import complete, show_running
from workbench.engine.settling import settle
from workbench.engine.sync import free_waiter, lock, new_waiter, tick, unlock, wait

# A sleep between polls grows with the time until a mark is due, or since it was.
_SHORTEST_PAUSE_US, _LONGEST_PAUSE_US = 20, 2000
_SHARE_BEFORE, _SHARE_AFTER = 4, 16
_NEVER = 2**62
_HANDED = Port.offset("handed") + Port.kind_of("handed").offset("size")


def _share_time(mark: Mark) -> None:
    """A mark has one pair of events, so its operations get their times by their estimates."""
    total, at = 0.0, 0.0
    for it in mark.operations:
        total += max(it.expected, 1.0)
    for it in mark.operations:
        it.is_measured |= (
            mark.has_start and mark.operations.size == 1 and it.action != Action.LAUNCH
        )
        if not is_skipped(it):
            it.start = mark.start + int((mark.end - mark.start) * at / total)
            at += max(it.expected, 1.0)
            it.end = mark.start + int((mark.end - mark.start) * at / total)


def _unstage(port: Port, mark: Mark) -> None:
    for it in mark.operations:
        if it.staged_at and host_end(it) == it.target and not it.error:
            staged = stand_in(port.watching, it, it.box.data, it.staged_at)
            copy_box(port.watching.span, staged, it.target, it.box.data)


def _poll(engine: Engine, port: Port) -> int:
    """Add the marks that have ended to `port.ended`, and return when the next is due."""
    due = _NEVER
    for stream in port.streams:
        while stream.marks.first:
            mark, clock = stream.marks.first, engine.clock
            status = cuda.poll(port, mark, clock) if port.cuda else opencl.poll(port, mark, clock)
            if status == NOT_READY:
                due = min(due, mark.due)
                break
            stream.marks.remove(mark)
            mark.status = mark.status or status
            if not mark.status:
                mark.start = max(mark.start, stream.free_at)
                mark.end = stream.free_at = max(mark.end, mark.start)
                _share_time(mark)
                _unstage(port, mark)
            port.ended.append(mark)
    return due


def _next_for_python(port: Port) -> Operation:
    while port.marks_seen < port.ended.size:
        mark = port.ended[port.marks_seen]
        while port.operations_seen < mark.operations.size:
            it = mark.operations[port.operations_seen]
            port.operations_seen += 1
            has_failed = mark.status or (it.verdict and load(it.verdict, 0))
            if it.in_python or (has_failed and not it.error):
                return it
        port.marks_seen, port.operations_seen = port.marks_seen + 1, 0
    return Operation(0)


def _exchange(engine: Engine, port: Port) -> None:
    """Complete what has ended, and take the marks that are new. The caller holds the lock."""
    tick(engine)
    for mark in port.ended:
        for it in mark.operations:
            if it.verdict:
                port.verdicts.append(it.verdict)
            complete(engine, it)
            settle(engine)
        if mark.block:
            port.blocks.append(mark.block)
        mark.next, port.spare = port.spare, mark
    port.ended.size = port.marks_seen = 0
    for mark in port.handed:
        marks = mark.stream.marks
        mark.due = max(mark.enqueued, marks.last.due if marks.last else 0) + int(mark.expected)
        marks.append(mark)
    port.handed.size = 0
    for stream in port.streams:
        if stream.marks.first:
            show_running(engine, stream.marks.first.operations[0], 0)


def _pause_us(port: Port, due: int, now: int) -> int:
    if not port.node.cores and abs(due - now) < WATCH_NS:
        return 0
    wanted = (due - now) // _SHARE_BEFORE if due > now else (now - due) // _SHARE_AFTER
    return min(_SHORTEST_PAUSE_US + wanted // 1000, _LONGEST_PAUSE_US)


@blocking
def watch(engine: Engine, port: Port) -> Operation:
    """Return an operation whose end Python must see to, or none once the engine has closed."""
    has_marks, pause = port.node.has_marks, 0
    while True:
        it = _next_for_python(port)
        if it:
            return it
        if pause or port.ended.size or atomic_load(port.address + _HANDED):
            lock(engine)
            if pause and not (port.ended.size or port.handed.size or engine.closed):
                watching = WATCH_NS if pause == FOREVER and not port.node.cores else 0
                wait(engine, has_marks, port.watcher_waiter, watching, pause)
            if not engine.closed:
                _exchange(engine, port)
            unlock(engine)
        else:
            yield_processor()
        if engine.closed:
            return Operation(0)
        due = _poll(engine, port)
        pause = FOREVER if due == _NEVER else _pause_us(port, due, read_clock(engine.clock))


@entry
def open_port(port: Port) -> None:
    port.feeder_waiter, port.watcher_waiter = new_waiter(), new_waiter()
    port.feeding.staged, port.watching.staged = create(Copy, 0), create(Copy, 0)


@entry
def open_stager(stager: Stager) -> None:
    stager.waiter, stager.scratch.staged = new_waiter(), create(Copy, 0)


def _release(scratch: Scratch) -> None:
    scratch.span.axes.release()
    scratch.words.release()
    scratch.pointers.release()
    free(scratch.staged.address)


@entry
def close_stager(stager: Stager) -> None:
    free_waiter(stager.waiter)
    stager.box.release()
    _release(stager.scratch)


@blocking
def close_port(port: Port) -> None:
    """Free its events and its buffers, once its threads have stopped."""
    node = port.node
    for spare in node.spares:
        free_buffer(port, spare.buffer)
    while node.queue.first:
        it, node.queue.first = node.queue.first, node.queue.first.next_queued
        if it.action == Action.FREE and not it.in_python:
            free_buffer(port, it.buffer)
    while port.spare:
        mark, port.spare = port.spare, port.spare.next
        for event in (mark.first_event, mark.last_event):
            if port.cuda:
                cuda.forget(port, event)
            else:
                opencl.forget(port, event)
        mark.operations.release()
        mark.waits.release()
        free(mark.address)
    if port.cuda:
        cuda.forget(port, port.anchor)
    for marks in (port.handed, port.round, port.ended):
        marks.release()
    port.taken.release()
    port.priorities.release()
    _release(port.feeding)
    _release(port.watching)
    free_waiter(port.feeder_waiter)
    free_waiter(port.watcher_waiter)
