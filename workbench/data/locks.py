"""Making arrays read-only, so that a write which would go unseen raises."""

import contextlib
import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from workbench.basics.forks import free_locks
from workbench.basics.interrupts import uninterrupted
from workbench.modes import Array

# By `id`, since several views of one array may be locked, and a reference here would make the
# array seem to be in use. Only arrays that were writable are counted.
_locks, _constants = Counter[int](), Counter[int]()
_changing = threading.RLock()
os.register_at_fork(after_in_child=partial(free_locks, _changing))


def bases(array: Array) -> Iterator[Array]:
    """Yield the array, and then each one that it is a view of."""
    while isinstance(array, np.ndarray):
        yield array
        array = array.base  # type: ignore[assignment]


class WriteLock:
    """Keeps an array read-only until `release`, and with `deep` its bases too.

    A `constant` one may not be written by tasks either.
    """

    def __init__(self, array: Array, *, deep: bool = True, constant: bool = False) -> None:
        self._array, self._constant, self._keys = array, constant, set[int]()
        self._deep = deep

    def acquire(self) -> None:
        with _changing, uninterrupted():
            for each in bases(self._array) if self._deep else [self._array]:
                if _may_lock(each):
                    self._keys.add(id(each))
                    _locks[id(each)] += 1
                    _constants.update([id(each)] * self._constant)
                    each.flags.writeable = False

    def release(self) -> None:
        with _changing:
            for counts in (_locks, _constants)[: 1 + self._constant]:
                for key in self._keys:
                    counts[key] -= 1
                    if counts[key] <= 0:
                        del counts[key]
            opened, self._keys = _unlock(self._array, self._keys), set()
            for each in opened:
                if id(each) in _locks:
                    each.flags.writeable = False


def _unlock(array: Array, keys: set[int]) -> list[Array]:
    """NumPy unlocks a view only while a base is writable, so open all that we have locked."""
    ours = [each for each in bases(array) if id(each) in keys or id(each) in _locks]
    for each in reversed(ours):
        with contextlib.suppress(ValueError):  # The user has locked a base meanwhile.
            each.flags.writeable = True
    return ours


def _is_born_locked(array: Array) -> bool:
    """Say whether it is read-only only because it was taken from a registered array."""
    keys = {id(each) for each in bases(array)}
    return not array.flags.writeable and keys.isdisjoint(_constants) and not keys.isdisjoint(_locks)


def _may_lock(array: Array) -> bool:
    if id(array) in _locks or _is_born_locked(array):
        return True
    try:  # NumPy cannot unlock an array on foreign memory, so such a one is left open.
        array.flags.writeable = array.flags.writeable
    except ValueError:
        return False
    return array.flags.writeable


class _Anchor(np.ndarray):
    """NumPy makes the base of a view the owner of the memory, unless a subclass is in between."""


def detached_view(array: Array) -> Array:
    """Return a view whose own views have it as their base, and so hold no reference to `array`."""
    return array.view(_Anchor).view(_Anchor).view(np.ndarray)


def is_registered(array: Array) -> bool:
    """Say whether it, or an array that shares a base with it, is locked for tasks to use."""
    return any(_locks[id(each)] > _constants[id(each)] for each in bases(array))


def is_constant(array: Array) -> bool:
    """Say whether it is read-only for good, as far as anyone can tell, and not by our lock."""
    *_, owner = chain = list(bases(array))
    return owner.flags.owndata and not any(e.flags.writeable or id(e) in _locks for e in chain)


def own_view(array: Array) -> Array:
    """Return the runtime's view of a user's array, writable unless it is the user who says no."""
    with _changing:
        if not _is_born_locked(array):
            return detached_view(array)
        with uninterrupted():
            closed = _unlock(array, {id(array)})
            view = detached_view(array)
            for each in closed:
                each.flags.writeable = False
        return view


def is_shared(lock: WriteLock, own: int) -> bool:
    """Say whether anyone could see a locked array's memory, beside `own` references to it."""
    first, *others = _references(lock)
    *_, owner = bases(lock._array)
    # The lock has a reference to the array, as each view has to its base.
    return not owner.flags.owndata or first > _ONE + own or max(others, default=0) > _ONE


def _references(lock: WriteLock) -> list[int]:
    return [sys.getrefcount(each) for each in list(bases(lock._array))]


# What that gives for an array with one reference, beside those of the counting itself.
_ONE = _references(WriteLock(np.empty(0)))[0]
