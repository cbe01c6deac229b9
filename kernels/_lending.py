"""Using a caller's array where it lies, since copying a large one can take longer than the work."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import workbench as wb

# The bytes below which a copy takes less time than giving an array back.
_LEAST_LENT = 2**18
# What tells our handles from one that the caller may have on the same array.
_PREFIX = "the given "
_lent: dict[int, NDArray[Any]] = {}
_changing = threading.Lock()


def _is_lent(array: NDArray[Any]) -> bool:
    return any(np.may_share_memory(array, other) for other in _lent.values())


def present_values(array: NDArray[Any]) -> NDArray[Any]:
    """If the caller has registered the array, only its handle knows what tasks have written."""
    with _changing:
        if _is_lent(array):
            return array
        handle: wb.Handle = wb.register(array, _PREFIX)
        if handle.name == _PREFIX:
            handle.unregister()
            return array
    return handle.read()


def _register(array: NDArray[Any], name: str) -> wb.Handle | None:
    """Return None unless the handle is this call's alone."""
    # Through a memoryview, the runtime can neither write the caller's array nor lock it.
    view = np.asarray(array.data.toreadonly())
    with _changing, contextlib.suppress(wb.DataError):
        handle: wb.Handle | None = None if _is_lent(view) else wb.register(view, _PREFIX + name)
        if handle is not None and handle.name == _PREFIX + name:
            _lent[id(handle)] = view
            return handle
    return None


@contextlib.contextmanager
def lent(data: object, name: str, dtype: np.dtype[Any]) -> Iterator[wb.Handle | None]:
    """Give a read-only handle on a large array that needs no conversion, and else None.

    The end of the block waits for the tasks that read it.
    """
    handle = None
    if isinstance(data, np.ndarray) and data.dtype == dtype and data.nbytes >= _LEAST_LENT:
        is_plain = data.flags.c_contiguous and data.flags.aligned and not np.ma.is_masked(data)
        handle = _register(np.asarray(data), name) if is_plain else None
    try:
        yield handle
    finally:
        if handle is not None:
            try:
                handle.unregister()
            finally:
                with _changing:
                    del _lent[id(handle)]
