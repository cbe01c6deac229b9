"""The ZIP archive of a `.wbrun` file: the same bytes for the same run, and bounded when read."""

import io
import shutil
import zipfile
import zlib
from collections.abc import Iterable
from typing import IO, BinaryIO

from workbench.basics.units import format_bytes

# A small archive can unpack to far more than any run that fits in memory.
LARGEST_BYTES = 8 * 2**30
# Parsed, JSON takes many times its size.
LARGEST_HEADER_BYTES = 256 * 2**20

_CHUNK_BYTES = 2**20
_SAMPLES, _SAMPLE_BYTES = 16, 4096
# Deflate is slow just where it gains little, as on arrays of measured numbers.
_WORTHWHILE_RATIO = 4


class TooLargeError(Exception):
    """A file, or a run, is past one of the limits."""


class Budget:
    """Counts what a file takes in memory. Members that are stored as they are do not count."""

    def __init__(self) -> None:
        self.left = LARGEST_BYTES

    def spend(self, nbytes: int) -> None:
        self.left -= nbytes
        if self.left < 0:
            raise TooLargeError(f"unpacks to over {format_bytes(LARGEST_BYTES)}")

    def spend_on_header(self, nbytes: int) -> None:
        self.spend(nbytes)
        if nbytes > LARGEST_HEADER_BYTES:
            raise TooLargeError(f"has a header of over {format_bytes(LARGEST_HEADER_BYTES)}")


class Writer(zipfile.ZipFile):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, "w", compresslevel=1)
        self.budget = Budget()

    def add(self, name: str, chunks: Iterable[bytes | memoryview], nbytes: int) -> None:
        """Add a deflated member of about `nbytes` at most."""
        self.compression = zipfile.ZIP_DEFLATED
        self._add(name, chunks, nbytes)

    def add_opaque(self, name: str, data: bytes | memoryview) -> None:
        """Add a member of any size, deflated only if samples of it show that this pays."""
        view = memoryview(data)
        view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(bytes(view))
        self.compression = zipfile.ZIP_STORED
        if len(view) <= self.budget.left and _shrinks(view):
            self.compression = zipfile.ZIP_DEFLATED
            self.budget.spend(len(view))
        chunks = (view[at : at + _CHUNK_BYTES] for at in range(0, len(view), _CHUNK_BYTES))
        self._add(name, chunks, len(view))

    def _add(self, name: str, chunks: Iterable[bytes | memoryview], nbytes: int) -> None:
        # Unlike `writestr`, `open` does not stamp the member with the time.
        with self.open(name, "w", force_zip64=nbytes > 2**30) as member:
            for chunk in chunks:
                member.write(chunk)


class Reader(zipfile.ZipFile):
    def __init__(self, file: BinaryIO) -> None:
        file_bytes = file.seek(0, io.SEEK_END)
        super().__init__(file)
        self.budget = Budget()
        members = self.infolist()
        if len(set(self.namelist())) < len(members):
            raise ValueError("two of its members have the same name")
        if sum(member.compress_size for member in members) > file_bytes:
            raise ValueError("its members are larger than the file")

    def size(self, name: str) -> int:
        return self._find(name).file_size

    def inflated_size(self, name: str) -> int:
        return 0 if self._find(name).compress_type == zipfile.ZIP_STORED else self.size(name)

    def member(self, name: str) -> IO[bytes]:
        return self.open(self._find(name))

    def whole(self, name: str) -> bytes:
        # `read` would inflate a gigabyte before it saw that a member is larger than it says.
        data = io.BytesIO()
        with self.member(name) as member:
            shutil.copyfileobj(member, data, _CHUNK_BYTES)
        if data.tell() != self.size(name):
            raise ValueError(f"{name} is cut short")
        return data.getvalue()

    def _find(self, name: str) -> zipfile.ZipInfo:
        try:
            member = self.getinfo(name)
        except KeyError:
            raise ValueError(f"it has no member {name}") from None
        # The other methods put no bound on what one read unpacks.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is compressed by another method than deflate")
        return member


def _shrinks(data: memoryview) -> bool:
    step = max(len(data) // _SAMPLES, _SAMPLE_BYTES)
    samples = [data[at : at + _SAMPLE_BYTES] for at in range(0, len(data), step)]
    packed = sum(len(zlib.compress(sample, 1)) for sample in samples)
    return packed * _WORTHWHILE_RATIO < sum(map(len, samples))
