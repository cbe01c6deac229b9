"""From the source of a `numba-cuda` kernel to the steps that are traced. Helpers are inlined."""

import ast
import builtins
import inspect
import operator
import textwrap
import types
from collections.abc import Sequence
from typing import Any

from workbench.codelets.indexing import symbolic as sym
from workbench.codelets.indexing.accesses import Trace
from workbench.codelets.indexing.tracing import (
    COOPERATIVE,
    CUDA_PLACES,
    GRID_SIZE,
    UNKNOWN,
    Step,
    arithmetic,
    step,
    trace,
    vector,
)
from workbench.codelets.python.snapshot import Module, Snapshot

_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "/",
    ast.Mod: "%",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.USub: "-",
    ast.UAdd: "+",
    ast.Lt: "<",
    ast.Gt: ">",
    ast.LtE: "<=",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Not: "==",
}
_VALUES = CUDA_PLACES | {"laneid": step("%", sym.symbol(sym.LOCAL_ID[0]), 32), "warpsize": 32}
_GRIDS = {"grid": [*map(sym.symbol, sym.GLOBAL_ID)], "gridsize": GRID_SIZE}
_CASTS = {"int", "intp", "int32", "int64", "uint32", "uint64"}


class _Unreadable(Exception):
    pass


def trace_of(kernel: Snapshot) -> Trace:
    try:
        function = _Function(kernel, ())
        values = [sym.leaf("name", name) for name in function.parameters]
        return trace(function.inlined(values, {}))
    except (_Unreadable, RecursionError):
        return Trace(gap="its source, or a helper's, cannot be found or followed")


