"""A function's code as its own lines of source, and back. Nothing around it is kept or run."""

import ast
import dis
import inspect
import marshal
import sys
import types
from collections.abc import Iterator
from importlib.util import MAGIC_NUMBER
from tokenize import TokenError
from typing import Any

from workbench.basics.places import place
from workbench.codelets.python.bytecode import walk_code
from workbench.codelets.source import Source
from workbench.errors import RerunError

# These depend on what else the file has, such as whether a name was imported.
_INCIDENTAL = {"PUSH_NULL", "NOP", "EXTENDED_ARG"}


def describe(code: types.CodeType) -> dict[str, Any]:
    """Return its source, or if that is lost or has been edited, its bytecode."""
    where = {"file": place(code.co_filename), "name": code.co_name, "free": code.co_freevars}
    try:
        lines, first = inspect.getsourcelines(code)
        described = {**where, "line": first, "source": "".join(lines)}
        if list(_steps(_compile(described, "<check>"))) == list(_steps(code)):
            return described
    except (OSError, SyntaxError, TokenError, LookupError, StopIteration):
        pass
    python = "{}.{}".format(*sys.version_info)
    return {**where, "bytecode": marshal.dumps(code).hex(), "python": python, "magic": _magic()}


def rebuild(described: dict[str, Any]) -> types.CodeType:
    if "source" in described:
        text = "\n" * (described["line"] - 1) + described["source"]
        name = f"{described['file']} (recorded {described['name']})"
        return _compile(described, Source.named(name, text).filename)
    if described["magic"] != _magic():
        raise RerunError(
            f"The source of {described['name']} was not to be had when it was recorded, and its "
            f"bytecode is for Python {described['python']}. Rerun it with that version."
        )
    code: types.CodeType = marshal.loads(bytes.fromhex(described["bytecode"]))
    return code


def _magic() -> str:
    return MAGIC_NUMBER.hex()


def _compile(described: dict[str, Any], filename: str) -> types.CodeType:
    source, first = described["source"], described["line"]
    indented = source[:1].isspace()
    parsed = ast.parse("if 1:\n" * indented + source)
    ast.increment_lineno(parsed, first - 1 - indented)
    node = next(n for n in ast.walk(parsed) if isinstance(n, ast.FunctionDef | ast.Lambda))
    # Inside a function that has its free variables, it is compiled as the closure that it was.
    outer: Any = ast.parse(f"def outer({', '.join(described['free'])}): pass")
    outer.body[0].body = [ast.Expr(node) if isinstance(node, ast.Lambda) else node]
    if isinstance(node, ast.FunctionDef) and node.name not in described["free"]:
        outer.body[0].body.insert(0, ast.Global([node.name]))
    module = compile(ast.fix_missing_locations(outer), filename, "exec", dont_inherit=True)
    codes = [c for c in list(walk_code(module))[1].co_consts if isinstance(c, types.CodeType)]
    return [code for code in codes if code.co_name == described["name"]][-1]


def _steps(code: types.CodeType) -> Iterator[object]:
    yield code.co_varnames, code.co_freevars, code.co_argcount, code.co_kwonlyargcount
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            yield from _steps(step.argval)
        elif isinstance(step.argval, frozenset):
            yield step.argval
        elif step.opname not in _INCIDENTAL:
            is_jump = step.opcode in dis.hasjrel
            yield step.opname.replace("METHOD", "ATTR"), None if is_jump else repr(step.argval)
