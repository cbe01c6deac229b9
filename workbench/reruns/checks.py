"""Comparing what a rerun gave with what the recording did."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.boxes import Box, extent, overlap, slices, volume
from workbench.codelets.layouts import Layout
from workbench.modes import Array
from workbench.reruns.program import Contents, Event, Program

# Arrays are compared in parts of this many elements, which bounds the temporaries.
_CHUNK = 2**20


def differences(
    program: Program, outputs: Mapping[int, Contents], reads: Sequence[tuple[Event, Array]]
) -> list[str]:
    """Return a sentence for each array that differs: at its end, or else when it was read."""
    found: dict[int, str] = {}
    epsilon = _epsilon_of_layouts(program)
    for index, data in enumerate(program.arrays):
        for box, expected in data.final or ():
            actual = _assemble(outputs.get(index, []), box, data.dtype)
            if actual is None:
                found[index] = f"{data.name!r} was left without some of its values."
            elif difference := _describe(data.name, box, expected, actual, epsilon):
                found[index] = difference
                break
    for event, actual in reads:
        index, box, _ = program.regions[event.region]
        if index not in found and event.values is not None:
            expected, actual = event.values.reshape(extent(box)), actual.reshape(extent(box))
            if difference := _describe(program.arrays[index].name, box, expected, actual, epsilon):
                found[index] = f"When it was read, {difference}"
    return list(found.values())


def _epsilon_of_layouts(program: Program) -> float:
    """A layout may keep fewer digits than the array has, on some devices only."""
    ways = [w for c in program.codelets for v in c.variants for w in v.layouts.values()]
    dtypes = [way._dtype.base for way in ways if isinstance(way, Layout)]
    return max((float(np.finfo(d).eps) for d in dtypes if d.kind in "fc"), default=0.0)


def _assemble(contents: Contents, box: Box, dtype: np.dtype[Any]) -> Array | None:
    """Return the values in `box`, if `contents` has them all."""
    if same := [values for other, values in contents if other == box]:
        return same[0]
    result, missing = np.empty(extent(box), dtype), volume(box)
    for other, values in contents:
        if overlap(box, other):
            both = tuple((max(a, c), min(b, d)) for (a, b), (c, d) in zip(box, other, strict=True))
            result[slices(both, box)] = values[slices(both, other)]
            missing -= volume(both)
    return None if missing else result


def _describe(name: str, box: Box, expected: Array, actual: Array, epsilon: float) -> str | None:
    for field, wanted, got in _fields("", expected, actual):
        shape, wanted, got = wanted.shape, wanted.reshape(-1), got.reshape(-1)
        tolerance = _tolerance(wanted, epsilon)
        count, worst, at = 0, -1.0, 0
        for start in range(0, wanted.size, _CHUNK):
            gaps = _gaps(wanted[start : start + _CHUNK], got[start : start + _CHUNK])
            count += int((gaps > tolerance).sum())
            if gaps.max() > worst:
                worst, at = float(gaps.max()), start + int(gaps.argmax())
        if count:
            index = [int(i) for i in np.unravel_index(at, shape)]
            index[: len(box)] = [i + start for i, (start, _) in zip(index, box, strict=False)]
            allowed = f", where rounding explains {tolerance:.3g}" * bool(tolerance)
            size = f", a difference of {worst:.3g}{allowed}" * (wanted.dtype.kind in "iufc")
            return (
                f"{name!r}{field} differs in {count:,} of {wanted.size:,} elements. "
                f"At {index} it is {got[at]} and was {wanted[at]}{size}."
            )
    return None


def _fields(path: str, expected: Array, actual: Array) -> Iterator[tuple[str, Array, Array]]:
    if not expected.dtype.names:
        yield path, expected, actual
    for name in expected.dtype.names or ():
        yield from _fields(f"{path}[{name!r}]", expected[name], actual[name])


def _tolerance(expected: Array, epsilon: float) -> float:
    """Return what leaves half the digits of the largest value."""
    if expected.dtype.kind not in "fc":
        return 0.0
    parts = (expected[start : start + _CHUNK] for start in range(0, expected.size, _CHUNK))
    largest = max((np.abs(p[np.isfinite(p)]).max(initial=0) for p in parts), default=0)
    return float(largest) * math.sqrt(max(float(np.finfo(expected.dtype).eps), epsilon))


def _gaps(expected: Array, actual: Array) -> Array:
    """Return how far apart the elements are: 0 only where they are equal, or both NaN."""
    same = (expected == actual) | ((expected != expected) & (actual != actual))
    gaps: Array = np.zeros(len(same))
    if expected.dtype.kind not in "iufc":
        gaps[~same] = 1
        return gaps
    first, second = expected[~same], actual[~same]
    if expected.dtype.kind in "iu":  # Floats could not tell large ones apart.
        first, second = first.astype(object), second.astype(object)
    with np.errstate(all="ignore"):
        gaps[~same] = np.abs(first - second)
    gaps[np.isnan(gaps)] = np.inf
    return gaps
