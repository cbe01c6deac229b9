"""Which inner loops the 32 threads of a warp can share, so that they read a row together.

With a thread for each row, neighbouring threads would read far apart. With a warp for each, all its
threads repeat what lies outside these loops, and the first alone stores there.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from workbench.codelets.parallel import tree
from workbench.codelets.parallel.front.conflicts import only_updated
from workbench.codelets.parallel.tree import Element, For, Parallel, Statement, Var

LANES = 32
Shared: TypeAlias = dict[For, dict[Var, str]]
"""Each loop, with the variables that it reduces and their operations."""


def shared_loops(loop: Parallel, program: tree.Program) -> Shared:
    """Return nothing if a thread for each iteration is as good."""
    ranges, everything = program.ranges, list(tree.statements(loop.body))
    # This comes first, since the questions must not depend on which checks are left.
    long = [
        each
        for each in everything
        if isinstance(each, For)
        and ranges.at_most(ranges.fixed(LANES), ranges.of("-", each.ranges[1], each.ranges[0]))
    ]
    found: Shared = {}
    if any(isinstance(each, tree.Store) and not each.target.array.origin for each in everything):
        return {}
    suits = _find(loop.body, set(), loop, found)
    return (
        found if suits and any(each in found and _reads_rows(each, loop) for each in long) else {}
    )


def _reads_rows(inner: For, outer: Parallel) -> bool:
    elements = (e for e in tree.mentioned(inner.body) if isinstance(e, Element) and e.indices[1:])
    return any(
        inner.counter in tree.parts(each.indices[-1])
        and outer.counters[-1] in tree.parts(*each.indices[:-1])
        for each in elements
    )


def _find(body: Sequence[Statement], later: set[Var], outer: Parallel, found: Shared) -> bool:
    """Say whether each loop can be shared, or is around one that can. `later` is read after."""
    for at, each in enumerate(body):
        needed, count = later | _read_first(body[at + 1 :]), len(found)
        is_loop = isinstance(each, For | tree.Loop)
        suits = isinstance(each, For) and (
            _reads_rows(each, outer) or not tree.has_loops(each.body)
        )
        if suits and isinstance(each, For) and (own := _reduced(each, needed, outer)) is not None:
            found[each] = own
            continue
        for block in tree.blocks_of(each):
            if not _find(block, needed | (_read_first(block) if is_loop else set()), outer, found):
                return False
        if is_loop and count == len(found):
            return False
    return True


def _reduced(loop: For, later: set[Var], outer: Parallel) -> dict[Var, str] | None:
    """Return None if its steps depend on each other in another way."""
    inside, changed = list(tree.statements(loop.body)), set(tree.assigned(loop.body))
    leaves = (
        isinstance(each, tree.Fail)
        or (isinstance(each, tree.Jump) and each.word != "continue" and each.block not in inside)
        for each in inside
    )
    if any(leaves) or getattr(loop.limits[2], "value", 0) != 1:
        return None
    elements = [each for each in tree.mentioned(loop.body) if isinstance(each, Element)]
    for store in (each for each in inside if isinstance(each, tree.Store) and not each.op):
        own = store.target
        is_steady = not changed & {*tree.parts(*own.args)}
        is_own = is_steady and any(_is_at(index, loop.counter) for index in own.indices)
        # Another array's row may be the same data.
        near = (e for e in elements if e.array is own.array or _may_be_row_of(e, own))
        if not is_own or any(each.indices != own.indices for each in near):
            return None
    updates = only_updated(loop.body)
    carried = changed & (later | _read_first(loop.body)) - {r.variable for r in outer.reductions}
    return {v: op for v, op in updates.items() if v in carried} if carried <= {*updates} else None


def _may_be_row_of(other: Element, own: Element) -> bool:
    is_alike = len(other.indices) == len(own.indices) and other.array.dtype == own.array.dtype
    return is_alike and bool(own.indices[1:]) and other.indices[:-1] == own.indices[:-1]


def _is_at(index: tree.Expr, counter: Var) -> bool:
    match index:
        case tree.Op("+" | "-", (a, tree.Const() | Var() as b)) if b is not counter:
            return _is_at(a, counter)
        case tree.Op("cast", (a,), overflows=False):
            return _is_at(a, counter)
    return index is counter


def _read_first(body: Sequence[Statement]) -> set[Var]:
    """Return the variables that it may read before it has set them."""
    found, given = set[Var](), set[Var]()
    for each in body:
        is_assignment = isinstance(each, tree.Assign)
        read = {v for v in tree.parts(*tree.operands(each)[is_assignment:]) if isinstance(v, Var)}
        inner = {v for block in tree.blocks_of(each) for v in _read_first(block)}
        found |= (read | (inner - {getattr(each, "counter", None)})) - given
        if isinstance(each, tree.Assign):
            given.add(each.target)
        elif isinstance(each, tree.If):
            given |= _surely_set(each.body) & _surely_set(each.orelse)
    return found


def _surely_set(body: Sequence[Statement]) -> set[Var]:
    return {each.target for each in body if isinstance(each, tree.Assign)}
