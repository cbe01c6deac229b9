"""Making the values that `encoding` described. This imports modules and runs the file's code."""

import collections
import contextlib
import dataclasses
import functools
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numba
import numpy as np

from workbench.basics.values import Value
from workbench.codelets.calling.caller import Caller
from workbench.codelets.codelet import Codelet
from workbench.codelets.compiled import numba_cuda
from workbench.codelets.layouts import Layout
from workbench.codelets.python.bindings import Live
from workbench.modes import Array, Reducer
from workbench.runs.reruns import function_text, names, stored_codelets
from workbench.runs.reruns.blobs import Bytes, Spot, read_array
from workbench.runs.reruns.encoding import Json
from workbench.runs.reruns.program import Definition, ValueOf

# Each of these yields its object before it fills that in, since the parts may refer to the whole.
Steps = Iterator[Any]

_FROM_TEXT = {"float": float, "complex": complex}
_FROM_VALUES: dict[str, Callable[..., object]] = {
    "member": lambda kind, value: kind(value),
    "reducer": Reducer,
    "live": Live,
    "value": Value,
    "value_of": ValueOf,
    "layout": Layout,
    "staticmethod": staticmethod,
    "classmethod": classmethod,
    "property": property,
}
_FOR_CUDA = ("device", *numba_cuda.FOR_FUNCTIONS, *numba_cuda.FOR_KERNELS)


