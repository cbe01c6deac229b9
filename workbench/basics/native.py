"""Machine code from numba, kept on disk under a key that we choose.

numba's own cache looks only at the date of one source file. It misses a changed global or helper,
and has no file at all for a notebook cell.
"""

import contextlib
import ctypes
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding
from numba.core import event
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

from workbench.basics.files import cache_folder, replacing, writable_cache_folder
from workbench.basics.forks import wait_before_forking
from workbench.basics.interrupts import uninterrupted

# Machine code lives as long as its result, and a task may call it at any later time.
_loaded: dict[str, tuple[Sequence[Any], Any]] = {}

wait_before_forking(global_compiler_lock._lock)


def digest(*parts: object) -> str:
    """Return a key for code that depends on `parts`, and on this compiler and processor."""
    versions = (sys.version, np.__version__, numba.__version__, llvmlite.__version__)
    checked = numba.config.BOUNDSCHECK
    return hashlib.sha256(repr((versions, _processor(), checked, parts)).encode()).hexdigest()[:32]


@functools.cache
def _processor() -> object:
    with _compiling():
        return cpu_target.target_context.codegen().magic_tuple()


@functools.cache
def address_of(library: Any, name: str) -> int:
    """Return where a function is, in the library of a result that `cached` has returned."""
    with _compiling():
        return int(library.get_pointer_to_function(name))


def cached(
    key: str, build: Callable[[], tuple[Sequence[Any], Any]], *, persist: bool = True
) -> tuple[Sequence[Any], Any]:
    """Return numba's compile results and a note on them, calling `build` only for a new key."""
    if key in _loaded:
        return _loaded[key]
    with _compiling():
        if key not in _loaded:
            # A home that cannot be written may still have been given the code beforehand.
            folders = dict.fromkeys([cache_folder(), writable_cache_folder()]) if persist else ()
            found = next(filter(None, (_read(folder, key) for folder in folders)), None)
            _loaded[key] = found or build()
            if persist and not found:
                _write(key, *_loaded[key])
        return _loaded[key]


class _BeforeEachPass(event.Listener):  # type: ignore[misc]
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def on_start(self, _: object) -> None:
        self._action()

    def on_end(self, _: object) -> None:
        pass


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Hold the compiler's lock, and let Ctrl-C in only between its passes.

    Elsewhere it can end a generator of numba's or leave LLVM's lock held, and nothing compiles
    again. So every use of LLVM belongs in here, however short.
    """
    with uninterrupted() as allow_interrupt:
        while not global_compiler_lock._lock.acquire(timeout=0.05):
            allow_interrupt()
        try:
            with event.install_listener("numba:run_pass", _BeforeEachPass(allow_interrupt)):
                yield
        finally:
            global_compiler_lock._lock.release()


def _read(folder: Path, key: str) -> tuple[Sequence[Any], Any] | None:
    try:
        stored = (folder / "native" / key).read_bytes()
        if hashlib.sha256(stored[32:]).digest() != stored[:32]:
            return None
        payloads, note = pickle.loads(stored[32:])
        context = cpu_target.target_context
        context.refresh()
        return [CompileResult._rebuild(context, *payload) for payload in payloads], note
    except Exception:  # Whatever is wrong with the file, compiling again puts it right.
        return None


def _write(key: str, results: Sequence[Any], note: object) -> None:
    if any(result.library.has_dynamic_globals for result in results):
        return  # The code holds addresses that only this process knows.
    with contextlib.suppress(OSError, pickle.PicklingError, TypeError):
        data = dumps(([result._reduce() for result in results], note))
        folder = writable_cache_folder() / "native"
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / key) as file:
            file.write(hashlib.sha256(data).digest() + data)


def thread_key(symbol: str) -> ctypes.c_void_p:
    """Return the key to a variable of each thread, which compiled code knows by `symbol`."""
    key = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_tss_alloc", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_tss_create(ctypes.c_void_p(key))
    binding.add_symbol(symbol, key)
    return ctypes.c_void_p(key)


def compile_function(function: Callable[..., Any], arguments: Sequence[Any], **options: Any) -> Any:
    """Compile `function` for these argument types, in a form that `cached` can store."""
    dispatcher = numba.njit(**options)(function)
    dispatcher.compile(tuple(arguments))
    return dispatcher.overloads[tuple(arguments)]
