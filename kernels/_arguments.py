"""How the algorithms take their data, and give their results."""

import contextlib
import operator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

import workbench as wb

Data: TypeAlias = wb.Handle | ArrayLike

_REALS = (np.dtype(np.float32), np.dtype(np.float64))


def as_array(data: Data, name: str) -> NDArray[Any]:
    """Return the present values of `data`, with no copy if none is needed."""
    if np.ma.is_masked(data):
        raise TypeError(f"{name} has masked elements. Choose their value with `.filled(...)`.")
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is sparse, but must be dense. Convert it with `.toarray()`.")
    array = np.asarray(data)
    # A registered array is read-only, and only its handle knows what tasks have written.
    if isinstance(data, np.ndarray) and not array.flags.writeable:
        with contextlib.suppress(TypeError):  # No array of its dtype can be registered.
            array = wb.register(array).read()
    return array


def real_dtype(*given: np.dtype[Any]) -> np.dtype[Any]:
    """Return float32 if NumPy would compute in that or in less, and else float64."""
    common = np.result_type(*given)
    return _REALS[common.kind != "f" or common.itemsize > 4]


def numbers(data: Data, name: str) -> wb.Handle | NDArray[Any]:
    """Return a handle as it is, and anything else as an array. Both hold real numbers."""
    if isinstance(data, wb.Handle):
        if data.dtype not in _REALS:
            raise TypeError(
                f"{data.name} is {data.dtype}, but must be float64 or float32. Convert the array."
            )
        return data
    array = as_array(data, name)
    if array.dtype.kind == "O":
        try:
            return np.array([float(item) for item in array.flat]).reshape(array.shape)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must hold only real numbers, but {error}.") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} is {array.dtype}, but only real numbers are supported.")
    return array


def as_handle(data: Data, name: str, dtype: DTypeLike | None = None) -> wb.Handle:
    """Return a handle as it is, and for an array a handle on a copy."""
    given = numbers(data, name)
    wanted = real_dtype(given.dtype) if dtype is None else np.dtype(dtype)
    if wanted not in _REALS:
        raise TypeError(f"dtype must be float64 or float32, not {wanted}.")
    if not isinstance(given, wb.Handle):
        return wb.register(np.array(given, wanted, order="C"), name=name)
    if given.dtype != wanted:
        raise TypeError(f"{given.name} is {given.dtype}, but must be {wanted} here. Convert it.")
    return given


def as_handles(a: Data, b: Data) -> tuple[wb.Handle, wb.Handle]:
    """Return two handles of one dtype. A handle cannot be converted, so it decides."""
    pair = numbers(a, "a"), numbers(b, "b")
    deciding = [each for each in pair if isinstance(each, wb.Handle)] or pair
    dtype = real_dtype(*(each.dtype for each in deciding))
    return as_handle(pair[0], "a", dtype), as_handle(pair[1], "b", dtype)


def as_result(result: wb.Handle, *given: Data) -> Any:
    """Return the handle if the caller gave any, and else wait for its values."""
    return result if any(isinstance(each, wb.Handle) for each in given) else result.unregister()[()]


def right_sides(b: Data, matrix: wb.Handle) -> NDArray[Any]:
    """Return a vector or a matrix that `matrix` can be solved for, in its dtype."""
    given = np.asarray(numbers(as_array(b, "b"), "b"), matrix.dtype)
    if given.ndim not in (1, 2) or len(given) != matrix.shape[0]:
        raise ValueError(
            f"Expected a vector or a matrix with {matrix.shape[0]} rows, like the factor, "
            f"not the shape {given.shape}."
        )
    return given


def check_square(matrix: wb.Handle) -> None:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"Only a square matrix can be factorised, not the shape {matrix.shape}.")


def check_count(count: int, name: str, least: int) -> int:
    if not isinstance(count, int | np.integer):
        raise TypeError(f"{name} must be an integer, not {count!r}.")
    if count < least:
        raise ValueError(f"{name} must be at least {least}, not {count}.")
    return operator.index(count)
