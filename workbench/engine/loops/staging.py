"""Large copies between a GPU and memory that is not pinned.

CUDA would make them on one thread, at a tenth of the link's speed. Here several threads each take
a part at a time through a block that is pinned.
"""

from __future__ import annotations

from workbench.engine.constants import FOREVER, HOST, Stage
from workbench.engine.language.containers import Vector
from workbench.engine.language.entries import blocking
from workbench.engine.language.primitives import call_c, read_clock
from workbench.engine.loops import cuda
from workbench.engine.loops.ports import BLOCK_BYTES, SMALL_BYTES, Port, Scratch, Stager
from workbench.engine.memory.operations import take
from workbench.engine.memory.spans import copy_box, lay_out
from workbench.engine.records import Copy, Engine, Operation
from workbench.engine.scheduling.landing import complete
from workbench.engine.settling import settle
from workbench.engine.sync import lock, tick, unlock, wait
from workbench.engine.walks import length

_WATCH_NS = 50_000
# A copy of a few blocks is cut finer, so that it too has several threads.
_LEAST_PARTS = 8


def stand_in(scratch: Scratch, it: Operation, box: int, address: int) -> Copy:
    """Return what stands for a dense copy of `box` at an address."""
    copy = scratch.staged
    copy.root, copy.box, copy.buffer = it.source.root, box, address
    return copy


def _bytes_of(box: Vector[int], it: Operation) -> int:
    nbytes = it.source.root.itemsize
    for axis in range(box.size // 2):
        nbytes *= length(box.data, axis)
    return nbytes


def _halve(box: Vector[int], it: Operation, takes_second: bool) -> bool:
    """Keep one half, across the outermost axis, unless it is small enough."""
    enough = min(max(it.nbytes // _LEAST_PARTS, SMALL_BYTES), BLOCK_BYTES)
    for axis in range(box.size // 2 if _bytes_of(box, it) > enough else 0):
        if length(box.data, axis) > 1:
            box[2 * axis + (0 if takes_second else 1)] = box[2 * axis] + length(box.data, axis) // 2
            return True
    return False


def _count_parts(box: Vector[int], it: Operation) -> int:
    """Return the parts that it would have if all were cut as often as the largest."""
    box.assign(it.box)
    parts = 1
    while _halve(box, it, True):
        parts *= 2
    return parts


def _find_part(box: Vector[int], it: Operation, part: int) -> bool:
    """The part's bits choose the halves. Say no for one that has been left to another."""
    box.assign(it.box)
    bit = it.parts // 2
    while _halve(box, it, part & bit != 0):
        part, bit = part & ~bit, bit // 2
    return part == 0


def _move(port: Port, stager: Stager, it: Operation) -> int:
    scratch, box, source, target = stager.scratch, stager.box.data, it.source, it.target
    span, staged = scratch.span, stand_in(scratch, it, box, stager.block)
    stream = stager.inward if source.node.index == HOST else stager.outward
    fits = _bytes_of(stager.box, it) <= BLOCK_BYTES
    if fits and source.node.index == HOST:
        copy_box(span, source, staged, box)
        source = staged
    elif fits:
        target = staged
    lay_out(span, source, target, box)
    status = cuda.copy(port.cuda, scratch, span.axes.size - 1, span.source, span.target, stream)
    status = status or call_c(port.cuda.cuStreamSynchronize, stream)
    if target == staged and not status:
        copy_box(span, staged, it.target, box)
    return status


def _take_part(engine: Engine, port: Port, stager: Stager) -> Operation:
    """It stays at the head of the queue until its last part is taken."""
    queue = port.node.staging
    it = queue.first
    if it.stage != Stage.TAKEN:
        take(queue)
        queue.first, it.start, it.parts_taken = it, read_clock(engine.clock), 0
        it.parts = it.parts_left = _count_parts(stager.box, it)
    it.parts_taken += 1
    if it.parts_taken == it.parts:
        queue.first = it.next_queued
    return it


@blocking
def stage(engine: Engine, port: Port, stager: Stager) -> Operation:
    """Return an operation whose `stager.status` Python must explain, or none at the end."""
    it, queue = stager.failed, port.node.staging
    while True:
        lock(engine)
        if it:
            it.parts_left -= 1
        if it and not it.parts_left:
            tick(engine)
            it.end, it.is_measured = engine.now, True
            complete(engine, it)
            settle(engine)
        while not (queue.first or engine.closed):
            wait(engine, queue.has_work, stager.waiter, _WATCH_NS, FOREVER)
        if engine.closed:
            unlock(engine)
            return Operation(0)
        it = stager.failed = _take_part(engine, port, stager)
        part = it.parts_taken - 1
        unlock(engine)
        if not it.error and _find_part(stager.box, it, part):
            stager.status = _move(port, stager, it)
            if stager.status:
                return it
