"""A lock that compiled code can take too."""

import ctypes
import operator
import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

from workbench.engine.language.primitives import IS_COMPILED


def _python_api(name: str, returns: Any, *parameters: Any) -> Any:
    # An engine that is not compiled needs the GIL to let go of the lock.
    keeps_gil = IS_COMPILED or name != "PyThread_acquire_lock"
    prototype = ctypes.PYFUNCTYPE if keeps_gil else ctypes.CFUNCTYPE
    return prototype(returns, *parameters)((name, ctypes.pythonapi))


_new_lock = _python_api("PyThread_allocate_lock", ctypes.c_void_p)
_free_lock = _python_api("PyThread_free_lock", None, ctypes.c_void_p)
_acquire = _python_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
# It ignores what `__exit__` is given.
_release = _python_api("PyThread_release_lock", None, ctypes.c_void_p, *[ctypes.py_object] * 3)


class NativeLock:
    """A lock that compiled code can take too.

    Python keeps the GIL while it waits, so its threads must first exclude each other.
    """

    def __init__(self) -> None:
        self.address: int = _new_lock()
        self._enter, self._exit = (
            partial(_acquire, self.address, 1),
            partial(_release, self.address),
        )
        weakref.finalize(self, _free_lock, self.address).atexit = False

    if TYPE_CHECKING:

        def __enter__(self) -> object: ...

        def __exit__(self, *exception: object) -> None: ...

    else:  # These run no Python, in which Ctrl-C could leave the lock held.
        __enter__ = property(operator.attrgetter("_enter"))
        __exit__ = property(operator.attrgetter("_exit"))
