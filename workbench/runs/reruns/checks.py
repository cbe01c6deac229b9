"""Comparing what a rerun gave with what the recording did."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from workbench.basics.boxes import Box, extent, overlap, slices, volume
from workbench.codelets.assignments.variants import OnHost
from workbench.codelets.layouts import Layout
from workbench.modes import Array, Mode
from workbench.runs.reruns.program import Contents, Definition, Event, Program

# Arrays are compared in parts of this many elements, which bounds the temporaries.
_CHUNK = 2**20
_ULPS = 64


def sources_of_rounding(codelets: Sequence[Definition]) -> tuple[float, bool]:
    """Return `Program.narrowest` and `Program.reorders`."""
    ways = [way for c in codelets for variant in c.variants for way in variant.layouts.values()]
    dtypes = [way._dtype.base for way in ways if isinstance(way, Layout)]
    narrowest = max((float(np.finfo(d).eps) for d in dtypes if d.kind in "fc"), default=0.0)
    commutes = any(p.mode in (Mode.Commute, Mode.Reduce) for c in codelets for p in c.parameters)
    has_choice = any(c.variants[1:] and not isinstance(c.variants[0], OnHost) for c in codelets)
    return narrowest, commutes or has_choice


class _Rounding:
    def __init__(self, program: Program) -> None:
        self._program = program

    def tolerance(self, expected: Array) -> float:
        if expected.dtype.kind not in "fc":
            return 0.0
        epsilon = max(float(np.finfo(expected.dtype).eps), self._program.narrowest)
        return max(math.sqrt(epsilon) * _largest(expected), _ULPS * epsilon * self._scale)

    @cached_property
    def _scale(self) -> float:
        """A residual is what is left of the program's other values, and may be all rounding."""
        arrays = self._program.arrays if self._program.reorders else []
        kept = [values for data in arrays for _, values in data.final or data.initial or ()]
        return max(map(_largest, kept), default=0.0)


def _largest(values: Array) -> float:
    flat = values.reshape(-1) if values.dtype.kind in "fc" else np.zeros(0)
    parts = (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))
    return float(max((np.abs(p[np.isfinite(p)]).max(initial=0) for p in parts), default=0))


def differences(
    program: Program, outputs: Mapping[int, Contents], reads: Sequence[tuple[Event, Array]]
) -> list[str]:
    """Return a sentence for each array that differs: at its end, or else when it was read."""
    found: dict[int, str] = {}
    rounding = _Rounding(program)
    for index, data in enumerate(program.arrays):
        for box, expected in data.final or ():
            actual = _assemble(outputs.get(index, []), box, data.dtype)
            if actual is None:
                found[index] = f"{data.name!r} was left without some of its values."
            elif difference := _describe(data.name, box, expected, actual, rounding):
                found[index] = difference
                break
    for event, actual in reads:
        index, box, _ = program.regions[event.region]
        if index not in found and event.values is not None:
            expected, actual = event.values.reshape(extent(box)), actual.reshape(extent(box))
            if difference := _describe(program.arrays[index].name, box, expected, actual, rounding):
                found[index] = f"When it was read, {difference}"
    return list(found.values())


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


def _describe(
    name: str, box: Box, expected: Array, actual: Array, rounding: _Rounding
) -> str | None:
    for field, wanted, got in _fields("", expected, actual):
        shape, wanted, got = wanted.shape, wanted.reshape(-1), got.reshape(-1)
        if np.array_equal(wanted, got):
            continue
        tolerance = rounding.tolerance(wanted)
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
