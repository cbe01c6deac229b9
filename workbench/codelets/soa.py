"""The kernels that take an array of structures apart into its fields, and put it together.

They move bits, so they suit any dtype on any device.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from workbench.codelets.c.dialects import DIALECTS, TYPES

KERNEL = "convert"
# A CPU goes over so many bytes once for each field, while they are in its cache.
_STRETCH_BYTES = 2**17


class Span(NamedTuple):
    """Some bytes of each element."""

    offset: int
    length: int


@functools.lru_cache(maxsize=256)
def spans(dtype: np.dtype[Any]) -> tuple[Span, ...]:
    """Return what each buffer holds: the fields in order, and then any gaps between them.

    Gaps are kept, since in a view such as `array[["x", "y"]]` they are the other fields.
    """
    fields: Any = dtype.fields
    own = [Span(fields[name][1], fields[name][0].itemsize) for name in dtype.names or ()]
    gaps, end = [], 0
    for offset, length in sorted([*own, Span(dtype.itemsize, 0)]):
        if offset < end and length:
            raise TypeError(
                f"The fields of {dtype} overlap, so they cannot be kept apart. Use a view that has "
                "only some of them."
            )
        gaps += [Span(end, offset - end)] * (offset > end)
        end = max(end, offset + length)
    return (*own, *gaps)


def convert(dtype: np.dtype[Any], count: int, apart: bool, whole: Any, *parts: Any) -> None:
    """Do on a CPU what the kernel does. The buffers may be longer than their contents."""
    pairs = []
    for (offset, length), part in zip(spans(dtype), parts, strict=True):
        if count and length:
            bits = f"u{length}" if length in (1, 2, 4, 8) else f"V{length}"
            inside = np.ndarray(count, bits, whole, offset, (dtype.itemsize,))
            pairs.append((inside, np.ndarray(count, bits, part))[:: 1 if apart else -1])
    step = max(_STRETCH_BYTES // max(dtype.itemsize, 1), 1)
    for start in range(0, count, step):
        for giver, taker in pairs:
            taker[start : start + step] = giver[start : start + step]


def source(dtype: np.dtype[Any], kind: str, *, apart: bool) -> str:
    """Return a kernel on the structures, a buffer for each span, and the number of elements."""
    kernel, space, index = DIALECTS[kind]
    head = f'extern "C" {kernel}' if kind == "cuda" else kernel
    parameters, moves = [f"{space} unsigned char* whole"], []
    for number, (offset, length) in enumerate(spans(dtype)):
        # The widest word that is aligned in every element.
        width = math.gcd(dtype.itemsize, offset, length, 8)
        pointer, count = f"{space} {TYPES[f'u{width}']}*", length // width
        parameters.append(f"{pointer} part{number}")
        inside = f"(({pointer})(whole + i * {dtype.itemsize} + {offset}))[k]"
        outside = f"part{number}[i * {count} + k]"
        move = f"{outside} = {inside}" if apart else f"{inside} = {outside}"
        moves.append(f"    for (int k = 0; k < {count}; k++) {move};\n")
    return (
        f"{head} void {KERNEL}({', '.join(parameters)}, unsigned long count) {{\n"
        f"    unsigned long i = {index};\n    if (i >= count) return;\n{''.join(moves)}}}"
    )
