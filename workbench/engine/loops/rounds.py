"""Sharing a round of a device's operations among marks and streams. Callers hold the lock.

An event costs about half of a launch, and a wait for another stream more. So short operations go
to one stream in groups, with their copies first and last, and only long ones run side by side.
"""

from __future__ import annotations

from workbench.engine.constants import HOST, Action, Lane, Stage
from workbench.engine.language.primitives import store
from workbench.engine.language.records import create
from workbench.engine.loops import opencl
from workbench.engine.loops.ports import (
    BLOCK_BYTES,
    INWARD,
    MAIN,
    OUTWARD,
    RECENT_PRIORITIES,
    SMALL_BYTES,
    Mark,
    Port,
    Stream,
)
from workbench.engine.memory.coherence import is_in_pinned_memory
from workbench.engine.memory.operations import is_pending, mention, take
from workbench.engine.records import Copy, Operation, Plan
from workbench.engine.scheduling.learning import is_link_due, is_worth_timing
from workbench.engine.scheduling.rivals import is_in_doubt
from workbench.engine.walks import is_bundle, way_of

_MOST_OPERATIONS = 48
_SHORT, _LONGEST_MARK = 50_000, 200_000
_COPIES_ALONE = 4


def is_chore(it: Operation) -> bool:
    return it.action in (Action.ALLOCATE, Action.FREE)


def host_end(it: Operation) -> Copy:
    if it.action == Action.TRANSFER and it.source.node.index == HOST:
        return it.source
    return it.target if it.action == Action.TRANSFER and it.target.node.index == HOST else Copy(0)


def _is_short(it: Operation) -> bool:
    if it.action != Action.LAUNCH:
        return it.nbytes < SMALL_BYTES
    way = way_of(it.task)
    return is_bundle(it.task) or (0 <= way.expected < _SHORT and not is_in_doubt(way))


def _awaited_mark(it: Operation, index: int) -> Mark:
    awaited = it.after[index]
    is_flying = is_pending(awaited) and awaited.operation.stage == Stage.TAKEN
    return Mark(awaited.operation.mark if is_flying else 0)


def _urgency(port: Port, priority: int) -> int:
    """Tasks have any priorities and a GPU has few, so a kernel is judged against the last ones."""
    recent, as_high = port.priorities, 0
    if recent.size < RECENT_PRIORITIES:
        recent.append(priority)
    recent[port.uses % recent.size] = priority
    for other in recent:
        as_high += other >= priority
    return 2 if 8 * as_high <= recent.size else 1 if 2 * as_high <= recent.size else 0


def _choose_stream(port: Port, it: Operation) -> Stream:
    """Prefer a stream whose last kernel must be waited for anyway, and then an idle one."""
    streams, is_short = port.streams, _is_short(it)
    if it.lane != Lane.KERNELS and not it.in_python:
        return streams[MAIN if is_short else INWARD if it.lane == Lane.COPIES_IN else OUTWARD]
    if streams.size == OUTWARD + 1:
        return streams[MAIN]
    is_long = it.action == Action.LAUNCH and not is_short
    urgency = _urgency(port, it.task.request.priority) if is_long else -1
    for index in range(it.after.size):
        mark = _awaited_mark(it, index)
        is_last = bool(mark) and mark.stream.tail.serial == it.after[index].serial
        if is_last and mark.stream.urgency >= 0 and (not is_long or mark.stream.urgency == urgency):
            return mark.stream
    best, least = streams[MAIN], -1
    for index in range(OUTWARD + 1, streams.size):
        used = streams[index].used if is_pending(streams[index].tail) else 0
        if streams[index].urgency == urgency and (least < 0 or used < least):
            best, least = streams[index], used
    return best


def _new_mark(port: Port, stream: Stream) -> Mark:
    mark = port.spare
    if mark:
        port.spare = mark.next
    else:
        mark = create(Mark, 0)
    mark.stream, mark.timed, mark.expected = stream, Plan(0), 0.0
    mark.operations.size = mark.waits.size = mark.block = mark.block_used = mark.status = 0
    mark.has_begun = False
    port.round.append(mark)
    return mark


