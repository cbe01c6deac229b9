"""A task's buffers as its kernel gets them: between guard zones, and filled where undefined."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.modes import Array

# Every device can begin a buffer at a multiple of this.
_ALIGNMENT = 4096
# Between these, a guard zone is as large as its buffer: threads too many may be whole rows.
_LEAST_GUARD, _MOST_GUARD = 2**16, 2**22
# Arithmetic changes the bits of a signalling NaN, so even `y[i] += 0` leaves a mark.
_SIGNALLING_NANS = {2: 0x7D5A, 4: 0x7FA5A5A5, 8: 0x7FF4A5A5A5A5A5A5}

FILLINGS = range(3)
"""NaN, a large number and a large negative one. No minimum or maximum ignores all three."""


class Filling(NamedTuple):
    """Which of `FILLINGS` is before a buffer, in it if it is only written, and after it."""

    before: int
    inside: int
    after: int


@dataclass(eq=False)
class Piece:
    """One buffer of a task. `values` are its bytes on entry, or None if it is only written."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_written: bool
    values: Array | None = None
    # The kernel may leave anything in it.
    is_scratch: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def guard(self) -> int:
        """The bytes of each of its two guard zones."""
        step = math.lcm(_ALIGNMENT, self.dtype.itemsize or 1)
        return -(-min(max(self.nbytes, _LEAST_GUARD), _MOST_GUARD) // step) * step

    def image(self, filling: Filling) -> Array:
        """Return the bytes of a guard zone, the buffer and another guard zone."""
        inside = self.values
        if inside is None:
            inside = self.filled(self.nbytes, filling.inside, is_guard=False)
        before, after = (self.filled(self.guard, filling[side], is_guard=True) for side in (0, 2))
        return np.concatenate([before, inside, after])

    def filled(self, nbytes: int, which: int, *, is_guard: bool) -> Array:
        raw = np.zeros(nbytes, np.uint8)
        for _, numbers in fields(raw.view(self.dtype)) if nbytes else ():
            _fill(numbers, which, is_guard)
        return raw

    def inside(self, image: Array) -> Array:
        return image[self.guard : self.guard + self.nbytes]

    def array(self, image: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, image, self.guard)

    def element(self, byte: int) -> str:
        """Name the element that has this byte of the buffer."""
        return element(self.name, np.unravel_index(byte // self.dtype.itemsize, self.shape))


def element(name: str, index: Any) -> str:
    return f"{name}[{', '.join(map(str, index)) or '()'}]"


def fields(array: Array, path: str = "") -> Iterator[tuple[str, Array]]:
    """Yield the array, or each plain field of a structured one with a suffix such as `.mass`."""
    if array.dtype.names is None:
        yield path, array
    for name in array.dtype.names or ():
        yield from fields(array[name], f"{path}.{name}")


def bits(array: Array) -> Array:
    """Return a view whose elements are equal only if their bytes are."""
    size = array.dtype.itemsize
    return array.view(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")


def _fill(numbers: Array, which: int, is_guard: bool) -> None:
    kind, size = numbers.dtype.kind, numbers.dtype.itemsize
    if kind == "c":
        for part in (numbers.real, numbers.imag):
            _fill(part, which, is_guard)
    elif kind == "f" and which == 0 and size in _SIGNALLING_NANS:
        # What a kernel copies from a guard zone must not look unwritten.
        bits(numbers)[...] = _SIGNALLING_NANS[size] + is_guard
    elif kind == "f":
        large = (2e4 if size == 2 else 1e15) * (1 + is_guard)
        numbers[...] = (np.nan, large, -large)[which]
    elif kind == "b":
        numbers[...] = which != 1
    elif kind in "iu" and is_guard:
        # A kernel may use what it finds there as an index, which must not take it far.
        numbers[...] = (3, 0, 1)[which]
    elif kind in "iu":
        limits = np.iinfo(numbers.dtype)
        numbers[...] = (limits.max // 3, limits.max - 5, limits.min // 3 * 2)[which]
    elif size:
        bits(numbers)[...] = np.full(size, 0x41 + which, np.uint8).view(bits(numbers).dtype)[0]
