"""The addresses and strides of a box within a copy."""

from __future__ import annotations

from workbench.engine.language.entries import entry
from workbench.engine.language.primitives import copy_bytes, load
from workbench.engine.records import Copy, Span
from workbench.engine.walks import length, start

_CACHED_BYTES = 2**14


def stride_in(copy: Copy, axis: int) -> int:
    if copy.strides:
        return load(copy.strides, axis)
    stride = copy.root.itemsize
    for inner in range(axis + 1, copy.root.ndim):
        stride *= length(copy.box, inner)
    return stride


def offset_in(copy: Copy, box: int) -> int:
    offset = 0
    for axis in range(copy.root.ndim if box != copy.box else 0):
        offset += (start(box, axis) - start(copy.box, axis)) * stride_in(copy, axis)
    return offset


@entry
def address_in(copy: Copy, box: int) -> int:
    return copy.buffer + offset_in(copy, box)


def begin_span(span: Span, source: int, target: int, itemsize: int) -> None:
    span.source, span.target, span.axes.size = source, target, 0
    inner = span.axes.add()
    inner.length, inner.source, inner.target = itemsize, 1, 1


def add_axis(span: Span, count: int, source: int, target: int) -> None:
    """Put an axis with these strides around those so far."""
    inner = span.axes[span.axes.size - 1]
    if source == inner.length * inner.source and target == inner.length * inner.target:
        inner.length *= count
    elif count != 1:
        outer = span.axes.add()
        outer.length, outer.source, outer.target = count, source, target


@entry
def lay_out(span: Span, source: Copy, target: Copy, box: int) -> None:
    begin_span(span, address_in(source, box), address_in(target, box), source.root.itemsize)
    for axis in range(source.root.ndim - 1, -1, -1):
        add_axis(span, length(box, axis), stride_in(source, axis), stride_in(target, axis))


def _repeat(source: int, target: int, width: int, nbytes: int) -> None:
    """What is filled doubles with each copy, for as long as it stays in the cache."""
    copy_bytes(target, source, width)
    done = block = width
    while done < nbytes:
        copy_bytes(target + done, target, min(block, nbytes - done))
        done += block
        block = done if done <= _CACHED_BYTES else block


def copy_on_host(span: Span, axis: int, source: int, target: int) -> None:
    """Copy all that lies within this axis."""
    width, outer = span.axes[0].length, span.axes[axis]
    if not axis:
        copy_bytes(target, source, width)
    elif axis == 1 and not outer.source and outer.target == width:
        _repeat(source, target, width, outer.length * width)
    elif axis == 1 and width == 8:  # The constant spares a call for each element.
        for index in range(outer.length):
            copy_bytes(target + index * outer.target, source + index * outer.source, 8)
    elif axis == 1 and width == 4:
        for index in range(outer.length):
            copy_bytes(target + index * outer.target, source + index * outer.source, 4)
    else:
        for index in range(outer.length):
            copy_on_host(
                span, axis - 1, source + index * outer.source, target + index * outer.target
            )


def copy_box(span: Span, source: Copy, target: Copy, box: int) -> None:
    lay_out(span, source, target, box)
    copy_on_host(span, span.axes.size - 1, span.source, span.target)
