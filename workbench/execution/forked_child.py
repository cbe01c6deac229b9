"""A forked child's view of its parent's runtimes: they refuse everything, and are never freed."""

import ctypes

from workbench.basics.forks import free_locks
from workbench.data import observers
from workbench.engine.records import Waiter
from workbench.execution import blas
from workbench.execution.executor import Executor, executors
from workbench.execution.threads import this_thread


def disown_all() -> None:
    free_locks(observers.changing, *vars(blas.limit).values())
    observers.observers.clear()
    observers.shortcuts.clear()
    # A kernel may fork too, and its child is an ordinary process.
    this_thread.is_ours, this_thread.capture = False, None
    for executor in list(executors):
        _disown(executor)
    executors.clear()


def _disown(executor: Executor) -> None:
    # Freeing a queue or a connection would wait for a thread that is gone, or close the parent's.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(executor))
    state = executor.engine.state
    executor.waiting.is_inherited = not state.closed
    state.lock, state.closed, state.to_wake = 0, True, Waiter()
    executor.closing = True
    for part in [*vars(executor).values(), *executor.registry.stores.values()]:
        free_locks(*getattr(part, "__dict__", {}).values())
    blas.limit.lift_if_idle(executor.engine)
