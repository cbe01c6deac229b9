"""The variants of the built-in codelet that assigns. `engine/loops/assignment.py` explains it.

The host has it in the engine. A device compiles one small kernel for each rank and size of element,
since a launch costs less than the up to nine copies of a halo. NumPy serves for the rest: casts on
the host, remote workers and debug mode.
"""

import functools
import itertools
import math
import struct
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.codelets.c.dialects import DIALECTS, TYPES
from workbench.codelets.c.unit import Unit
from workbench.codelets.c.variant import CVariant
from workbench.codelets.calling.argument_types import Usage
from workbench.codelets.compiled.jit import Entry
from workbench.codelets.launch import LaunchRules
from workbench.codelets.python.functions import FunctionVariant, define
from workbench.codelets.source import Source
from workbench.codelets.variant import Variant
from workbench.engine.binding import c_address
from workbench.engine.constants import Boundary
from workbench.engine.language.primitives import WORD
from workbench.engine.loops.assignment import Reach, advances, assign_on_host, locate, stretch_from
from workbench.models.footprints import short_hash
from workbench.modes import Array, Mode

MOST_ELEMENTS = 2**31
"""Of one task. A GPU divides 32-bit indices several times faster."""
# OpenCL promises a kernel only 1 KiB of parameters.
_MOST_SCALARS = 96
_BLOCK = 256
_REAL_TYPES = TYPES | {"b1": "unsigned char", "c8": "float", "c16": "double"}

_LOCATE = f"""
{{helper}} long locate(long boundary, long at, long length) {{{{
    if (0 <= at && at < length) return at;
    if (boundary >= {Boundary.CONSTANT}) return -1;
    if (boundary == {Boundary.EDGE} || length == 1) return at < 0 ? 0 : length - 1;
    long period = boundary == {Boundary.WRAP} ? length : 2 * length - 2;
    at = (at % period + period) % period;
    return at < length ? at : period - at;
}}}}
"""


class Signature(NamedTuple):
    """What a kernel must know beforehand. A saved run has this in place of its source."""

    ndim: int
    itemsize: int
    sources: int
    source_ndim: int
    # The words of its constant.
    words: int
    # The kind and size of the sources' dtype and the target's, such as "f8", if they differ.
    cast_from: str = ""
    cast_to: str = ""

    @property
    def arrays(self) -> list[str]:
        return ["target", *(f"source{index}" for index in range(self.sources))]

    @property
    def scalars(self) -> list[str]:
        reaches = (f"{name}{axis}" for axis in range(self.ndim) for name in Reach.FIELDS)
        return ["boundary", *reaches, *(f"value{index}" for index in range(self.words))]


class OnHost(FunctionVariant):
    signature: Signature


class _OnDevice(CVariant):
    """Its pointers are to bytes, whatever the dtype."""

    def mismatch(self, usage: Usage) -> None:
        return None

    def takes_strides(self, name: str, usage: Usage) -> bool:
        return bool(usage.types[name].ndim)


def variants_of(signature: Signature, kinds: Collection[str]) -> list[Variant]:
    """Return the host's, and one for each of these kinds of device that can have one."""
    casts = {signature.cast_from, signature.cast_to} - {""}
    suits = signature.itemsize and len(signature.scalars) <= _MOST_SCALARS
    devices = DIALECTS if suits and casts <= _REAL_TYPES.keys() else ()
    return [_on_host(signature), *(_on_device(signature, k) for k in devices if k in kinds)]


@functools.cache
def _on_host(signature: Signature) -> OnHost:
    arrays, scalars = signature.arrays, signature.scalars
    text = (
        f"def assign({', '.join([*arrays, *(f'{name}: int' for name in scalars)])}):\n"
        f"    with_numpy(target, [{', '.join(arrays[1:])}], [{', '.join(scalars)}])\n"
    )
    function = define(Source.named("built-in assignment", text), {"with_numpy": _with_numpy}, None)
    modes = dict.fromkeys(arrays, Mode.R) | {"target": Mode.W}
    variant = OnHost("python", function, None, None, modes)
    variant.signature, variant.text, variant.key = signature, text, short_hash("assign", signature)
    variant.verification.passed = True
    if not signature.cast_to:
        words = [(name, np.dtype(np.int64)) for name in scalars]
        variant.entry = Entry(c_address(assign_on_host), words, False, arrays, True)
    return variant


def _with_numpy(target: Array, sources: Sequence[Array], scalars: Sequence[int]) -> None:
    boundary, words = scalars[0], scalars[1 + 4 * target.ndim :]
    reaches = (scalars[1 + 4 * axis : 5 + 4 * axis] for axis in range(target.ndim))
    axes = [list(_stretches(boundary, n, *r)) for n, r in zip(target.shape, reaches, strict=True)]
    for stretches in itertools.product(*axes):
        chosen = 0
        for _, _, choices, choice in stretches:
            chosen = chosen * choices + choice
        if not sources or any(theirs is None for _, theirs, _, _ in stretches):
            value = np.ndarray((), target.dtype, struct.pack(f"{len(words)}q", *words))
        else:
            own = stretches[target.ndim - sources[chosen].ndim :]
            value = sources[chosen][(*(theirs for _, theirs, _, _ in own), ...)]
        if value.dtype.kind == "c" and target.dtype.kind in "iuf":  # The call has warned of it.
            value = value.real
        index: Any = (*(ours for ours, *_ in stretches), ...)
        target[index] = value


