"""A column of numbers as bytes that deflate well and quickly.

Ids and times mostly differ a little from those before, so the high bytes of the differences are
zero and the others repeat. Working in blocks keeps the temporary arrays small and in the cache.
"""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

BLOCK_ROWS = 2**16


def encode(column: NDArray[Any]) -> Iterator[bytes]:
    bits = _as_integers(column)
    previous = np.zeros(1, bits.dtype)
    for first in range(0, len(bits), BLOCK_ROWS):
        block = bits[first : first + BLOCK_ROWS]
        steps = np.diff(block, prepend=previous)
        previous = block[-1:]
        # 0, -1, 1, -2 become 0, 1, 2, 3, so that a small step back has no high bytes either.
        folded = ((steps << 1) ^ (steps >> 8 * bits.itemsize - 1)).view(f"<u{bits.itemsize}")
        width = max((int(folded.max()).bit_length() + 7) // 8, 1)
        planes = folded.view(np.uint8).reshape(len(block), -1)[:, :width].T
        yield bytes([width]) + planes.tobytes()


def decode(file: IO[bytes], column: NDArray[Any]) -> None:
    """Fill `column`, or raise a `ValueError` if the file does not hold just so many values."""
    bits = _as_integers(column)
    previous = np.zeros(1, bits.dtype)
    for first in range(0, len(bits), BLOCK_ROWS):
        block = bits[first : first + BLOCK_ROWS]
        (width,) = _read(file, 1)
        if not 1 <= width <= bits.itemsize:
            raise ValueError(f"{file.name} has values of {width} bytes")
        cells = np.zeros((len(block), bits.itemsize), np.uint8)
        for plane in cells.T[:width]:
            plane[:] = np.frombuffer(_read(file, len(block)), np.uint8)
        folded = cells.view(f"<u{bits.itemsize}")[:, 0]
        steps = (folded >> 1).view(bits.dtype) ^ -(folded & 1).view(bits.dtype)
        steps[:1] += previous
        block[:] = np.cumsum(steps, out=steps)
        previous = steps[-1:]
    if file.read(1):
        raise ValueError(f"{file.name} has more rows than its header says")
    if column.dtype == bool and (bits >> 1).any():
        raise ValueError(f"{file.name} has a value that is neither true nor false")


def _as_integers(column: NDArray[Any]) -> NDArray[Any]:
    return column.view(f"<i{column.itemsize}")


def _read(file: IO[bytes], count: int) -> bytes:
    data = file.read(count)
    if len(data) < count:
        raise ValueError(f"{file.name} has fewer rows than its header says")
    return data
