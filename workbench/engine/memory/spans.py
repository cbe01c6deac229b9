"""The addresses and strides of a box within a copy."""

from __future__ import annotations

from workbench.engine.language.entries import entry
from workbench.engine.language.primitives import copy_bytes, load
from workbench.engine.records import Copy, Span
from workbench.engine.walks import length, start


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


@entry
def lay_out(span: Span, source: Copy, target: Copy, box: int) -> None:
    span.source, span.target, span.axes.size = address_in(source, box), address_in(target, box), 0
    inner = span.axes.add()
    inner.length, inner.source, inner.target = source.root.itemsize, 1, 1
    for axis in range(source.root.ndim - 1, -1, -1):
        a, b, count = stride_in(source, axis), stride_in(target, axis), length(box, axis)
        if a == inner.length * inner.source and b == inner.length * inner.target:
            inner.length *= count
        elif count != 1:
            inner = span.axes.add()
            inner.length, inner.source, inner.target = count, a, b


def copy_on_host(span: Span, axis: int, source: int, target: int) -> None:
    """Copy all that lies within this axis."""
    width, outer = span.axes[0].length, span.axes[axis]
    if not axis:
        copy_bytes(target, source, width)
    elif axis == 1 and width == 8:  # The constant spares a call for each element.
        for index in range(outer.length):
            copy_bytes(target + index * outer.target, source + index * outer.source, 8)
    else:
        for index in range(outer.length):
            copy_on_host(
                span, axis - 1, source + index * outer.source, target + index * outer.target
            )


def copy_box(span: Span, source: Copy, target: Copy, box: int) -> None:
    lay_out(span, source, target, box)
    copy_on_host(span, span.axes.size - 1, span.source, span.target)
