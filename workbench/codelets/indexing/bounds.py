"""How many values an id may take, by an access's conditions and by the size of its array."""

import math
from typing import NamedTuple

from workbench.codelets.indexing import symbolic as sym
from workbench.codelets.indexing.accesses import Access
from workbench.codelets.indexing.symbolic import Atom, Monomial, Poly


def limit(conditions: tuple[Poly, ...], variable: Atom) -> float:
    """Return the value of an id or a counter from which the conditions fail, or infinity."""
    return min((_limit(each, variable) for each in conditions), default=math.inf)


def _limit(condition: Poly, variable: Atom) -> float:
    atom = condition.atom
    if atom is None or variable not in condition.leaves:
        return 0 if condition == sym.ZERO else math.inf
    if atom.kind == "<":
        return _while_negative(atom.args[0], variable)
    test, first, second = atom.args
    return max(limit((test, first), variable), limit((sym.negation(test), second), variable))


def _while_negative(value: Poly, variable: Atom) -> float:
    term = _term_with(variable, value)
    if term is None or term[1] < 0:
        return math.inf
    atom, factor = term
    # What else it has must be least at 0. With another axis, as in `i * w + j < n`, it bounds both.
    inner = {sym.LOCAL_ID[variable.args[0]]} if variable in sym.GLOBAL_ID else set()
    for other, coefficient in value.terms.items():
        if other in ((), (atom,)):
            continue
        is_inner = other[0] in inner or (other[0].kind == "counter" and variable in sym.IDS)
        if len(other) > 1 or coefficient < 0 or not is_inner:
            return math.inf
    return _until(atom, -(value.constant // factor), variable)


def _until(atom: Atom, bound: int, variable: Atom) -> float:
    """Return the value of the variable at which an atom that grows with it reaches `bound`."""
    if atom == variable:
        return max(bound, 0)
    if atom.kind == "//" and (divisor := atom.args[1].number or 0) > 0:
        return _while_negative(atom.args[0] - bound * divisor, variable)
    return math.inf


def _leaves(monomial: Monomial) -> frozenset[Atom]:
    return Poly({monomial: 1}).leaves


def _term_with(variable: Atom, value: Poly) -> tuple[Atom, int] | None:
    """Return the atom that has the variable, and its coefficient, if there is just one."""
    found = [m for m in value.terms if variable in m or (m and variable in _leaves(m))]
    if len(found) != 1 or len(found[0]) != 1:
        return None
    return found[0][0], value.terms[found[0]]


class Fit(NamedTuple):
    """An id needs `least` values to reach all of an array, and with more than `most` leaves it.

    `least` is the greater if the array ends in the middle of what a thread takes.
    """

    least: float
    most: float
    # Which thread's part of the array it is, from the thread's own: 1 in `x[i + 1]`.
    neighbour: int
    # Whether each value has an element to itself, as it has not in `x[i / 4]`.
    is_own: bool
    # Whether the array's end must be what bounds it, as it need not be in `x[row * w + i]`.
    is_sure: bool


def fit(access: Access, written: Access, sizes: tuple[int, ...], variable: Atom) -> Fit | None:
    """`written` is the access before the call's numbers were put in."""
    triples = zip(access.indices, written.indices, sizes, strict=False)
    fits = [_fit(access, *triple, variable) for triple in triples if variable in triple[0].leaves]
    return min(filter(None, fits), key=lambda each: each.most, default=None)


def _fit(access: Access, index: Poly, written: Poly, size: int, variable: Atom) -> Fit | None:
    if (term := _term_with(variable, index)) is None or not index.leaves.isdisjoint(sym.BLOCKS):
        return None
    (atom, factor), offset = term, index.constant
    stride, span, row = abs(factor), access.width, None
    for other, coefficient in index.terms.items():
        if other in ((), (atom,)):
            continue
        if len(other) > 1:
            return None
        turns = limit(access.conditions, other[0]) if other[0].kind == "counter" else math.inf
        # In `i * w + j`, `i` is the outer one even if `w` is 1.
        ours, theirs = (
            (stride, _depth(atom, written)),
            (abs(coefficient), _depth(other[0], written)),
        )
        if turns < math.inf and not (access.writes and theirs > ours):
            span += max(coefficient, 0) * max(int(turns) - 1, 0)
        elif theirs > ours:
            row = min(row or abs(coefficient), abs(coefficient))
        elif theirs == ours:
            return None
    if access.writes:  # A loop may end early, and threads do not write each other's parts.
        span = min(span, max(stride, access.width))
    if row is not None:
        offset, size = offset % row, row
        if factor > 0 and offset >= stride:
            return None
    begun = whole = offset // stride + 1
    if factor > 0:
        whole = (size - offset - span) // stride + 1
        begun = (size - offset - 1) // stride + 1 if span <= stride else whole
    most = _until(atom, whole, variable)
    least = _until(atom, begun - 1, variable) + (begun > 0)
    is_shifted = any(m and all(a.kind == "name" for a in _leaves(m)) for m in written.terms)
    is_sure = row is not None or factor < 0 or not is_shifted
    found = Fit(least, most, offset // stride, atom == variable, is_sure)
    return found if most < math.inf else None


def _depth(atom: Atom, written: Poly) -> int:
    """Return how many scalars multiply an atom, or an id of its axis, in the source."""
    leaves = _leaves((atom,))
    axes = {each.args[0] for each in leaves & sym.IDS}
    related = leaves - sym.IDS or {each for each in sym.IDS if each.args[0] in axes}
    found = [m for m in written.terms if not _leaves(m).isdisjoint(related)]
    return max((sum(each.kind == "name" for each in m) for m in found), default=0)


def reach(access: Access, counts: dict[Atom, int], sizes: dict[Atom, Poly]) -> list[int | None]:
    """Return where each index ends for the last thread that makes the access, if that is known."""
    last = dict(sizes)
    for variable in frozenset[Atom]().union(
        *(e.leaves for e in access.indices + access.conditions)
    ):
        if variable in counts or variable.kind == "counter":
            count = min(limit(access.conditions, variable), counts.get(variable, math.inf))
            if not count:
                return []
            last[variable] = sym.number(int(count) - 1 if count < math.inf else 0)
    for whole, local in zip(sym.GLOBAL_ID, sym.LOCAL_ID, strict=True):
        if whole in last and local in last and local in counts:
            last[local] = sym.number(
                min(last[local].constant, last[whole].constant % counts[local])
            )
    holds = [condition.replaced(last).number for condition in access.conditions]
    if 0 in holds:
        return []
    ends = []
    for index in access.indices:
        # A condition on data, such as a mask, may be what keeps `x[i + 1]` inside its array.
        at = (index - max(index.constant, 0) if None in holds else index).replaced(last).number
        ends.append(None if at is None else at + access.width)
    return ends
