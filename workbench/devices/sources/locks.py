"""Keeping the libraries that are not thread safe to one thread at a time.

netCDF4 lets go of the GIL and has no lock, so a program that opens its next file while a tile is
being read would crash. Our calls therefore stop the main thread, between two of its bytecodes.
"""

import contextlib
import ctypes
import gc
import os
import sys
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Iterator
from types import FrameType
from typing import Any

from workbench.basics.latch import Latch

_locks = defaultdict[str, Any](threading.RLock)
# xarray takes its own lock for each call of netCDF4.
_HDF5, THROUGH_XARRAY = "h5py", "xarray on netCDF4"
# These may all be linked to one copy of HDF5.
_ON_HDF5 = {_HDF5, "netCDF4", THROUGH_XARRAY, "h5netcdf", "tables"}
# A call from one of these modules is a wait. Any other is taken for one if it stays still so long.
_WAITING = {"threading", "selectors", __name__, Latch.__module__}
_WAITING |= {"workbench.execution.tasks.waiting"}
_STILL_SECONDS, _LOOK_SECONDS, _BREAK_SECONDS = 0.5, 2e-4, 2e-3
# A call that stands still so long may need a lock that the main thread has, such as an import's.
_STUCK_SECONDS = 2.0
_MANY_UNUSED = 64


@contextlib.contextmanager
def only_thread_in(library: str) -> Iterator[None]:
    with _locks[_HDF5 if library in _ON_HDF5 else library], contextlib.ExitStack() as held:
        is_main = threading.current_thread() is threading.main_thread()
        if library in ("netCDF4", THROUGH_XARRAY) and not is_main:
            held.enter_context(_main_thread.stopped())
        if library == "netCDF4":
            backend = sys.modules.get("xarray.backends.netCDF4_")
            held.enter_context(getattr(backend, "NETCDF4_PYTHON_LOCK", contextlib.nullcontext()))
        yield


class _MainThread:
    def __init__(self) -> None:
        self._is_called = self._is_here = self._has_begun = False
        # Of the call that is under way or wants to be: its end, and its thread's CPU clock.
        self._call: tuple[Latch, int] | None = None
        self._asked_at = self._stays_until = 0.0
        # Its CPU time, and since when that has stood still.
        self._rest = (0.0, 0.0)

    def __bool__(self) -> bool:
        """The main thread runs this as a pending call. Unlike a ctypes callback, it can raise."""
        self._is_called = False
        if not self._has_begun:
            if _is_in_xarray(sys._getframe()):
                return False
            # Else a program that polls, or makes long calls, would let one tile by for each.
            now = time.monotonic()
            self._stays_until = now + min(now - self._asked_at, _STILL_SECONDS)
        try:
            while call := self._call:
                self._is_here = True
                if not _wait_unless_stuck(*call):
                    break
                while not self._call and time.monotonic() < self._stays_until:
                    time.sleep(_LOOK_SECONDS)
                self._is_here = False
        finally:
            self._is_here = False
        return False

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        """If it is waiting, it is stopped only once it wakes."""
        ended, was_collecting = Latch(), False
        self._asked_at = time.monotonic()
        self._call = ended, time.pthread_getcpuclockid(threading.get_ident())
        try:
            while not (self._is_here or self._summon()):
                time.sleep(_LOOK_SECONDS)
            self._has_begun, began, was_collecting = True, time.monotonic(), gc.isenabled()
            gc.disable()  # A finalizer may want a lock that the main thread has, as h5py's do.
            yield
        finally:
            if was_collecting:
                gc.enable()
            self._call, self._has_begun, was_here = None, False, self._is_here
            ended.set()
        if was_here and time.monotonic() > self._stays_until:  # The program gets its turn too.
            while self._is_here:
                time.sleep(0)
            time.sleep(min(time.monotonic() - began, _BREAK_SECONDS))

    def _summon(self) -> bool:
        """Have it come at its next bytecode, and say whether it is only waiting until then."""
        if not self._is_called:
            self._is_called, api = True, ctypes.pythonapi
            if api.Py_AddPendingCall(api.PyObject_IsTrue, ctypes.py_object(self)):
                self._is_called = False
                return False
        ident = threading.main_thread().ident or 0
        frame = sys._current_frames().get(ident)
        is_waiting = frame is None or frame.f_globals.get("__name__") in _WAITING
        if is_waiting and not _is_in_xarray(frame):
            return self._is_called
        used = time.clock_gettime(time.pthread_getcpuclockid(ident))
        if used != self._rest[0]:
            self._rest = used, time.monotonic()
        return time.monotonic() - self._rest[1] > _STILL_SECONDS


def _is_in_xarray(frame: FrameType | None) -> bool:
    """There a thread may hold the locks that our call needs."""
    while frame and not frame.f_globals.get("__name__", "").startswith("xarray.backends"):
        frame = frame.f_back
    return frame is not None


def _wait_unless_stuck(ended: Latch, clock: int) -> bool:
    used = None
    with contextlib.suppress(OSError):  # Its thread has ended.
        while not ended.wait(_STUCK_SECONDS / 2):
            if used == (used := time.clock_gettime(clock)):
                return False
    return True


class _Datasets:
    """The collector closes a netCDF file on any thread. These it gets only on the main one."""

    def __init__(self) -> None:
        self._kept: dict[weakref.ref[object], object] = {}
        self._is_locked = False

    def keep(self, dataset: object, user: object) -> None:
        if self._collecting not in gc.callbacks:
            gc.callbacks.append(self._collecting)
        self._kept[weakref.ref(user)] = dataset

    def tidy(self) -> None:
        """Each has a descriptor, and full collections are rare."""
        if (
            len({id(each) for user, each in self._kept.copy().items() if not user()})
            >= _MANY_UNUSED
        ):
            gc.collect()

    def _collecting(self, phase: str, details: dict[str, int]) -> None:
        if details["generation"] < 2 or threading.current_thread() is not threading.main_thread():
            return
        if phase == "stop" and self._is_locked:
            self._is_locked = False
            _locks[_HDF5].release()
        elif phase == "start" and (unused := [user for user in self._kept.copy() if not user()]):
            self._is_locked = _locks[_HDF5].acquire(timeout=2 * _STILL_SECONDS)
            for user in unused if self._is_locked else ():
                del self._kept[user]


def _forget_after_fork() -> None:
    _locks.clear()
    _main_thread._call = None


_main_thread, datasets = _MainThread(), _Datasets()
os.register_at_fork(after_in_child=_forget_after_fork)
