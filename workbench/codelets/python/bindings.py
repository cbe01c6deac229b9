"""Where a function's globals get their values, so that a call can tell that one has changed."""

import enum
import types
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from workbench.codelets.python.values import Contents


class _Unbound(enum.Enum):
    """An enum's member is still itself on a remote worker."""

    UNBOUND = enum.auto()


UNBOUND: Any = _Unbound.UNBOUND

LIVE = "global_"
"""How the names of hidden parameters begin."""

Place: TypeAlias = tuple[int, str]


@dataclass(frozen=True)
class Live:
    """Stands for a global that each call passes as the hidden parameter of this name.

    Globals begin as constants, which numba can fold. One becomes live when it first changes.
    """

    name: str


class Scope(dict[str, Any]):
    """The globals of a variant that is given as text: its own names, and then its caller's."""

    def __init__(self, outer: dict[str, Any]) -> None:
        super().__init__(outer)
        self.outer, self.own = outer, set[str]()

    def __setitem__(self, name: str, value: object) -> None:
        super().__setitem__(name, value)
        self.own.add(name)


def holder_of(name: str, function: types.FunctionType) -> dict[str, Any]:
    space = function.__globals__
    return space.outer if isinstance(space, Scope) and name not in space.own else space


def look_up(holder: Any, key: str) -> Any:
    """`holder` is a namespace, a closure's cell, a function or a class."""
    if isinstance(holder, dict):
        return holder.get(key, UNBOUND)
    try:
        return holder.cell_contents if isinstance(holder, types.CellType) else getattr(holder, key)
    except (AttributeError, ValueError):
        return UNBOUND


class Binding(NamedTuple):
    """What a name stood for when a snapshot was taken."""

    holder: Any
    key: str
    value: Any
    contents: Contents | None = None

    @property
    def place(self) -> Place:
        return id(self.holder), self.key

    def now(self) -> Any:
        return look_up(self.holder, self.key)

    def holds(self) -> bool:
        return self.now() is self.value and (not self.contents or self.contents.is_unchanged())

    def expression(self, holder: str) -> str:
        """Return source that does what `now` does, but for an unbound name."""
        if isinstance(self.holder, dict):
            return f"{holder}[{self.key!r}]"
        is_cell = isinstance(self.holder, types.CellType)
        return f"{holder}.{'cell_contents' if is_cell else self.key}"
