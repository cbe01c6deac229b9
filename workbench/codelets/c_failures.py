"""Finding the calls of `wb_fail("…")`, with which a C kernel fails its task."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# Strings and comments are blank in the code that is searched.
_CALL = re.compile(r"\bwb_fail\b(\s*\(\s*\))?")
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"((?:\\.|[^"\\\n])*)"', re.S)
_ESCAPES = {"n": "\n", "t": "\t"}


class CFailure(NamedTuple):
    span: tuple[int, int]
    # Empty unless the call has a string, and nothing else.
    message: str


def find_failures(source: str, live_code: str) -> Iterator[CFailure]:
    for call in _CALL.finditer(live_code):
        quoted = "".join(_COMMENT_OR_STRING.findall(source, *call.span()))
        yield CFailure(call.span(), re.sub(r"\\(.)", lambda c: _ESCAPES.get(c[1], c[1]), quoted))
