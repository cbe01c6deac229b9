"""The two codelets of a reduction: one starts a private copy, and one merges two."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from workbench.codelets.c.dialects import DIALECTS, TYPES
from workbench.codelets.definition import make_variant
from workbench.codelets.variant import Variant
from workbench.data.handle import Handle
from workbench.modes import RW, Mode, R, Reducer, W

# A call of a codelet may need a reduction, which calls codelets. `codelet.py` closes that loop.
Codelet: TypeAlias = Any
new_codelet: Callable[[Variant], Codelet] = NotImplemented

UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}
# As in NumPy, a NaN wins.
_EXPRESSIONS = {"sum": "a + b", "min": "a < b || a != a ? a : b", "max": "a > b || a != a ? a : b"}

_START = """
def start_{operation}(x: W, identity=identity):
    x.reshape(-1)[:] = identity
"""
_MERGE = """
def merge_{operation}(x: RW, other: R):
    flat = x.reshape(-1)
    np.{function}(flat, other.reshape(-1), flat)
"""
_C_START = """{kernel} void start({space} {T}* x, {T} identity, long x_size) {{
    long i = {index};
    if (i < x_size) x[i] = identity;
}}"""
_C_MERGE = """{kernel} void merge({space} {T}* x, {space} const {T}* other, long x_size) {{
    long i = {index};
    if (i < x_size) {{ {T} a = x[i], b = other[i]; x[i] = {expression}; }}
}}"""


def codelets_of(reducer: Reducer, target: Handle) -> tuple[Codelet, Codelet]:
    if isinstance(reducer.how, str):
        if target.dtype.kind not in ("biufc" if reducer.how == "sum" else "biuf"):
            raise TypeError(
                f"{reducer!r} cannot combine {target.name!r}, which is {target.dtype}. Give two "
                "codelets of your own, as in `wb.Reduce(init, merge)`."
            )
        return _built_in(reducer.how, target.dtype)
    start, merge = reducer.how
    if _modes(start) != [Mode.W] or _modes(merge) != [Mode.R, Mode.RW]:
        raise TypeError(
            f"{reducer!r} needs `init(x: wb.W)` and `merge(x: wb.RW, other: wb.R)`, but got "
            f"{start!r} and {merge!r}."
        )
    return start, merge


def _modes(given: Codelet) -> list[Mode]:
    return sorted(parameter.mode for parameter in given._caller.parameters if parameter.mode)


@functools.cache
def _built_in(operation: str, dtype: np.dtype[Any]) -> tuple[Codelet, Codelet]:
    names = {"np": np, "R": R, "W": W, "RW": RW, "identity": _identity(operation, dtype)}
    target = "python" if dtype.char in "egG" else "numba"
    made = []
    for python, c in ((_START, _C_START), (_MERGE, _C_MERGE)):
        text = python.format(operation=operation, function=UFUNCS[operation].__name__)
        variant = make_variant(target, text, None, dict(names))
        made.append(new_codelet(variant))
        for kind, (kernel, space, index) in DIALECTS.items():
            if c_type := TYPES.get(dtype.str[1:]):
                words = {"kernel": kernel, "space": space, "index": index, "T": c_type}
                source = c.format(**words, expression=_EXPRESSIONS[operation])
                made[-1].add_variant(kind, source, check=False)
    return made[0], made[1]


def _identity(operation: str, dtype: np.dtype[Any]) -> Any:
    if operation == "sum":
        return dtype.type(0)
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).max if operation == "min" else np.iinfo(dtype).min)
    if dtype.kind == "b":
        return dtype.type(operation == "min")
    return dtype.type(np.inf if operation == "min" else -np.inf)
