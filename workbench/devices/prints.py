"""Bringing what device kernels print to `sys.stdout`.

Drivers write it to file descriptor 1, which in Jupyter is the server's terminal.
"""

import codecs
import ctypes
import os
import sys
import tempfile
import threading
from typing import IO


class _Diversion:
    """Points descriptor 1 at a file for as long as any kernel that prints is in flight."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._file: IO[bytes] | None = None
        self._saved = self._read = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def begin(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1 and not _stdout_is_descriptor_1():
                _flush_c_streams()
                self._file = tempfile.TemporaryFile("a+b")  # noqa: SIM115
                self._saved, self._read = os.dup(1), 0
                os.dup2(self._file.fileno(), 1)

    def end(self) -> None:
        """Pass on what has been printed so far."""
        with self._lock:
            self._users -= 1
            _flush_c_streams()
            if self._file is None:
                return
            if not self._users:
                os.dup2(self._saved, 1)
                os.close(self._saved)
            descriptor = self._file.fileno()
            data = os.pread(descriptor, os.fstat(descriptor).st_size - self._read, self._read)
            self._read += len(data)
            if not self._users:
                self._file.close()
                self._file = None
            text = self._decoder.decode(data)
        if text:
            sys.stdout.write(text)
            sys.stdout.flush()


def _stdout_is_descriptor_1() -> bool:
    try:
        return sys.stdout.fileno() == 1
    except (AttributeError, OSError, ValueError):
        return False


def _flush_c_streams() -> None:
    ctypes.CDLL(None).fflush(None)


diversion = _Diversion()
