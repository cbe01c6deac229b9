"""Running a kernel on guarded copies of its buffers, and judging what it did to them.

A write shows as changed bytes. A read shows only by its effect, so the kernel runs again with
other values in the memory that it must not read.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from workbench.basics.units import plural
from workbench.codelets.debugging.images import FILLINGS, Filling, Piece, bits, element, fields
from workbench.modes import Array

Run: TypeAlias = Callable[[list[Array]], None]
"""Runs the kernel on an image of each piece, and leaves in them what became of them."""

# Atomics and random numbers also make results differ, so a suspicion is tested this many times.
_CONFIRMATIONS = 4
_ROUNDING = 1e-3
_FIRST = Filling(0, 0, 0)


class Examination:
    """With `repeats`, the kernel may run several times even if nothing looks wrong."""

    def __init__(self, pieces: Sequence[Piece], run: Run, *, repeats: bool, on_host: bool) -> None:
        self._pieces, self._run, self._repeats, self._on_host = pieces, run, repeats, on_host
        self._unwritten: dict[str, Array] = {}

    def results(self) -> list[Array]:
        """Return the images after the kernel's first run, or raise for its mistake."""
        first = self._attempt([_FIRST] * len(self._pieces))
        if not self._needs_more(first):
            return first
        others = [self._attempt([Filling(n, n, n)] * len(self._pieces)) for n in FILLINGS[1:]]
        for index, piece in enumerate(self._pieces):
            if piece.values is None and not piece.is_scratch:
                self._unwritten |= _unwritten(piece, [each[index] for each in (first, *others)])
        for which, images in enumerate(others, start=1):
            if self._difference(first, images):
                self._find_read(which)
        for name, kept in self._unwritten.items():
            _check_written(name, kept)
        return first

    def _needs_more(self, first: list[Array]) -> bool:
        undefined = [piece for piece in self._pieces if piece.values is None and piece.nbytes]
        if self._repeats:
            return True
        if self._on_host and not undefined:  # NumPy checks every index.
            return False
        pairs = zip(self._pieces, first, strict=True)
        for piece, image in pairs:
            for _, numbers in fields(piece.array(image)) if piece.is_written else ():
                # The first filling spreads as NaN. In other types it leaves no such trace.
                if np.isnan(numbers).any() if numbers.dtype.kind in "fc" else piece in undefined:
                    return True
        return False

    def _attempt(self, fillings: Sequence[Filling]) -> list[Array]:
        images = [piece.image(f) for piece, f in zip(self._pieces, fillings, strict=True)]
        self._run(images)
        for piece, filling, image in zip(self._pieces, fillings, images, strict=True):
            self._check_guards(piece, filling, image)
            if not piece.is_written:
                _check_unchanged(piece, image)
        return images

    def _check_guards(self, piece: Piece, filling: Filling, image: Array) -> None:
        for start, which in ((piece.guard + piece.nbytes, filling.after), (0, filling.before)):
            zone = image[start : start + piece.guard]
            changed = zone != piece.filled(piece.guard, which, is_guard=True)
            if changed.any():
                indices = (np.flatnonzero(changed) + start - piece.guard) // piece.dtype.itemsize
                low, high = indices[0], indices[-1]
                where = f"index {low}" if low == high else f"indices {low} to {high}"
                raise IndexError(
                    f"It writes {_outside(piece, after=start > 0)}, at {where}"
                    f"{', counted flat' * (len(piece.shape) > 1)}. {self._remedy(piece)}"
                )

    def _remedy(self, piece: Piece) -> str:
        if self._on_host:
            return "Check its indices into `.flat`, and the sizes that it gives to libraries."
        return (
            "Test each index against the array's size or shape, which parameters such as "
            "`x_size` get: a launch may have more threads than there are elements."
        )

    def _difference(self, one: list[Array], other: list[Array]) -> str | None:
        """Name a written element of the results that differs by more than rounding."""
        for piece, a, b in zip(self._pieces, one, other, strict=True):
            if piece.is_written and not piece.is_scratch:
                pairs = zip(fields(piece.array(a), piece.name), fields(piece.array(b)), strict=True)
                for (name, ours), (_, theirs) in pairs:
                    differs = _differs(ours, theirs) & ~self._unwritten.get(name, np.False_)
                    if differs.any():
                        return element(name, np.argwhere(differs)[0])
        return None

    def _find_read(self, which: int) -> None:
        """Change one zone at a time, and blame one that decides the results."""
        usual = [_FIRST] * len(self._pieces)
        for index, zone in self._zones():
            varied = [*usual[:index], _FIRST._replace(**{zone: which}), *usual[index + 1 :]]
            if not (affected := self._effect(usual, varied)):
                continue
            piece = self._pieces[index]
            if zone == "inside" and piece.is_scratch:
                raise RuntimeError(
                    f"It reads {piece.name!r} before writing it, and {affected} depends on what "
                    "was there. wb.Scratch has no contents on entry: set them first."
                )
            if zone == "inside":
                raise RuntimeError(
                    f"It reads {piece.name!r} before writing it, and {affected} depends on what "
                    "was there. The contents of a wb.W argument are undefined on entry: set them "
                    "first, or declare it wb.RW."
                )
            raise IndexError(
                f"It reads {_outside(piece, after=zone == 'after')}, and {affected} depends on "
                f"what lies there. {self._remedy(piece)}"
            )

    def _zones(self) -> Iterator[tuple[int, str]]:
        for index, piece in enumerate(self._pieces):
            if piece.values is None:
                yield index, "inside"
            if self._repeats or not self._on_host:
                yield from ((index, "after"), (index, "before"))

    def _effect(self, usual: Sequence[Filling], varied: Sequence[Filling]) -> str | None:
        one, other = self._attempt(usual), self._attempt(varied)
        affected = self._difference(one, other)
        for _ in range(_CONFIRMATIONS if affected else 0):
            for fillings, earlier in ((usual, one), (varied, other)):
                if self._difference(earlier, self._attempt(fillings)):
                    return None
        return affected


