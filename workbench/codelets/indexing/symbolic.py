"""Integer expressions in a normal form, so that equal ones are seen to be equal.

An expression is a polynomial in atoms. An atom is a leaf, such as an id or a scalar, or one of
three operations: `//`, `<` (1 if its one argument is negative, else 0) and `if`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias


class Atom(NamedTuple):
    kind: str
    args: tuple[Any, ...]


Monomial: TypeAlias = tuple[Atom, ...]

AXES = range(3)
# A thread's place in the launch and in its block, the block's place, and the two sizes.
GLOBAL_ID, LOCAL_ID, BLOCK_ID, BLOCK_SIZE, BLOCKS = (
    tuple(Atom(kind, (axis,)) for axis in AXES)
    for kind in ("global id", "local id", "block id", "block size", "blocks")
)
IDS = frozenset(GLOBAL_ID + LOCAL_ID + BLOCK_ID)
_OPERATIONS = ("//", "<", "if")


class Poly:
    """`terms` has the coefficient of each product of atoms. `weight` is its size as a tree."""

    __slots__ = ("_hash", "leaves", "terms", "weight")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}
        self._hash, self.weight = hash(frozenset(self.terms.items())), 1
        leaves: set[Atom] = set()
        for monomial in self.terms:
            for atom in monomial:
                if atom.kind in _OPERATIONS:
                    leaves.update(*[each.leaves for each in atom.args])
                    self.weight += sum(each.weight for each in atom.args)
                else:
                    leaves.add(atom)
                    self.weight += 1
        self.leaves = frozenset(leaves)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __add__(self, other: Poly | int) -> Poly:
        terms = dict(self.terms)
        for monomial, factor in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Poly(terms)

    def __sub__(self, other: Poly | int) -> Poly:
        return self + other * -1

    def __mul__(self, other: Poly | int) -> Poly:
        terms: dict[Monomial, int] = {}
        for ours, a in self.terms.items():
            for theirs, b in _terms(other).items():
                monomial = tuple(sorted(ours + theirs, key=hash))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Poly(terms)

    @property
    def number(self) -> int | None:
        return None if self.leaves else self.constant

    @property
    def constant(self) -> int:
        return self.terms.get((), 0)

    @property
    def atom(self) -> Atom | None:
        """The atom that it is, if it is just one."""
        if len(self.terms) != 1:
            return None
        ((monomial, factor),) = self.terms.items()
        return monomial[0] if len(monomial) == factor == 1 else None

    def factor_of(self, atom: Atom) -> Poly:
        found = [(m, m.index(atom), factor) for m, factor in self.terms.items() if atom in m]
        return Poly({m[:at] + m[at + 1 :]: factor for m, at, factor in found})

    def cases(self) -> tuple[Poly, Poly, Poly] | None:
        """If it has one `if`, return that condition, and what it is when that holds and if not."""
        found = {atom for monomial in self.terms for atom in monomial if atom.kind == "if"}
        if len(found) != 1:
            return None
        (atom,) = found
        factor, (condition, first, second) = self.factor_of(atom), atom.args
        rest = self - factor * symbol(atom)
        return condition, rest + factor * first, rest + factor * second

    def folded(self, block: Iterable[Poly]) -> Poly:
        """Return it with the global id for each block's id times its size plus the local id."""
        result = self
        for whole, group, local, size in zip(GLOBAL_ID, BLOCK_ID, LOCAL_ID, block, strict=False):
            if group in result.leaves and local in result.leaves:
                factor = result.factor_of(local)
                if result.factor_of(group) == factor * size:
                    result += factor * (symbol(whole) - symbol(group) * size - symbol(local))
        return result

    def replaced(self, values: Mapping[Atom, Poly], block: Iterable[Poly] = ()) -> Poly:
        """Return it with these values for some of its leaves, and folded if `block` is given."""
        if self.leaves.isdisjoint(values) and (not block or self.leaves.isdisjoint(BLOCK_ID)):
            return self
        terms: dict[Monomial, int] = {}
        for monomial, factor in self.terms.items():
            rest, parts = [], []
            for atom in monomial:
                if atom.kind in _OPERATIONS:
                    part = _MAKERS[atom.kind](*[a.replaced(values, block) for a in atom.args])
                elif (part := values.get(atom, ZERO)) is ZERO and atom not in values:
                    rest.append(atom)
                    continue
                if part.leaves:
                    parts.append(part)
                else:
                    factor *= part.constant
            product = {tuple(rest): factor}
            for part in parts:
                product = (Poly(product) * part).terms
            for key, value in product.items():
                terms[key] = terms.get(key, 0) + value
        return Poly(terms).folded(block)


def _terms(value: Poly | int) -> Mapping[Monomial, int]:
    return value.terms if isinstance(value, Poly) else {(): value}


def number(value: int) -> Poly:
    return Poly({(): value})


def symbol(atom: Atom) -> Poly:
    return Poly({(atom,): 1})


def leaf(kind: str, *args: object) -> Poly:
    return symbol(Atom(kind, args))


ZERO, ONE = number(0), number(1)


def quotient(a: Poly, b: Poly) -> Poly:
    if a.number is not None and b.number is not None:
        return number(a.number // b.number if b.number else 0)
    return a if b == ONE else symbol(Atom("//", (a, b)))


def is_negative(value: Poly) -> Poly:
    if value.number is not None:
        return number(int(value.number < 0))
    # So that `i < min(a, b)` is seen to bound `i`.
    if cases := value.cases():
        return choice(cases[0], is_negative(cases[1]), is_negative(cases[2]))
    return symbol(Atom("<", (value,)))


def choice(condition: Poly, first: Poly, second: Poly) -> Poly:
    if condition.number is not None or first == second:
        return first if condition.constant else second
    if (first, second) == (ONE, ZERO):
        return condition
    return symbol(Atom("if", (condition, first, second)))


def truth(value: Poly) -> Poly:
    """Return a condition, which is made of `<` and `if` alone, for the value not being zero."""
    atom = value.atom
    if atom and atom.kind == "<":
        return value
    if atom and atom.kind == "if":
        return choice(atom.args[0], truth(atom.args[1]), truth(atom.args[2]))
    return choice(is_negative(value), ONE, is_negative(value * -1))


def negation(condition: Poly) -> Poly:
    atom = condition.atom
    if atom is None:
        return ONE - condition
    if atom.kind == "<":
        return is_negative(atom.args[0] * -1 - 1)
    return choice(atom.args[0], negation(atom.args[1]), negation(atom.args[2]))


def conjuncts(condition: Poly) -> tuple[Poly, ...]:
    """Return the simplest conditions that all hold if, and only if, this one does."""
    atom = condition.atom
    if atom and atom.kind == "if" and ZERO in atom.args[1:]:
        test, first, second = atom.args
        if second == ZERO:
            return conjuncts(test) + conjuncts(first)
        return conjuncts(negation(test)) + conjuncts(second)
    return () if condition == ONE else (condition,)


_MAKERS: dict[str, Any] = {"//": quotient, "<": is_negative, "if": choice}
