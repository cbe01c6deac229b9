"""The engine as Python calls it: compiled once, and kept on disk."""

import contextlib
import ctypes
import functools
import hashlib
import importlib
import pkgutil
import platform
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import llvmlite

from workbench.basics.files import cache_folder, replacing, writable_cache_folder
from workbench.basics.forks import wait_before_forking
from workbench.basics.interrupts import uninterrupted
from workbench.engine.entries.submitting import submit
from workbench.engine.language import loading
from workbench.engine.language.entries import entries
from workbench.engine.language.primitives import IS_COMPILED, contents_of_bytes
from workbench.engine.records import Engine, Request

P = ParamSpec("P")
T = TypeVar("T")
Report = Callable[[float], None]

_FOLDER = Path(__file__).parent
_lock = threading.RLock()
wait_before_forking(_lock)
_loaded: dict[Callable[..., Any], Callable[..., Any]] = {}
_addresses: dict[Callable[..., Any], int] = {}
# Those that stand for entries when nothing is compiled.
_callbacks: list[object] = []


def _modules() -> list[ModuleType]:
    """Return those that are written in the engine's language."""
    found = pkgutil.walk_packages([str(_FOLDER)], f"{__package__}.")
    names = [each.name for each in found if ".language" not in each.name and each.name != __name__]
    return list(map(importlib.import_module, names))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@functools.cache
def bitcode_name() -> str:
    """Return the name of the file that a wheel brings. Any later LLVM reads it."""
    return f"{_digest([path.read_bytes() for path in sorted(_FOLDER.rglob('*.py'))])}.bc"


def _bitcode(report: Report = lambda share: None) -> bytes:
    from workbench.engine.language.building import build

    return build(_modules(), report)


def store_bitcode() -> None:
    """Put the bitcode beside the source, in place of that of an earlier source."""
    if not (path := _FOLDER / bitcode_name()).exists():
        for earlier in _FOLDER.glob("*.bc"):
            earlier.unlink()
        with replacing(path) as file:
            file.write(_bitcode())


def _machine_code(report: Report) -> bytes:
    name = _digest(bitcode_name(), llvmlite.__version__, sys.platform, platform.machine())
    # A home that cannot be written may still have been given the code beforehand.
    for folder in dict.fromkeys([cache_folder(), writable_cache_folder()]):
        with contextlib.suppress(OSError):
            stored = (folder / "engine" / name).read_bytes()
            if hashlib.sha256(stored[32:]).digest() == stored[:32]:
                return stored[32:]
    try:
        with uninterrupted():
            code = loading.machine_code((_FOLDER / bitcode_name()).read_bytes())
    except (OSError, RuntimeError):  # There is none, or a newer LLVM wrote it.
        code = loading.machine_code(_bitcode(report))
    with contextlib.suppress(OSError):
        (folder := writable_cache_folder() / "engine").mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as file:
            file.write(hashlib.sha256(code).digest() + code)
    return code


def load(report: Report = lambda share: None) -> None:
    """Load the engine, or else compile it and `report` how far that has come."""
    with _lock:
        if _loaded:
            return
        _modules()
        if not IS_COMPILED:
            _loaded.update({each: _closing_on_error(loading.interpreted(each)) for each in entries})
            _loaded[submit] = functools.partial(_loaded[submit], 0)
            return
        code = _machine_code(report)
        with uninterrupted():
            address = loading.load(code)
            _addresses.update({each: address(each) for each in entries})
            found = {each: loading.foreign(each, address(each)) for each in entries}
            _loaded.update(found | {submit: loading.built_in("submit", address(submit))})


def _closing_on_error(call: Callable[..., Any]) -> Callable[..., Any]:
    """A fault leaves the lock taken, on which every thread would hang."""

    def guarded(*args: Any) -> Any:
        try:
            return call(*args)
        except Exception:
            first = (
                Request(contents_of_bytes(args[1])).engine if type(args[-1]) is bytes else args[0]
            )
            if isinstance(first, Engine):
                first.closed, first.lock = True, 0
            raise

    return guarded


def native(function: Callable[P, T]) -> Callable[P, T]:
    """Return what to call for one of the engine's entries."""
    if not _loaded:
        load()
    return _loaded[function]


def c_address(function: Callable[..., int]) -> int:
    """Return where compiled code can call an entry that takes and returns words."""
    call = native(function)
    if function not in _addresses:
        words = [ctypes.c_int64] * (1 + function.__code__.co_argcount)
        _callbacks.append(callback := ctypes.CFUNCTYPE(*words)(call))
        _addresses.setdefault(function, ctypes.cast(callback, ctypes.c_void_p).value or 0)
    return _addresses[function]
