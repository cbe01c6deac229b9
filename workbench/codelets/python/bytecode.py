"""What a function's bytecode says of the names that it uses."""

import dis
import functools
import itertools
import types
from collections import defaultdict
from collections.abc import Iterator

_STORES = {"STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_SUBSCR", "DELETE_ATTR"}
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_MUTATORS = {
    *("append", "appendleft", "extend", "insert", "add", "update", "setdefault", "fill", "put"),
    *("pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "reverse"),
}


def walk_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from walk_code(constant)


def steps(code: types.CodeType, *operations: str) -> list[dis.Instruction]:
    instructions = (step for inner in walk_code(code) for step in dis.get_instructions(inner))
    return [step for step in instructions if step.opname in operations]


@functools.lru_cache(maxsize=1024)
def yields_values(code: types.CodeType) -> bool:
    """Say whether a function has a `yield` of anything but None, beside any `yield from`."""
    return any(
        step.opname == "YIELD_VALUE"
        and before.opname != "SEND"
        and (before.opname, before.argval) != ("LOAD_CONST", None)
        for before, step in itertools.pairwise(dis.get_instructions(code))
    )


@functools.lru_cache(maxsize=1024)
def may_return(code: types.CodeType) -> bool:
    """Say whether a function has a `return` of anything but None."""
    return any(
        step.argval is not None
        if step.opname == "RETURN_CONST"
        else step.is_jump_target or (before.opname, before.argval) != ("LOAD_CONST", None)
        for before, step in itertools.pairwise(dis.get_instructions(code))
        if step.opname in ("RETURN_VALUE", "RETURN_CONST")
    )


@functools.lru_cache(maxsize=4096)
def names(code: types.CodeType, *operations: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(step.argval for step in steps(code, *operations)))


def line(step: dis.Instruction) -> int | None:
    return step.positions and step.positions.lineno


def assignments(code: types.CodeType) -> list[dis.Instruction]:
    """Return the instructions that assign to a global."""
    return steps(code, "STORE_GLOBAL", "DELETE_GLOBAL")


def attributes(code: types.CodeType) -> tuple[str, ...]:
    return names(code, *_ATTRIBUTES)


def attributes_of(code: types.CodeType, name: str) -> set[str]:
    """Return the attributes that it reads of a name, or none if it uses that in any other way."""
    uses = [
        after
        for inner in walk_code(code)
        for step, after in itertools.pairwise(dis.get_instructions(inner))
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME") and step.argval == name
    ]
    return {use.argval for use in uses} if all(u.opname in _ATTRIBUTES for u in uses) else set()


def changes_in_place(code: types.CodeType, name: str, value: object) -> bool:
    """Say whether the code evidently changes what a name stands for, as in `log.append(x)`."""
    used = _applied_to(code).get(name, set())
    methods = (getattr(type(value), attribute, None) for attribute in used)
    return not used.isdisjoint(_STORES | _MUTATORS) or any(
        changes_self(method.__code__, type(value))
        for method in methods
        if isinstance(method, types.FunctionType)
    )


def changes_self(
    method: types.CodeType, kind: type, seen: frozenset[types.CodeType] = frozenset()
) -> bool:
    if method in seen or not method.co_argcount:
        return False
    used = _applied_to(method).get(method.co_varnames[0], set())
    called = (getattr(getattr(kind, name, None), "__code__", None) for name in used)
    return not used.isdisjoint(_STORES | _MUTATORS) or any(
        changes_self(other, kind, seen | {method}) for other in called if other
    )


@functools.lru_cache(maxsize=1024)
def _applied_to(code: types.CodeType) -> dict[str, set[str]]:
    """Return the attributes and the stores in the expressions that begin with each name."""
    found = defaultdict[str, set[str]](set)
    for inner in walk_code(code):
        by_start = defaultdict[object, list[dis.Instruction]](list)
        for step in dis.get_instructions(inner):
            if step.positions:
                by_start[step.positions.lineno, step.positions.col_offset].append(step)
        for chain in by_start.values():
            applied = {s.argval if s.opname in _ATTRIBUTES else s.opname for s in chain}
            for step in chain:
                if step.opname.startswith(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")):
                    for name in step.argval if isinstance(step.argval, tuple) else [step.argval]:
                        found[name] |= applied
    return found