def _stretches(
    boundary: int, count: int, start: int, length: int, first: int, second: int
) -> Iterator[tuple[slice, Any, int, int]]:
    """Yield slices of the target and of a source, how many sources there are, and which it is."""
    at = 0
    while at < count:
        found = locate(boundary, start + at, length)
        ours = stretch_from(boundary, start + at, length, second, count - at)
        low = found - (second if found >= second else first)
        theirs = slice(low, low + (ours if advances(boundary, start + at, length) else 1))
        yield (
            slice(at, at + ours),
            theirs if found >= 0 else None,
            1 + (second < length),
            found >= second,
        )
        at += ours


@functools.cache
def _on_device(signature: Signature, kind: str) -> _OnDevice:
    source = Source.named("built-in assignment", _c_source(signature, kind))
    unit, modes = Unit(source, kind, (), ()), {"target": Mode.W}
    variant = _OnDevice(kind, source, unit, "assign", None, modes, False)
    variant.rules, variant.verification.passed = LaunchRules("target_size", _BLOCK), True
    return variant


def _c_source(signature: Signature, kind: str) -> str:
    (kernel, space, index), (_, *sources) = DIALECTS[kind], signature.arrays
    ndim, lacking = signature.ndim, signature.ndim - signature.source_ndim
    numbers = ["target_size", *(f"target_shape{axis}" for axis in range(1, ndim))]

    def element(array: str, indices: Sequence[str]) -> str:
        """The last stride is 1."""
        numbers.extend(f"{array}_stride{axis}" for axis in range(len(indices[:-1] or indices)))
        terms = [f"{at} * {array}_stride{axis}" for axis, at in enumerate(indices[:-1])]
        return f"{array}[{' + '.join([*terms, *indices[-1:]]) or 0}]"

    body = [f"long flat = {index};", "if (flat >= target_size) return;", "unsigned rest = flat;"]
    for axis in reversed(range(ndim)):
        length = f"(unsigned)target_shape{axis}"
        body += [
            f"long i{axis} = rest % {length}; rest /= {length};" if axis else "long i0 = rest;"
        ]
    body += ["Target result;", f"int chosen = {0 if sources else -1};"]
    for a in range(lacking, ndim) if sources else ():
        body += [
            f"long j{a} = locate(boundary, start{a} + i{a}, length{a});",
            f"if (j{a} < 0) chosen = -1;",
            f"if (second{a} < length{a}) chosen = 2 * chosen + (j{a} >= second{a});",
            f"j{a} -= j{a} >= second{a} ? second{a} : first{a};",
        ]
    types, conversion = _conversion(signature)
    for number, name in enumerate(sources):
        found = element(name, [f"j{axis}" for axis in range(lacking, ndim)])
        body.append(f"if (chosen == {number}) {{ Source x = {found}; {conversion} }}")
    width = math.gcd(signature.itemsize, WORD)
    for at in range(0, signature.itemsize if signature.words else 0, width):
        word = f"value{at // WORD} >> {8 * (at % WORD)}"
        body.append(f"if (chosen < 0) result.part[{at // width}] = {word};")
    body.append(f"{element('target', [f'i{axis}' for axis in range(ndim)])} = result;")
    parameters = [f"{space} Target* target", *(f"{space} const Source* {s}" for s in sources)]
    parameters += [f"long {name}" for name in (*signature.scalars, *numbers)]
    helper = _LOCATE.format(helper="__device__" if kind == "cuda" else "")
    head = f"{kernel} void assign({', '.join(parameters)}) {{"
    return types + helper + "\n    ".join([head, *body]) + "\n}\n"


def _conversion(signature: Signature) -> tuple[str, str]:
    """Return the types of an element, and what makes `result` of `x`."""
    ours, theirs = signature.cast_to, signature.cast_from
    if not ours:
        width = math.gcd(signature.itemsize, WORD)
        bits = _struct(TYPES[f"u{width}"], signature.itemsize // width, "Target")
        return f"{bits}typedef Target Source;\n", "result = x;"
    types = "".join(
        _struct(_REAL_TYPES[code], 1 + (code[0] == "c"), name)
        for code, name in ((ours, "Target"), (theirs, "Source"))
    )
    real, imaginary = "x.part[0]", "x.part[1]" if theirs[0] == "c" else "0"
    parts = [f"{real} != 0 || {imaginary} != 0" if ours == "b1" else real]
    parts += [imaginary] * (ours[0] == "c")
    return types, " ".join(f"result.part[{at}] = {part};" for at, part in enumerate(parts))


def _struct(part: str, count: int, name: str) -> str:
    return f"typedef struct {{ {part} part[{count}]; }} {name};\n"
