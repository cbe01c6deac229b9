"""The variants of the built-in codelet that assigns. `engine/loops/assignment.py` explains it.

The host has it in the engine. A device compiles one small kernel for each rank and size of element,
since a launch costs less than the up to nine copies of a halo. NumPy serves for the rest: casts on
the host, remote workers and debug mode.
"""

import functools
import itertools
import struct
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from workbench.codelets.assignments.c_source import REAL_TYPES, c_source, launch_rules
from workbench.codelets.assignments.signature import Signature
from workbench.codelets.c.dialects import DIALECTS
from workbench.codelets.c.unit import Unit
from workbench.codelets.c.variant import CVariant
from workbench.codelets.calling.argument_types import Usage
from workbench.codelets.compiled.jit import Entry
from workbench.codelets.definition import make_variant
from workbench.codelets.python.functions import FunctionVariant, define
from workbench.codelets.source import Source
from workbench.codelets.variant import Variant
from workbench.engine.binding import c_address
from workbench.engine.loops.assignment import advances, assign_on_host, locate, stretch_from
from workbench.models.footprints import short_hash
from workbench.modes import Array, Mode

MOST_ELEMENTS = 2**31
"""Of one task. A GPU divides 32-bit indices several times faster."""
# OpenCL promises a kernel only 1 KiB of parameters.
_MOST_SCALARS = 96


class OnHost(FunctionVariant):
    signature: Signature


class _OnDevice(CVariant):
    """Its pointers are to bytes, whatever the dtype."""

    def mismatch(self, usage: Usage) -> None:
        return None

    def takes_strides(self, name: str, usage: Usage) -> bool:
        return bool(usage.types[name].ndim)


def variants_of(
    signature: Signature, kinds: Collection[str], *, on_cpu: bool = False
) -> list[Variant]:
    """Return the host's, and one for each of these kinds of device that can have one.

    With `on_cpu`, that for OpenCL suits a CPU.
    """
    casts = {signature.cast_from, signature.cast_to} - {""}
    suits = signature.itemsize and len(signature.scalars) <= _MOST_SCALARS
    devices = DIALECTS if suits and casts <= REAL_TYPES.keys() else ()
    made = (_on_device(signature, k, on_cpu and k == "opencl") for k in devices if k in kinds)
    return [_on_host(signature), *made]


@functools.cache
def readers(*, on_devices: bool) -> list[Variant]:
    """A variant's own argument is copied as it is returned, to the host if it is on a device."""
    text, made = "def read(data: R):\n    return data\n", list[Variant]()
    for target in ("python", "cupy", "pyopencl") if on_devices else ("python",):
        made.append(make_variant(target, text, None, {"R": Mode.R}))
        made[-1].verification.passed = True
    return made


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


def is_assignment(source: str) -> bool:
    """A run knows the host's variant only by its source."""
    return source.startswith("def assign(target") and "with_numpy(target, [" in source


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
def _on_device(signature: Signature, kind: str, on_cpu: bool) -> _OnDevice:
    source = Source.named("built-in assignment", c_source(signature, kind, on_cpu))
    unit, modes = Unit(source, kind, (), ()), {"target": Mode.W}
    variant = _OnDevice(kind, source, unit, "assign", None, modes, False)
    variant.rules, variant.verification.passed = launch_rules(signature, on_cpu), True
    return variant
