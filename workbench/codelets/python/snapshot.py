"""A function together with the globals and helpers that it had at one moment."""

from __future__ import annotations

import builtins
import graphlib
import importlib
import inspect
import marshal
import sys
import types
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from numba.core.registry import CPUDispatcher, cpu_target

from workbench.codelets.python import bytecode, values
from workbench.codelets.python.bindings import UNBOUND, Binding, Live, holder_of, look_up
from workbench.codelets.python.origins import in_library, is_installed
from workbench.codelets.python.texts import text_of

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")


class Site(NamedTuple):
    """A name that a function uses, and the table and the key under which its value is kept."""

    binding: Binding
    table: Any
    key: object


class Module:
    """The attributes of a user's module or class that a function may use."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.attributes: dict[str, object] = {}


class Snapshot:
    """It refers to the very objects that the names stand for, until `watching` takes their values.

    Where a name that was a helper in the `earlier` one is now a codelet, it stays that helper.
    """

    def __init__(
        self,
        function: Any,
        *,
        for_numba: bool,
        earlier: Snapshot | None = None,
        root: Snapshot | None = None,
    ) -> None:
        # The function and all the helpers that it reaches, in the order in which they were met.
        self.family: dict[object, Snapshot] = root.family if root else {}
        self.family[function] = self
        self.for_numba = for_numba
        self.jitted = function if hasattr(function, "py_func") else None
        self.function: types.FunctionType = getattr(function, "py_func", function)
        self.code = self.function.__code__
        # A remote worker has neither the cell nor the file.
        self.text = text_of(self.code) if for_numba else ""
        self.attributes = bytecode.attributes(self.code)
        self.globals: dict[str, Any] = {}
        self.cells: list[Any] = [UNBOUND] * len(self.code.co_freevars)
        self.sites: list[Site] = []
        self._bind(earlier)

    def _bind(self, earlier: Snapshot | None) -> None:
        function = self.function
        before = earlier and earlier.family.get(self.jitted or function)
        for name in bytecode.names(self.code, *_LOADS):
            holder = holder_of(name, function)
            was = before.globals.get(name) if before else None
            if isinstance(was, Snapshot) and hasattr(holder.get(name), "add_variant"):
                self.globals[name] = self._freeze(was.jitted or was.function, (), earlier)
            else:
                self._note(holder, name, self.globals, name, (), earlier)
        for index, cell in enumerate(function.__closure__ or ()):
            if (name := self.code.co_freevars[index]) not in self.nonlocals():
                self._note(cell, name, self.cells, index, (), earlier)

    def nonlocals(self) -> set[str]:
        """Return the variables of its closure that it assigns to. It shares their cells."""
        return {*bytecode.names(self.code, "STORE_DEREF")} & {*self.code.co_freevars}

    def _note(
        self,
        holder: Any,
        name: str,
        table: Any,
        key: object,
        modules: tuple[object, ...],
        earlier: Snapshot | None,
    ) -> None:
        value = look_up(holder, name)
        self.sites.append(Site(Binding(holder, name, value), table, key))
        if not self.for_numba and bytecode.changes_in_place(self.code, name, value):
            table[key] = value
        elif not modules and (attributes := _class_data(self.code, name, value)):
            table[key] = module = Module(value.__module__)
            for each in sorted(attributes):
                self._note(value, each, module.attributes, each, (value,), earlier)
        elif value is not UNBOUND:
            table[key] = self._freeze(value, modules, earlier)

    def _freeze(self, value: Any, modules: tuple[object, ...], earlier: Snapshot | None) -> object:
        if self._is_helper(value):
            return self.family.get(value) or Snapshot(
                value, for_numba=self.for_numba, earlier=earlier, root=self
            )
        if isinstance(value, tuple) and self.for_numba:
            return _like(value, [self._freeze(item, modules, earlier) for item in value])
        if not isinstance(value, types.ModuleType) or value in modules:
            return value
        if in_library(value) or (not self.for_numba and is_installed(value)):
            return value
        module = Module(value.__name__)
        for name in self.attributes:
            item = vars(value).get(name, UNBOUND)
            if item is not UNBOUND and (self.for_numba or _can_travel(item)):
                self._note(vars(value), name, module.attributes, name, (*modules, value), earlier)
        return module if module.attributes or self.for_numba else value

    def _is_helper(self, value: Any) -> bool:
        if not self.for_numba:
            return isinstance(value, types.FunctionType) and self._is_plain_helper(value)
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

    def _is_plain_helper(self, function: types.FunctionType) -> bool:
        # Behind a decorator, the user's function has other globals than its wrapper.
        root = next(iter(self.family.values())).function
        own = (root.__globals__, getattr(inspect.unwrap(root), "__globals__", None))
        if any(function.__globals__ is space for space in own):
            return True
        # One from another module stays as it is if that module keeps state of its own.
        code, space = function.__code__, function.__globals__
        used = {name: space[name] for name in bytecode.names(code, *_LOADS) if name in space}
        return not (
            is_installed(function)
            or bytecode.assignments(code)
            or not all(map(_can_travel, used.values()))
            or any(
                values.is_data(v) and bytecode.changes_in_place(code, n, v) for n, v in used.items()
            )
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        """An installed package's function is taken afresh, since its globals may be addresses."""
        is_root = next(iter(self.family.values())) is self
        if is_root and self.jitted is None and _can_be_imported(self.function):
            return partial(Snapshot, for_numba=self.for_numba), (self.function,)
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the user's namespace behind, which may have changed since, for what was bound."""
        bare = self._bare()
        vars(bare).pop("__wrapped__", None)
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
        return dict(vars(self), function=bare, jitted=jitted, family=family, code=code, sites=[])

    def _bare(self) -> types.FunctionType:
        """Return a copy of its function with no globals, and with only the cells that it shares."""
        original, shared = self.function, self.nonlocals()
        closure = tuple(
            cell if name in shared else types.CellType()
            for name, cell in zip(self.code.co_freevars, original.__closure__ or (), strict=True)
        )
        basics = {name: original.__globals__.get(name) for name in ("__name__", "__package__")}
        basics["__builtins__"] = __builtins__
        bare = types.FunctionType(self.code, basics, None, original.__defaults__, closure)
        bare.__kwdefaults__ = original.__kwdefaults__
        vars(bare).update(vars(original))
        return bare

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, code=marshal.loads(state["code"]))

    def undefined(self) -> tuple[str, str, int | None] | None:
        """Return a global that is used but is not bound, with its file and line."""
        for member in self.family.values():
            for step in bytecode.steps(member.code, "LOAD_GLOBAL"):
                if step.argval not in member.globals and not hasattr(builtins, step.argval):
                    return step.argval, member.code.co_filename, bytecode.line(step)
        return None

    def rebuild(
        self,
        finish: Callable[[Snapshot, types.FunctionType], Any] = lambda _, function: function,
        live: Callable[[str], object] = Live,
    ) -> Any:
        """Return the function with its bound names.

        `finish` may wrap it and each helper, and `live` gives what is to stand for a live global.
        """
        built: dict[Snapshot, tuple[types.FunctionType, Any]] = {}
        for member in self.family.values():
            function = member._bare()
            built[member] = (function, finish(member, function))

        def thaw(value: object) -> object:
            if isinstance(value, Module):
                module = types.ModuleType(value.name)
                vars(module).update({name: thaw(item) for name, item in value.attributes.items()})
                if not self.for_numba:
                    vars(module)["__getattr__"] = partial(_attribute_of, value.name)
                return module
            if isinstance(value, Live):
                return live(value.name)
            if isinstance(value, tuple) and self.for_numba:
                return _like(value, [thaw(item) for item in value])
            return built[value][1] if isinstance(value, Snapshot) else value

        for member, (function, _) in built.items():
            function.__globals__.update(
                {name: thaw(value) for name, value in member.globals.items()}
            )
            for cell, value in zip(function.__closure__ or (), member.cells, strict=True):
                if value is not UNBOUND and look_up(cell, "") is UNBOUND:
                    cell.cell_contents = thaw(value)
        return built[self][1]

    def bound(self) -> tuple[object, ...]:
        """Return its globals, each with its name, and then the values of its closure."""
        return (*self.globals.items(), *self.cells)

    def live_names(self) -> list[str]:
        """Return the hidden parameters that it and its helpers need."""
        return list(dict.fromkeys(each.name for each in self.values() if isinstance(each, Live)))

    def values(self) -> Iterator[object]:
        """Yield all that it and its helpers have bound."""
        for member in self.family.values():
            yield from _within(member.bound())

    def is_recursive(self) -> bool:
        """Say whether it, or any of its helpers, may call itself."""
        calls = {
            member: {each for each in _within(member.bound()) if isinstance(each, Snapshot)}
            for member in self.family.values()
        }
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


