"""Reading and writing boxes of arrays in a file, and an unlinked temporary one that they share."""

import bisect
import ctypes
import itertools
import mmap
import operator
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from workbench.modes import Array

_BLOCK = mmap.PAGESIZE
_LARGEST_TEMPORARY = 2**20
_PUNCH_HOLE_AND_KEEP_SIZE = 3
_fallocate = getattr(ctypes.CDLL(None), "fallocate", None)


class StridedFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def write(self, source: Array, offset: int, strides: tuple[int, ...]) -> None:
        """Write `source` where its first element is at `offset`, with `strides` in the file."""
        for part, start, span in _parts(source, offset, strides):
            if span == part.nbytes:
                self._write(_bytes(np.ascontiguousarray(part)), start)
            else:
                raw = self._read_span(start, span)
                np.ndarray(part.shape, part.dtype, raw, strides=_last(strides, part))[...] = part
                self._write(raw, start)

    def read(self, target: Array, offset: int, strides: tuple[int, ...]) -> None:
        for part, start, span in _parts(target, offset, strides):
            if span == part.nbytes and part.flags.c_contiguous:
                self._read(_bytes(part), start)
            else:
                raw = self._read_span(start, span)
                part[...] = np.ndarray(part.shape, part.dtype, raw, strides=_last(strides, part))

    def _write(self, raw: Array, offset: int) -> None:
        done = 0
        while done < len(raw):
            done += os.pwrite(self._descriptor, raw.data[done:], offset + done)

    def _read(self, raw: Array, offset: int) -> None:
        done = 0
        while done < len(raw):
            count = os.preadv(self._descriptor, [raw.data[done:]], offset + done)
            if not count:  # The rest was never written.
                return
            done += count

    def _read_span(self, offset: int, span: int) -> Array:
        raw = np.zeros(span, np.uint8)
        self._read(raw, offset)
        return raw


class SparseFile(StridedFile):
    """It is open only while part of it is taken. The caller locks `take` and `give_back`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(-1)
        self._folder, self._end = folder, 0
        self._gaps: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> int:
        """Return the offset of `nbytes` bytes. They take no room until they are written."""
        if not self._end:
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(prefix="workbench-", dir=self._folder) as file:
                self._descriptor = os.dup(file.fileno())
        size = _whole_blocks(nbytes)
        for index, (start, stop) in enumerate(self._gaps):
            if stop - start >= size:
                self._gaps[index : index + 1] = [(start + size, stop)] * (stop - start > size)
                return start
        self._end += size
        return self._end - size

    def give_back(self, start: int, nbytes: int) -> None:
        stop, index = start + _whole_blocks(nbytes), bisect.bisect(self._gaps, (start, 0))
        if index < len(self._gaps) and self._gaps[index][0] == stop:
            stop = self._gaps.pop(index)[1]
        if index and self._gaps[index - 1][1] == start:
            index -= 1
            start = self._gaps.pop(index)[0]
        if stop < self._end:
            self._gaps.insert(index, (start, stop))
            # Where there are no holes, the room waits for the next array.
            if _fallocate:
                span = ctypes.c_int64(start), ctypes.c_int64(stop - start)
                _fallocate(self._descriptor, _PUNCH_HOLE_AND_KEEP_SIZE, *span)
            return
        self._end = start
        if not start:
            os.close(self._descriptor)
        elif os.fstat(self._descriptor).st_size > start:
            os.ftruncate(self._descriptor, start)


def _whole_blocks(nbytes: int) -> int:
    return -(-nbytes // _BLOCK) * _BLOCK


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _at(array: Array, index: Any) -> Array:
    # The ellipsis makes it a view even with no axes left.
    view: Array = array[*index, ...]
    return view


def _last(strides: tuple[int, ...], part: Array) -> tuple[int, ...]:
    return strides[len(strides) - part.ndim :]


def _parts(array: Array, offset: int, strides: tuple[int, ...]) -> Iterator[tuple[Array, int, int]]:
    """Yield views that take one read or write each, with their offset and span in the file.

    Gaps shorter than a block are spanned: the disk has to touch those blocks anyway.
    """
    span, outer = array.itemsize, array.ndim
    while outer and (array.shape[outer - 1] == 1 or strides[outer - 1] - span < _BLOCK):
        outer -= 1
        span += (array.shape[outer] - 1) * strides[outer]
    sample = _at(array, (0,) * outer)
    direct = span == sample.nbytes and sample.flags.c_contiguous
    for index in itertools.product(*map(range, array.shape[:outer])):
        part, start = _at(array, index), offset + sum(map(operator.mul, index, strides))
        if direct or span <= _LARGEST_TEMPORARY:
            yield part, start, span
            continue
        stride, *inner = strides[outer:]
        step = _LARGEST_TEMPORARY // stride
        for row in range(0, len(part), max(step, 1)):
            if step:
                yield from _parts(part[row : row + step], start + row * stride, (stride, *inner))
            else:
                yield from _parts(part[row, ...], start + row * stride, tuple(inner))
