"""The host's kernel for fills, copies and halos. It moves bytes, so no dtype needs compiling.

Its accesses are a target and its sources. Its scalars are a `Boundary`, a `Reach` for each axis of
the target, and the bytes of a constant. On each axis, element `i` of the target comes from position
`start + i` of the data, which the boundary brings within `length`. A tile that wraps around has two
sources on that axis, which begin at `first` and `second`. Otherwise `second` is the length.
"""

from __future__ import annotations

from workbench.engine.constants import PACKED, RETURNED, Boundary
from workbench.engine.language.containers import Vector
from workbench.engine.language.entries import entry
from workbench.engine.language.primitives import WORD, free, load
from workbench.engine.language.records import Inline, Record, create
from workbench.engine.loops.sharing import COPY_PART_BYTES, ERROR_INFO, share
from workbench.engine.memory.spans import add_axis, begin_span, copy_on_host
from workbench.engine.records import Region, Span, Worker

# numba takes any attribute that is named `view` for NumPy's method.
_DATA, _VIEW = Region.offset("data") // WORD, Region.offset("view") // WORD
_PARTS_PER_WORKER = 4


class Reach(Inline):
    start: int
    length: int
    first: int
    second: int


_REACH_BYTES = Reach.BYTES


class Stretch(Inline):
    """On one axis, some elements of the target that come from one source, evenly spaced."""

    target: int
    source: int
    count: int
    step: int


class Assignment(Record):
    accesses: int
    scalars: int
    # It is cut across its first axis into parts, with which idle workers help.
    parts: int
    part: int
    stretches: Vector[Stretch]
    span: Span


def locate(boundary: int, position: int, length: int) -> int:
    """Return the position within the data that stands for this one, or -1 for the constant."""
    if 0 <= position < length:
        return position
    if boundary >= Boundary.CONSTANT:
        return -1
    if boundary == Boundary.WRAP:
        return position % length
    if boundary == Boundary.EDGE or length == 1:
        return 0 if position < 0 else length - 1
    return length - 1 - abs(position % (2 * length - 2) - length + 1)


def advances(boundary: int, position: int, length: int) -> bool:
    """Say whether the stretch from a position has successive elements, or else repeats one."""
    return length > 1 and (boundary == Boundary.WRAP or 0 <= position < length)


def stretch_from(boundary: int, position: int, length: int, second: int, most: int) -> int:
    """Return how many elements the stretch from a position has."""
    if advances(boundary, position, length):
        found = locate(boundary, position, length)
        return min(most, (second if found < second else length) - found)
    if boundary < Boundary.CONSTANT and length == 1:
        return most
    if boundary == Boundary.REFLECT or 0 <= position < length:
        return 1
    return min(most, -position) if position < 0 else most


def _region(it: Assignment, access: int) -> Region:
    return Region(load(it.accesses, 2 * access))


def _is_packed(it: Assignment, access: int) -> bool:
    return load(it.accesses, 2 * access + 1) & PACKED != 0


def _stride(it: Assignment, access: int, axis: int) -> int:
    region = _region(it, access)
    shape, stride = region.address + region.BYTES, region.root.itemsize
    if not _is_packed(it, access):
        return load(shape, region.ndim + axis)
    for inner in range(axis + 1, region.ndim):
        stride *= load(shape, inner)
    return stride


def _address(it: Assignment, access: int) -> int:
    return load(_region(it, access).address, _DATA if _is_packed(it, access) else _VIEW)


def _copy_stretches(it: Assignment, source: int) -> None:
    """A source of -1 is the constant. One with fewer axes than the target lacks the first."""
    target, span, access = _region(it, 0), it.span, 1 + source
    constant = it.scalars + WORD + target.ndim * _REACH_BYTES
    begin_span(
        span, _address(it, access) if access else constant, _address(it, 0), target.root.itemsize
    )
    lacking = target.ndim - (_region(it, access).ndim if access else 0)
    for axis in range(target.ndim - 1, -1, -1):
        stretch, stride = it.stretches[axis], _stride(it, 0, axis)
        theirs = _stride(it, access, axis - lacking) if axis >= lacking else 0
        span.target += stretch.target * stride
        span.source += stretch.source * theirs
        add_axis(span, stretch.count, theirs * stretch.step, stride)
    copy_on_host(span, span.axes.size - 1, span.source, span.target)


def _cut_into_stretches(it: Assignment, axis: int, source: int) -> None:
    target, boundary = _region(it, 0), load(it.scalars, 0)
    if axis == target.ndim:
        _copy_stretches(it, source)
        return
    reach, stretch = Reach(it.scalars + WORD + axis * _REACH_BYTES), it.stretches[axis]
    count, stretch.target = load(target.address + target.BYTES, axis), 0
    if not axis:
        count, stretch.target = count * (it.part + 1) // it.parts, count * it.part // it.parts
    while stretch.target < count:
        position, left = reach.start + stretch.target, count - stretch.target
        found = locate(boundary, position, reach.length)
        is_second = found >= reach.second
        stretch.source = found - (reach.second if is_second else reach.first)
        stretch.count = stretch_from(boundary, position, reach.length, reach.second, left)
        stretch.step = int(advances(boundary, position, reach.length))
        chosen = 2 * source + is_second if reach.second < reach.length else source
        _cut_into_stretches(it, axis + 1, -1 if found < 0 else chosen)
        stretch.target += stretch.count


def _new_assignment(accesses: int, scalars: int, parts: int) -> Assignment:
    it = create(Assignment, 0)
    it.accesses, it.scalars, it.parts = accesses, scalars, parts
    return it


@entry
def assign_part(_result: int, _error_info: int, whole: Assignment, part: int) -> int:
    it = _new_assignment(whole.accesses, whole.scalars, whole.parts)
    it.part = part
    it.stretches.resize(_region(it, 0).ndim)
    _cut_into_stretches(it, 0, -1 if load(it.scalars, 0) == Boundary.FILL else 0)
    it.stretches.release()
    it.span.axes.release()
    free(it.address)
    return RETURNED


@entry
def assign_on_host(_result: int, error_info: int, accesses: int, scalars: int) -> int:
    """A worker calls this as it does a compiled variant, with its own place for an error."""
    worker, target = Worker(error_info - ERROR_INFO), Region(load(accesses, 0))
    rows = load(target.address + target.BYTES, 0) if target.ndim and worker.width > 1 else 1
    parts = max(min(rows, target.nbytes // COPY_PART_BYTES, _PARTS_PER_WORKER * worker.width), 1)
    whole = _new_assignment(accesses, scalars, parts)
    if parts > 1:
        share(worker, worker.assign_part, whole.address, parts, error_info)
    elif target.nbytes:
        assign_part(0, error_info, whole, 0)
    free(whole.address)
    return RETURNED
