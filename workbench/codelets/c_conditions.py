"""What the preprocessor makes of CUDA or OpenCL source. Each line keeps its number."""

import bisect
import re
from collections.abc import Container, Iterator

from workbench.codelets.c_macros import TOKEN, Macro, Macros, evaluate, expand, expand_one

_COMMENT_OR_STRING = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|\b\d\w*(?:'\w+)+|'(?:\\.|[^'\\\n])+'""",
    re.S,
)
_LINE = re.compile(r"(?:.*\\\n)*.*\n?")
DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.M)
_PREDEFINED = {
    "cuda": {"__CUDACC__", "__CUDACC_RTC__", "__CUDA_ARCH__", "__cplusplus"},
    "opencl": {"__OPENCL_VERSION__", "__OPENCL_C_VERSION__", "cl_khr_fp64"},
}
_MARKERS = {"cuda": ("__global__",), "opencl": ("kernel", "__kernel")}
# Only the compiler knows the values of these.
_COMPILERS_OWN = re.compile(r"_|cl_|CL_|CUDA|FP_|true")


def blank(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", match[0])


def without_comments(source: str) -> str:
    """Return `source` with spaces for comments and strings, so that positions hold."""
    return _COMMENT_OR_STRING.sub(blank, source)


def _with_strings(source: str) -> str:
    return _COMMENT_OR_STRING.sub(lambda at: blank(at) if at[0][0] == "/" else at[0], source)


def directive(line: str) -> tuple[str, str]:
    """Return the word after a line's `#` and the rest, or two empty strings."""
    found = re.match(r"\s*#\s*(\w+)\s*(.*)", line)
    return (found[1], found[2].strip()) if found else ("", "")


def live_code(source: str, target: str) -> str:
    """Return `source` with spaces for comments, strings and dead branches, so positions hold."""
    return without_comments("".join(line for line, _ in _lines(source, target)))


def _lines(source: str, target: str, doubtful: Container[str] = ()) -> Iterator[tuple[str, Macros]]:
    """Yield each line, blank if it is dead, with the macros that hold there.

    A name that the source does not define counts as undefined, unless it is `doubtful`.
    """
    macros: dict[str, Macro | None] = dict.fromkeys(_PREDEFINED[target])
    # For each open `#if`: whether this branch counts, or None if it may, and those before it.
    branches: list[list[bool | None]] = []
    for found in _LINE.finditer(_with_strings(source)):
        word, rest = directive(found[0].replace("\\\n", ""))
        earlier = branches.pop() if branches and word in ("elif", "else", "endif") else []
        if word in ("if", "ifdef", "ifndef", "elif", "else"):
            holds = True not in earlier and _holds(word, rest, macros, doubtful)
            branches.append([*earlier, holds])
        is_dead = any(each[-1] is False for each in branches)
        if not is_dead and word in ("define", "undef") and (macro := re.match(r"(\w+)(.*)", rest)):
            is_sure = not any(None in each for each in branches)
            macros = {**macros, macro[1]: Macro.parse(macro[2]) if is_sure else None}
            if word == "undef" and is_sure:
                del macros[macro[1]]
        yield blank(found) if is_dead else found[0], macros


def _holds(word: str, condition: str, macros: Macros, doubtful: Container[str]) -> bool | None:
    """Return the value of a condition, or None if only the compiler knows it."""
    forms = {"ifdef": "defined {}", "ifndef": "!defined {}", "else": "1"}
    condition = re.sub(
        r"\bdefined\b\s*(?:\(\s*(\w+)\s*\)|(\w+))",
        lambda test: "?" if (name := test[1] or test[2]) in doubtful else str(int(name in macros)),
        forms.get(word, "{}").format(condition),
    )
    tokens = [
        "0" if t.isidentifier() and t not in macros and not _COMPILERS_OWN.match(t) else t
        for t in expand(TOKEN.findall(condition), macros)
    ]
    value = evaluate(tokens)
    return None if value is None else bool(value)


def with_plain_kernels(source: str, target: str) -> str:
    """Return `source` with the macros written out that declare a kernel or a type."""
    # The compiler gets what is written out, so that must not rest on a guess at its own macros.
    own = re.findall(r"#\s*define\s+(\w+)", source)
    doubtful = set(filter(_COMPILERS_OWN.match, re.findall(r"\w+", source)))
    doubtful.difference_update(own, *_PREDEFINED.values())
    lines, macros = zip(*_lines(source, target, doubtful), strict=True)
    starts = [0]
    for line in lines:
        starts.append(starts[-1] + len(line))
    found = list(TOKEN.finditer(DIRECTIVE.sub(blank, "".join(lines))))
    tokens, at = [token[0] for token in found], 0
    edits, statement, matters = [], list[tuple[int, int, str]](), False
    while at < len(tokens):
        start = found[at].start()
        new, end = expand_one(tokens, at, macros[bisect.bisect(starts, start) - 1])
        stop = found[end - 1].end()
        if new != tokens[at:end] and not DIRECTIVE.search(source, start, stop):
            statement.append((start, stop, " ".join(new) + "\n" * source.count("\n", start, stop)))
        matters |= any(word in new for word in (*_MARKERS[target], "typedef", "using"))
        if {";", "{", "}"}.intersection(new):
            edits += statement if matters else []
            statement, matters = [], False
        at = end
    for start, stop, text in reversed(edits):
        source = f"{source[:start]} {text} {source[stop:]}"
    return source
