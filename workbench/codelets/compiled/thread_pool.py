"""Letting several tasks call numba's `parallel=True` functions at once.

Without OpenMP or TBB, numba falls back on a pool that aborts the process when a second thread
enters it. With the entry that it is given here, that thread runs its loop by itself instead.
"""

import contextlib
import ctypes
import functools
import importlib
import os
import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import numba
from numba.np.ufunc import parallel

from workbench.basics.forks import free_locks
from workbench.engine.language.primitives import atomic_exchange, atomic_store, call_c

workqueue = importlib.import_module("numba.np.ufunc.workqueue")
_enter_pool: int = vars(workqueue).pop("parallel_for")
_is_busy = ctypes.c_int64()
# Code that was compiled before this module was imported has the pool's own entry.
_came_late = getattr(parallel, "_threading_layer", None) == "workqueue"
_turn = threading.RLock()
os.register_at_fork(after_in_child=functools.partial(free_locks, _turn))


@functools.cache
def _entry() -> Any:
    importlib.import_module("workbench.engine.language.lowering")

    is_busy = ctypes.addressof(_is_busy)

    def enter(
        loop: int,
        args: int,
        sizes: int,
        steps: int,
        data: int,
        axes: int,
        arrays: int,
        threads: int,
    ) -> None:
        if atomic_exchange(is_busy, 1):
            call_c(loop, args, sizes, steps, data)
        else:
            call_c(_enter_pool, loop, args, sizes, steps, data, axes, arrays, threads)
            atomic_store(is_busy, 0)

    return numba.cfunc(numba.void(*[numba.int64] * 8))(enter)


def _look_up(name: str) -> int:
    """The entry is compiled only if numba asks for it."""
    if name != "parallel_for":
        raise AttributeError(name)
    return int(_entry().address)


vars(workqueue)["__getattr__"] = _look_up


def turn_for(used: Iterable[object]) -> AbstractContextManager[object]:
    """Return what a Python function with these globals must hold while it runs."""
    if _came_late and any(type(value).__module__.startswith("numba") for value in used):
        return _turn
    return contextlib.nullcontext()
