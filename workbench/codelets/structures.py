"""Arguments that are neither a number nor an array: tuples, `None`, strings and functions.

Such a value is flattened. Its numbers and arrays become hidden parameters, named like `line.slope`
or `shape[0]`, and the rest become globals of the variant, for which that is compiled anew. So all
that lies between a call and its kernel sees only plain arguments.
"""

import enum
import struct
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
from numba.core.ccallback import CFunc
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from workbench.codelets.parameters import Parameter
from workbench.data.composite import CompositeHandle
from workbench.data.handle import Handle
from workbench.engine.language.primitives import WORD
from workbench.modes import Mode

_BY_EQUALITY = (str, bytes, np.dtype, tuple, numba.types.Type)
_CONSTANTS = (*_BY_EQUALITY, types.NoneType, types.EllipsisType, enum.Enum, type, np.ufunc)
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, CFunc, DUFunc, GUFunc, type(np.sum))
_SLICE = ("start", "stop", "step")

SCALAR, ARRAY, CONSTANT = "scalar", "array", "constant"


class Group(NamedTuple):
    """`kind` is a class of tuples, `slice`, `str`, or the dtype of a time or a record."""

    kind: Any
    items: tuple[Any, ...]

    def names(self, name: str) -> list[str]:
        if fields := _SLICE if self.kind is slice else getattr(self.kind, "_fields", None):
            return [f"{name}.{field}" for field in fields]
        return [f"{name}[{index}]" for index in range(len(self.items))]


Structure: TypeAlias = Group | str


def flatten(value: Any, has_mode: bool, values: list[Any], constants: list[Any]) -> Structure:
    """Add the parts of a value to the two lists. What numba cannot take passes for a scalar."""
    kind: Any = type(value)
    if isinstance(value, np.datetime64 | np.timedelta64 | np.void) and not value.dtype.hasobject:
        kind, items = value.dtype, words_of(value)
    elif kind is slice:
        items = value.start, value.stop, value.step
    elif isinstance(value, tuple) and value:
        items = value
    elif _is_constant(value):
        constants.append(value)
        return CONSTANT
    else:
        values.append(value)
        is_array = isinstance(value, Handle | np.ndarray) and (has_mode or value.ndim)
        return ARRAY if is_array or kind is CompositeHandle else SCALAR
    return Group(kind, tuple([flatten(item, has_mode, values, constants) for item in items]))


def _is_constant(value: object) -> bool:
    if isinstance(value, int | float):  # numba has no operators for the members of an `IntFlag`.
        return isinstance(value, enum.IntEnum)
    return isinstance(value, _CONSTANTS + _FUNCTIONS) or hasattr(type(value), "inspect_llvm")


def words_of(value: np.generic) -> tuple[int, ...]:
    count = -(-value.itemsize // WORD)
    return struct.unpack(f"{count}q", value.tobytes().ljust(count * WORD, b"\0"))


def code_points(text: str, count: int) -> list[int]:
    return [*map(ord, text), *[-1] * (count - len(text))]


def text_of(points: Sequence[int]) -> str:
    return "".join([chr(point) for point in points if point >= 0])


def identity(constant: Any) -> object:
    """Equal for constants that mean the same, as long as one of them is kept."""
    kind = type(constant)
    # Each pass through a loop makes its `lambda` anew.
    if kind is types.FunctionType and not (constant.__defaults__ or constant.__kwdefaults__):
        return id(constant.__code__), id(constant.__globals__), *map(id, constant.__closure__ or ())
    return (kind, constant) if isinstance(constant, _BY_EQUALITY) else id(constant)


def leaves(name: str, structure: Structure) -> Iterator[tuple[str, str]]:
    """Yield the name of each part, and whether it is a scalar, an array or a constant."""
    if isinstance(structure, str):
        yield name, structure
        return
    for pair in zip(structure.names(name), structure.items, strict=True):
        yield from leaves(*pair)


def flat_parameters(
    parameters: Sequence[Parameter], structures: Mapping[str, Structure]
) -> list[Parameter]:
    """An array in a tuple has the tuple's mode, and is only read if that has none."""
    found = []
    for whole in parameters:
        if whole.name not in structures:
            found.append(whole)
            continue
        for name, sort in leaves(whole.name, structures[whole.name]):
            if sort == ARRAY:
                found.append(Parameter(name, whole.mode or Mode.R, True, reducer=whole.reducer))
            elif sort == SCALAR:
                found.append(Parameter(name))
    return found


def whole_of(name: str) -> str:
    """Return the parameter that a hidden one is a part of."""
    return name.partition(".")[0].partition("[")[0]


def constant_key(name: str) -> str:
    """Return the name of a constant among the globals. No source can have it."""
    return f"argument {name}"


def build(kind: Any, items: Sequence[Any]) -> Any:
    if isinstance(kind, np.dtype):
        return np.frombuffer(struct.pack(f"{len(items)}q", *items), kind, 1)[0]
    if kind is str:
        return text_of(items)
    return slice(*items) if kind is slice else tuple.__new__(kind, items)


def assemble(
    name: str,
    structure: Structure | None,
    parts: Mapping[str, Any],
    constant: Callable[[str], Any],
    group: Callable[[Any, Sequence[Any]], Any] = build,
) -> Any:
    """Return an argument, or what stands for it, given the same for its parts."""
    if not isinstance(structure, Group):
        return constant(constant_key(name)) if structure == CONSTANT else parts[name]
    pairs = zip(structure.names(name), structure.items, strict=True)
    return group(structure.kind, [assemble(*pair, parts, constant, group) for pair in pairs])
