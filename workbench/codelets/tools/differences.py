"""Where two variants' results differ."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from workbench.basics.units import plural
from workbench.codelets.debugging.images import element, fields
from workbench.modes import Array

# By the bytes of a real number. They allow for another order of summation and other libraries.
_TOLERANCES = {2: 1e-2, 4: 1e-4}
_DOUBLE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Difference:
    """`where` is True for each element of the argument that is not within the tolerance."""

    argument: str
    where: Array = field(repr=False, compare=False)
    # The first such element, with its value and the reference's.
    index: tuple[int, ...]
    value: object
    expected: object
    largest_error: float

    def __str__(self) -> str:
        first = f"{element(self.argument, self.index)} is {self.value}, not {self.expected}."
        if (count := int(self.where.sum())) == 1:
            return f"1 of {plural(self.where.size, 'element')}: {first}"
        spans = [f"{axis.min()}:{axis.max() + 1}" for axis in np.nonzero(self.where)]
        error = f" The largest error is {self.largest_error:.3g}." * (self.largest_error > 0)
        return (
            f"{count:,} of {plural(self.where.size, 'element')}, within "
            f"{element(self.argument, spans)}: {first}{error}"
        )


def differences(
    reference: Mapping[str, Array],
    results: Mapping[str, Array],
    rtol: float | None,
    atol: float | None,
) -> tuple[tuple[Difference, ...], float]:
    """Return one for each argument or field that differs, and the largest error of all."""
    found, worst = [], 0.0
    for name, array in {**results, **reference}.items():
        # Arguments are always alike in this, but what the variants return may not be.
        wanted, got = (_outline(each.get(name)) for each in (reference, results))
        if wanted != got:
            found.append(Difference(name, np.ones((), bool), (), got, wanted, 0.0))
            continue
        pairs = zip(fields(array, name), fields(results[name]), strict=True)
        for (path, expected), (_, values) in pairs:
            if np.array_equal(expected, values):
                continue
            with np.errstate(all="ignore"):
                where = np.asarray(~_agree(expected, values, rtol, atol))
                error = _largest_error(expected, values)
            worst = max(worst, error)
            if where.any():
                index = tuple(map(int, np.unravel_index(where.argmax(), where.shape)))
                found.append(Difference(path, where, index, values[index], expected[index], error))
    return tuple(found), worst


def _outline(array: Array | None) -> str:
    if array is None:
        return "missing"
    return f"{'text' if array.dtype.kind in 'SU' else 'data'} of the shape {array.shape}"


def _agree(expected: Array, values: Array, rtol: float | None, atol: float | None) -> Array:
    kind = expected.dtype.kind
    if kind in "iu" and (rtol or atol):
        return np.isclose(values, expected, rtol or 0, atol or 0)
    if kind not in "fc":
        return np.asarray((values == expected) | ((values != values) & (expected != expected)))
    if rtol is None:
        rtol = _TOLERANCES.get(expected.real.dtype.itemsize, _DOUBLE_TOLERANCE)
    if atol is None:
        # What cancels to nearly nothing has the error of its terms, which are of a typical size.
        sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
        atol = rtol * float(np.median(sizes)) if sizes.size else 0.0
    return np.isclose(values, expected, rtol, atol, equal_nan=True)


def _largest_error(expected: Array, values: Array) -> float:
    if expected.dtype.kind in "iu":
        larger, smaller = np.maximum(values, expected), np.minimum(values, expected)
        errors = larger.astype("u8") - smaller.astype("u8")
    elif expected.dtype.kind in "fc":
        errors = np.abs(values - expected)
    else:
        return 0.0
    return float(np.max(errors, initial=0, where=np.isfinite(errors)))
