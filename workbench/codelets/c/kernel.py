"""What is known of a CUDA or OpenCL kernel once its source has been read."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.codelets.c.text import Edit, Span
from workbench.codelets.indexing.accesses import Trace


@dataclass(frozen=True)
class CParameter:
    name: str
    # Of a pointer, these three describe what it points to.
    type: str
    dtype: np.dtype[Any] | None
    lane: np.dtype[Any] | None
    pointer: bool
    const: bool
    local: bool
    default: int | float | None
    span: Span
    # The source's own text for it, up to its name.
    written_type: str
    # A constant expression that holds if a compiler takes its type for what libclang did.
    agreement: str | None

    def suits(self, given: np.dtype[Any]) -> bool:
        """Say whether it may point to an array of this dtype."""
        if self.lane is not None and given == self.lane:
            return True
        if self.dtype is None:
            return False
        # OpenCL has no arrays of `bool`, so bytes serve.
        as_bytes = given.kind == "b" and self.dtype.char in "bB"
        return as_bytes or _layout(self.dtype) == _layout(given)


def _layout(dtype: np.dtype[Any]) -> object:
    """Return all of a type but the names of its fields."""
    if dtype.fields is None:
        return (_layout(dtype.base), dtype.shape) if dtype.shape else dtype.str
    return dtype.itemsize, [(field[1], _layout(field[0])) for field in dtype.fields.values()]


@dataclass(frozen=True)
class CKernel:
    name: str
    # What C++ puts before its name, such as `::physics::`.
    scope: str
    line: int
    # The source, with the macros written out that hid its name or parameters. Positions are in it.
    text: str
    parameters: list[CParameter]
    parameter_list: Span
    # Just after its opening brace.
    body: int
    # Where its name ends in its definition, and wherever else that must be the same.
    name_ends: set[int]
    # What must change for the compiler to take it and the driver to find it.
    corrections: list[Edit]
    # The group that it says it must be launched with.
    block: str | None
    # Its calls of `wb_fail`, with their messages.
    failures: list[tuple[Span, str]]
    prints: bool
    needs_doubles: bool
    trace: Trace
