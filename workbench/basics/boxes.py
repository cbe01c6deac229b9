"""Boxes of array indices, and the partition of an array into disjoint ones."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, Generic, TypeAlias, TypeVar

Box: TypeAlias = tuple[tuple[int, int], ...]
"""A start and a stop on each axis."""

T = TypeVar("T")


# Making one region asks for each of these several times.
@lru_cache
def whole(shape: tuple[int, ...]) -> Box:
    return tuple((0, length) for length in shape)


@lru_cache
def extent(box: Box) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)


@lru_cache
def volume(box: Box) -> int:
    return math.prod(stop - start for start, stop in box)


def overlap(first: Box, second: Box) -> bool:
    for (a, b), (c, d) in zip(first, second, strict=True):
        if not (a < d and c < b and a < b and c < d):
            return False
    return True


def intersection(first: Box, second: Box) -> Box:
    """They must overlap."""
    return tuple((max(a, c), min(b, d)) for (a, b), (c, d) in zip(first, second, strict=True))


def contains(outer: Box, inner: Box) -> bool:
    return _axis_sticking_out(inner, outer) is None


@lru_cache
def slices(box: Box, within: Box | None = None) -> Any:
    """Return the index that gives a view of `box` in an array that holds `within`, or all."""
    origin = [0] * len(box) if within is None else [start for start, _ in within]
    # The ellipsis makes it a view even with no axes.
    return (*(slice(a - zero, b - zero) for (a, b), zero in zip(box, origin, strict=True)), ...)


def byte_offset(box: Box, strides: tuple[int, ...]) -> int:
    """Return how far the first element of `box` lies from that of an array with these strides."""
    return sum(start * stride for (start, _), stride in zip(box, strides, strict=True))


def slabs(box: Box, itemsize: int, most_bytes: int) -> Iterator[Box]:
    """Cut `box` across its outer axes, into parts of no more than `most_bytes` or one element."""
    axis = next((axis for axis, length in enumerate(extent(box)) if length > 1), None)
    if axis is None or volume(box) * itemsize <= most_bytes:
        yield box
        return
    start, stop = box[axis]
    for span in ((start, (start + stop) // 2), ((start + stop) // 2, stop)):
        yield from slabs(with_span(box, axis, span), itemsize, most_bytes)


def coalesce(boxes: Iterable[Box]) -> list[Box]:
    """Return the same elements in fewer boxes, by joining neighbours along each axis."""
    result = list(boxes)
    for axis in reversed(range(len(result[0]) if len(result) > 1 else 0)):
        joined: list[Box] = []
        for box in sorted(result, key=lambda box: (box[:axis], box[axis + 1 :], box[axis])):
            last = joined[-1] if joined else None
            if last and last[axis][1] == box[axis][0] and with_span(last, axis, box[axis]) == box:
                joined[-1] = with_span(last, axis, (last[axis][0], box[axis][1]))
            else:
                joined.append(box)
        result = joined
    return result


def with_span(box: Box, axis: int, span: tuple[int, int]) -> Box:
    return (*box[:axis], span, *box[axis + 1 :])


def alike(state: T, axis: int, position: int) -> T:
    """Cut a piece whose state is a value."""
    return state


class Piece(Generic[T]):
    """A box that every region seen so far either contains or misses, and its state."""

    __slots__ = ("box", "state")

    def __init__(self, box: Box, state: T) -> None:
        self.box = box
        self.state = state


class _Slices(Generic[T]):
    """A box cut along one axis: child `i` begins at `starts[i]`."""

    __slots__ = ("axis", "children", "starts")

    def __init__(self, axis: int, start: int, child: Piece[T]) -> None:
        self.axis = axis
        self.starts = [start]
        self.children: list[Piece[T] | _Slices[T]] = [child]


class Partition(Generic[T]):
    """Disjoint pieces that cover an array, cut just finely enough for the regions in use.

    Dependencies and coherence are both tracked per piece. That makes them exact for regions that
    overlap and nest in any way, while a plain tiling costs one piece per tile.
    """

    def __init__(self, shape: tuple[int, ...], state: T, cut: Callable[[T, int, int], T]) -> None:
        """`cut` returns the state of what lies from a position on, along an axis."""
        self._first = Piece(whole(shape), state)
        self._root = _Slices(0, 0, self._first)
        self._cut_state = cut
        self.cuts = 0

    def cover(self, box: Box) -> list[Piece[T]]:
        """Return the pieces that make up `box`, cutting only those that stick out of it."""
        if not box:
            return [self._first]
        found: list[Piece[T]] = []
        pending = [self._root] if volume(box) else []
        while pending:
            node = pending.pop()
            start, stop = box[node.axis]
            self._cut(node, start, box)
            self._cut(node, stop, box)
            first = max(bisect_right(node.starts, start) - 1, 0)
            for index in range(first, bisect_left(node.starts, stop)):
                child = node.children[index]
                if isinstance(child, Piece):
                    axis = _axis_sticking_out(child.box, box)
                    if axis is None:
                        found.append(child)
                    if axis is None or not overlap(child.box, box):
                        continue
                    child = node.children[index] = _Slices(axis, child.box[axis][0], child)
                pending.append(child)
        return found

    def first_in(self, box: Box) -> Piece[T]:
        """Return the piece that has the first element of `box`. Nothing is cut."""
        node: Piece[T] | _Slices[T] = self._root if box else self._first
        while isinstance(node, _Slices):
            node = node.children[max(bisect_right(node.starts, box[node.axis][0]) - 1, 0)]
        return node

    def __iter__(self) -> Iterator[Piece[T]]:
        pending: list[Piece[T] | _Slices[T]] = [self._root]
        while pending:
            node = pending.pop()
            if isinstance(node, Piece):
                yield node
            else:
                pending.extend(node.children)

    def _cut(self, node: _Slices[T], position: int, box: Box) -> None:
        index = max(bisect_right(node.starts, position) - 1, 0)
        piece = node.children[index]
        if not isinstance(piece, Piece):
            return
        start, stop = piece.box[node.axis]
        if start < position < stop and overlap(piece.box, box):
            state = self._cut_state(piece.state, node.axis, position)
            rest = Piece(with_span(piece.box, node.axis, (position, stop)), state)
            kept = with_span(piece.box, node.axis, (start, position))
            # With no call among these steps, Ctrl-C cannot come between them.
            node.starts[index + 1 : index + 1] = [position]
            node.children[index + 1 : index + 1] = [rest]
            piece.box = kept
            self.cuts += 1


def _axis_sticking_out(inner: Box, outer: Box) -> int | None:
    for axis, ((a, b), (c, d)) in enumerate(zip(inner, outer, strict=True)):
        if a < c or b > d:
            return axis
    return None
