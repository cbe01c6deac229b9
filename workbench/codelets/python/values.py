"""Python objects that a task gets by value: copying them, and noticing that they have changed.

*Data* is numbers, text, arrays, tables, containers, and objects of the user's own classes. Anything
else, such as a lock, a file or a library's object, is shared with the task as it is.
"""

import abc
import argparse
import contextlib
import copy
import functools
import operator
import pickle
import random
import threading
import types
import typing
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from workbench.codelets.python import bytecode
from workbench.codelets.python.origins import is_installed
from workbench.data.csr import is_sparse
from workbench.data.locks import is_constant

ATOMS = frozenset(
    {bool, int, float, complex, str, bytes, types.NoneType, *np.sctypeDict.values()}
    - {np.void, np.object_}
)
# Up to this size an array is compared at each call. A larger one would make calls slow.
SMALL_BYTES = 2**16
# A table or a sparse matrix cannot be locked, so a global one is compared up to this size.
_TABLE_BYTES = 2**24
# Longer containers of atoms are compared by equality, which is many times faster.
_LONG = 1000
_SEQUENCES = (list, tuple, set, frozenset, deque)
_PLAIN_BASES = (object, abc.ABC, typing.Generic, types.SimpleNamespace, argparse.Namespace)
_LOCKS = (type(threading.Lock()), type(threading.RLock()), threading.Condition)
GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)


@functools.lru_cache(maxsize=256)
def is_plain_class(kind: type) -> bool:
    own = [base for base in kind.__mro__ if base not in _PLAIN_BASES]
    return kind is not object and not hasattr(kind, "__del__") and not any(map(is_installed, own))


def parts(value: Any) -> list[Any] | None:
    """Return what a container or a plain object holds, and None for anything else."""
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, _SEQUENCES):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, types.MethodType):
        owner, code = value.__self__, getattr(value.__func__, "__code__", None)
        is_steady = code and is_data(owner) and not bytecode.changes_self(code, type(owner))
        return [owner] if is_steady else None
    kind: Any = type(value)
    if not is_plain_class(kind):
        return None
    state: Any = object.__getstate__(value)
    found: list[Any] = []
    for attributes in state if isinstance(state, tuple) else [state]:
        for name, item in (attributes or {}).items():
            if not isinstance(getattr(kind, name, None), functools.cached_property):
                found += (item,)
    # An object with a lock is made to be shared.
    return None if any(isinstance(item, _LOCKS) for item in found) else found


def walk(value: Any) -> Iterator[tuple[Any, list[Any] | None]]:
    """Yield all that is in `value` but for atoms, each once and with its `parts`."""
    pending, seen = [value], set[int]()
    while pending:
        if type(each := pending.pop()) not in ATOMS and id(each) not in seen:
            seen.add(id(each))
            yield each, (held := parts(each))
            if held and not ATOMS.issuperset(map(type, held)):
                pending += held


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.void | bytearray)


def is_data(value: object) -> bool:
    return is_array(value) or parts(value) is not None or _is_small_table(value)


def is_same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) and type(old) in ATOMS and repr(old) == repr(new))


