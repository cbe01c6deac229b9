"""A function together with the globals and helpers that it had when its variant was defined."""

from __future__ import annotations

import builtins
import dis
import enum
import graphlib
import inspect
import marshal
import sys
import types
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numba.core.registry import CPUDispatcher, cpu_target

# What these hold does not change within a version, so they are used as they are.
_LIBRARIES = {"numba", "numpy", "scipy"}
_STANDARD_FOLDER = str(Path(dis.__file__).parent)


class _Unbound(enum.Enum):
    """An enum's member is still itself on a remote worker."""

    UNBOUND = enum.auto()


UNBOUND: Any = _Unbound.UNBOUND


def walk_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from walk_code(constant)


def _names(code: types.CodeType, *operations: str) -> list[str]:
    instructions = (i for inner in walk_code(code) for i in dis.get_instructions(inner))
    return list(dict.fromkeys(i.argval for i in instructions if i.opname in operations))


def in_library(value: object) -> bool:
    name = (
        value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", "")
    )
    package = str(name).partition(".")[0]
    if package in sys.stdlib_module_names:
        # A user's own `wave.py` is not the standard library's.
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is None or file.startswith(_STANDARD_FOLDER)
    return package in _LIBRARIES


def _is_installed(function: types.FunctionType) -> bool:
    """Say whether another process can import it by name, with no file of the user's."""
    module = sys.modules.get(function.__module__)
    folders = Path(getattr(module, "__file__", None) or "").parts
    is_ours = str(function.__module__).startswith("workbench.")
    is_there = is_ours or "site-packages" in folders or "dist-packages" in folders
    return is_there and getattr(module, function.__qualname__, None) is function


