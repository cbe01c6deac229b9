"""Which arguments of a call are flattened, and the codelet that then takes the call."""

import dis
import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from workbench.codelets import structures
from workbench.codelets.c.variant import CVariant
from workbench.codelets.compiled.variant import CompiledVariant
from workbench.codelets.parameters import Parameter, filled
from workbench.codelets.python import bytecode
from workbench.codelets.python.functions import FunctionVariant
from workbench.codelets.structures import ARRAY, CONSTANT, SCALAR, Group, Structure
from workbench.codelets.variant import Unfit, Variant
from workbench.codelets.variants import Variants
from workbench.data.handle import Handle

_PLAIN = frozenset({Handle, np.ndarray, bool, int, float, np.float32, np.float64, np.int64})
# A CUDA kernel's arguments have 4 KiB.
_MOST_PARTS = 256
# The first strings of a parameter are likely choices, which are worth code of their own. Any more
# are data, and travel with the task in one of these lengths.
_CHOICES, _LENGTHS = 8, (16, 64, _MOST_PARTS)


class Flattened(NamedTuple):
    """By name, the structure of each argument that is not plain. Then the parts of all."""

    structures: Mapping[str, Structure]
    values: list[Any]
    constants: list[Any]

    @property
    def key(self) -> Hashable:
        return *self.structures.items(), *map(structures.identity, self.constants)


class Flattener:
    def __init__(self, name: str, variants: Variants) -> None:
        self._name, self._variants, self.parameters = name, variants, variants.parameters
        functions = [v for v in variants.active if isinstance(v, FunctionVariant)]
        # An interpreted variant takes any object as it is.
        compiled = [p for v in functions if isinstance(v, CompiledVariant) for p in v.declared()]
        self._open = {parameter.name for parameter in compiled}
        # The strings that each parameter has had. A device takes them only as constants.
        self._choices: dict[str, set[str]] = {}
        self._passes_text = not any(
            v.target == "numba-cuda" or getattr(v, "is_parallel", False) for v in functions
        )
        self._has_functions = bool(functions)

    def flatten(self, values: Sequence[Any]) -> Flattened | None:
        """Return None for a call that the codelet takes as it is."""
        if _PLAIN.issuperset(map(type, values)) or not self._has_functions:
            return None
        found, flat, constants = dict[str, Structure](), list[Any](), list[Any]()
        for parameter, value in zip(self.parameters, values, strict=True):
            if type(value) in _PLAIN or not self._is_flattened(parameter, value):
                flat.append(value)
                continue
            structure: Structure
            if type(value) is str and (length := self._length_of(parameter.name, value)):
                flat += structures.code_points(value, length)
                structure = Group(str, (SCALAR,) * length)
            else:
                structure = structures.flatten(value, bool(parameter.mode), flat, constants)
            if structure not in (SCALAR, ARRAY):
                found[parameter.name] = structure
        return Flattened(found, flat, constants) if found else None

    def _length_of(self, name: str, text: str) -> int:
        """Return 0 if the string is to be a constant."""
        if len(choices := self._choices.setdefault(name, set())) < _CHOICES:
            choices.add(text)
        is_data = self._passes_text and text not in choices
        return next((length for length in _LENGTHS if is_data and len(text) <= length), 0)

    def stop_passing_text(self) -> bool:
        """Say whether that makes a difference."""
        if is_used := self._passes_text and _CHOICES in map(len, self._choices.values()):
            self._passes_text = False
        return is_used

    def _codes(self) -> Iterator[CodeType]:
        """Yield the code of the functions and their helpers, which may have been edited."""
        for variant in self._variants.active:
            if isinstance(variant, FunctionVariant):
                yield from (member.code for member in variant.snapshot.family.values())

    def _is_flattened(self, parameter: Parameter, value: Any) -> bool:
        if parameter.is_struct or (parameter.mode is None and parameter.dtype is None):
            # numba can do far more with an integer than with the member of an `IntEnum`.
            is_number = isinstance(value, int) and not any(map(_tells_members, self._codes()))
            return parameter.name in self._open and not is_number
        if value is None:  # Where no code looks for it, it gets the message for a mistake.
            return parameter.default is None or any(map(_has_is, self._codes()))
        if not parameter.mode or parameter.is_list or not isinstance(value, tuple):
            return False
        structure = structures.flatten(value, True, [], [])
        return any(sort == ARRAY for _, sort in structures.leaves("", structure))

    def specialise(self, call: Flattened) -> Variants:
        """Return the variants for all calls with this one's key."""
        names = []
        for name, structure in call.structures.items():
            if len(parts := list(structures.leaves(name, structure))) > _MOST_PARTS:
                raise TypeError(
                    f"{name!r} of {self._name} has {len(parts)} items, and a tuple may have "
                    f"{_MOST_PARTS}. Pass an array, and give the parameter a mode such as wb.R."
                )
            names += [structures.constant_key(part) for part, sort in parts if sort == CONSTANT]
        constants = dict(zip(names, call.constants, strict=True))
        variants = [self._twin(each, call.structures, constants) for each in self._variants.active]
        # A translation takes the place of a written variant that cannot serve.
        translated = [v.label for v in variants if getattr(v, "is_parallel", False)]
        variants = [v for v in variants if not (isinstance(v, Unfit) and v.label in translated)]
        return Variants(structures.flat_parameters(self.parameters, call.structures), variants)

    def _twin(
        self, variant: Variant, given: Mapping[str, Structure], constants: Mapping[str, Any]
    ) -> Variant:
        is_function = isinstance(variant, FunctionVariant)
        own = [parameter.name for parameter in variant.declared([self.parameters])]
        arrays = [p.name for p in self.parameters if p.mode and p.name in given]
        if isinstance(variant, CVariant):
            structs = [p.name for p in variant.parameters if p.is_struct and p.name in given]
            own = [name for name in own if name not in structs]
            variant = variant.specialised({name: given[name] for name in structs}, constants)
        for name in [*own, *variant.rules.names(), *variant.layouts]:
            automatic = filled(name, arrays)
            is_assembled = is_function and name not in (*variant.rules.names(), *variant.layouts)
            if automatic or (name in given and not is_assembled):
                return Unfit(variant, automatic.array if automatic else name)
        if not isinstance(variant, FunctionVariant) or given.keys().isdisjoint(own):
            return variant
        return variant.specialised({n: given[n] for n in own if n in given}, constants)


@functools.lru_cache(maxsize=256)
def _has_is(code: CodeType) -> bool:
    return bool(bytecode.steps(code, "IS_OP", *(op for op in dis.opmap if op.endswith("_NONE"))))


@functools.lru_cache(maxsize=256)
def _tells_members(code: CodeType) -> bool:
    return _has_is(code) or "value" in bytecode.attributes(code)
