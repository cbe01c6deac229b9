"""The `disk` node: homes for the arrays that the host has no room for."""

import contextlib
import errno
import math
import os
import shutil
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from workbench.basics.boxes import (
    Box,
    Partition,
    alike,
    byte_offset,
    coalesce,
    contains,
    extent,
    slices,
    volume,
    whole,
)
from workbench.basics.units import format_bytes
from workbench.devices.rectangles import dense_strides
from workbench.devices.sparse_file import SparseFile
from workbench.modes import Array

# Smaller arrays share one descriptor. Larger ones could together pass the largest size of a file.
_OWN_FILE_BYTES = 2**30


@dataclass(slots=True)
class _Claim:
    """What an array has of the disk. It outlives the array, to be given back."""

    nbytes: int
    file: SparseFile | None = None
    offset: int = 0
    used: int = 0


class Disk:
    def __init__(self, folder: Path, limit: int | None) -> None:
        self.folder, self._limit = Path(folder).absolute(), limit
        free = self._free_bytes()
        self.capacity = free if limit is None else min(limit, free)
        self.used = 0
        self.hardware = _describe(self.folder)
        self._shared = SparseFile(self.folder)
        self._lock = threading.Lock()
        self._dropped: deque[_Claim] = deque()
        self._process = os.getpid()

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "DiskArray":
        return DiskArray(self, tuple(shape), np.dtype(dtype))

    def _free_bytes(self) -> int:
        for folder in (self.folder, *self.folder.parents):
            with contextlib.suppress(OSError):  # It is made at the first write.
                return shutil.disk_usage(folder).free
        return 0

    def _charge(self, claim: _Claim, nbytes: int) -> None:
        with self._locked():
            if self._limit is not None and self.used + nbytes > self._limit:
                raise OSError(errno.ENOSPC, f"its limit is {format_bytes(self._limit)}")
            if claim.file is None:
                file = SparseFile(self.folder) if claim.nbytes >= _OWN_FILE_BYTES else self._shared
                claim.offset, claim.file = file.take(claim.nbytes), file
            claim.used += nbytes
            self.used += nbytes

    def _refusal(self, nbytes: int, error: OSError) -> OSError:
        return OSError(
            error.errno,
            f"{format_bytes(nbytes)} could not be written to {self.folder} ({error.strerror}). "
            f"It holds {format_bytes(self.used)} of spilled data, and has "
            f"{format_bytes(self._free_bytes())} free. Free some space there, drop handles that "
            "you no longer need, or choose another folder with `wb.Runtime(spill_folder=...)`.",
        )

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        finally:
            self._collect()

    def _drop(self, claim: _Claim) -> None:
        # A forked child shares the file, and must not punch holes in its parent's data.
        if os.getpid() == self._process:
            self._dropped.append(claim)
            self._collect()

    def _collect(self) -> None:
        # A finalizer may interrupt the lock's holder, so it leaves the work to whoever that is.
        while self._dropped and self._lock.acquire(blocking=False):
            try:
                while self._dropped:
                    claim = self._dropped.popleft()
                    self.used -= claim.used
                    if claim.file:
                        with contextlib.suppress(OSError):
                            claim.file.give_back(claim.offset, claim.nbytes)
            finally:
                self._lock.release()


@dataclass(frozen=True, slots=True)
class _State:
    on_disk: bool = False
    # A box around the piece and its values, which are newer than the disk's.
    in_memory: tuple[Box, Array] | None = None


class DiskArray:
    """The home of one array, in C order. It is empty again after `discard`."""

    def __init__(self, disk: Disk, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self._disk, self._strides = disk, dense_strides(shape, dtype.itemsize)
        self._lock = threading.Lock()
        self._start_empty()

    def _start_empty(self) -> None:
        self.stored = 0
        self._pieces = Partition(self.shape, _State(), alike)
        self._has_overflowed = False
        self._claim = _Claim(math.prod(self.shape) * self.dtype.itemsize)
        self._give_back = weakref.finalize(self, self._disk._drop, self._claim)
        self._give_back.atexit = False

    def discard(self) -> None:
        with self._lock:
            self._give_back()
            self._start_empty()

    def write(self, box: Box, source: Array, *, must: bool = False) -> None:
        """Store `source` as `box`. If the disk refuses: raise, or with `must` keep it in memory."""
        self._check(box, source)
        if not source.nbytes:
            return
        with self._lock:
            pieces = self._pieces.cover(box)
            old = [piece.box for piece in pieces if piece.state.on_disk]
            new = [piece.box for piece in pieces if not piece.state.on_disk]
            try:
                # Only the new parts need room, so a refusal comes before anything is overwritten.
                self._write([*coalesce(new), *coalesce(old)], self._bytes(new), box, source)
                kept = None
            except OSError as error:
                if not must:
                    raise self._disk._refusal(source.nbytes, error) from None
                kept, self._has_overflowed = (box, np.array(source)), True
            self.stored += self._bytes(
                [p.box for p in pieces if not (p.state.on_disk or p.state.in_memory)]
            )
            for piece in pieces:
                piece.state = _State(piece.state.on_disk or not kept, kept)

    def read(self, box: Box, target: Array) -> None:
        self._check(box, target)
        if not target.nbytes:
            return
        with self._lock:
            if self._claim.file:
                self._claim.file.read(target, self._offset(box), self._strides)
            for piece in self._pieces.cover(box) if self._has_overflowed else ():
                if piece.state.in_memory:
                    around, values = piece.state.in_memory
                    target[slices(piece.box, box)] = values[slices(piece.box, around)]

    def _write(self, parts: list[Box], growth: int, box: Box, source: Array) -> None:
        self._disk._charge(self._claim, growth)
        assert self._claim.file
        try:
            for part in parts:
                self._claim.file.write(source[slices(part, box)], self._offset(part), self._strides)
        except BaseException:
            self._disk._charge(self._claim, -growth)
            raise

    def _offset(self, box: Box) -> int:
        return self._claim.offset + byte_offset(box, self._strides)

    def _bytes(self, boxes: list[Box]) -> int:
        return sum(map(volume, boxes)) * self.dtype.itemsize

    def _check(self, box: Box, array: Array) -> None:
        # A stray box would land in another array's part of the file.
        if len(box) != len(self.shape) or not contains(whole(self.shape), box):
            raise ValueError(f"The box {box} is not within an array of shape {self.shape}.")
        if (array.shape, array.dtype) != (extent(box), self.dtype):
            raise ValueError(
                f"The box {box} takes {self.dtype} of shape {extent(box)}, "
                f"not {array.dtype} of shape {array.shape}."
            )


def _describe(folder: Path) -> str:
    place, kinds = folder.resolve(), {}
    with contextlib.suppress(OSError):
        kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    mount = next((path for path in (place, *place.parents) if path in kinds), None)
    return f"{kinds[mount]} at {mount}" if mount else str(folder)