class _Function:
    def __init__(self, snapshot: Snapshot, callers: tuple[Snapshot, ...]) -> None:
        try:
            source = textwrap.dedent(inspect.getsource(snapshot.code))
            definition = ast.parse(source).body[0]
        except (OSError, SyntaxError):
            raise _Unreadable from None
        if snapshot in callers or not isinstance(definition, ast.FunctionDef):
            raise _Unreadable
        self._definition, self._callers, code = definition, (*callers, snapshot), snapshot.code
        self.parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._locals = {*code.co_varnames, *code.co_cellvars}
        self._outer = dict(zip(code.co_freevars, snapshot.cells, strict=True)) | snapshot.globals
        self._defaults = snapshot.function.__defaults__ or ()

    def inlined(self, values: Sequence[Any], named: dict[Any, Any]) -> Step:
        defaults = zip(self.parameters[::-1], map(_constant, self._defaults[::-1]), strict=False)
        given = dict(defaults) | dict(zip(self.parameters, values, strict=False)) | named
        bound = [step("assign", self._key(name), value) for name, value in given.items()]
        return step("call", *bound, self._block(self._definition.body))

    def _key(self, name: object) -> object:
        return self, name

    def _block(self, statements: Sequence[ast.AST]) -> Step:
        return step("do", *map(self._lower, statements))

    def _lower(self, node: ast.AST | None) -> Any:
        match node:
            case None | ast.Pass():
                return 0
            case ast.Constant(value):
                return _constant(value)
            case ast.Name(name) if name in self._locals:
                return step("get", self._key(name))
            case ast.Name() | ast.Attribute() if (found := self._global(node)) is not None:
                return _VALUES.get(found, UNKNOWN) if isinstance(found, str) else _constant(found)
            case ast.Attribute(base, name):
                return step("attribute", self._lower(base), name)
            case ast.Subscript(base, index):
                return step("subscript", "read", 0, self._lower(base), self._lower(index))
            case ast.Slice(lower, upper, by):
                parts = step("unknown", *map(self._lower, (lower, upper, by)))
                return step("do", parts, sym.leaf("slice"))
            case ast.Tuple(items):
                return step("pack", *map(self._lower, items))
            case ast.BinOp(left, op, right):
                return _arithmetic(op, self._lower(left), self._lower(right))
            case ast.UnaryOp(op, operand):
                return _arithmetic(op, 0, self._lower(operand))
            case ast.Compare(left, ops, others):
                values = [self._lower(each) for each in (left, *others)]
                return _joined(True, list(map(_arithmetic, ops, values, values[1:])))
            case ast.BoolOp(op, operands):
                return _joined(isinstance(op, ast.And), [*map(self._lower, operands)])
            case ast.IfExp(test, first, second):
                return step("branch", *map(self._lower, (test, first, second)))
            case ast.Call():
                return self._call(node)
            case ast.Assign(targets, value):
                return step("do", *(self._assign(each, self._lower(value)) for each in targets))
            case ast.AnnAssign(target, _, value) | ast.NamedExpr(target, value):
                return self._assign(target, self._lower(value))
            case ast.AugAssign(target, op, value):
                return self._assign(target, _arithmetic(op, *map(self._lower, (target, value))))
            case ast.If(test, body, otherwise):
                return step("branch", self._lower(test), self._block(body), self._block(otherwise))
            case ast.While(test, body, otherwise):
                loop = step("loop", self._lower(test), self._block(body), 0)
                return step("do", loop, self._block(otherwise))
            case ast.For():
                return step("do", self._for(node), self._block(node.orelse))
            case ast.Return(value):
                return step("leave", self._lower(value))
            case ast.Break() | ast.Continue():
                return step("leave")
            case ast.FunctionDef() | ast.Lambda() | ast.Import() | ast.ImportFrom():
                raise _Unreadable
        return step("unknown", *map(self._lower, ast.iter_child_nodes(node)))

    def _global(self, node: ast.AST) -> object:
        """Return what a name outside the function stands for. For a library's, that is its name."""
        found: Any = None
        if isinstance(node, ast.Name) and node.id not in self._locals:
            found = self._outer.get(node.id, getattr(builtins, node.id, UNKNOWN))
        elif isinstance(node, ast.Attribute):
            owner = self._global(node.value)
            if isinstance(owner, Module):
                found = owner.attributes.get(node.attr)
            elif isinstance(owner, str) and owner not in _VALUES:
                return f"atomic.{node.attr}" if owner == "atomic" else node.attr
        if isinstance(found, types.ModuleType) or callable(found):
            return str(getattr(found, "__name__", "")).rpartition(".")[2]
        # As after `from numba.cuda import threadIdx`.
        return (
            node.id
            if found is not None and isinstance(node, ast.Name) and node.id in _VALUES
            else found
        )

    def _assign(self, target: ast.AST, value: Any) -> Step:
        match target:
            case ast.Name(name):
                return step("assign", self._key(name), value)
            case ast.Tuple(items) | ast.List(items):
                whole = step("get", self._key(target))
                parts = [step("subscript", "read", 0, whole, at) for at in range(len(items))]
                held = step("assign", self._key(target), value)
                return step("do", held, *map(self._assign, items, parts))
            case ast.Subscript(base, index):
                return step("subscript", "write", 0, self._lower(base), self._lower(index), value)
            case ast.Attribute(base):  # A field of a record.
                return step("subscript", "write", 0, self._lower(base), step("pack"), value)
        raise _Unreadable

    def _for(self, node: ast.For) -> Step:
        over, body = node.iter, self._block(node.body)
        if not (isinstance(over, ast.Call) and self._global(over.func) == "range"):
            each = step("subscript", "read", 0, self._lower(over), UNKNOWN)
            return step("loop", UNKNOWN, step("do", self._assign(node.target, each), body), 0)
        given = [self._lower(each) for each in over.args]
        start, stop, by = [*[0] * (len(given) == 1), *given, 1][:3]
        is_falling = len(given) == 3 and isinstance(over.args[2], ast.UnaryOp)
        turn = step("get", self._key(node))
        loop = step(
            "loop",
            step(">" if is_falling else "<", turn, stop),
            step("do", self._assign(node.target, turn), body),
            step("assign", self._key(node), step("+", turn, by)),
        )
        return step("do", step("assign", self._key(node), start), loop)

    def _call(self, node: ast.Call) -> Any:
        callee, values = self._global(node.func), [self._lower(each) for each in node.args]
        named = {each.arg: self._lower(each.value) for each in node.keywords}
        if isinstance(callee, Snapshot):
            return _Function(callee, self._callers).inlined(values, named)
        name = callee if isinstance(callee, str) else getattr(node.func, "attr", "")
        if name in _GRIDS and len(values) == 1 and values[0] in (1, 2, 3):
            return _GRIDS[name][0] if values[0] == 1 else vector(*_GRIDS[name][: values[0]])
        if name in _CASTS and len(values) == 1:
            return values[0]
        if name in ("min", "max") and len(values) == 2:
            return step(name, *values)
        if name == "len" and values:
            return step("subscript", "read", 0, step("attribute", values[0], "shape"), 0)
        if name.startswith("atomic.") and len(values) > 1:
            return step("subscript", "atomic", 0, *values)
        if name == "array":
            return sym.leaf("scratch", 0)
        if name == "print":
            return step("output", 0, *values)
        if COOPERATIVE.search(name):
            return step("note", "cooperates", *values)
        if callee is None and isinstance(node.func, ast.Attribute):
            owner = self._lower(node.func.value)
            is_flat = name == "reshape" and len(values) == 1 and values[0] in (1, step("-", 0, 1))
            if name == "ravel" or is_flat:
                return step("attribute", owner, "flat")
            values.append(owner)
        if isinstance(callee, str) and values:
            return step("unknown", *values, *named.values())
        return step("note", "may_hide_ids", *values, *named.values())


def _arithmetic(op: ast.AST, a: Any, b: Any) -> Step:
    return arithmetic(_OPERATORS.get(type(op), "?"), a, b)


def _joined(is_and: bool, tests: list[Any]) -> Any:
    first, *others = tests
    if not others:
        return first
    rest = _joined(is_and, others)
    return step("branch", first, rest, 0) if is_and else step("branch", first, 1, rest)


def _constant(value: Any) -> Any:
    if isinstance(value, tuple) and not isinstance(value, Step):
        return step("pack", *map(_constant, value))
    try:
        return int(operator.index(value))
    except TypeError:
        return UNKNOWN
