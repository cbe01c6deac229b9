"""The kernel that assigns on a device, as `engine/loops/assignment.py` does on the host.

Finding a row costs more than moving an element, so each thread is a *lane* that moves several. On a
GPU they lie apart, so that neighbouring threads move neighbours. On a CPU they are a run.
"""

import math
from collections.abc import Iterator, Sequence

from workbench.codelets.assignments.signature import Signature
from workbench.codelets.c.dialects import DIALECTS, TYPES
from workbench.codelets.launch import LaunchRules
from workbench.engine.constants import Boundary
from workbench.engine.language.primitives import WORD

REAL_TYPES = TYPES | {"b1": "unsigned char", "c8": "float", "c16": "double"}
"""For each dtype that a device casts, the type of its one or two parts."""
# The threads of a block and the elements of a lane, by whether the device is a CPU.
_BLOCK, _PER_LANE = {False: 256, True: 16}, {False: 4, True: 1024}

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


def launch_rules(signature: Signature, on_cpu: bool) -> LaunchRules:
    width = f"target_shape{signature.ndim - 1}" if signature.ndim else "1"
    lanes = f"-(-{width} // {_PER_LANE[on_cpu]})"
    return LaunchRules(f"target_size // max({width}, 1) * {lanes}", _BLOCK[on_cpu])


def c_source(signature: Signature, kind: str, on_cpu: bool) -> str:
    (kernel, space, index), (_, *sources) = DIALECTS[kind], signature.arrays
    ndim, types = signature.ndim, _conversion(signature)[0]
    numbers = [*signature.scalars, "target_size", *(f"target_shape{a}" for a in range(ndim))]
    for name, axes in [("target", ndim), *((source, signature.source_ndim) for source in sources)]:
        numbers += (f"{name}_stride{axis}" for axis in range(max(axes - 1, min(axes, 1))))
    parameters = [f"{space} Target* target", *(f"{space} const Source* {s}" for s in sources)]
    parameters += [f"long {name}" for name in numbers]
    body = [*_find_row(signature, index, on_cpu), *_move_lane(signature, on_cpu)]
    helper = _LOCATE.format(helper="__device__" if kind == "cuda" else "")
    head = f"{kernel} void assign({', '.join(parameters)}) {{"
    return types + helper + "\n    ".join([head, *body]) + "\n}\n"


def _find_row(signature: Signature, index: str, on_cpu: bool) -> Iterator[str]:
    last, count = signature.ndim - 1, _PER_LANE[on_cpu]
    yield f"unsigned flat = {index}, width = {f'target_shape{last}' if signature.ndim else 1};"
    yield f"unsigned lanes = (width + {count - 1}) / {count}, row = flat / lanes;"
    yield "long lane = flat % lanes;"
    yield "if ((long)row * width >= target_size) return;"
    yield f"int chosen = {0 if signature.sources else -1};"
    for axis in reversed(range(last)):
        length = f"(unsigned)target_shape{axis}"
        yield f"long i{axis} = row % {length}; row /= {length};" if axis else "long i0 = row;"
    for axis in range(last):
        yield from _find_in_sources(signature, axis)


def _find_in_sources(signature: Signature, a: int) -> Iterator[str]:
    """Narrow the choice of a source, and give `j` its index on this axis and `n` what follows."""
    if signature.sources and a >= signature.ndim - signature.source_ndim:
        yield f"long j{a} = locate(boundary, start{a} + i{a}, length{a});"
        yield f"long n{a} = j{a} < 0 || j{a} != start{a} + i{a} ? 1 :"
        yield f"    (j{a} < second{a} ? second{a} : length{a}) - j{a};"
        yield f"if (j{a} < 0) chosen = -1;"
        yield f"if (second{a} < length{a}) chosen = 2 * chosen + (j{a} >= second{a});"
        yield f"j{a} -= j{a} >= second{a} ? second{a} : first{a};"


def _move_lane(signature: Signature, on_cpu: bool) -> Iterator[str]:
    ndim, last, count = signature.ndim, max(signature.ndim - 1, 0), _PER_LANE[on_cpu]
    at = f"i{last}"
    if on_cpu:
        yield f"long {at} = lane * {count}, end = min({at} + {count}, (long)width);"
    else:
        yield f"long {at} = lane, end = width;"
    yield f"for (int of_row = chosen; {at} < end; chosen = of_row) {{"
    yield from _find_in_sources(signature, last) if ndim else ()
    longest = f"min(end - {at}, n{last})" if signature.source_ndim else f"end - {at}"
    yield f"long run = {longest if on_cpu else 1};"
    each = "for (long k = 0; k < run; k++)"
    store = f"{_element('target', [f'i{axis}' for axis in range(ndim)])} = result;"
    theirs = [f"j{axis}" for axis in range(ndim - signature.source_ndim, ndim)]
    for number, name in enumerate(signature.arrays[1:]):
        load = f"Source x = {_element(name, theirs)}; Target result; {_conversion(signature)[1]}"
        yield f"if (chosen == {number}) {each} {{ {load} {store} }}"
    if signature.words:
        width = math.gcd(signature.itemsize, WORD)
        yield "Target result;"
        for byte in range(0, signature.itemsize, width):
            yield f"result.part[{byte // width}] = value{byte // WORD} >> {8 * (byte % WORD)};"
        yield f"if (chosen < 0) {each} {store}"
    yield f"{at} += {'run' if on_cpu else 'lanes'}; }}"


def _element(array: str, indices: Sequence[str]) -> str:
    """Return element `k` of a run. The last stride is 1."""
    terms = [f"{at} * {array}_stride{axis}" for axis, at in enumerate(indices[:-1])]
    return f"{array}[{' + '.join([*terms, indices[-1], 'k']) if indices else 0}]"


def _conversion(signature: Signature) -> tuple[str, str]:
    """Return the types of an element, and what makes `result` of `x`."""
    ours, theirs = signature.cast_to, signature.cast_from
    if not ours:
        width = math.gcd(signature.itemsize, WORD)
        bits = _struct(TYPES[f"u{width}"], signature.itemsize // width, "Target")
        return f"{bits}typedef Target Source;\n", "result = x;"
    types = "".join(
        _struct(REAL_TYPES[code], 1 + (code[0] == "c"), name)
        for code, name in ((ours, "Target"), (theirs, "Source"))
    )
    real, imaginary = "x.part[0]", "x.part[1]" if theirs[0] == "c" else "0"
    parts = [f"{real} != 0 || {imaginary} != 0" if ours == "b1" else real]
    parts += [imaginary] * (ours[0] == "c")
    return types, " ".join(f"result.part[{at}] = {part};" for at, part in enumerate(parts))


def _struct(part: str, count: int, name: str) -> str:
    return f"typedef struct {{ {part} part[{count}]; }} {name};\n"
