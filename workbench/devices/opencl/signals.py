"""Keeping the process's signal handlers from the LLVM in an OpenCL driver.

LLVM takes over a dozen signals to delete its temporary files. On the first that comes, it puts back
the handlers of long ago for all of them, and it turns some that Python ignores into a crash.
"""

import ctypes
import signal
from collections.abc import Iterator
from contextlib import contextmanager

# PoCL needs SIGFPE: in OpenCL, dividing an integer by zero must not end the process.
_KEPT = [number for number in signal.Signals if number != signal.SIGFPE]
# More than any system's `struct sigaction`, which is only handed back.
_ACTION_BYTES = 256
_sigaction = ctypes.CDLL(None).sigaction


@contextmanager
def handlers_kept() -> Iterator[None]:
    """Undo what native code does to the handlers. Unlike `signal.signal`, on any thread."""
    saved = [(n, signal.getsignal(n), ctypes.create_string_buffer(_ACTION_BYTES)) for n in _KEPT]
    for number, _, action in saved:
        _sigaction(number, None, action)
    try:
        yield
    finally:
        for number, handler, action in saved:
            if signal.getsignal(number) is handler:  # Or the main thread has set one meanwhile.
                _sigaction(number, action, None)
