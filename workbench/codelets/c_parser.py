"""Finding a kernel and its parameters in CUDA or OpenCL source, with no compiler."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.codelets.c_conditions import blank, live_code
from workbench.codelets.c_failures import CFailure, find_failures
from workbench.codelets.c_types import Types

_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.M)
_ATTRIBUTE = re.compile(
    r"\b(?:__attribute__|__launch_bounds__)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
)
_MARKERS = {"cuda": r"\b__global__\b", "opencl": r"\b(?:__)?kernel\b(?!\s*\()"}


class ParseError(Exception):
    def __init__(self, reason: str, position: int = 0) -> None:
        super().__init__(reason)
        self.position = position


@dataclass(frozen=True)
class CParameter:
    name: str
    type: str
    dtype: np.dtype[Any] | None
    pointer: bool
    const: bool
    local: bool
    span: tuple[int, int]
    # The position of a plain assignment through it.
    written: int | None


@dataclass(frozen=True)
class CKernel:
    """Positions are in the source's characters."""

    name: str
    start: int
    name_end: int
    body: int
    has_linkage: bool
    parameters: list[CParameter]
    parameter_list: tuple[int, int]
    # Its own calls of `wb_fail`, and those of the other kernels in the source.
    failures: list[CFailure]
    other_failures: list[CFailure]


def find_kernel(
    source: str, target: str, wanted: str | None, in_header: Callable[[int], bool]
) -> CKernel:
    """Return the kernel named `wanted`, or else the only one. Those in headers come second."""
    plain = live_code(source, target)
    text = _ATTRIBUTE.sub(blank, _DIRECTIVE.sub(blank, plain))
    header = re.compile(_MARKERS[target] + r"[\w\s]*?\b(\w+)\s*\(([^(){};]*)\)\s*\{")
    found = {match[1]: match for match in header.finditer(text)}
    kernels = list(found.values())
    if not found:
        marker = re.search(_MARKERS[target], text)
        example = "__global__ void" if target == "cuda" else "__kernel void"
        reason = f"No kernel was found. One begins `{example} name(parameters) {{`."
        raise ParseError(reason, marker.start() if marker else len(text) - len(text.lstrip()))
    if wanted not in found:
        found = {name: at for name, at in found.items() if not in_header(at.start())} or found
    if wanted not in found and len(found) > 1:
        raise ParseError(f"There are several kernels: {', '.join(found)}. Choose one by its name.")
    match = found.get(wanted or "") or next(iter(found.values()))
    before = max(text.rfind(end, 0, match.start()) for end in ";{}") + 1
    start = before + len(text[before:]) - len(text[before:].lstrip())
    if re.search(r"\btemplate\b", text[start : match.start()]):
        raise ParseError(
            "A kernel cannot be a template. Call the template from a plain one.", start
        )
    body = text[match.end() : _closing_brace(text, match.end())]
    types = Types(plain)
    parameters = [
        _parameter(part, match.start(2), types, body, match.end())
        for part in re.finditer(r"[^,\s][^,]*", match[2])
        if part[0].strip() != "void"
    ]
    has_linkage = "extern" in text[start : match.start()]
    places = (start, match.end(1), match.end())
    own, others = _sort_failures(list(find_failures(source, plain)), text, kernels, match)
    return CKernel(match[1], *places, has_linkage, parameters, match.span(2), own, others)


def _sort_failures(
    failures: list[CFailure], text: str, kernels: list[re.Match[str]], chosen: re.Match[str]
) -> tuple[list[CFailure], list[CFailure]]:
    own, others = list[CFailure](), list[CFailure]()
    for failure in failures:
        at = failure.span[0]
        around = next((k for k in kernels if k.end() <= at < _closing_brace(text, k.end())), None)
        if not failure.message:
            raise ParseError('wb_fail takes a message in quotes, as in `wb_fail("x < 0");`.', at)
        if around is None:
            reason = "wb_fail works only in a kernel's own body. Let the helper return a status."
            raise ParseError(reason, at)
        (own if around is chosen else others).append(failure)
    return own, others


def _closing_brace(text: str, body: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, body):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    raise ParseError("The kernel's opening brace is never closed.", body - 1)


def _parameter(
    part: re.Match[str], offset: int, types: Types, body: str, body_at: int
) -> CParameter:
    span = (offset + part.start(), offset + part.end())
    match = re.fullmatch(r"(.*[\s*])(\w+)\s*(\[[^\]]*\])?\s*", part[0], re.S)
    if not match or "&" in part[0]:
        raise ParseError(f"`{part[0].strip()}` needs a type and a name, and no `&`.", span[0])
    declared, name = types.expand(match[1]) + ("*" if match[3] else ""), match[2]
    if declared.count("*") > 1:
        raise ParseError(f"{name!r} points to pointers. Arrays are dense: use one `*`.", span[0])
    kind, qualifiers = types.read(declared)
    element = rf"{name}\s*\[(?:[^\[\]]|\[[^\]]*\])*\]"
    assignment = re.search(rf"(?<![\w.>]){element}(\.\w+)?\s*[-+*/%|&^]?=(?!=)", body)
    shadowed = re.search(rf"\b(?!else\b|return\b|do\b)\w+\s+{element}", body)
    return CParameter(
        name=name,
        type=kind,
        dtype=types.dtype(kind),
        pointer="*" in declared,
        const=bool(qualifiers & {"const", "constant"}),
        local="local" in qualifiers,
        span=span,
        written=body_at + assignment.start() if assignment and not shadowed else None,
    )