def _content(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _like(model: tuple[Any, ...], items: list[object]) -> object:
    """Return a tuple of `items`, with the names of `model` if it has any."""
    return getattr(model, "_make", tuple)(items)


class Module:
    """The attributes of a user's module that a function may use."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.attributes: dict[str, object] = {}


class Snapshot:
    """`for_numba` goes deeper, since numba makes constants of arrays and module attributes."""

    def __init__(
        self, function: Any, *, for_numba: bool, family: dict[object, Snapshot] | None = None
    ) -> None:
        # The function and all the helpers that it reaches, in the order in which they were met.
        self.family = {} if family is None else family
        self.family[function] = self
        self.for_numba = for_numba
        self.jitted = function if hasattr(function, "py_func") else None
        self.function: types.FunctionType = getattr(function, "py_func", function)
        self.code = self.function.__code__
        self.attributes = _names(self.code, "LOAD_ATTR", "LOAD_METHOD")
        self._global_names = _names(self.code, "LOAD_GLOBAL", "LOAD_NAME")
        self.globals: dict[str, object] = {}
        self.cells = [UNBOUND] * len(self.code.co_freevars)
        self._bind()

    def _bind(self) -> None:
        available = self.function.__globals__
        for name in self._global_names:
            if name not in self.globals and name in available:
                self.globals[name] = self._freeze(available[name], ())
        for index, cell in enumerate(self.function.__closure__ or ()):
            if self.cells[index] is UNBOUND:
                self.cells[index] = self._freeze(_content(cell), ())

    def __reduce_ex__(self, protocol: Any) -> Any:
        """An installed package's function is taken afresh, since its globals may be addresses."""
        is_root = next(iter(self.family.values())) is self
        if is_root and self.jitted is None and _is_installed(self.function):
            return partial(Snapshot, for_numba=self.for_numba), (self.function,)
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the user's namespace behind, which may have changed since, for what was bound."""
        original, shared = self.function, _names(self.code, "STORE_DEREF")
        closure = tuple(
            cell if name in shared else types.CellType()
            for name, cell in zip(self.code.co_freevars, original.__closure__ or (), strict=True)
        )
        basics = {name: original.__globals__.get(name) for name in ("__name__", "__package__")}
        bare = types.FunctionType(self.code, basics, None, original.__defaults__, closure)
        bare.__kwdefaults__ = original.__kwdefaults__
        vars(bare).update({k: v for k, v in vars(original).items() if k != "__wrapped__"})
        jitted = self.jitted and types.SimpleNamespace(
            targetoptions=self.jitted.targetoptions,
            locals=getattr(self.jitted, "locals", {}),
            _can_compile=self.jitted._can_compile,
            nopython_signatures=self.signatures(),
        )
        family = dict(enumerate(self.family.values()))
        # cloudpickle would drop the code's file name, which errors need. Version 2 of marshal
        # gives equal code equal bytes.
        code = marshal.dumps(self.code, 2)
        return {**vars(self), "function": bare, "jitted": jitted, "family": family, "code": code}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, code=marshal.loads(state["code"]))

    def complete(self) -> None:
        """Bind the names that did not exist yet, such as a helper further down in a module."""
        for member in list(self.family.values()):
            member._bind()

    def undefined(self) -> tuple[str, str, int | None] | None:
        """Return a global that is used but is not bound, with its file and line."""
        for member in self.family.values():
            for code in walk_code(member.code):
                for step in dis.get_instructions(code):
                    name = step.argval if step.opname == "LOAD_GLOBAL" else None
                    if name and name not in member.globals and not hasattr(builtins, name):
                        return name, code.co_filename, step.positions and step.positions.lineno
        return None

    def _freeze(self, value: Any, modules: tuple[object, ...]) -> object:
        if self._is_helper(value):
            return self.family.get(value) or Snapshot(
                value, for_numba=self.for_numba, family=self.family
            )
        if not self.for_numba:
            return value
        if isinstance(value, np.ndarray):
            return value.copy()
        if isinstance(value, tuple):
            return _like(value, [self._freeze(item, modules) for item in value])
        if isinstance(value, types.ModuleType) and not in_library(value) and value not in modules:
            module = Module(value.__name__)
            for name in self.attributes:
                if name in vars(value):
                    module.attributes[name] = self._freeze(vars(value)[name], (*modules, value))
            return module
        return value

    def _is_helper(self, value: Any) -> bool:
        if not self.for_numba:
            # Behind a decorator, the user's function has other globals than its wrapper.
            own = (
                self.function.__globals__,
                getattr(inspect.unwrap(self.function), "__globals__", None),
            )
            return isinstance(value, types.FunctionType) and any(
                value.__globals__ is g for g in own
            )
        if isinstance(value, CPUDispatcher):
            return True
        if type(value).__name__ == "CUDADispatcher":  # Asked by name, to leave numba.cuda unloaded.
            return not in_library(value.py_func)
        if not isinstance(value, types.FunctionType) or in_library(value):
            return False
        cpu_target.typing_context.refresh()
        # numba has other code for a function that was given to `overload`.
        templates = getattr(cpu_target.typing_context._lookup_global(value), "templates", ())
        return all("register_jitable" in repr(getattr(t, "_overload_func", "")) for t in templates)

    def rebuild(
        self, finish: Callable[[Snapshot, types.FunctionType], Any] = lambda _, function: function
    ) -> Any:
        """Return the function with its bound names. `finish` may wrap it and each helper."""
        built: dict[Snapshot, tuple[types.FunctionType, Any]] = {}
        for member in self.family.values():
            original = member.function
            shared = _names(member.code, "STORE_DEREF")
            closure = tuple(
                cell if name in shared else types.CellType()
                for name, cell in zip(
                    member.code.co_freevars, original.__closure__ or (), strict=True
                )
            )
            basics = {
                "__builtins__": __builtins__,
                "__name__": original.__globals__.get("__name__"),
            }
            basics["__package__"] = original.__globals__.get("__package__")
            function = types.FunctionType(member.code, basics, None, original.__defaults__, closure)
            function.__kwdefaults__ = original.__kwdefaults__
            function.__dict__.update(original.__dict__)
            built[member] = (function, finish(member, function))

        def thaw(value: object) -> object:
            if isinstance(value, Module):
                module = types.ModuleType(value.name)
                vars(module).update({name: thaw(item) for name, item in value.attributes.items()})
                return module
            if isinstance(value, tuple) and self.for_numba:
                return _like(value, [thaw(item) for item in value])
            return built[value][1] if isinstance(value, Snapshot) else value

        for member, (function, _) in built.items():
            function.__globals__.update(
                {name: thaw(value) for name, value in member.globals.items()}
            )
            for cell, value in zip(function.__closure__ or (), member.cells, strict=True):
                if value is not UNBOUND and _content(cell) is UNBOUND:
                    cell.cell_contents = thaw(value)
        return built[self][1]

    def bound(self) -> tuple[object, ...]:
        """Return its globals, each with its name, and then the values of its closure."""
        return (*self.globals.items(), *self.cells)

    def is_recursive(self) -> bool:
        """Say whether it, or any of its helpers, may call itself."""
        calls = {member: set(_helpers(member.bound())) for member in self.family.values()}
        try:
            graphlib.TopologicalSorter(calls).prepare()
        except graphlib.CycleError:
            return True
        return False

    def options(self) -> dict[str, Any]:
        """Return the keywords that numba's decorator was given, if the function has one."""
        if self.jitted is None:
            return {}
        return {**self.jitted.targetoptions, "locals": getattr(self.jitted, "locals", {})}

    def signatures(self) -> list[Any]:
        """Return the only signatures that a helper accepts, if `njit` was given some."""
        fixed = self.jitted is not None and not self.jitted._can_compile
        return list(self.jitted.nopython_signatures) if self.jitted and fixed else []


def _helpers(value: object) -> Iterator[Snapshot]:
    if isinstance(value, Snapshot):
        yield value
    elif isinstance(value, Module | tuple):
        for item in value.attributes.values() if isinstance(value, Module) else value:
            yield from _helpers(item)