def _needs_block(port: Port, it: Operation) -> bool:
    end = host_end(it)
    return bool(port.cuda) and bool(end) and not it.in_python and not is_in_pinned_memory(end)


def _may_join(port: Port, mark: Mark, it: Operation, timed: Plan) -> bool:
    plan = it.task.request.plan if it.task else Plan(0)
    if mark.timed != timed and (timed or mark.timed != plan):
        return False
    has_room = not _needs_block(port, it) or mark.block_used + it.nbytes <= BLOCK_BYTES
    return mark.is_open and has_room and mark.expected < _LONGEST_MARK


def _has_own_fence(it: Operation) -> bool:
    if it.action != Action.LAUNCH or not it.in_python:
        return it.in_python
    return it.is_measured or it.task.request.in_python or is_bundle(it.task)


def _is_plain_copy(port: Port, it: Operation) -> bool:
    if it.action != Action.TRANSFER or port.opencl:
        return False
    return not is_link_due(it.target.node.links[it.source.node.index].transfers + 1)


def _shows_latency(it: Operation) -> bool:
    """A link's first short copies are timed alone. Large ones would make it seem slow to start."""
    is_copy = it.action == Action.TRANSFER
    return is_copy and it.target.node.links[it.source.node.index].transfers < _COPIES_ALONE


def _add(port: Port, it: Operation) -> None:
    if port.opencl and it.action == Action.TRANSFER and not it.in_python:
        it.in_python = not opencl.can_copy(port, it)
    it.is_measured = it.action == Action.LAUNCH and is_worth_timing(it.task)
    has_fence = _has_own_fence(it)
    stream, is_small = _choose_stream(port, it), _is_short(it) and not has_fence
    timed = it.task.request.plan if it.is_measured else Plan(0)
    mark = port.round[port.round.size - 1] if port.round.size else Mark(0)
    may_join = is_small and not _shows_latency(it)
    if not (mark and may_join and mark.stream == stream and _may_join(port, mark, it, timed)):
        mark = _new_mark(port, stream)
        mark.is_open, mark.timed, mark.has_fence = may_join, timed, has_fence
    for index in range(it.after.size):
        earlier = _awaited_mark(it, index)
        is_known = mark.waits.size > 0 and mark.waits[mark.waits.size - 1] == earlier
        if earlier and earlier.stream != stream and not is_known:
            mark.waits.append(earlier)
    if _needs_block(port, it) and not mark.block and port.blocks.size:
        mark.block = port.blocks.pop()
    if _needs_block(port, it) and mark.block:
        it.staged_at = mark.block + mark.block_used
        mark.block_used += it.nbytes
    it.verdict = 0
    if it.action == Action.LAUNCH and it.task.request.token and not it.in_python:
        it.verdict = port.verdicts.pop()
        store(it.verdict, 0, 0)
    mark.operations.append(it)
    mark.has_start = mark.operations.size > 1 or not is_small or not _is_plain_copy(port, it)
    mark.expected += it.expected if it.action == Action.LAUNCH or not is_small else 0.0
    it.mark = mark.address
    port.uses += 1
    stream.used = port.uses
    mention(stream.tail, it)


def _turn(it: Operation) -> int:
    """Nothing is lined up behind a copy to the host, and one from it follows nothing."""
    if it.lane == Lane.COPIES_IN and not it.after.size:
        return 0
    return 2 if it.lane == Lane.COPIES_OUT and not it.leads else 1


def take_round(port: Port) -> None:
    queue, taken = port.node.queue, port.taken
    taken.size = port.round.size = port.marks_done = port.marks_handed = 0
    while queue.first and taken.size < _MOST_OPERATIONS and not is_chore(queue.first):
        taken.append(take(queue))
    for turn in range(3):
        for it in taken:
            if _turn(it) == turn:
                _add(port, it)
