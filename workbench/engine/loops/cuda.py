"""CUDA's calls. Each function returns the driver's status, and none needs the lock."""

from __future__ import annotations

from workbench.engine.constants import FOREVER, FROM_LIBRARY, MOST_C_ARGUMENTS
from workbench.engine.language.primitives import (
    call_c,
    load,
    load_c_float,
    post_semaphore,
    read_clock,
    wait_semaphore,
)
from workbench.engine.loops.arguments import point_at_arguments
from workbench.engine.loops.ports import NOT_READY, CudaCalls, Mark, Port, Scratch
from workbench.engine.records import Operation, Span, Template
from workbench.engine.walks import scalars_of, way_of

_NOT_READY, _UNIFIED, _LARGEST_PITCH = 600, 4, 2**31 - 1
# Times between events are single-precision, so they are measured from a recent one.
_ANCHOR_LIFE = 2 * 10**9
_FIRST_EVENT, _LAST_EVENT = Mark.offset("first_event"), Mark.offset("last_event")
_ANCHOR, _BUFFER = Port.offset("anchor"), Operation.offset("buffer")


def begin(port: Port, mark: Mark) -> int:
    cuda, stream, status = port.cuda, mark.stream.handle, 0
    if not mark.last_event:
        status = call_c(cuda.cuEventCreate, mark.address + _FIRST_EVENT, 0)
        status = status or call_c(cuda.cuEventCreate, mark.address + _LAST_EVENT, 0)
    for earlier in mark.waits:
        status = status or call_c(cuda.cuStreamWaitEvent, stream, earlier.last_event, 0)
    if status or not mark.has_start:
        return status
    return call_c(cuda.cuEventRecord, mark.first_event, stream)


def end(port: Port, mark: Mark) -> int:
    return mark.last_event and call_c(port.cuda.cuEventRecord, mark.last_event, mark.stream.handle)


def _take_step(port: Port, it: Operation, t: Template, stream: int) -> int:
    point_at_arguments(port.feeding, it, t)
    if t.axes:
        return call_c(
            port.cuda.cuLaunchKernel, t.function, t.grid_x, t.grid_y, t.grid_z, t.block_x,
            t.block_y, t.block_z, t.shared, stream, port.feeding.pointers.data, 0,
        )  # fmt: skip
    # A C function ignores the arguments beyond its own.
    w = port.feeding.words
    while w.size < MOST_C_ARGUMENTS:
        w.append(0)
    status = call_c(
        t.function, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12],
        w[13], w[14], w[15],
    )  # fmt: skip
    return status and FROM_LIBRARY + status


def launch(port: Port, mark: Mark, it: Operation) -> int:
    template, stream, status = Template(way_of(it.task).template), mark.stream.handle, 0
    if template.graph:
        return call_c(port.cuda.cuGraphLaunch, template.graph, stream)
    if template.function:
        while template and not status:
            status, template = _take_step(port, it, template, stream), template.next
        return status
    template = Template(load(scalars_of(it.task.request), template.arguments[0].index))
    wait_semaphore(port.lock, FOREVER, 0)
    while template and not status:
        status, template = _take_step(port, it, template, stream), template.next
    if status:  # It has not passed on its turn.
        call_c(port.cuda.cuStreamSynchronize, stream)
    post_semaphore(port.lock)
    return status


def _copy_rows(cuda: CudaCalls, scratch: Scratch, source: int, target: int, stream: int) -> int:
    words, rows = scratch.words, scratch.span.axes[1]
    words.size = 0
    # CUDA_MEMCPY2D: for each end x, y, kind of memory, host and device address, array and pitch.
    for word in (0, 0, _UNIFIED, 0, source, 0, rows.source, 0, 0, _UNIFIED, 0, target, 0):
        words.append(word)
    for word in (rows.target, scratch.span.axes[0].length, rows.length):
        words.append(word)
    return call_c(cuda.cuMemcpy2DAsync_v2, words.data, stream)


def _has_rows(span: Span) -> bool:
    width, rows = span.axes[0].length, span.axes[1]
    return (
        width <= min(rows.source, rows.target) and max(rows.source, rows.target) <= _LARGEST_PITCH
    )


def copy(
    cuda: CudaCalls, scratch: Scratch, axis: int, source: int, target: int, stream: int
) -> int:
    """Enqueue all of the scratch's span that lies within an axis."""
    outer = scratch.span.axes[axis]
    if axis == 0:
        return call_c(cuda.cuMemcpyAsync, target, source, outer.length, stream)
    if axis == 1 and _has_rows(scratch.span):
        return _copy_rows(cuda, scratch, source, target, stream)
    status = 0
    for index in range(outer.length):
        first, second = source + index * outer.source, target + index * outer.target
        status = status or copy(cuda, scratch, axis - 1, first, second, stream)
    return status


def allocate(port: Port, it: Operation) -> int:
    return call_c(port.cuda.cuMemAlloc_v2, it.address + _BUFFER, it.nbytes)


def free_buffer(port: Port, buffer: int) -> None:
    # A plain free would wait for every kernel on the device, but some virtual GPUs have no other.
    if call_c(port.cuda.cuMemFreeAsync, buffer, port.idle_stream):
        call_c(port.cuda.cuMemFree_v2, buffer)
    call_c(port.cuda.cuStreamSynchronize, port.idle_stream)


def _elapsed(port: Port, first: int, second: int) -> int:
    port.watching.words.resize(1)
    return call_c(port.cuda.cuEventElapsedTime, port.watching.words.data, first, second)


def _answer(port: Port) -> int:
    return int(load_c_float(port.watching.words.data) * 1e6)


def _set_anchor(port: Port, clock: int) -> int:
    cuda = port.cuda
    status = 0 if port.anchor else call_c(cuda.cuEventCreate, port.address + _ANCHOR, 0)
    status = status or call_c(cuda.cuEventRecord, port.anchor, port.idle_stream)
    status = status or call_c(cuda.cuEventSynchronize, port.anchor)
    port.anchor_time = read_clock(clock)
    return status


def poll(port: Port, mark: Mark, clock: int) -> int:
    """Set the times of a mark that has ended."""
    if not mark.last_event:  # It could not be made, so nothing was enqueued.
        return mark.status
    status = 0 if port.anchor else _set_anchor(port, clock)
    # The time between two events is known once both have happened, so it serves as the query.
    status = status or _elapsed(port, port.anchor, mark.last_event)
    if not status and read_clock(clock) - port.anchor_time > _ANCHOR_LIFE:
        status = _set_anchor(port, clock) or _elapsed(port, port.anchor, mark.last_event)
    if status:
        return NOT_READY if status == _NOT_READY else status
    mark.start, mark.end = mark.enqueued, min(port.anchor_time + _answer(port), read_clock(clock))
    if mark.has_start:
        status = _elapsed(port, mark.first_event, mark.last_event)
        length = _answer(port)
        mark.start = min(max(mark.end - length, mark.enqueued), read_clock(clock) - length)
        mark.end = mark.start + length
    return status


def forget(port: Port, event: int) -> None:
    if event:
        call_c(port.cuda.cuEventDestroy_v2, event)
