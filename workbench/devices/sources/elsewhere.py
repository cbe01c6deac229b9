"""Reading an opened file in another process, which shares the file system."""

import contextlib
import functools
import pickle
import time
from pathlib import Path
from typing import NamedTuple

from workbench.basics.boxes import Box
from workbench.devices.sources.source import ChunkCache, Source
from workbench.modes import Array

_CACHE_BYTES, _SOURCES_KEPT = 2**26, 16
# A larger description has data in it.
_MOST_BYTES = 2**16


class Directions(NamedTuple):
    """The way to a source. `stamp` tells its file from another machine's of the same name."""

    pickled: bytes
    file: str
    stamp: tuple[int, ...]
    keeps_file_open: bool
    # In nanoseconds. The same file may be changed, and opened again.
    opened_at: int


def directions_to(source: Source) -> Directions | None:
    """One that may be written stays with its process, whose caches another would not see."""
    array = source.adapted
    with contextlib.suppress(Exception):
        if not source.writable and (opener := array.opener()):
            pickled = pickle.dumps((opener, source.shape, source.dtype))
            # Other arrays may come and go in the same folder.
            file = source.identity if Path(array.file).is_dir() else array.file
            way = Directions(
                pickled, str(file), _stamp(file), array.keeps_file_open, time.time_ns()
            )
            return way if len(pickled) <= _MOST_BYTES else None
    return None


def _stamp(file: object) -> tuple[int, ...]:
    status = Path(str(file)).stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def has_changed(directions: Directions) -> bool:
    """Say whether anyone has written to it since it was opened."""
    try:
        parts = Path(directions.file).rglob("*") if Path(directions.file).is_dir() else ()
        is_newer = any(part.stat().st_mtime_ns > directions.opened_at for part in parts)
        return is_newer or _stamp(directions.file) != directions.stamp
    except OSError:
        return True


def read(directions: Directions, box: Box, target: Array) -> None:
    """A file that stayed open could not be written again, so such a one is opened for each read."""
    if _stamp(directions.file) != directions.stamp:
        raise OSError(f"{directions.file} is another file here.")
    with contextlib.ExitStack() as cleanup:
        source = _open(directions, cleanup) if directions.keeps_file_open else _kept(directions)
        source.read(box, target)


def _open(directions: Directions, cleanup: contextlib.ExitStack) -> Source:
    opener, shape, dtype = pickle.loads(directions.pickled)
    source = Source(cleanup.enter_context(opener()), "r")
    if (source.shape, source.dtype) != (shape, dtype):
        raise OSError(f"{directions.file} has other contents here.")
    return source


@functools.lru_cache(_SOURCES_KEPT)
def _kept(directions: Directions) -> Source:
    source = _open(directions, contextlib.ExitStack())
    source.cache = _cache()
    return source


@functools.cache
def _cache() -> ChunkCache:
    return ChunkCache(_CACHE_BYTES)
