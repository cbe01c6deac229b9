"""The source of a function, for the translator."""

import dis
import functools
import inspect
import time
import tokenize
import types
from pathlib import Path

from workbench.codelets.python.bytecode import walk_code

_STARTED = time.time()


def text_of(code: types.CodeType) -> str:
    """Return it as it was when first asked for, or "" if it is lost or has been edited."""
    return _text_of(code, code.co_filename)


@functools.lru_cache(maxsize=1024)
def _text_of(code: types.CodeType, filename: str) -> str:
    try:
        lines, first = inspect.findsource(code)
        if (file := Path(filename)).is_file() and file.stat().st_mtime > _STARTED:
            now = walk_code(compile("".join(lines), filename, "exec", dont_inherit=True))
            same = (c for c in now if (c.co_name, c.co_firstlineno) == (code.co_name, first + 1))
            if _steps(code) not in map(_steps, same):
                return ""
        return "".join(inspect.getblock(lines[first:]))
    except (OSError, SyntaxError, tokenize.TokenError):
        return ""


def _steps(code: types.CodeType) -> list[tuple[str, str]]:
    steps = (step for inner in walk_code(code) for step in dis.get_instructions(inner))
    return [(s.opname, s.argrepr) for s in steps if not isinstance(s.argval, types.CodeType)]
