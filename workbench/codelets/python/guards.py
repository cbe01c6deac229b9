"""The names that a task reads as they are when it runs, and so must not change until then.

A class cannot be copied, so its methods see the present globals and class attributes.
"""

import functools
import types
from collections.abc import Iterable, Iterator
from typing import Any

from workbench.codelets.python import bytecode, values
from workbench.codelets.python.bindings import UNBOUND, Binding, Place, look_up
from workbench.codelets.python.origins import is_installed

FROZEN = "_guard"
"""The attribute in which a function that `watching` has copied keeps its guard."""


class Guard(list[Binding]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A remote worker gets the classes by value."""
        return Guard, ()

    def check(self) -> None:
        for binding in self:
            if not values.is_same(binding.value, binding.now()):
                raise RuntimeError(
                    f"{binding.key!r} was changed between the call and the end of this task, "
                    "which reads it through a class or a stored function, and so has no copy. "
                    "Pass it as an argument, or wait for the task before you change it."
                )


def guard_of(objects: Iterable[object], codes: Iterable[types.CodeType]) -> Guard:
    """Return the guard for `codes` that use `objects`."""
    reach = _Reach(list(objects), list(codes))
    stores = ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF")
    own = {name for code in reach.codes for name in bytecode.names(code, *stores)}
    return Guard(
        binding
        for binding in reach.bindings.values()
        if binding.key not in own
        and (type(binding.value) in values.ATOMS or values.is_data(binding.value))
    )


class _Reach:
    """The user's code that could be run, given some objects and the attributes that are named."""

    def __init__(self, pending: list[object], codes: list[types.CodeType]) -> None:
        self.codes, self.bindings = codes, dict[Place, Binding]()
        seen, classes = set[object](), set[type]()
        while pending:
            found = {_code_of(each) for each, _ in values.walk(pending)} - seen - {None}
            seen |= found
            bindings: list[Binding] = []
            for each in found:
                if isinstance(each, type):
                    classes.update(base for base in each.__mro__ if not is_installed(base))
                elif isinstance(each, types.FunctionType):
                    codes.append(each.__code__)
                    bindings += getattr(each, FROZEN) if hasattr(each, FROZEN) else _names_of(each)
            named = {name for code in codes for name in bytecode.attributes(code)}
            bindings += [b for kind in classes for b in _attributes_of(kind, named)]
            new = {b.place: b for b in bindings if b.place not in self.bindings}
            self.bindings |= new
            pending = [binding.value for binding in new.values()]


def _code_of(value: Any) -> object:
    """Return the function or the class that is behind a value, if it is the user's."""
    if isinstance(value, types.MethodType | staticmethod | classmethod):
        value = value.__func__
    elif isinstance(value, property | functools.cached_property):
        value = value.fget if isinstance(value, property) else value.func
    code = value if isinstance(value, type | types.FunctionType) else type(value)
    return None if is_installed(code) else code


def _names_of(function: types.FunctionType) -> Iterator[Binding]:
    code = function.__code__
    places = [(function.__globals__, name) for name in bytecode.names(code, "LOAD_GLOBAL")]
    for holder, name in [*places, *zip(function.__closure__ or (), code.co_freevars, strict=True)]:
        if (value := look_up(holder, name)) is not UNBOUND:
            yield Binding(holder, name, value)


def _attributes_of(kind: type, named: set[str]) -> Iterator[Binding]:
    for name, value in vars(kind).items():
        is_special = name.startswith("__") and isinstance(value, types.FunctionType)
        if name in named or (is_special and name not in ("__init__", "__repr__", "__str__")):
            yield Binding(kind, name, value)
