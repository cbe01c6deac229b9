"""Views that NumPy cannot lock through their base: finding them, and noticing their writes."""

import gc
import inspect
import sys
import types
from collections import deque
from collections.abc import Iterator

import numpy as np

from workbench.basics.boxes import Box, slices
from workbench.errors import DataError
from workbench.modes import Array

# From each caller's variables, and from each end of one container.
_OBJECTS_SEARCHED, _ITEMS_SEARCHED = 20_000, 100
_NOT_SEARCHED = (type, types.ModuleType, types.FunctionType, types.FrameType)


def lock_views_of(base: Array, count: int) -> None:
    """Make the `count` views of `base` read-only, as far as the callers' variables lead to them.

    NumPy keeps no list of an array's views, and the garbage collector does not track arrays.
    """
    seen = set[int]()
    for variables in _variables_of_callers():
        queue, most = deque(variables), len(seen) + len(variables) + _OBJECTS_SEARCHED
        while queue and count and len(seen) < most:
            if id(found := queue.popleft()) in seen or not _is_searched(type(found)):
                continue
            seen.add(id(found))
            if type(found) is np.ndarray and found.base is base:
                count -= found.flags.writeable
                found.flags.writeable = False
            elif len(queue) < most:
                # Of a long list or dictionary, the views are at an end.
                items, end = gc.get_referents(found), max(count, _ITEMS_SEARCHED)
                queue += items[:end] + items[end:][-end:]
        if not count:
            return


def _is_searched(kind: type) -> bool:
    return not issubclass(kind, _NOT_SEARCHED) and not str(kind.__module__).startswith("workbench.")


def _variables_of_callers() -> Iterator[list[object]]:
    frame: types.FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") == __name__:
            continue
        names = frame.f_locals
        variables = list(names.values())
        # Before Python 3.13 a function's frame keeps this copy, and so the handles in it.
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(names) is dict:
            names.clear()
        yield variables
        if "__builtins__" in names:  # It is the cell or the script.
            return


class Mirror:
    """In debug mode tasks work on a copy, so that any other change to the user's array shows."""

    def __init__(self, users: Array) -> None:
        self._users, self.home = users, users.copy("K")
        self._published = users.copy()

    def check(self, box: Box, name: str) -> None:
        users, published = self._users[slices(box)], self._published[slices(box)]
        if _bytes(users) == _bytes(published):
            return
        published[...] = users
        raise DataError(
            f"The array of {name!r} was written while it was registered, through a view that "
            "NumPy cannot lock, and tasks have not seen that. Write it by `handle[...] = value` or "
            "in `with handle.acquire() as array:`, or unregister it first."
        )

    def publish(self, box: Box) -> None:
        self._published[slices(box)] = self.home[slices(box)]
        self._users[slices(box)] = self._published[slices(box)]


def _bytes(array: Array) -> list[bytes]:
    """Copying a structure leaves its padding out."""
    names = array.dtype.names
    return [part for name in names for part in _bytes(array[name])] if names else [array.tobytes()]
