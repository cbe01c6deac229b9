"""The thread that enqueues a device's operations. It steps out for those that need Python."""

from __future__ import annotations

from workbench.engine.constants import FOREVER, Action
from workbench.engine.language.entries import blocking, entry
from workbench.engine.language.primitives import call_c, read_clock
from workbench.engine.loops import cuda, opencl
from workbench.engine.loops.arguments import describe_to_python
from workbench.engine.loops.ports import Mark, Port
from workbench.engine.loops.rounds import host_end, is_chore, take_round
from workbench.engine.loops.staging import stand_in
from workbench.engine.memory.operations import take
from workbench.engine.memory.spans import copy_box, lay_out
from workbench.engine.records import Copy, Engine, Operation
from workbench.engine.scheduling.landing import complete
from workbench.engine.settling import settle
from workbench.engine.sync import lock, notify_all, tick, unlock, wait

# How long it stays awake for the next operation. Beside a device on the host's cores, it does not.
WATCH_NS = 200_000


def _flush(port: Port, mark: Mark) -> None:
    if port.run_bytes:
        nbytes, port.run_bytes = port.run_bytes, 0
        ends, stream = (port.run_target, port.run_source), mark.stream.handle
        mark.status = mark.status or call_c(
            port.cuda.cuMemcpyAsync, ends[0], ends[1], nbytes, stream
        )


def _copy_with_cuda(port: Port, mark: Mark, it: Operation) -> None:
    """Copies of neighbouring bytes become one."""
    scratch, source, target, box = port.feeding, it.source, it.target, it.box.data
    span, on_host = scratch.span, host_end(it)
    if it.staged_at and on_host == source:
        source = stand_in(scratch, it, box, it.staged_at)
        copy_box(span, it.source, source, box)
    elif it.staged_at:
        target = stand_in(scratch, it, box, it.staged_at)
    lay_out(span, source, target, box)
    on_device = it.target if on_host == it.source else it.source
    follows = span.source == port.run_source + port.run_bytes and on_device == port.run_copy
    follows &= span.target == port.run_target + port.run_bytes and span.axes.size == 1
    if not (follows and on_host):
        _flush(port, mark)
    if span.axes.size > 1:
        axis, stream = span.axes.size - 1, mark.stream.handle
        mark.status = mark.status or cuda.copy(
            port.cuda, scratch, axis, span.source, span.target, stream
        )
        return
    if not port.run_bytes:
        port.run_source, port.run_target, port.run_copy = span.source, span.target, on_device
    port.run_bytes += span.axes[0].length


@entry
def is_skipped(it: Operation) -> bool:
    return it.error != 0 or (it.action == Action.LAUNCH and it.is_spoiled)


def _enqueue(engine: Engine, port: Port, mark: Mark, it: Operation) -> bool:
    """Say whether Python must see to it: to enqueue it, or to explain `port.status`."""
    port.status = 0
    if is_skipped(it) or mark.status or (engine.dry and it.action == Action.LAUNCH):
        it.in_python = False
        return False
    if it.action == Action.LAUNCH:
        _flush(port, mark)
    if it.in_python:
        if it.action == Action.LAUNCH:
            describe_to_python(port.feeding, it)
        if port.opencl and not mark.has_fence:
            mark.status = opencl.make_way_for_python(port, mark)
        return True
    if it.action == Action.LAUNCH:
        port.status = cuda.launch(port, mark, it) if port.cuda else opencl.launch(port, mark, it)
    elif port.cuda:
        _copy_with_cuda(port, mark, it)
    else:
        mark.status = opencl.copy(port, mark, it)
    return port.status != 0


def _enqueue_round(engine: Engine, port: Port) -> Operation:
    while port.marks_done < port.round.size:
        mark = port.round[port.marks_done]
        if not mark.has_begun:
            mark.has_begun, mark.enqueued, port.operations_done = True, read_clock(engine.clock), 0
            mark.status = cuda.begin(port, mark) if port.cuda else opencl.begin(port, mark)
        while port.operations_done < mark.operations.size:
            it = mark.operations[port.operations_done]
            port.operations_done += 1
            if _enqueue(engine, port, mark, it):
                return it
        _flush(port, mark)
        status = cuda.end(port, mark) if port.cuda else opencl.end(port, mark)
        mark.status, port.run_copy = mark.status or status, Copy(0)
        port.marks_done += 1
    return Operation(0)


def _hand_over(engine: Engine, port: Port) -> None:
    while port.marks_handed < port.marks_done:
        port.handed.append(port.round[port.marks_handed])
        port.marks_handed += 1
        notify_all(engine, port.node.has_marks)


def _do_chore(port: Port, it: Operation) -> bool:
    """Say whether Python must, as when there is no room at first."""
    port.status = 0
    if it.in_python:
        return True
    if it.action == Action.FREE:
        free_buffer(port, it.buffer)
        return False
    if port.cuda:
        return cuda.allocate(port, it) != 0
    is_plain = port.buffer_flags != 0 and it.nbytes < opencl.LARGEST_UNCHECKED
    return not is_plain or opencl.allocate(port, it) != 0


def free_buffer(port: Port, buffer: int) -> None:
    if port.cuda:
        cuda.free_buffer(port, buffer)
    else:
        opencl.free_buffer(port, buffer)


@blocking
def feed(engine: Engine, port: Port) -> Operation:
    """Return an operation for Python, or none once the engine has closed."""
    queue = port.node.queue
    if port.cuda:  # The user's Python may have chosen another device.
        call_c(port.cuda.cuCtxSetCurrent, port.context)
    while True:
        it = _enqueue_round(engine, port)
        lock(engine)
        _hand_over(engine, port)
        if port.chore:
            tick(engine)
            complete(engine, port.chore)
            settle(engine)
            port.chore = Operation(0)
        while not (it or queue.first or engine.closed):
            wait(
                engine,
                queue.has_work,
                port.feeder_waiter,
                0 if port.node.cores else WATCH_NS,
                FOREVER,
            )
        if it or engine.closed:
            unlock(engine)
            return it
        if is_chore(queue.first):
            port.chore = take(queue)
        else:
            take_round(port)
        unlock(engine)
        if port.chore and _do_chore(port, port.chore):
            return port.chore
