"""What all variants have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from workbench.codelets.footprints import short_hash
from workbench.codelets.parameters import Parameter
from workbench.codelets.source import quote
from workbench.errors import CompileError

KIND_OF_TARGET = {
    "numba": "cpu",
    "python": "cpu",
    "cuda": "cuda",
    "cupy": "cuda",
    "opencl": "opencl",
}


class ArrayType(NamedTuple):
    """What decides the code for a handle. A scalar parameter has one if a 0-d handle is given."""

    dtype: np.dtype[Any]
    ndim: int


@dataclass(frozen=True)
class Usage:
    """A codelet's parameters, and the type of the argument that a call gave for each."""

    parameters: Mapping[str, Parameter]
    # For a handle an `ArrayType`, for a list a tuple of the distinct ones, and else its class.
    types: Mapping[str, Any]


@dataclass(eq=False)
class Variant:
    """One implementation of a codelet."""

    target: str
    name: str
    parameters: Sequence[Parameter]
    filename: str
    line: int
    label: str | None = None
    # Whether it may write to the C library's standard output.
    prints: bool = False
    # The cell or string that defined it, if one did.
    text: str = ""

    @property
    def kind(self) -> str:
        return KIND_OF_TARGET[self.target]

    @property
    def title(self) -> str:
        return f"{self.target} variant" + (f" {self.label!r}" if self.label else "")

    @cached_property
    def key(self) -> str:
        """The name under which its durations are learned. With `~`, only for this process."""
        parts, lasting = self.behaviour()
        declared = [(p.name, p.declared, p.dtype) for p in self.parameters]
        return ("" if lasting else "~") + short_hash(self.target, self.text, declared, parts)

    def behaviour(self) -> tuple[object, bool]:
        """Return what decides it beside its text, and whether that outlasts a restart."""
        raise NotImplementedError

    def place(self, line: int) -> tuple[str, int]:
        """Return where the user wrote a line of this variant."""
        return self.filename, line

    def find_line(self, error: BaseException) -> tuple[str, int]:
        """Return the user's own line that is nearest to where `error` was raised."""
        return self.place(self.line)

    def locate(self, error: BaseException) -> str:
        return f"in its {self.title}. {quote(*self.find_line(error))}"

    def error(
        self, reason: str, line: int | None = None, filename: str | None = None
    ) -> CompileError:
        place = quote(filename, line) if filename else quote(*self.place(line or self.line))
        return CompileError(f"The {self.title} of {self.name} cannot be used. {place}\n{reason}")
