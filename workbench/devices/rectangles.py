"""Breaking a copy between strided arrays into the pitched 2-D copies that devices can do."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from workbench.devices.base import Window
from workbench.modes import Array

# Past this many copies, gathering the elements on the host first is quicker.
_MOST_COPIES = 64
_LARGEST_PITCH = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Rectangles:
    """Copies of `rows` runs of `width` bytes: one from each source to each target offset."""

    width: int
    rows: int
    source_pitch: int
    target_pitch: int
    offsets: list[tuple[int, int]]


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= length
    return tuple(reversed(strides))


def _axes(source: Array | Window, target: Array | Window) -> tuple[int, list[tuple[int, int, int]]]:
    """Return the longest run of bytes, and the length and two strides of each axis around it."""
    axes = [(source.dtype.itemsize, 1, 1)]
    for length, a, b in reversed(
        list(zip(source.shape, source.strides, target.strides, strict=True))
    ):
        inner, inner_a, inner_b = axes[-1]
        if (a, b) == (inner * inner_a, inner * inner_b):
            axes[-1] = (inner * length, inner_a, inner_b)
        elif length != 1:
            axes.append((length, a, b))
    return axes[0][0], axes[1:]


def _needs_staging(array: Array, window: Array | Window) -> bool:
    """Say whether a host array should go through a dense copy on its way to or from `window`."""
    width, axes = _axes(array, window)
    copies = int(np.prod([length for length, _, _ in axes[1:]]))
    unusable = any(not width <= stride <= _LARGEST_PITCH for _, stride, _ in axes)
    return unusable or copies > _MOST_COPIES


def is_scattered(window: Window, array: Array) -> bool:
    """Say whether moving `window` would take many copies of single elements."""
    width, axes = _axes(window, array)
    return width == window.dtype.itemsize and len(axes) > 1


def rectangles(source: Array | Window, target: Array | Window) -> Rectangles:
    width, axes = _axes(source, target)
    pitched = bool(axes) and max(axes[0][1:]) <= _LARGEST_PITCH
    rows, source_pitch, target_pitch = axes.pop(0) if pitched else (1, width, width)
    steps = [[(i * a, i * b) for i in range(length)] for length, a, b in axes]
    offsets = [
        (sum(a for a, _ in step), sum(b for _, b in step)) for step in itertools.product(*steps)
    ]
    return Rectangles(width, rows, source_pitch, target_pitch, offsets)


def stage(
    source: Array | Window, target: Array | Window
) -> tuple[Array | Window, Array | Window, Callable[[], None] | None]:
    """Return the two ends to copy between, and what is left to do once that copy has ended."""
    if isinstance(source, np.ndarray) and _needs_staging(source, target):
        return np.array(source, order="C"), target, None
    if isinstance(source, Window) and isinstance(target, np.ndarray) and target.ndim > 1:
        size, (*outer, length) = source.dtype.itemsize, source.shape
        step = source.strides[-1] // max(size, 1)
        if step > 1 and length > 1:  # Whole rows take one copy, and their elements one for each.
            rows = np.empty((*outer, (length - 1) * step + 1), source.dtype)
            source = replace(source, shape=rows.shape, strides=(*source.strides[:-1], size))
            return source, rows, partial(np.copyto, target, rows[..., ::step])
    if isinstance(target, np.ndarray) and _needs_staging(target, source):
        dense = np.empty(target.shape, target.dtype)
        return source, dense, partial(np.copyto, target, dense)
    return source, target, None