def is_large(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.nbytes > SMALL_BYTES


def is_on_gpu(value: object) -> bool:
    """Say whether it holds an array, or a sparse matrix, that lies on a CUDA device."""
    kinds = (type(each) for each, _ in walk(value))
    return any(
        hasattr(kind, "__cuda_array_interface__")
        or kind.__module__.startswith("cupyx.scipy.sparse")
        for kind in kinds
    )


def is_table(value: object) -> bool:
    """Say whether it is pandas' or xarray's, or a sparse matrix."""
    return (hasattr(type(value), "to_numpy") and hasattr(type(value), "copy")) or is_sparse(value)


def _is_small_table(value: Any) -> bool:
    return is_table(value) and value.size * 8 <= _TABLE_BYTES


def by_value(
    value: Any, replace: Callable[[Any], Any] = lambda leaf: None, known: Mapping[int, Any] = {}
) -> Any:
    """Return a copy of the data in `value`.

    What is to stand for a leaf may be given by `replace`, or be `known` by the leaf's `id`.
    """
    if type(value) in ATOMS:
        return value
    memo = {}
    for leaf in (each for each, held in walk(value) if held is None):
        if (other := replace(leaf)) is not None:
            memo[id(leaf)] = other
        elif is_large(leaf):
            memo[id(leaf)] = _constant_copy(leaf)
        elif not (is_array(leaf) or is_table(leaf)):
            memo[id(leaf)] = leaf
    return copy.deepcopy(value, {**memo, **known})


# By the `id` of an array, its last copy, while a task still has that.
_copies = weakref.WeakValueDictionary[int, Any]()


def _constant_copy(array: Any) -> Any:
    """Return a read-only copy, which the tasks share for as long as the values stay the same."""
    if type(array) is not np.ndarray or array.dtype.kind not in "biufc":
        return copy.deepcopy(array)
    if is_constant(array):
        return array
    last = _copies.get(id(array))
    if last is None or last.dtype != array.dtype or not np.array_equal(last, array):
        last = _copies[id(array)] = array.copy("K")
        last.flags.writeable = False
    return last


def with_own_streams(value: Any) -> Any:
    """Return `value` for a task that may run elsewhere, and so cannot advance its generators.

    The task goes on with each stream, and the generator that stays here begins a new one.
    """
    if not any(isinstance(each, GENERATORS) for each, _ in walk(value)):
        return value
    return by_value(value, lambda leaf: _split(leaf) if isinstance(leaf, GENERATORS) else None)


def _split(generator: Any) -> Any:
    twin = copy.deepcopy(generator)
    if isinstance(generator, random.Random):
        generator.seed(generator.getrandbits(128))
    elif isinstance(generator, np.random.RandomState):
        generator.seed(generator.randint(2**32, size=4, dtype=np.uint32))
    else:
        source = getattr(generator, "bit_generator", generator)
        source.state = type(source)(source.random_raw(4)).state
    return twin


class Contents:
    """What the data in an object holds now. It is false if nothing in it could ever change.

    Without `all_sizes`, large arrays and tables are left out.
    """

    def __init__(self, value: object, *, all_sizes: bool = False) -> None:
        self._containers = list[tuple[Any, list[Any], bool]]()
        self._arrays = list[tuple[Any, object]]()
        for each, held in walk(value):
            if held is not None:
                is_long = len(held) > _LONG and ATOMS.issuperset(map(type, held))
                if not isinstance(each, tuple | frozenset):
                    self._containers.append((each, held, is_long))
            elif is_large(each) and not (all_sizes and each.flags.writeable):
                continue
            elif is_data(each) or (all_sizes and is_table(each)):
                self._arrays.append((each, _state(each)))

    def __bool__(self) -> bool:
        return bool(self._containers or self._arrays)

    def is_unchanged(self) -> bool:
        for container, before, is_long in self._containers:
            now = parts(container) or []
            if is_long and _are_equal(now, before):
                continue
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                return False
        for array, state in self._arrays:  # noqa: SIM110  A generator would double the cost.
            if _state(array) != state:
                return False
        return True


def _are_equal(now: list[Any], before: list[Any]) -> bool:
    with contextlib.suppress(ValueError):  # An item has become an array.
        return now == before
    return False


def _state(value: Any) -> object:
    if isinstance(value, np.ndarray | np.void):
        return value.shape, value.tobytes()
    if isinstance(value, bytearray):
        return bytes(value)
    if is_sparse(value):
        # SciPy puts a matrix's entries in order whenever it suits it.
        (rows := value.tocsr(copy=True)).sum_duplicates()
        return value.shape, *map(_state, (rows.data, rows.indices, rows.indptr))
    columns = value.items() if hasattr(type(value), "columns") else [(None, value)]
    with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
        return pickle.dumps([(name, column.to_numpy()) for name, column in columns])
    return None
