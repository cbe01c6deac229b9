"""What values a kernel's integers can have, as a function of its shapes and scalars.

While a kernel is translated it asks questions, such as whether an index stays below a length. A
call answers them by interval arithmetic, and gets the code that was translated with those answers.
So a check that a loop's range makes needless costs nothing, not even once per launch.
"""

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

Interval: TypeAlias = tuple[int, int]
Range: TypeAlias = int
"""The number of a node in `Ranges`."""
Question: TypeAlias = tuple[Range, Range]

EMPTY = (1, 0)
_HUGE = 2**200
_PRECISION = 16


def _corners(function: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    def apply(a: Interval, b: Interval) -> Interval:
        values = [function(x, y) for x in a for y in b]
        return min(values), max(values)

    return apply


def _quotient(a: Interval, b: Interval) -> Interval:
    most = max(-a[0], a[1])
    return (-most, most) if b[0] <= 0 <= b[1] else _corners(int.__floordiv__)(a, b)


def _remainder(a: Interval, b: Interval) -> Interval:
    high = max(b[1] - 1, 0)
    return min(b[0] + 1, 0), min(high, a[1]) if a[0] >= 0 else high


def _both_bits(a: Interval, b: Interval) -> Interval:
    highs = [high for low, high in (a, b) if low >= 0]
    return (0, min(highs)) if highs else (-_HUGE, _HUGE)


def _either_bits(a: Interval, b: Interval) -> Interval:
    return (0, 2 ** max(a[1], b[1]).bit_length() - 1) if min(a[0], b[0]) >= 0 else (-_HUGE, _HUGE)


def _shifted(function: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    return lambda a, b: _corners(function)(a, b) if b[0] >= 0 and b[1] < 64 else (-_HUGE, _HUGE)


def _without(a: Interval, b: Interval) -> Interval:
    return a[0] + (b == (a[0], a[0])), a[1] - (b == (a[1], a[1]))


def _from_start(a: Interval, n: Interval) -> Interval:
    if a[0] >= 0:
        return a
    return (a[0] + n[0], a[1] + n[1]) if a[1] < 0 else (min(a[0] + n[0], 0), max(a[1], n[1]))


def _broadcast(a: Interval, b: Interval) -> Interval:
    if a == (1, 1) or not a[0] <= 1 <= a[1]:
        return b if a == (1, 1) else a
    return min(a[0], b[0]), max(a[1], b[1])


_EXACT: dict[str, Callable[..., Interval]] = {
    "+": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "-": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "*": _corners(int.__mul__),
    "//": _quotient,
    "min": _corners(min),
    "max": _corners(max),
    # An index into an axis of the length `b`, and the length that NumPy makes of two.
    "from start": _from_start,
    "broadcast": _broadcast,
    # Into a type whose limits are `b`.
    "fit": lambda a, b: a if b[0] <= a[0] and a[1] <= b[1] else b,
}
_RULES: dict[str, Callable[..., Interval]] = _EXACT | {
    "%": _remainder,
    "&": _both_bits,
    "|": _either_bits,
    "^": _either_bits,
    "<<": _shifted(int.__lshift__),
    ">>": _shifted(int.__rshift__),
    "abs": lambda a: (max(a[0], -a[1], 0), max(-a[0], a[1])),
    "same": lambda a, _: a,
    "if at least": lambda a, b, least: a if b[0] >= least[1] else (-_HUGE, _HUGE),
    "from to": lambda a, b: (a[0], b[1]),
}
# What is left of `a` where a comparison with `b` holds.
_NARROWING: dict[str, Callable[..., Interval]] = {
    "<": lambda a, b: (a[0], min(a[1], b[1] - 1)),
    "<=": lambda a, b: (a[0], min(a[1], b[1])),
    ">": lambda a, b: (max(a[0], b[0] + 1), a[1]),
    ">=": lambda a, b: (max(a[0], b[0]), a[1]),
    "==": lambda a, b: (max(a[0], b[0]), min(a[1], b[1])),
    "!=": _without,
}
_RULES |= _NARROWING


def _apply(op: str, args: Sequence[Interval]) -> Interval:
    if op == "either":
        lows, highs = zip(*[each for each in args if each != EMPTY] or [EMPTY], strict=True)
        return min(lows), max(highs)
    low, high = EMPTY if EMPTY in args else _RULES[op](*args)
    return (low, high) if low <= high else EMPTY


def _holds(a: Interval, b: Interval) -> bool:
    return a[1] <= b[0] or EMPTY in (a, b)


class Ranges:
    def __init__(self) -> None:
        self._numbers: dict[tuple[Any, ...], Range] = {}
        self._nodes: list[tuple[Any, ...]] = []
        # For each node: its interval in any call, and what a call gives that it depends on.
        self.widest: list[Interval] = []
        self.inputs: list[frozenset[Hashable]] = []
        self.given_keys: list[Hashable] = []
        # All that have been asked, and those that hold for the calls being translated for.
        self.questions: dict[Question, None] = {}
        self.holds: Callable[[Question], bool] = lambda _: False
        self.is_asking = True

    def answered(self, holds: Callable[[Question], bool]) -> "Ranges":
        """Return a copy, which goes on from the same nodes with these answers."""
        made = Ranges()
        vars(made).update({name: copy.copy(value) for name, value in vars(self).items()})
        made.holds, made.is_asking = holds, False
        return made

    def _add(self, node: tuple[Any, ...], widest: Interval, inputs: frozenset[Hashable]) -> Range:
        if node not in self._numbers:
            self._numbers[node] = len(self._nodes)
            self._nodes.append(node)
            self.widest.append(widest)
            self.inputs.append(inputs)
        return self._numbers[node]

    def fixed(self, low: int, high: int | None = None) -> Range:
        interval = (low, low if high is None else high)
        return self._add(("fixed", interval), interval, frozenset())

    def given(self, key: Hashable, widest: Interval) -> Range:
        self.given_keys += [key] * (key not in self.given_keys)
        return self._add(("given", key), widest, frozenset([key]))

    def of(self, op: str, *args: Range) -> Range:
        if op == "either" and len(args := tuple(dict.fromkeys(args))) == 1:
            return args[0]
        if op == "fit" and _apply(op, [self.widest[each] for each in args]) == self.widest[args[0]]:
            return args[0]
        widest = _apply(op, [self.widest[each] for each in args])
        inputs = frozenset[Hashable]().union(*(self.inputs[each] for each in args))
        return self._add((op, *args), widest, inputs) if inputs else self.fixed(*widest)

    def distinct(self, values: Range, serial: int) -> Range:
        """Return a node for the same values that nothing else has, so that it can be replaced."""
        node = ("same", values, self.fixed(serial))
        return self._add(node, self.widest[values], self.inputs[values] | {None})

    def replaced(self, number: Range, changes: dict[Range, Range]) -> Range:
        """Return what a node becomes with the changes, to which it adds those that follow."""
        if number not in changes and None in self.inputs[number]:
            op, *args = self._nodes[number]
            changes[number] = self.of(op, *(self.replaced(each, changes) for each in args))
        return changes.get(number, number)

    def value(self, number: Range, most: int) -> int | None:
        """Return the one value of a node, if that is from 1 to `most`."""
        found = [n for n in range(1, most + 1) if self.within(number, n, n)]
        return found[0] if len(found) == 1 else None

    def product(self, factors: Sequence[Range]) -> Range:
        result = self.fixed(1)
        for factor in factors:
            result = self.of("*", result, self.of("max", factor, self.fixed(0)))
        return result

    def is_exact(self, number: Range) -> bool:
        """Say whether it is one number in each call that comes to where it is used."""
        op, *args = self._nodes[number := self._unnarrowed(number)]
        if op in ("given", "fixed"):
            return op == "given" or len(set(args[0])) == 1
        return op in _EXACT and all(map(self.is_exact, args[:1] if op == "fit" else args))

    def _unnarrowed(self, number: Range) -> Range:
        op, *args = self._nodes[number]
        if op == "either" and len(found := set(map(self._unnarrowed, args))) == 1:
            return found.pop()
        return self._unnarrowed(args[0]) if op in _NARROWING else number

    def at_most(self, a: Range, b: Range) -> bool:
        """Say whether no value of `a` is above any of `b`."""
        if _holds(self.widest[a], self.widest[b]):
            return True
        if not (self.inputs[a] or self.inputs[b]):
            return False
        self.questions[a, b] = None
        return self.holds((a, b))

    def within(self, a: Range, low: int, high: int) -> bool:
        # Both are always asked, so that the questions do not depend on the answers.
        return self.at_most(self.fixed(low), a) & self.at_most(a, self.fixed(high))

    def evaluate(self, given: Mapping[Any, Interval]) -> list[Interval]:
        """Return each node's interval."""
        found: list[Interval] = []
        for op, *args in self._nodes:
            if op in ("fixed", "given"):
                widest = self.widest[len(found)]
                found.append(given.get(args[0], widest) if op == "given" else widest)
            else:
                found.append(_apply(op, [found[each] for each in args]))
        return found

    def between(self, key: Hashable, results: Iterable[Range]) -> list[Range]:
        """Return the nodes by which something that is given reaches these, in their order."""
        found, left = set[Range](), list(results)
        while left:
            if (number := left.pop()) not in found and key in self.inputs[number]:
                found.add(number)
                op, *args = self._nodes[number]
                left += () if op == "given" else args
        return sorted(found)

    def renew(self, found: list[Interval], nodes: Sequence[Range], given: Interval) -> None:
        """Evaluate again what `between` has returned."""
        for number in nodes:
            op, *args = self._nodes[number]
            found[number] = given if op == "given" else _apply(op, [found[each] for each in args])

    @staticmethod
    def answer(question: Question, intervals: Sequence[Interval]) -> bool:
        return _holds(intervals[question[0]], intervals[question[1]])


def widen(interval: Interval, limits: Interval, suits: Callable[[Interval], bool]) -> Interval:
    """Return an interval around this one, within the limits, that is about the widest to suit."""
    if suits(limits):
        return limits
    for side in (1, 0):
        start, sign = interval[side], 1 if side else -1
        good, bad = 0, abs(limits[side] - start) + 1
        while bad - good > 1 + good // _PRECISION:
            # The geometric mean finds a distance's magnitude in a few steps.
            trial = max(math.isqrt((good + 1) * bad), good + 1)
            end = start + sign * trial
            wider = (interval[0], end) if side else (end, interval[1])
            good, bad, interval = (trial, bad, wider) if suits(wider) else (good, trial, interval)
    return interval