def _outside(piece: Piece, *, after: bool) -> str:
    side = "past the end" if after else "before the start"
    return f"{side} of {piece.name!r}, whose shape is {piece.shape}"


def _differs(one: Array, other: Array) -> Array:
    differs: Array = bits(one) != bits(other)
    if one.dtype.kind in "fc" and differs.any():
        with np.errstate(all="ignore"):
            differs &= ~np.isclose(one, other, _ROUNDING, 0, equal_nan=True)
    return differs


def _check_unchanged(piece: Piece, image: Array) -> None:
    if (changed := piece.inside(image) != piece.values).any():
        raise RuntimeError(
            f"It writes to {piece.name!r}, first at {piece.element(int(changed.argmax()))}, but "
            "may only read it. Declare it wb.RW, or work on a copy."
        )


def _unwritten(piece: Piece, images: Sequence[Array]) -> dict[str, Array]:
    """Return for each field which of its elements have kept every one of the fillings."""
    kept: dict[str, Array] = {}
    for which, image in zip(FILLINGS, images, strict=True):
        blank = piece.array(piece.image(Filling(which, which, which)))
        pairs = zip(fields(piece.array(image), piece.name), fields(blank), strict=True)
        for (name, after), (_, before) in pairs:
            kept[name] = kept.get(name, True) & np.asarray(bits(after) == bits(before))
    return kept


def _check_written(name: str, kept: Array) -> None:
    if kept.any():
        raise RuntimeError(
            f"It leaves {int(kept.sum()):,} of the {plural(kept.size, 'element')} of {name!r} "
            f"unwritten, first {element(name, np.argwhere(kept)[0])}. wb.W promises to write "
            "every element: do so, or declare it wb.RW."
        )
