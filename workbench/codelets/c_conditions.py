"""Which parts of CUDA or OpenCL source the preprocessor keeps."""

import re

_COMMENT_OR_STRING = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'""", re.S
)
_PREDEFINED = {
    "cuda": {"__CUDACC__", "__CUDACC_RTC__", "__CUDA_ARCH__", "__cplusplus"},
    "opencl": {"__OPENCL_VERSION__", "__OPENCL_C_VERSION__", "cl_khr_fp64"},
}
# Only the compiler knows the values of these.
_COMPILERS_OWN = re.compile(r"_|cl_|CL_|CUDA|FP_|true")
_COMPARISON = re.compile(r"\s*(\d+)\s*(?:(==|!=|<=|>=|<|>)\s*(\d+)\s*)?")
_SIGNS = {"==": (0,), "!=": (-1, 1), "<": (-1,), "<=": (-1, 0), ">": (1,), ">=": (0, 1)}


def blank(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", match[0])


def without_comments(source: str) -> str:
    """Return `source` with spaces for comments and strings, so that positions hold."""
    return _COMMENT_OR_STRING.sub(blank, source)


def directive(line: str) -> tuple[str, str]:
    """Return the word after a line's `#` and the rest, or two empty strings."""
    found = re.match(r"\s*#\s*(\w+)\s*(.*)", line)
    return (found[1], found[2].strip()) if found else ("", "")


def live_code(source: str, target: str) -> str:
    """Return `source` with spaces for comments, strings and dead branches, so positions hold."""
    macros = dict.fromkeys(_PREDEFINED[target], "?")
    # For each open `#if`: whether this branch counts, and whether an earlier one surely did.
    branches: list[tuple[bool, bool]] = []
    lines = []
    for line in without_comments(source).splitlines(keepends=True):
        word, rest = directive(line)
        taken = branches.pop()[1] if branches and word in ("elif", "else", "endif") else False
        if word in ("if", "ifdef", "ifndef", "elif", "else"):
            holds = _holds(word, rest, macros)
            branches.append((not taken and holds is not False, taken or holds is True))
        if not all(counts for counts, _ in branches):
            line = re.sub(r"[^\n]", " ", line)
        elif word in ("define", "undef") and (macro := re.match(r"(\w+)(.*)", rest)):
            # A macro with two values was defined in branches that may not both count.
            if macros.setdefault(macro[1], macro[2]) != macro[2]:
                macros[macro[1]] = "?"
            if word == "undef":
                del macros[macro[1]]
        lines.append(line)
    return "".join(lines)


def _holds(word: str, condition: str, macros: dict[str, str]) -> bool | None:
    """Return the value of a condition, or None unless it is a plain one."""
    forms = {"ifdef": "defined {}", "ifndef": "!defined {}", "else": "1"}
    condition = forms.get(word, "{}").format(condition)
    condition = re.sub(
        r"\bdefined\b\s*(?:\(\s*(\w+)\s*\)|(\w+))",
        lambda test: str(int((test[1] or test[2]) in macros)),
        condition,
    )
    condition = re.sub(
        r"\b[A-Za-z_]\w*",
        lambda name: macros.get(name[0], "?" if _COMPILERS_OWN.match(name[0]) else "0"),
        condition,
    )
    condition = re.sub(r"\(\s*(\d+)\s*\)", r"\1", condition)
    condition = re.sub(r"!\s*(\d+)", lambda value: str(int(not int(value[1]))), condition)
    options = [[_compare(test) for test in option.split("&&")] for option in condition.split("||")]
    return None if any(None in option for option in options) else any(map(all, options))


def _compare(test: str) -> bool | None:
    found = _COMPARISON.fullmatch(test)
    if not found:
        return None
    left, right = int(found[1]), int(found[3] or 0)
    return (left > right) - (left < right) in _SIGNS[found[2] or "!="]
