"""Finding a kernel and its parameters in CUDA or OpenCL source, with no compiler."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.codelets.c_conditions import DIRECTIVE, blank, live_code
from workbench.codelets.c_failures import CFailure, find_failures
from workbench.codelets.c_types import Types

_ATTRIBUTE = re.compile(
    r"\[\[[^\]]*\]\]|\b__(?:attribute|launch_bounds|cluster_dims|maxnreg)__"
    r"\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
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
    default: int | float | None


@dataclass(frozen=True)
class CKernel:
    """Positions are in the source's characters."""

    name: str
    start: int
    name_end: int
    body: int
    # What must go, or change, for the compiler to take it and the driver to find it.
    corrections: list[tuple[int, int, str]]
    # If another kernel calls it, where its name ends in each call and declaration.
    mentions: list[int]
    # The group that it says it must be launched with.
    block: str | None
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
    code = DIRECTIVE.sub(blank, plain)
    text = _ATTRIBUTE.sub(blank, code)
    header = re.compile(
        _MARKERS[target] + r"[\w\s]*?\b(\w+)\s*\(((?:[^(){};]|\([^(){};]*\))*)\)\s*\{"
    )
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
        raise ParseError(
            f"There are several kernels: {', '.join(found)}. Choose one by its name, as in "
            f"`--name {min(found)}` or `name={min(found)!r}`."
        )
    match = found.get(wanted or "") or next(iter(found.values()))
    before = max(text.rfind(end, 0, match.start()) for end in ";{}") + 1
    start = before + len(code[before:]) - len(code[before:].lstrip())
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
    own, others = _sort_failures(list(find_failures(source, plain)), text, kernels, match)
    block = re.search(r"reqd_work_group_size\s*\((.*?)\)\s*[,)]", code[start : match.end()])
    return CKernel(
        name=match[1],
        start=start,
        name_end=match.end(1),
        body=match.end(),
        corrections=_for_cuda(text, start, match.start(1)) if target == "cuda" else [],
        mentions=_mentions(text, kernels, match) if target == "opencl" else [],
        block=block and ", ".join(size.strip() for size in block[1].split(",")),
        parameters=parameters,
        parameter_list=match.span(2),
        failures=own,
        other_failures=others,
    )


def _for_cuda(text: str, start: int, name: int) -> list[tuple[int, int, str]]:
    edits = [(*at.span(), "") for at in re.compile(r"\bstatic\b").finditer(text, start, name)]
    if "extern" not in text[start:name]:
        edits.append((start, start, 'extern "C" '))
    # C's own spelling is no keyword of C++.
    found = re.finditer(r"\*\s*(?:const\s+)?(restrict)\s+\w", text)
    return edits + [(*at.span(1), "__restrict__") for at in found]


def _mentions(text: str, kernels: list[re.Match[str]], chosen: re.Match[str]) -> list[int]:
    """Only a whole statement in another kernel calls it.

    Any other call is of a built-in function of its name, such as `dot` or `atomic_add`.
    """
    before = r"(?:[;{}]|\b(?:void|else)\b|\b(?:if|for|while)\s*\((?:[^()]|\([^()]*\))*\))"
    found = list(re.finditer(rf"{before}\s*\b{chosen[1]}(?=\s*\()", text))
    declarations = [at.end() for at in found if at[0].startswith("void")]
    calls = [at.end() for at in found if _around(at.end(), text, kernels) not in (None, chosen)]
    return declarations + calls if calls else []


def _around(at: int, text: str, kernels: list[re.Match[str]]) -> re.Match[str] | None:
    return next((k for k in kernels if k.end() <= at < _closing_brace(text, k.end())), None)


def _sort_failures(
    failures: list[CFailure], text: str, kernels: list[re.Match[str]], chosen: re.Match[str]
) -> tuple[list[CFailure], list[CFailure]]:
    own, others = list[CFailure](), list[CFailure]()
    for failure in failures:
        at = failure.span[0]
        around = _around(at, text, kernels)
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
    declaration, _, default = part[0].partition("=")
    # A pointer to rows of a fixed length is one to their elements.
    declaration = re.sub(r"\(\s*\*([\w\s]*)\)\s*(\[[^\]]*\]\s*)+", r"*\1", declaration)
    match = re.fullmatch(r"(.*?[\s*])(\w+)\s*(\[[^\]]*\]\s*)*", declaration, re.S)
    if not match or "&" in part[0]:
        raise ParseError(f"`{part[0].strip()}` needs a type and a name, and no `&`.", span[0])
    declared, name = types.expand(match[1]) + ("*" if match[3] else ""), match[2]
    if declared.count("*") > 1:
        raise ParseError(f"{name!r} points to pointers. Arrays are dense: use one `*`.", span[0])
    kind, qualifiers = types.read(declared)
    element = rf"{name}\s*\[(?:[^\[\]]|\[[^\]]*\])*\]"
    assignment = re.search(rf"(?<![\w.>]){element}(\.\w+)?\s*[-+*/%|&^]?=(?!=)", body)
    declarator = r"\b(?!else\b|return\b|do\b)\w+\s+(?:\w+\s*(?:\[\w*\]\s*)*,\s*)*"
    shadowed = re.search(declarator + element, body)
    return CParameter(
        name=name,
        type=kind,
        dtype=types.dtype(kind),
        pointer="*" in declared,
        const=bool(qualifiers & {"const", "constant"}),
        local="local" in qualifiers,
        span=span,
        written=body_at + assignment.start() if assignment and not shadowed else None,
        default=_number(default),
    )


def _number(literal: str) -> int | float | None:
    found = re.fullmatch(
        r"\s*(-?(?:0|[1-9]\d*))[uUlL]*\s*|\s*(-?\d*\.\d*(?:e-?\d+)?)f?\s*", literal
    )
    return found and (int(found[1]) if found[1] else float(found[2]))