class Decoder:
    """Variants for other devices than `kinds` are left out."""

    def __init__(
        self, objects: Sequence[Json], parts: Mapping[str, Bytes], kinds: Collection[str]
    ) -> None:
        self._objects, self._parts, self._kinds = objects, parts, kinds
        self._made: dict[int, object] = {}

    def definition(self, described: Json) -> Definition:
        return stored_codelets.rebuild(described, self.decode, self._kinds)

    def decode(self, described: Json) -> Any:
        if not isinstance(described, list):
            return described
        tag, *fields = described
        if tag == "object":
            return self._object(*fields)
        if tag in _FROM_TEXT:
            return _FROM_TEXT[tag](*fields)
        if tag in _FROM_VALUES:
            return _FROM_VALUES[tag](*self._each(fields))
        return getattr(self, f"_make_{tag}")(*fields)

    def _object(self, index: int) -> object:
        if index not in self._made:
            tag, *fields = self._objects[index]
            if not hasattr(self, f"_build_{tag}"):
                return self._made.setdefault(index, self.decode(self._objects[index]))
            for made in getattr(self, f"_build_{tag}")(*fields):
                self._made[index] = made
        return self._made[index]

    def _each(self, described: Sequence[Json]) -> list[Any]:
        return [self.decode(each) for each in described]

    def _named(self, described: Mapping[str, Json]) -> dict[str, Any]:
        return {name: self.decode(each) for name, each in described.items()}

    def _make_import(self, module: str, name: str = "") -> object:
        return names.load(module, name)

    def _make_bytes(self, spot: Spot) -> bytes:
        return read_array(self._parts, spot, np.dtype(np.uint8), (-1,)).tobytes()

    def _make_bytearray(self, spot: Spot) -> bytearray:
        return bytearray(self._make_bytes(spot))

    def _make_tuple(self, items: Json) -> tuple[Any, ...]:
        return tuple(self._each(items))

    def _make_frozenset(self, items: Json) -> frozenset[Any]:
        return frozenset(self._each(items))

    def _make_set(self, items: Json) -> set[Any]:
        return set(self._each(items))

    def _make_dtype(self, described: Json) -> np.dtype[Any]:
        if isinstance(described, list):
            described = (self._make_dtype(described[0]), tuple(described[1]))
        elif isinstance(described, dict):
            described = {**described, "formats": list(map(self._make_dtype, described["formats"]))}
        dtype: np.dtype[Any] = np.dtype(described)
        return dtype

    def _make_array(self, described: Json, fortran: bool = False) -> Array:
        dtype, shape, spot = described
        array = read_array(self._parts, spot, self._make_dtype(dtype), tuple(shape))
        return array.copy("F" if fortran else "C")

    def _make_number(self, described: Json) -> object:
        return self._make_array(described)[()]

    def _make_cached(self, function: Json, settings: Json) -> object:
        return functools.lru_cache(**settings)(self.decode(function))

    def _make_cached_property(self, function: Json, name: str) -> object:
        made = functools.cached_property(self.decode(function))
        made.attrname = name
        return made

    def _make_codelet(self, described: Json) -> Codelet:
        return Codelet._of(Caller(*self.definition(described)))

    def _make_enum(self, name: str, base: Json, members: Json) -> object:
        return self.decode(base)(name, self._named(members))

    def _make_vectorized(self, function: Json, options: Json, signatures: Json) -> object:
        fixed = [result(*arguments) for result, *arguments in self.decode(signatures)]
        return numba.vectorize(fixed, **self.decode(options))(self.decode(function))

    def _build_namedtuple(self, name: str, fields: Json, defaults: Json, added: Json) -> Steps:
        made = collections.namedtuple(name, fields, rename=True, defaults=self._each(defaults))  # type: ignore[misc]
        yield made
        for key, value in self._named(added).items():
            setattr(made, key, value)

    def _build_list(self, items: Json) -> Steps:
        yield (made := list[object]())
        made += self._each(items)

    def _build_dict(self, keys: Json, values: Json) -> Steps:
        yield (made := dict[object, object]())
        made.update(zip(self._each(keys), self._each(values), strict=True))

    def _build_module(self, name: str, attributes: Json) -> Steps:
        yield (made := types.ModuleType(name))
        vars(made).update(self._named(attributes))

    def _build_function(self, described: Json) -> Steps:
        code = function_text.rebuild(described["code"])
        cells = {name: types.CellType() for name in code.co_freevars}
        namespace = {"__builtins__": __builtins__, **described["module"]}
        function = types.FunctionType(code, namespace, closure=tuple(cells.values()))
        function.__defaults__, function.__kwdefaults__ = self.decode(described["defaults"])
        for_cuda, options, signatures = described.get("jit", (False, None, ()))
        made: Any = function if options is None else _jit(function, self._named(options), for_cuda)
        yield made
        namespace.update(self._named(described["globals"]))
        for name, value in self._named(described["cells"]).items():
            cells[name].cell_contents = value
        if signatures and not for_cuda:
            for result, *arguments in self._each(signatures):
                made.compile(result(*arguments))
            made.disable_compile()

    def _build_class(self, name: str, kind: Json, bases: Json, own: Json, fields: Json) -> Steps:
        # `wb.DataType` looks at the names of the buffers when the class is made.
        first = self._named({key: own[key] for key in ("buffers", "read_only") if key in own})
        yield (made := self.decode(kind)(name, self.decode(bases), first))
        for key, value in self._named(own).items():
            setattr(made, key, value)
        if fields:
            factories, frozen, eq = fields
            made.__annotations__ = dict.fromkeys(factories, object)
            for key, factory in self._named(factories).items():
                if factory:
                    setattr(made, key, dataclasses.field(default_factory=factory))
            with contextlib.suppress(TypeError):  # Only a kernel that makes one would miss this.
                dataclasses.dataclass(frozen=frozen, eq=eq)(made)

    def _build_instance(
        self, make: Json, arguments: Json, state: Json, items: Json, pairs: Json
    ) -> Steps:
        yield (made := self.decode(make)(*self.decode(arguments)))
        state = self.decode(state)
        if state is not None and hasattr(made, "__setstate__"):
            made.__setstate__(state)
        elif state is not None:
            for attributes in state if isinstance(state, tuple) else [state]:
                for name, value in (attributes or {}).items():
                    object.__setattr__(made, name, value)
        for item in self.decode(items):
            made.append(item)
        for key, value in self.decode(pairs):
            made[key] = value


def _jit(function: types.FunctionType, options: dict[str, Any], for_cuda: bool) -> Any:
    if not for_cuda:
        return numba.jit(**options)(function)
    given = {name: options[name] for name in _FOR_CUDA if options.get(name) is not None}
    return numba_cuda.load().jit(**given)(function)
