"""The scalars that bound a kernel's loops, such as a number of steps, and so decide its cost.

Calls in which one of them differs by more than 41% learn their durations apart.
"""

import ast
import contextlib
import functools
import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.codelets.c.text import without_comments
from workbench.codelets.python.bindings import LIVE
from workbench.codelets.python.functions import FunctionVariant
from workbench.codelets.python.texts import text_of
from workbench.codelets.variant import Variant
from workbench.models.models import APART

_CLASSES_PER_DOUBLING = 2
_MOST_PASSES = 10_000
_RANGES = ("range", "prange", "parallel", "ndindex", "arange")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_PART = re.compile(r"\w+(\.\w+|\[\d+\])+")
_C_LOOP = re.compile(r"\bfor\s*\([^;]*;([^;]*);|\bwhile\s*\(((?:[^()]|\([^()]*\))*)")
_C_ASSIGNMENT = re.compile(r"(\w+)\s*=(?!=)((?:[^;,()]|\([^();]*\))*)")


@dataclass
class _Flow:
    """Which names end up in the heads of loops. All functions are taken to share their names."""

    counts: set[str] = field(default_factory=set)
    # Most of a kernel's values reach a `while`, so only other names for these count.
    conditions: set[str] = field(default_factory=set)
    assignments: list[tuple[str, set[str]]] = field(default_factory=list)

    def bounds(self) -> frozenset[str]:
        size = -1
        while size < (size := len(self.counts) + len(self.conditions)):
            for target, sources in self.assignments:
                self.counts |= sources if target in self.counts else set()
                is_alias = target in self.conditions and len(sources) == 1
                self.conditions |= sources if is_alias else set()
        return frozenset(self.counts | self.conditions)


@functools.lru_cache(maxsize=256)
def _in_c(source: str) -> frozenset[str]:
    code, flow = without_comments(source), _Flow()
    for counted, tested in _C_LOOP.findall(code):
        _, is_rising, rest = counted.partition("<")
        flow.counts.update(_NAME.findall(rest.partition("&&")[0]))
        flow.conditions.update(_NAME.findall(rest if is_rising else tested or counted))
    flow.assignments = [
        (name, {*_NAME.findall(rest)}) for name, rest in _C_ASSIGNMENT.findall(code)
    ]
    return flow.bounds()


def _names(*nodes: ast.AST) -> set[str]:
    """An index says which element is read, and nothing of its value, but for a part of a tuple."""
    found = set()
    for node in nodes:
        if isinstance(node, ast.Name):
            found.add(node.id)
        elif isinstance(node, ast.Call):
            found |= set() if getattr(node.func, "id", "") == "len" else _names(*node.args)
        elif isinstance(node, ast.Attribute | ast.Subscript) and _PART.fullmatch(
            text := ast.unparse(node)
        ):
            found.add(text)
        elif not isinstance(node, ast.Subscript):
            found |= _names(*ast.iter_child_nodes(node))
    return found


@functools.lru_cache(maxsize=256)
def _in_python(texts: tuple[str, ...]) -> frozenset[str]:
    nodes, flow = list[ast.AST](), _Flow()
    for text in texts:
        with contextlib.suppress(SyntaxError):  # A lambda within other code.
            nodes += ast.walk(ast.parse(textwrap.dedent(text)))
    helpers = {each.name: each.args.args for each in nodes if isinstance(each, ast.FunctionDef)}
    for node in nodes:
        if isinstance(node, ast.While):
            flow.conditions |= _names(node.test)
        elif isinstance(node, ast.Assign):
            flow.assignments += [(name, _names(node.value)) for name in _names(*node.targets)]
        elif isinstance(node, ast.Call):
            called = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
            # In `range(first, end)`, neither says how long the loop is.
            is_span = called.endswith("range") and [*map(type, node.args)] == [ast.Name] * 2
            flow.counts |= _names(*node.args) if called in _RANGES and not is_span else set()
            pairs = zip(helpers.get(called, ()), node.args, strict=False)
            flow.assignments += [(own.arg, _names(given)) for own, given in pairs]
            flow.assignments += [(each.arg or "", _names(each.value)) for each in node.keywords]
    return flow.bounds()


def loop_bounds(variants: Iterable[Variant]) -> set[str]:
    found: set[str] = set()
    for variant in variants:
        if isinstance(variant, FunctionVariant):
            family = variant.snapshot.family.values()
            found |= _in_python(tuple(each.text or text_of(each.code) for each in family))
        else:
            found |= _in_c(variant.text)
    return found | {LIVE + name for name in found}


def _class_of(value: Any) -> int | None:
    return round(_CLASSES_PER_DOUBLING * math.log2(value)) if 0 < value < math.inf else None


def _value_at(place: float) -> float:
    return float(2.0 ** min(place / _CLASSES_PER_DOUBLING, 1023))


class Costs:
    """The classes of a call's cost scalars."""

    def __init__(
        self, names: Iterable[str], values: Mapping[str, Any], shapes: Iterable[tuple[int, ...]]
    ) -> None:
        self._classes = {
            name: _class_of(value)
            for name in sorted(names)
            if isinstance(value := values[name], int | float | np.integer | np.floating)
        }
        lengths = {_class_of(n) for shape in shapes for n in (*shape, math.prod(shape))}
        near, apart, self.passes = "", "", 1.0
        for name, found in self._classes.items():
            about = 0 if found is None else float(f"{_value_at(found):.2g}")
            word = f" {name.removeprefix(LIVE)}~{about:.9g}"
            if found in lengths:  # It is an array's own length, which leaves sizes comparable.
                near += word
            else:
                apart += word
                is_count = isinstance(values[name], int | np.integer)
                self.passes = max(self.passes, min(about, _MOST_PASSES) * is_count)
        # The end of its footprint.
        self.words = near + (APART + apart if apart else "")

    def limits(self) -> Iterator[tuple[str, str, float]]:
        """Yield the comparisons by which a scalar would be of another class."""
        for name, found in self._classes.items():
            if found is not None:
                yield name, "<", _value_at(found - 0.5)
            yield name, ">", 0 if found is None else _value_at(found + 0.5)
