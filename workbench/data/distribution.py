"""From what the user says of an array's owners to a node for each of its tiles."""

import inspect
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

Owners: TypeAlias = str | Callable[..., int | str]


def owners_of(grid: tuple[int, ...], owners: Owners, names: Sequence[str]) -> list[str]:
    """Return the name of each tile's node, in C order. Numbers count among `names`."""
    places, count = list(itertools.product(*map(range, grid))), len(names)
    if callable(owners):
        found = [_ask(owners, place) for place in places]
    elif not isinstance(owners, str) or owners not in ("block", "cyclic"):
        raise ValueError(
            f"owners= is 'block', 'cyclic' or a function of a tile's index, not {owners!r}."
        )
    elif owners == "block":
        found = [index * count // len(places) for index in range(len(places))]
    else:
        found = _cyclic(grid, count)
    return [each if isinstance(each, str) else names[each % count] for each in found]


def _cyclic(grid: tuple[int, ...], count: int) -> list[int | str]:
    """The nodes form a grid that is as square as the tiles can fill."""
    columns = next((n for n in reversed(grid) if n > 1), 1)
    rows = math.prod(grid) // columns
    heights = (h for h in range(math.isqrt(count), 0, -1) if not count % h)
    height = next((h for h in heights if h <= rows and count // h <= columns), 1)
    if height == 1:
        return list(range(rows * columns))
    width = count // height
    return [i % height * width + j % width for i in range(rows) for j in range(columns)]


def _ask(function: Callable[..., Any], place: tuple[int, ...]) -> int | str:
    try:
        inspect.signature(function).bind(*place)
    except (TypeError, ValueError):
        owner = function(place)
    else:
        try:
            owner = function(*place)
        except TypeError:  # With one axis, it may want a tuple as well as a number.
            if len(place) != 1:
                raise
            owner = function(place)
    try:
        return owner if isinstance(owner, str) else operator.index(owner)
    except TypeError:
        raise TypeError(
            f"owners= gave {owner!r} for the tile {place}. Return the number of a remote node, "
            "or a node's name."
        ) from None
