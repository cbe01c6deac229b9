"""Page-locking host arrays, so that a GPU can copy them at full speed and in the background."""

import threading

import numpy as np
from numpy.lib.array_utils import byte_bounds

from workbench.devices.cuda.libcuda import Context, device_of
from workbench.modes import Array


def is_whole_allocation(array: Array) -> bool:
    """Say whether `array` covers all of some memory that NumPy allocated.

    CUDA refuses a copy that crosses the edge of a pinned range, so pinning a part would break the
    user's own copies of the whole. The extent of others' memory, such as a file's, is unknown.
    """
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return (
        owner.base is None
        and owner.flags.owndata
        and 0 < array.nbytes == owner.nbytes
        and byte_bounds(array) == byte_bounds(owner)
    )


def is_pinned(array: Array) -> bool:
    start, stop = byte_bounds(array)
    return start < stop and None not in (device_of(start), device_of(stop - 1))


class Pins:
    """The arrays that one driver has pinned. They are kept alive until they are unpinned."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._arrays: dict[tuple[int, int], Array] = {}
        self._lock = threading.Lock()
        self._closed = False

    def add(self, array: Array) -> bool:
        if not is_whole_allocation(array):
            return False
        start, stop = byte_bounds(array)
        with self._lock:
            # CUDA refuses memory of which any byte is pinned already.
            if self._closed or not self._context.pin(start, stop - start):
                return False
            self._arrays[start, stop] = array
            return True

    def remove(self, array: Array) -> None:
        bounds = byte_bounds(array)
        with self._lock:
            if bounds in self._arrays:
                self._context.unpin(bounds[0])
                del self._arrays[bounds]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for start, _ in self._arrays:
                self._context.unpin(start)
            self._arrays.clear()
