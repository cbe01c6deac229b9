"""The values that codelets bind, as JSON. `decoding` is the way back.

A value is a JSON scalar, or a list of a tag and its fields. What has an identity is in `objects`.
What an installed package defines is kept by name. The user's own functions and classes are kept as
source, so that neither their modules nor their notebook is needed again.
"""

import collections
import copyreg
import dataclasses
import enum
import functools
import math
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING
from typing import Any, TypeAlias

import numba
import numpy as np
from numba.np.ufunc.dufunc import DUFunc

from workbench.basics.values import Value
from workbench.codelets.codelet import Codelet
from workbench.codelets.layouts import Layout
from workbench.codelets.python.bindings import UNBOUND, Live
from workbench.codelets.python.snapshot import Module, Snapshot
from workbench.modes import Reducer
from workbench.runs.reruns import function_text, names, stored_codelets
from workbench.runs.reruns.blobs import Blobs
from workbench.runs.reruns.program import ValueOf
from workbench.runs.reruns.stored_codelets import Unstorable

Json: TypeAlias = Any

_CACHED = type(functools.cache(len))
# Making a class gives it these.
_AUTOMATIC = ("__dict__", "__weakref__", "__slots__", "__slotnames__", "__annotations__")


class Encoder:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self.objects: list[Json] = []
        # By the id of each object, which is kept so that no other can have it.
        self._indices: dict[int, tuple[int, object]] = {}

    def encode(self, value: Any, role: str = "") -> Json:
        """Raise `Unstorable` if it cannot be. That names `role`, if one is given."""
        count = len(self.objects)
        try:
            return self._encode(value)
        except Exception as error:
            del self.objects[count:]
            self._indices = {key: entry for key, entry in self._indices.items() if entry[0] < count}
            known = isinstance(error, Unstorable)
            reason = str(error) if known else f"a {type(value).__name__} cannot be stored"
            raise Unstorable(f"{role}: {reason}" if role else reason) from None

    def _encode(self, value: Any) -> Json:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind in (float, complex):
            return [kind.__name__, repr(value)]
        if kind in (bytes, bytearray):
            return [kind.__name__, self._blobs.add(bytes(value))]
        if kind in (tuple, frozenset):
            return [kind.__name__, self._each(value)]
        if value is ...:
            return ["import", "builtins", "Ellipsis"]
        if isinstance(value, np.dtype):
            return ["dtype", self._dtype(value)]
        if isinstance(value, np.generic):
            return ["number", self._array(np.asarray(value))]
        if isinstance(value, types.ModuleType):
            return ["import", value.__name__]
        if isinstance(value, enum.Enum):
            return ["member", self.encode(kind), self.encode(value.value)]
        if kind is Live:
            return ["live", value.name]
        if kind is ValueOf:
            return ["value_of", value.time]
        if isinstance(value, Value):
            return ["value", self.encode(value.content)]
        if isinstance(value, Reducer):
            return ["reducer", self.encode(value.how)]
        if id(value) not in self._indices:
            named = value.jitted or value.function if isinstance(value, Snapshot) else value
            if found := names.published(named):
                return ["import", *found]
            self._indices[id(value)] = (index := len(self.objects), value)
            self.objects.append(None)
            self.objects[index] = self._object(value)
        return ["object", self._indices[id(value)][0]]

    def _each(self, values: Iterable[object]) -> list[Json]:
        return [self.encode(value) for value in values]

    def _named(self, values: Mapping[str, object]) -> dict[str, Json]:
        return {name: self.encode(value) for name, value in values.items()}

    def _dtype(self, dtype: np.dtype[Any]) -> Json:
        if dtype.hasobject:
            raise Unstorable("an array of Python objects cannot be stored")
        if dtype.subdtype:
            return [self._dtype(dtype.base), dtype.shape]
        if dtype.names is None:
            return dtype.str
        fields: Any = dtype.fields
        return {
            "names": dtype.names,
            "formats": [self._dtype(dtype[name]) for name in dtype.names],
            "offsets": [fields[name][1] for name in dtype.names],
            "itemsize": dtype.itemsize,
            "aligned": dtype.isalignedstruct,
        }

    def _array(self, array: Any) -> Json:
        return [self._dtype(array.dtype), array.shape, self._blobs.add_array(np.array(array))]

    def _object(self, value: Any) -> Json:
        kind = type(value)
        if kind in (list, set):
            return [kind.__name__, self._each(value)]
        if kind is dict:
            return ["dict", self._each(value), self._each(value.values())]
        if kind is np.ndarray:
            return ["array", self._array(value), value.flags.fnc]
        if kind is Module:
            return ["module", value.name, self._named(value.attributes)]
        if isinstance(value, Snapshot):
            return self._function(value)
        if kind is types.FunctionType or hasattr(kind, "inspect_llvm"):
            return self._function(Snapshot(value, for_numba=kind is not types.FunctionType))
        if kind is DUFunc:
            fixed = [(s.return_type, *s.args) for s in value._dispatcher.overloads if value._frozen]
            function = Snapshot(value._dispatcher.py_func, for_numba=True)
            return ["vectorized", *self._each([function, value.targetoptions, tuple(fixed)])]
        if kind is _CACHED:
            return ["cached", self.encode(value.__wrapped__), value.cache_parameters()]
        if kind is Codelet:
            return ["codelet", stored_codelets.describe(value._caller, self.encode)]
        if kind is Layout:
            return ["layout", *self._each([value._dtype, value._pack, value._unpack])]
        if kind in (staticmethod, classmethod):
            return [kind.__name__, self.encode(value.__func__)]
        if kind is property:
            return ["property", *self._each([value.fget, value.fset, value.fdel])]
        if kind is functools.cached_property:
            return ["cached_property", self.encode(value.func), value.attrname]
        return self._class(value) if isinstance(value, type) else self._instance(value)

    def _function(self, snapshot: Snapshot) -> Json:
        function = snapshot.function
        names_and_cells = {
            "globals": {n: self._global(snapshot, n, v) for n, v in snapshot.globals.items()},
            "cells": {
                name: self._bound(snapshot, name, value)
                for name, value in zip(snapshot.code.co_freevars, snapshot.cells, strict=True)
                if value is not UNBOUND
            },
        }
        described = {
            "code": function_text.describe(snapshot.code),
            "module": {key: function.__globals__.get(key) for key in ("__name__", "__package__")},
            "defaults": self.encode((function.__defaults__, function.__kwdefaults__)),
            **names_and_cells,
        }
        if snapshot.jitted is not None:
            fixed = [(each.return_type, *each.args) for each in snapshot.signatures()]
            for_cuda = type(snapshot.jitted).__name__ == "CUDADispatcher"
            described["jit"] = [for_cuda, self._named(snapshot.options()), self._each(fixed)]
        return ["function", described]

    def _global(self, snapshot: Snapshot, name: str, value: object) -> Json:
        try:
            return self._bound(snapshot, name, value)
        except Unstorable:
            if module := names.exporter(name, snapshot.function.__globals__.get(name, UNBOUND)):
                return ["import", module, name]
            raise

    def _bound(self, snapshot: Snapshot, name: str, value: object) -> Json:
        role = f"{name!r}, which {snapshot.code.co_name} uses"
        is_function = type(value) is types.FunctionType
        if snapshot.for_numba and is_function and not names.published(value):
            raise Unstorable(f"{role}: what `overload` has registered cannot be stored")
        try:
            return self.encode(_used_of(value, snapshot.attributes, ()), role)
        except Unstorable:
            if isinstance(value, Module | types.ModuleType):
                return ["import", value.name if isinstance(value, Module) else value.__name__]
            raise

    def _class(self, cls: Any) -> Json:
        if type(cls) is enum.EnumType:
            members = {name: member.value for name, member in vars(cls)["_member_map_"].items()}
            return ["enum", cls.__name__, self.encode(cls.__bases__[-1]), self._named(members)]
        if cls.__bases__ == (tuple,) and hasattr(cls, "_fields"):
            usual = {*vars(collections.namedtuple("Usual", ())), *cls._fields}
            added = {k: v for k, v in vars(cls).items() if k not in usual and _is_written(k, v)}
            defaults = self._each(cls._field_defaults.values())
            return ["namedtuple", cls.__name__, cls._fields, defaults, self._named(added)]
        options, fields = vars(cls).get("__dataclass_params__"), None
        if options:
            factories = {
                field.name: None if field.default_factory is MISSING else field.default_factory
                for field in dataclasses.fields(cls)
            }
            fields = [self._named(factories), options.frozen, options.eq]
        own = {name: item for name, item in vars(cls).items() if _is_written(name, item)}
        made = self._each([type(cls), cls.__bases__])
        return ["class", cls.__name__, *made, self._named(own), fields]

    def _instance(self, value: Any) -> Json:
        """Keep what `copy.copy` would make it from."""
        is_type = isinstance(value, numba.types.Type)
        is_numbas = is_type or type(value).__module__.startswith("numba")
        # Compiled code would crash on an outside function that nothing has loaded.
        if is_numbas and (not is_type or isinstance(value, numba.types.ExternalFunction)):
            raise Unstorable(f"numba's {type(value).__name__} cannot be stored")
        reduce: Callable[[Any], Any] | None = copyreg.dispatch_table.get(type(value))
        parts = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(parts, str):
            return ["import", value.__module__, parts]
        make, arguments, state, items, pairs = (*parts, None, None, None)[:5]
        return [
            "instance",
            *self._each([make, arguments, state, (*(items or ()),), (*(pairs or ()),)]),
        ]


def _used_of(value: object, attributes: tuple[str, ...], within: tuple[object, ...]) -> object:
    """Of a module of the user's own, return only what a function may use."""
    if not isinstance(value, types.ModuleType) or names.is_installed(value) or value in within:
        return value
    module = Module(value.__name__)
    for name in vars(value).keys() & attributes:
        module.attributes[name] = _used_of(vars(value)[name], attributes, (*within, value))
    return module


def _is_written(name: str, item: Any) -> bool:
    """Say whether an attribute of a class comes from its source, and not from Python."""
    if name in _AUTOMATIC or name.startswith(("__dataclass_", "_abc_", "__orig_", "__abstract")):
        return False
    code = getattr(getattr(item, "__wrapped__", item), "__code__", None)
    generated = code is not None and "__create_fn__" in code.co_qualname
    return not generated and not isinstance(item, types.MemberDescriptorType)
