"""What a function does, as plain values that are equal for every run of the same cell.

File names and first lines are left out, since every run of a cell changes them.
"""

import enum
import hashlib
import sys
import types
from typing import Any

import numpy as np

from workbench.codelets.python.bindings import Live
from workbench.codelets.python.origins import in_library
from workbench.codelets.python.snapshot import Module, Snapshot

_PLAIN = (bool, int, float, complex, str, bytes, np.dtype, Live)
# An object that is known only by its address must keep that address.
_kept_alive: list[object] = []


def fingerprint(snapshot: Snapshot) -> tuple[list[object], bool]:
    """Return all that decides a function's behaviour, and whether it outlasts a restart."""
    describer = _Describer(snapshot)
    parts: list[object] = []
    for member in describer.members:
        function = member.function
        defaults = (function.__defaults__, *(function.__kwdefaults__ or {}).items())
        given = {k: sorted(v) if isinstance(v, set) else v for k, v in member.options().items()}
        options = (given, member.signatures())
        parts += [describer.describe((member.code, defaults, member.bound())), repr(options)]
    _kept_alive.extend(describer.opaque)
    return parts, not describer.opaque


class _Describer:
    def __init__(self, snapshot: Snapshot) -> None:
        self.members = list(snapshot.family.values())
        self.opaque: list[object] = []
        self._compiled = snapshot.for_numba

    def describe(self, value: Any) -> object:
        if isinstance(value, Snapshot):
            return ("helper", self.members.index(value))
        if isinstance(value, Module):
            return self.describe(tuple(value.attributes.items()))
        if isinstance(value, types.CodeType):
            shape = (value.co_argcount, value.co_kwonlyargcount, value.co_flags & 0x2F)
            names = (value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars)
            tables = (value.co_code, value.co_linetable, value.co_exceptiontable)
            return (shape, names, tables, self.describe(value.co_consts))
        if isinstance(value, tuple):
            return (type(value).__name__, getattr(value, "_fields", ()), *map(self.describe, value))
        if isinstance(value, np.ndarray) and not self._compiled:
            return (value.dtype.descr, value.shape)  # Its contents may change at any time.
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return (value.dtype.descr, value.shape, hashlib.sha256(value.tobytes()).hexdigest())
        if isinstance(value, enum.Enum):
            return (type(value).__name__, value.name, self.describe(value.value))
        if isinstance(value, frozenset):
            return sorted(repr(self.describe(item)) for item in value)
        if value is None or value is ... or isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, types.ModuleType) and (in_library(value) or not self._compiled):
            return (value.__name__, vars(value).get("__version__"))
        if type(value).__module__.startswith(("numba.core.types", "numba.cuda.types")):
            return (repr(value), repr(getattr(value, "sig", None)))
        if not self._compiled:
            return self._loosely(value)
        if _is_published(value):
            return (value.__module__, value.__name__)
        self.opaque.append(value)
        return id(value)

    def _loosely(self, value: Any) -> object:
        """Describe an object that interpreted code merely refers to."""
        function = value.py_func if hasattr(type(value), "inspect_llvm") else value
        if isinstance(function, types.FunctionType) and not in_library(function):
            return self.describe(function.__code__)
        named = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType | np.ufunc)
        return (value if named else type(value)).__name__


def _is_published(value: Any) -> bool:
    """Say whether `value` is a library's own function or class, and not one made with it."""
    module = sys.modules.get(str(getattr(value, "__module__", "")))
    return in_library(value) and getattr(module, getattr(value, "__name__", ""), None) is value