def _class_data(code: types.CodeType, name: str, value: object) -> set[str]:
    """Return the attributes that it reads of a class which serves only to hold values."""
    if not isinstance(value, type) or not values.is_plain_class(value):
        return set()
    used = bytecode.attributes_of(code, name)
    found = (inspect.getattr_static(value, each, property()) for each in used)
    return set() if any(hasattr(type(each), "__get__") for each in found) else used


def _within(value: object) -> Iterator[object]:
    if isinstance(value, Module | tuple):
        for item in value.attributes.values() if isinstance(value, Module) else value:
            yield from _within(item)
    else:
        yield value


def _like(model: tuple[Any, ...], items: list[object]) -> object:
    """Return a tuple of `items`, with the names of `model` if it has any."""
    return getattr(model, "_make", tuple)(items)


def _can_travel(value: object) -> bool:
    """Say whether a copy on a remote worker would be as good as the one in its module there."""
    leaves = (each for each, parts in values.walk(value) if parts is None)
    return all(
        values.is_array(leaf)
        or isinstance(leaf, type | types.ModuleType)
        or inspect.isroutine(leaf)
        for leaf in leaves
    )


def _attribute_of(module: str, name: str) -> object:
    return getattr(importlib.import_module(module), name)


def _can_be_imported(function: types.FunctionType) -> bool:
    module = sys.modules.get(function.__module__)
    return is_installed(function) and getattr(module, function.__qualname__, None) is function
