"""Scalar arguments: by value, and only if they fit their declared type."""

import numbers
from typing import Any

import numba
import numpy as np

from workbench.codelets import records

PYTHON_TYPES: dict[object, np.dtype[Any]] = {
    bool: np.dtype(np.bool_),
    int: np.dtype(np.int64),
    float: np.dtype(np.float64),
    complex: np.dtype(np.complex128),
}


def declared_dtype(annotation: object) -> np.dtype[Any] | None:
    """Return the numeric type that an annotation declares, if it declares one."""
    if isinstance(annotation, numba.types.Number | numba.types.Boolean):
        return np.dtype(str(annotation))
    if not isinstance(annotation, type):
        return None
    if issubclass(annotation, np.number | np.bool_):
        return np.dtype(annotation)
    return PYTHON_TYPES.get(annotation)


def natural_dtype(kind: type) -> np.dtype[Any] | None:
    """Return the type that a value of this class has when nothing declares one."""
    known = (declared_dtype(base) for base in kind.__mro__)
    return next((dtype for dtype in known if dtype is not None), None)


def convert(value: Any, dtype: np.dtype[Any]) -> Any:
    """Return `value` as a `dtype`, or None if it does not fit. Reals may be rounded."""
    if dtype.names is not None:
        return records.convert(value, dtype, convert)
    number: Any = bool(value) if isinstance(value, np.bool_) else value
    allowed: Any = numbers.Complex if dtype.kind == "c" else numbers.Real
    if type(number) not in (int, float) and not isinstance(number, allowed):
        return None
    try:
        if dtype.kind in "biu":
            result = dtype.type(int(number))
            return result if result.item() == number else None
        if dtype.char in "dD":
            return dtype.type(number)
        with np.errstate(over="raise"):
            return dtype.type(number)
    except (ArithmeticError, ValueError):
        return None


def can_stand_for(held: np.dtype[Any], declared: np.dtype[Any]) -> bool:
    """Say whether every value of a 0-d handle fits a scalar's type, up to rounding."""
    if declared.names is not None:
        return records.layout(held) == records.layout(declared)
    return bool(np.can_cast(held, declared, "same_kind" if declared.kind in "fc" else "safe"))
