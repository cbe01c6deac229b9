"""Raw bytes among the attachments. Large ones are not copied, and small ones share one."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from workbench.modes import Array

Bytes: TypeAlias = bytes | memoryview
Spot: TypeAlias = tuple[str, int, int]
"""An attachment's name, a start and a stop."""

_SHARED, _SMALL_BYTES, _ALIGNMENT = "small.bin", 2**18, 16


class Blobs:
    def __init__(self) -> None:
        self._large: dict[str, Bytes] = {}
        self._small = bytearray()

    def add(self, data: Bytes) -> Spot:
        if len(data) > _SMALL_BYTES:
            name = f"{len(self._large)}.bin"
            self._large[name] = data
            return name, 0, len(data)
        start = len(self._small)
        self._small += data
        self._small += bytes(-len(data) % _ALIGNMENT)
        return _SHARED, start, start + len(data)

    def add_array(self, array: Array) -> Spot:
        flat = np.ascontiguousarray(array).reshape(-1)
        return self.add(flat.view(np.uint8).data if array.nbytes else b"")

    def finish(self) -> dict[str, Bytes]:
        return {**self._large, _SHARED: bytes(self._small)}


def read_array(
    parts: Mapping[str, Bytes], spot: Spot, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> Array:
    """Return a view that must not be written."""
    name, start, stop = spot
    if not dtype.itemsize:
        return np.empty(shape, dtype)
    return np.frombuffer(memoryview(parts[name])[start:stop], dtype).reshape(shape)
