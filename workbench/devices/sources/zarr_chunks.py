"""Decoding the chunks of a local Zarr array of the usual kind, on the thread that wants them.

Zarr takes every read through one event loop and copies it twice more, which costs as much as
decoding half a megabyte. Whatever is unusual, missing or damaged is still left to it.
"""

import contextlib
import sys
from pathlib import Path
from typing import Any

import numpy as np

from workbench.modes import Array

_COMPRESSORS = ("zstd", "blosc", "gzip", "zlib", "lz4")


class LocalChunks:
    def __init__(self, array: Any, dtype: np.dtype[Any], compressor: str) -> None:
        self._folder, self._key = (
            Path(array.store.root, array.path),
            array.metadata.encode_chunk_key,
        )
        self._shape, self._dtype, self._compressor = array.chunks, dtype, compressor
        # Their settings are for encoding alone.
        self._codec: Any = compressor and sys.modules["numcodecs"].get_codec({"id": compressor})

    def get(self, place: tuple[int, ...], room: Array) -> Array | None:
        """Return a chunk, which is `room` itself if it could be decoded in there."""
        with contextlib.suppress(Exception):
            raw = np.fromfile(self._folder / self._key(place), np.uint8)
            fits = (room.shape, room.dtype) == (
                self._shape,
                self._dtype,
            ) and room.flags.c_contiguous
            if fits and _stated_size(self._compressor, raw[:16].tobytes()) == room.nbytes:
                self._codec.decode(raw, room)
                return room
            decoded = self._codec.decode(raw) if self._compressor else raw
            return np.frombuffer(decoded, self._dtype).reshape(self._shape)
        return None


def _stated_size(compressor: str, header: bytes) -> int | None:
    """A codec that decodes into a buffer does not say whether it has filled it."""
    if compressor == "blosc":
        return int.from_bytes(header[4:8], "little")
    # A frame with no dictionary whose size has four bytes, perhaps after that of its window.
    if compressor == "zstd" and header[4] & 0b11000011 == 0b10000000:
        start = 5 if header[4] & 0b100000 else 6
        return int.from_bytes(header[start : start + 4], "little")
    return None


def local_chunks(array: Any) -> LocalChunks | None:
    # A subclass may read in another way.
    is_zarrs = all(type(each).__module__.startswith("zarr.") for each in (array, array.store))
    if is_zarrs and type(array.store).__name__ == "LocalStore" and array.dtype.kind in "biufc":
        with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
            return _by_metadata(array)
    return None


def _by_metadata(array: Any) -> LocalChunks | None:
    """It has the fields of Zarr's specification, in its version 2 or 3."""
    metadata, dtype = array.metadata.to_dict(), array.dtype
    if metadata["zarr_format"] == 2:
        is_plain = metadata["order"] == "C" and not metadata["filters"]
        names = [metadata["compressor"]["id"]] if metadata["compressor"] else []
    else:
        first, *others = metadata["codecs"]
        is_plain = first["name"] == "bytes" and metadata["chunk_grid"]["name"] == "regular"
        is_plain &= not metadata.get("storage_transformers")
        dtype = dtype.newbyteorder(first.get("configuration", {}).get("endian", "little"))
        names = [codec["name"] for codec in others]
    if not is_plain or names[1:] or not set(names) <= set(_COMPRESSORS):
        return None
    return LocalChunks(array, dtype, "".join(names))
