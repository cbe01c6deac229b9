"""Marking the functions that Python calls."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from workbench.engine.language.records import resolve

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Entry:
    # One that may sleep lets go of the GIL. The others keep it, which is faster, and means that
    # neither another thread nor Ctrl-C can come between their steps.
    blocks: bool = False
    # These are called before and after it, with its first argument.
    around: tuple[Callable[[Any], None], Callable[[Any], None]] | None = None

    def __call__(self, function: F) -> F:
        entries[function] = self
        return function


entries: dict[Callable[..., Any], Entry] = {}
entry = Entry()
blocking = Entry(blocks=True)


def kinds_of(function: Callable[..., Any]) -> tuple[list[Any], Any]:
    """Return the kinds of its parameters, and of its result."""
    *parameters, result = (
        resolve(annotation, function.__module__)
        for annotation in inspect.get_annotations(function).values()
    )
    return parameters, result
