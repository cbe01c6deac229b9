"""Keeping what a variant returns, so that nothing which happens later can change it."""

import contextlib
import copy
import gc
import pickle
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numba import typed

from workbench.basics.values import Value, destination
from workbench.codelets.python.values import ATOMS, by_value, is_large, walk
from workbench.data.locks import bases, detached_view
from workbench.execution.loops.exceptions import OutOfBounds
from workbench.modes import Array

_DEVICE_LIBRARIES = ("cupy", "cupyx", "pyopencl")


def keep(content: object) -> None:
    if content is not None and (value := destination.get()):
        value.put(content)


def own_copy(content: object) -> Any:
    return by_value(content, lambda leaf: copy.deepcopy(leaf) if is_large(leaf) else None)


def unshared(content: object, known: Mapping[int, object] = {}) -> Any:
    """Return it without the globals that tasks share. Large arrays among those are locked."""

    def replace(leaf: Any) -> object:
        if not is_large(leaf):
            return None
        return leaf if all(each.flags.writeable for each in bases(leaf)) else copy.deepcopy(leaf)

    return by_value(content, replace, known)


def writable(content: object) -> Any:
    """Return it with copies for the read-only arrays, in which form a task gets those of others."""
    arrays = (each for each, _ in walk(content) if isinstance(each, np.ndarray))
    return content if all(array.flags.writeable for array in arrays) else unshared(content)


def without_buffers(call: Callable[[Sequence[Array]], Any], arrays: Sequence[Array]) -> Any:
    """Return what `call` does, with copies for its views of `arrays`, whose memory is only lent.

    Any object may hide such a view, as a table or a closure can. But a view keeps its base alive.
    """
    lent = list(map(detached_view, arrays))
    content = call(lent)
    if type(content) in ATOMS:
        return content
    watched = list(map(weakref.ref, lent))
    del lent

    def is_in_use() -> bool:
        return any(base() is not None for base in watched)

    with contextlib.suppress(Exception):
        content = copy.deepcopy(content) if is_in_use() else content
    with contextlib.suppress(Exception):
        if is_in_use():  # A deep copy of a pandas table shares its index.
            return pickle.loads(pickle.dumps(content))
    for generation in range(3):
        if is_in_use():
            gc.collect(generation)
    if not is_in_use():
        return content
    raise TypeError(
        "An array argument is still in use when it returns, by the "
        f"{type(content).__name__} that it returns or by something that it has stored. That "
        "memory is lent only while the task runs. Use the argument's `.copy()` there."
    )


def call_for_value(wrapper: Callable[[int, int], object], accesses: int, scalars: int) -> None:
    keep(call_numba(wrapper, accesses, scalars))


def call_numba(function: Callable[..., object], *args: object) -> Any:
    try:
        return _from_numba(function(*args))
    except OutOfBounds as error:
        raise error.plain() from None


def _from_numba(content: Any) -> Any:
    """Return what compiled code did, with copies for the arrays whose memory nothing owns."""
    if isinstance(content, np.ndarray):
        return content if content.base is not None and content.flags.writeable else content.copy()
    if isinstance(content, tuple):
        return getattr(content, "_make", tuple)(map(_from_numba, content))
    if isinstance(content, list | typed.List):
        return list(map(_from_numba, content))
    if isinstance(content, typed.Dict):
        return {key: _from_numba(item) for key, item in content.items()}
    if type(content) in ATOMS or not hasattr(content, "_numba_type_"):
        return content
    raise TypeError(
        f"It returns a {type(content).__name__}, which could hold memory that is only lent. "
        "Return numbers, strings and arrays, or tuples, lists and dicts of them."
    )


def _device_array(leaf: Any) -> Any:
    """Return the array that a leaf is, if it lies on a device."""
    if type(leaf).__module__.partition(".")[0] in _DEVICE_LIBRARIES and hasattr(leaf, "get"):
        return leaf
    if hasattr(leaf, "__cuda_array_interface__"):
        return sys.modules["cupy"].asarray(leaf)
    return None


def _with_device_arrays(content: object, change: Callable[[Any], object]) -> Any:
    found = ((id(each), _device_array(each)) for each, parts in walk(content) if parts is None)
    changed = {key: change(array) for key, array in found if array is not None}
    return unshared(content, changed)


def set_aside(content: object) -> Callable[[], Any]:
    """Enqueue copies of its device arrays, since the next kernel may follow with no pause."""
    held = _with_device_arrays(content, lambda array: array.copy())
    return lambda: held


def _memory_of(array: Any) -> object:
    return getattr(array, "base_data", None) or getattr(getattr(array, "data", None), "mem", array)


def bring_home(value: Value | None, rest: Callable[[], Any], arguments: Sequence[Any]) -> None:
    """A value is the same whichever variant has made it, so its arrays become NumPy's."""

    def get(array: Any) -> object:
        if any(_memory_of(array) is _memory_of(each) for each in arguments):
            raise TypeError(
                "It returns an argument after its `yield`, when later tasks may have changed "
                "that. Take its `.copy()` before the `yield`."
            )
        found = array.get()
        return found[()] if isinstance(found, np.ndarray) and not found.ndim else found

    if (content := rest()) is not None and value:
        value.put(_with_device_arrays(content, get))
