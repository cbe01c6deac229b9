"""What is read from a kernel's syntax alone, before any type is known."""

import ast
import contextlib
import copy
import functools
from collections import Counter
from types import CodeType
from typing import Any


@functools.lru_cache(maxsize=1024)
def parsed(text: str, first_line: int) -> ast.FunctionDef | None:
    """Return None for the line that a lambda is in."""
    is_indented = text[:1].isspace()
    try:
        node = ast.parse("if 1:\n" * is_indented + text).body[0]
    except (IndexError, SyntaxError):
        return None
    node = ast.increment_lineno(node, first_line - 1 - is_indented)
    node = node.body[0] if isinstance(node, ast.If) else node
    return node if isinstance(node, ast.FunctionDef) else None


@functools.lru_cache(maxsize=1024)
def parsed_lambda(text: str, code: CodeType) -> ast.FunctionDef | None:
    """`text` begins with the lambda's first line, which may have others."""
    first, source = code.co_firstlineno, text.encode()
    spans = [(line, at) for line, _, at, end in code.co_positions() if line and end]
    line, column = min(spans, default=(first, 0))
    start = source.partition(b"\n")[0].rfind(b"lambda", 0, column if line == first else None)
    for end in range(len(source), start, -1) if start >= 0 else ():
        with contextlib.suppress(SyntaxError):
            node = ast.parse(b"(%b\n)" % source[start:end], mode="eval").body
            if isinstance(node, ast.Lambda):
                return as_function(ast.increment_lineno(node, first - 1))
    return None


def as_function(node: ast.Lambda) -> ast.FunctionDef:
    return ast.FunctionDef("A lambda", node.args, [ast.Return(node.body, lineno=node.lineno)], [])


def without_else(loop: ast.For | ast.While) -> list[ast.stmt]:
    """Return a loop with a flag that each `break` clears, and then its `else` under that flag."""
    loop, flag = copy.deepcopy(loop), f"has_ended_{loop.lineno}"

    def statement(text: str) -> Any:
        return ast.increment_lineno(ast.parse(text), loop.lineno - 1).body[0]

    def mark(block: list[ast.stmt]) -> None:
        for at, each in reversed(list(enumerate(block))):
            block[at:at] = [statement(f"{flag} = False")] if isinstance(each, ast.Break) else []
            mark(each.body if isinstance(each, ast.If) else [])
            mark(getattr(each, "orelse", []))

    mark(loop.body)
    last = statement(f"if {flag}: pass")
    last.body, loop.orelse = loop.orelse, []
    return [statement(f"{flag} = True"), loop, last]


def rising_names(loop: ast.While) -> set[str]:
    """Return the names that it only adds small whole numbers to."""
    counts = Counter(
        each.id
        for each in ast.walk(loop)
        if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
    )
    for each in ast.walk(loop):
        match each:
            case ast.AugAssign(ast.Name(name), ast.Add(), ast.Constant(int(step))) if step < 2**8:
                counts[name] -= 1
            case ast.Assign([target], value):
                pairs = zip(
                    *(getattr(side, "elts", [side]) for side in (target, value)), strict=False
                )
                texts = [(ast.unparse(a), ast.unparse(b)) for a, b in pairs]
                counts.subtract(a for a, b in texts if a in counts and b == f"{a} + 1")
    return {name for name, count in counts.items() if not count}


def difference(a: ast.expr, b: ast.expr) -> ast.expr | None:
    """Return `a - b` without the terms that cancel, if some do and they call nothing."""

    def terms(node: ast.expr, sign: int) -> list[tuple[str, int]]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            right = sign if isinstance(node.op, ast.Add) else -sign
            return terms(node.left, sign) + terms(node.right, right)
        return [(ast.unparse(node), sign)]

    found = terms(a, 1) + terms(b, -1)
    left = [(text, sign) for text, sign in found if sum(n for t, n in found if t == text)]
    if left == found or any(isinstance(n, ast.Call) for each in (a, b) for n in ast.walk(each)):
        return None
    return ast.parse("0" + "".join(f"{' +-'[n]}({text})" for text, n in left), mode="eval").body


def as_extreme(node: ast.AST) -> ast.Assign | None:
    match node:
        case ast.Assign([target], ast.IfExp(test, new, old)):
            is_kept = ast.unparse(old) == ast.unparse(target)
            return as_extreme(ast.If(test, [ast.Assign([target], new)], [])) if is_kept else None
        case ast.If(
            ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() as op], [right]),
            [ast.Assign([target], value)],
            [],
        ):
            sides, wanted = [ast.unparse(left), ast.unparse(right)], ast.unparse(value)
            if sorted(sides) == sorted([ast.unparse(target), wanted]):
                grows = isinstance(op, ast.Gt | ast.GtE) == (sides[0] == wanted)
                function = ast.Constant(max if grows else min)  # type: ignore[arg-type]
                old = right if sides[0] == wanted else left
                return ast.Assign([target], ast.Call(function, [old, value], []), lineno=0)
    return None


def is_only_updated(node: ast.AST, name: str) -> bool:
    """Say whether a name occurs only in statements that compute it from itself, or set a flag."""
    match as_extreme(node) or node:
        case ast.AugAssign(ast.Name(target)) if target == name:
            return True
        case ast.Assign([ast.Name(target)], value) if target == name:
            is_flag = isinstance(value, ast.Constant) and isinstance(value.value, bool)
            return is_flag or any(getattr(each, "id", "") == name for each in ast.walk(value))
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            pairs = zip(targets, values, strict=True)
            return all(is_only_updated(ast.Assign([t], value), name) for t, value in pairs)
        case ast.Name(used):
            return used != name
    return all(is_only_updated(child, name) for child in ast.iter_child_nodes(node))
