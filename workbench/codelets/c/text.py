"""What is looked up in the text of C source, and not in its syntax tree."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]
Edit: TypeAlias = tuple[int, int, str]

COMMENT_OR_STRING = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?\*/|\bR"(?:\(.*?\)|\w+\(.*?\)\w+)"|"""
    r""""((?:\\.|[^"\\\n])*)"|\b\d\w*(?:'\w+)+|'(?:\\.|[^'\\\n])+'""",
    re.S,
)
DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.M)
_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:el)?if((?:.*\\\n)*.*)", re.M)
DEFINITION = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)((?:.*\\\n)*.*)", re.M)
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>)', re.M)
_COMPILERS_OWN = re.compile(r"\b(?:__|cl_|CL_|CUDA|FP_)\w+")
_SAME_EVERYWHERE = {"__CUDACC__", "__CUDACC_RTC__", "__cplusplus"}


class ParseError(Exception):
    def __init__(self, reason: str, line: int = 1) -> None:
        super().__init__(reason)
        self.line = line


def plain_name(name: str) -> str:
    """Return `scale` for `blas::scale<float>`."""
    return name.partition("<")[0].rpartition("::")[2].strip()


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def without_comments(source: str, *, keep_strings: bool = False) -> str:
    """Return `source` with spaces for comments and strings, so that positions hold."""
    return COMMENT_OR_STRING.sub(
        lambda found: found[0] if keep_strings and found[0][0] != "/" else blank(found[0]), source
    )


def without_directives(code: str) -> str:
    return DIRECTIVE.sub(lambda found: blank(found[0]), code)


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Return `text` with these replacements. Every line keeps its number."""
    parts, end = [], 0
    for start, stop, replacement in sorted(edits):
        breaks = text.count("\n", start, stop) - replacement.count("\n")
        parts += [text[end:start], replacement, "\n" * breaks]
        end = max(end, stop)
    return "".join(parts) + text[end:]


def in_angle_brackets(code: str, start: int) -> tuple[list[str], int]:
    """Return the items of the first such list from `start` on, and where that ends."""
    items, angles, others = [], 0, 0
    for mark in re.compile(r"[<>(){},]").finditer(code, start):
        others += (mark[0] in "({") - (mark[0] in ")}")
        if others or mark[0] in ")}":
            continue
        if angles == 1 and mark[0] in ",>":
            items.append(" ".join(code[start : mark.start()].split()))
        angles += (mark[0] == "<") - (mark[0] == ">")
        if not angles:
            return items if any(items) else [], mark.end()
        if angles == 1 and mark[0] in "<,":
            start = mark.end()
    raise ParseError("A `<` is never closed.", line_at(code, start))


def device_macros(code: str) -> set[str]:
    """Return the macros that may mean one thing to libclang and another to a device's compiler.

    They are the compiler's own that a condition tests, and then all that are defined twice.
    """
    tested = set(_COMPILERS_OWN.findall(" ".join(_CONDITION.findall(code))))
    definitions = Counter(name for name, _ in DEFINITION.findall(code))
    own = tested - _SAME_EVERYWHERE - set(definitions)
    return own and own | {name for name, count in definitions.items() if count > 1}
