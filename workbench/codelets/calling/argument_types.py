"""What decides the code for an array argument."""

import collections
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench.codelets.parameters import Parameter
from workbench.data.composite import CompositeHandle


class ArrayType(NamedTuple):
    """The type of a handle. A scalar parameter has one if a 0-d handle is given."""

    dtype: np.dtype[Any]
    ndim: int


@dataclass(frozen=True)
class Parts:
    """The type of several named arrays: a data type's buffers, or the fields of a structure."""

    names: tuple[str, ...]
    arrays: tuple[ArrayType, ...]
    read_only: tuple[str, ...] = ()
    # The length of a data type's shape. Fields have none.
    ndim: int | None = None

    @classmethod
    def of(cls, composite: CompositeHandle) -> "Parts":
        handles, read_only = composite._handles, tuple(composite._value.read_only)
        arrays = tuple(ArrayType(handle.dtype, handle.ndim) for handle in handles.values())
        return cls(tuple(handles), arrays, read_only, composite.ndim)

    def tuple_class(self) -> type:
        """Return the named tuple that compiled Python gets."""
        return _tuple_class(self.names if self.ndim is None else (*self.names, "shape"))


@functools.cache
def _tuple_class(names: tuple[str, ...]) -> type:
    return collections.namedtuple("Arrays", names, rename=True)


class Facts(NamedTuple):
    """What a call's shapes, scalars and arrays let a translation take for granted."""

    answers: tuple[bool, ...] = ()
    # Whether no array that is written is given twice, and whether 32 bits number all elements.
    are_distinct: bool = False
    are_small: bool = False


@dataclass(frozen=True)
class Usage:
    """A codelet's parameters, and the type of the argument that a call gave for each."""

    parameters: Mapping[str, Parameter]
    # An `ArrayType` or `Parts` for a handle, a tuple of the distinct ones for a list, and else the
    # value's class.
    types: Mapping[str, Any]
    # For each variant with parallel loops, by its label.
    facts: Mapping[str | None, Facts] = field(default_factory=dict)
    # Whether the types are already those of a variant's layouts.
    in_layouts: bool = False
