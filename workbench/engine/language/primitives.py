"""All that the engine does with raw addresses, as plain Python. `lowering` has the instructions."""

import ctypes
import gc
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any

IS_COMPILED = os.environ.get("WORKBENCH_ENGINE") != "python"
WORD = 8
FREED = int.from_bytes(b"\xde" * WORD, signed=True)
"""What freed memory is filled with, while it waits to be given back."""

# Both begin at the first address that is not null.
words: Any = ctypes.cast(WORD, ctypes.POINTER(ctypes.c_int64))
floats: Any = ctypes.cast(WORD, ctypes.POINTER(ctypes.c_double))

_libc = ctypes.CDLL(None)
_atomic = threading.RLock()
allocated: dict[int, int] = {}
"""The bytes of each block that the engine has, if it runs as Python."""
_quarantine = deque[tuple[int, int]]()


@cache
def _c(name: str, returns: Any, count: int) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(returns, *[ctypes.c_int64] * count)((name, _libc))


def ensure(condition: bool) -> None:
    """State an invariant. Compiled code takes it on trust."""
    assert condition


def load(address: int, index: int) -> int:
    word: int = words[address // WORD + index - 1]
    assert word != FREED, "this memory has been freed"
    return word


def store(address: int, index: int, value: int) -> None:
    load(address, index)
    words[address // WORD + index - 1] = value


def load_c_int(address: int) -> int:
    return ctypes.c_int.from_address(address).value


def load_c_float(address: int) -> float:
    return ctypes.c_float.from_address(address).value


def atomic_load(address: int) -> int:
    return load(address, 0)


def atomic_store(address: int, value: int) -> None:
    atomic_exchange(address, value)


def atomic_exchange(address: int, value: int) -> int:
    with _atomic:
        old = load(address, 0)
        store(address, 0, value)
        return old


def atomic_add(address: int, value: int) -> int:
    """Return what was there before."""
    with _atomic:
        old = load(address, 0)
        store(address, 0, old + value)
        return old


def allow_finalizers(allowed: bool) -> None:
    """One that the collector ran under the engine's lock could ask for it again."""
    (gc.enable if allowed else gc.disable)()


def allocate(nbytes: int) -> int:
    """Return the address of zeros."""
    address = _c("calloc", ctypes.c_int64, 2)(1, nbytes)
    allocated[address] = nbytes
    return address


def free(address: int) -> None:
    if address:
        ctypes.memset(address, FREED % 256, nbytes := allocated.pop(address))
        _quarantine.append((address, nbytes))
    if len(_quarantine) > 10_000:
        # Python may lend the engine these bytes next, as it finds them.
        address, nbytes = _quarantine.popleft()
        clear_bytes(address, nbytes)
        _c("free", None, 1)(address)


def reallocate(address: int, nbytes: int) -> int:
    moved = allocate(nbytes)
    copy_bytes(moved, address, min(allocated.get(address, 0), nbytes))
    free(address)
    return moved


def copy_bytes(target: int, source: int, nbytes: int) -> None:
    ctypes.memmove(target, source, nbytes)


def clear_bytes(address: int, nbytes: int) -> None:
    ctypes.memset(address, 0, nbytes)


def advise(address: int, nbytes: int, advice: int) -> None:
    _c("madvise", ctypes.c_int, 3)(address, nbytes, advice)


def poll_sockets(entries: int, count: int, milliseconds: int) -> int:
    return _c("poll", ctypes.c_int, 3)(entries, count, milliseconds)


def send_bytes(socket: int, address: int, nbytes: int, flags: int) -> int:
    return _c("send", ctypes.c_int64, 4)(socket, address, nbytes, flags)


def receive_bytes(socket: int, address: int, nbytes: int, flags: int) -> int:
    return _c("recv", ctypes.c_int64, 4)(socket, address, nbytes, flags)


def close_socket(socket: int) -> None:
    _c("close", ctypes.c_int, 1)(socket)


def read_clock(clock: int) -> int:
    return time.clock_gettime_ns(clock)


def yield_processor() -> None:
    time.sleep(0)


def call_c(address: int, *words: int) -> int:
    """Call a C function of integers and pointers that returns an `int`."""
    return int(ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * len(words))(address)(*words))


def call_c_for_pointer(address: int, *words: int) -> int:
    return int(ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(words))(address)(*words))


def call_variant(entry: int, error_info: int, accesses: int, scalars: int) -> int:
    """Call by numba's own convention, since a `cfunc` would swallow an exception."""
    result = ctypes.c_int64()
    return call_c(entry, ctypes.addressof(result), error_info, accesses, scalars)


# CPython's locks are semaphores that need no GIL, and a signal can end a wait on one.
def new_semaphore() -> int:
    return _c("PyThread_allocate_lock", ctypes.c_int64, 0)()


def free_semaphore(semaphore: int) -> None:
    _c("PyThread_free_lock", None, 1)(semaphore)


def post_semaphore(semaphore: int) -> None:
    _c("PyThread_release_lock", None, 1)(semaphore)


def wait_semaphore(semaphore: int, microseconds: int, interruptible: int) -> int:
    """Return 1 if it was taken."""
    wait = _c("PyThread_acquire_lock_timed", ctypes.c_int, 3)
    return wait(semaphore, microseconds, interruptible)


# These two need the GIL. Compiled, an object is its address.
def contents_of_bytes(packed: Any) -> int:
    return ctypes.c_void_p.from_buffer(ctypes.c_char_p(packed)).value or 0


def new_int(value: int) -> int:
    return value
