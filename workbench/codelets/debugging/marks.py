"""Values that give a kernel away: those it must overwrite, and those it must not.

Unlike debug mode, these need no second run to be told from a result, and so they are random. Then
no kernel can produce them but by chance, and the chance is known.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.codelets.debugging.images import bits, fields
from workbench.modes import Array

_FALSE_ALARMS = 1e-6
# The bits of a float's exponent, the lowest of those, and the one that makes a NaN quiet.
_FLOATS = {4: (0xFF << 23, 1 << 23, 1 << 22), 8: (0x7FF << 52, 1 << 52, 1 << 51)}


def numbers(array: Array) -> Iterator[Array]:
    """Yield views of its plain numbers: each field, and each half of a complex one."""
    for _, field in fields(array):
        parts = (field.real, field.imag) if field.dtype.kind == "c" else (field,)
        yield from (part for part in parts if part.dtype.itemsize in (1, 2, 4, 8))


def new_marks(count: int, dtype: np.dtype[Any]) -> Array:
    noise = np.random.default_rng().bytes(count * dtype.itemsize)
    marks = np.frombuffer(bytearray(noise), dtype)
    for part in numbers(marks):
        raw = bits(part)
        if part.dtype.kind == "b":
            raw |= 2
        elif part.dtype.kind == "f" and part.itemsize in _FLOATS:
            # Arithmetic keeps the bits of a NaN on most hardware, and adding to a huge number
            # changes nothing on any.
            exponent, lowest, quiet = _FLOATS[part.itemsize]
            raw |= exponent | quiet
            raw[1::2] -= lowest * 16
    return marks


def surviving(marks: Array, after: Array) -> Array:
    """Return which elements still show their marks, if there are more than chance explains."""
    found = np.zeros(len(marks), bool)
    for before, now in zip(numbers(marks), numbers(after), strict=True):
        changed, width = bits(before) ^ bits(now), 8 * before.itemsize
        if before.dtype.kind == "f" and before.itemsize in _FLOATS:
            tests = [(changed << 1 == 0, 0.0)]  # Whatever its sign.
        elif before.dtype.kind == "b":
            tests = [(changed == 0, 0.0)]
        else:  # Counting on from a mark leaves its upper half.
            tests = [(changed >> lost == 0, 2.0 ** (lost - width)) for lost in (0, width // 2)]
        for same, chance in tests:
            if _is_unlikely(int(same.sum()), same.size * chance):
                found |= same.reshape(len(marks), -1).any(axis=1)
                break
    return found


def _is_unlikely(count: int, expected: float) -> bool:
    """Apply Chernoff's bound to the number of matches."""
    if count <= expected or not expected:
        return count > expected
    return count - expected - count * math.log(count / expected) < math.log(_FALSE_ALARMS)


def absorbing(operation: str, count: int, dtype: np.dtype[Any]) -> Array:
    """Return values that no share can change. A sum of integers has none, and gets odd ones."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        value = {"min": limits.min, "max": limits.max, "sum": limits.max // 3}[operation]
        return np.full(count, value, dtype)
    if dtype.kind == "b":
        return np.full(count, operation != "min")
    return np.full(count, -np.inf if operation == "min" else np.inf, dtype)


def overwritten(operation: str, before: Array, after: Array, probed: Array) -> Array:
    """Return the elements whose earlier value did not count.

    A task has turned `before` into `after`, and the `absorbing` values into `probed`.
    """
    start = absorbing(operation, len(before), before.dtype)
    if operation == "sum" and before.dtype.kind in "iu":
        return np.asarray((probed == after) & (start != before))
    return np.asarray((probed.real != start.real) & ~np.isnan(probed))
