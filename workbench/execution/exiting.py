"""The end of a process that has tasks which nobody waited for."""

import contextlib
import ctypes
import multiprocessing.util
import os
import sys
from collections.abc import Callable


def fail_on_exit() -> None:
    """Make the status of this process 1, from within an `atexit` function.

    `os._exit` would skip the rest of Python's shutdown, which flushes the user's files. So the C
    library is asked to call `exit(1)` once Python has ended.
    """
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.exit, ctypes.c_void_p(1), None)


def at_end_of_child(finish: Callable[[], bool]) -> None:
    """Call `finish` when a child of `multiprocessing` ends, since that runs no `atexit` function.

    It says whether all went well.
    """

    def run() -> None:
        if not finish():
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            os._exit(1)

    def arm(_: object) -> None:
        # This comes last, after the child's own children have been joined.
        multiprocessing.util.Finalize(None, run, exitpriority=-(2**31))

    multiprocessing.util.register_after_fork(finish, arm)
    if multiprocessing.parent_process():
        arm(None)
