"""Expressions on rows, slices and other arrays, as loops over their elements.

Such a value is lazy: its elements are computed in the loop that stores or reduces them, so it needs
no memory. NumPy computes them at once, which differs only if the value, or an array that it reads,
is written before its last use. The kernel is then translated again, and keeps that value in an
array of the iteration's own.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.codelets.parallel import tree
from workbench.codelets.parallel.front import prelude
from workbench.codelets.parallel.front.arithmetic import Number, known
from workbench.codelets.parallel.front.arrays import Arrays
from workbench.codelets.parallel.front.variables import Cut, Lazy, NeedsMemory, View, is_tuple

_FOLDS: dict[str, Any] = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
_FOLDS |= {"any": np.logical_or, "all": np.logical_and}
REDUCTIONS = (*_FOLDS, "mean", "var", "std", "argmin", "argmax")


class Rows(Arrays):
    def __init__(self, program: tree.Program) -> None:
        super().__init__(program)
        # The expressions whose values are kept in memory.
        self.kept: set[object] = set()
        # In the order of the source. None is where a loop begins.
        self._writes: list[View | Lazy | None] = []
        self._uses: list[Lazy] = []

    def repeat(self, extents: Sequence[Number], body: Callable[[list[Number]], None]) -> None:
        """Make loops whose iterations are independent."""
        raise NotImplementedError

    def inline(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def axes_of(self, value: Any) -> tuple[Number, ...]:
        return self.shape_of(value) if isinstance(value, View | Lazy) else ()

    def _use(self, value: Lazy) -> None:
        for written in self._writes[value.born :]:
            reads = (*value.aligned, *value.others) if isinstance(written, View) else ()
            if written is value or any(self._may_share(written, read, value) for read in reads):
                raise NeedsMemory(value.source)
        self._uses.append(value)

    @contextlib.contextmanager
    def repeated(self) -> Iterator[None]:
        """What a loop writes also comes before each of its uses, and after each of its values."""
        writes, uses = len(self._writes), len(self._uses)
        self._writes.append(None)
        yield
        self._writes += dict.fromkeys(self._writes[writes:])
        for value in {each for each in self._uses[uses:] if each.born <= writes}:
            self._use(value)

    def _may_share(self, a: Any, b: View, value: View | Lazy) -> bool:
        if a.array is b.array:
            fields = ([step for step in view.path if isinstance(step, str)] for view in (a, b))
            return all(map(operator.eq, *fields))
        if not (a.array.origin and b.array.origin and a.array.dtype == b.array.dtype):
            return False
        self.program.apart.add((a.array, b.array))
        for length in self.shape_of(value):
            self.room_for(length)  # A call that gives them the same data needs these answers.
        twice, ranges = self.ranges.given(tree.GIVEN_TWICE, (0, 1)), self.ranges
        return not (ranges.at_most(twice, ranges.fixed(0)) or ranges.is_asking)

    def _overlaps(self, target: View, value: View | Lazy) -> bool:
        """Say whether storing an element could change what a later one is computed from."""

        def layout(view: View) -> list[object]:
            """Two views with the same one are the same elements, or have none in common."""
            cuts = [[n.expr for n in c] if isinstance(c, Cut) else type(c) for c in view.cuts]
            return [len(view.array.shape), len(view.indices), len(view.path), view.is_flat, cuts]

        reads = [*value.others, *(each for each in value.aligned if layout(each) != layout(target))]
        return any(self._may_share(target, view, value) for view in reads)

    def _operand(self, value: Any) -> Any:
        """Return an array or a number in a form that later assignments leave as it is."""
        if isinstance(value, Lazy):
            self._use(value)
        elif is_tuple(value):
            value = self.array_of(value)
        elif not self.axes_of(value):
            value = self.loaded(value) if isinstance(value, View) else self.scalar(value)
        return self.changed(self.copied, value)

    def _lazy(self, shape: Sequence[Number], element: Any, aligned: Any, others: Any) -> Lazy:
        with self.writing([]):
            dtype = element([self.constant(0)] * len(shape), shape).dtype
        return Lazy(tuple(shape), dtype, element, tuple(aligned), tuple(others), len(self._writes))

    def elementwise(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        """Apply a function of numbers to numbers or arrays, which are broadcast."""
        if not any(map(self.axes_of, args)):
            return function(*map(self.scalar, args))
        args, shape = list(map(self._operand, args)), list[Number]()
        for own in sorted(map(self.axes_of, args), key=len):
            common = map(self._broadcast, own[len(own) - len(shape) :], shape)
            shape = [*own[: len(own) - len(shape)], *common]

        def element(indices: Sequence[Number], extents: Sequence[Number]) -> Any:
            return function(*(self.scalar(self._at(each, indices, extents)) for each in args))

        arrays = list(filter(self.axes_of, args))
        for each in arrays:
            if each.others and len(each.shape) < len(shape):
                raise NeedsMemory(each.source)  # Its reductions would be repeated for each row.
        aligned = [view for each in arrays for view in each.aligned]
        return self._lazy(shape, element, aligned, [v for each in arrays for v in each.others])

    def _broadcast(self, a: Number, b: Number, *, may_grow: bool = True) -> Number:
        """Return the length that NumPy makes of two. Only `b` may be 1, unless `a` may grow."""
        ranges = self.ranges
        values = a.range if a.range == b.range else ranges.of("broadcast", a.range, b.range)
        fits, grows = (ranges.within(each.range, 1, 1) for each in (b, a))
        if self.are_equal(a, b) or fits:
            return replace(a, range=values)
        if grows and may_grow:
            return replace(b, range=values)
        fail = self.failure(ValueError, "The shapes of these arrays do not fit each other.")
        one, body = self.constant(1), list[tree.Statement]([tree.Fail(fail)])
        for pair in [(a, one)] * may_grow + [(b, one), (a, b)]:
            body = [tree.If(self.apply(np.not_equal, pair).expr, body)]
        self.body += body
        length = self.select(self.apply(np.equal, [a, one]), b, a)
        return replace(self.copied(length, "length"), range=values)

    def _at(self, value: Any, indices: Sequence[Number], extents: Sequence[Number]) -> Any:
        """Return the element of a value that has been broadcast to these extents."""
        if not (shape := self.axes_of(value)):
            return value
        if isinstance(value, Lazy):
            return value.element(indices, extents)
        return self.loaded(self.placed(value, self._own(shape, indices, extents)))

    def _own(self, shape: Sequence[Number], *loops: Sequence[Number]) -> list[Number]:
        """Return the indices into an array of this shape, whose axes of length 1 are repeated."""
        found = []
        for length, at, extent in zip(shape, *(each[-len(shape) :] for each in loops), strict=True):
            is_one = self.apply(np.equal, [length, self.constant(1)])
            own = self.select(is_one, zero := self.constant(0), at)
            proved = zero if self.ranges.within(length.range, 1, 1) else own
            found.append(replace(at if self.are_equal(length, extent) else proved, range=own.range))
        return found

    def item(self, container: Any, index: Any) -> Any:
        if not isinstance(container, Lazy):
            return super().item(container, index)
        self._use(container)
        places = self.places(container.shape, index, "")
        if len(places) < len(container.shape) or not all(isinstance(n, Number) for n in places):
            raise NeedsMemory(container.source)  # A part of it could be written.
        return container.element(list(map(self.saved, places)), container.shape)

    def in_memory(self, value: View | Lazy) -> View:
        if not self.parallel:
            self.refuse(
                "This needs a temporary array, which only an iteration of a parallel loop can have."
                " Store it in a second array."
            )
        self.store(view := self.local(self.shape_of(value), value.dtype), value)
        return view

    def store(self, view: View, value: Any) -> None:
        if not (shape := self.shape_of(view)):
            super().store(view, value)
            self._writes.append(view)
        elif is_tuple(value) and not shape[1:] and value[1:]:
            self.expect_length(shape[0], self.constant(len(value)))
            view, value = self.changed(self.copied, (view, value))
            for at, item in enumerate(value):
                self.store(self.placed(view, [self.constant(at)]), item)
        else:
            view, value = self.changed(self.copied, view), self._operand(value)
            shape, theirs = self.shape_of(view), self.axes_of(value)
            self._fit(view, theirs)
            if theirs and self._overlaps(view, value):
                value = self.in_memory(value)
            self.repeat(
                shape, lambda at: self.store(self.placed(view, at), self._at(value, at, shape))
            )

    def _fit(self, target: View | Lazy, theirs: Sequence[Number]) -> None:
        if len(theirs) > len(shape := self.shape_of(target)):
            wish = self.wish_for_array(target)
            self.refuse("The value has more axes than what it is stored in.", wish)
        for ours, length in zip(shape[::-1], theirs[::-1], strict=False):
            self._broadcast(ours, length, may_grow=False)

    def updated(self, old: View | Lazy, new: Any) -> Any:
        """Carry out `old += ...` or its like. A lazy value is replaced by the one returned."""
        if self.shape_of(old) and not np.can_cast(new.dtype, old.dtype, "same_kind"):
            wish = self.wish_for_array(old)
            reason = f"NumPy cannot update an array of {old.dtype} with {new.dtype}."
            self.refuse(reason, wish and (wish[0], new.dtype))
        if isinstance(old, View):
            return self.store(old, new)
        self._fit(old, new.shape)
        self._writes.append(old)
        return replace(self.converted(new, old.dtype), source=old.source)

    def converted(self, value: Any, dtype: tree.DType) -> Any:
        return self.elementwise(lambda number: self.cast(number, dtype), [value])

    def reduced(self, name: str, value: Any, axis: Any = None) -> Any:
        """Return NumPy's reduction of this name."""
        shape = self.axes_of(value := self.array_of(value) if is_tuple(value) else value)
        if not shape:
            self.refuse(f"`{name}` needs an array.", self.wish_for_array(value))
        if axis is not None and (known(axis) not in range(-len(shape), len(shape))):
            self.refuse("`axis` must be a constant that the array has.", self.wish_for_array(value))
        if axis is not None and shape[1:]:
            return self._along(name, self._operand(value), known(axis) % len(shape))
        dtype = value.dtype
        if name.endswith(("min", "max")):
            if dtype.kind == "c" or (name.startswith("arg") and shape[1:]):
                self.refuse(f"`{name}` of this array has no translation. Write a loop.")
            if not self.ranges.at_most(self.one, (size := self.size_of(value)).range):
                is_empty = self.apply(np.equal, [size, self.constant(0)])
                self.fail_if(is_empty, ValueError, f"An empty array has no {name}.")
            start = self.number(tree.identity(name[-3:], dtype))
            if name.startswith("arg"):
                wins = np.less if name == "argmin" else np.greater
                return self.inline(prelude.position, [value, start, wins], {})
            if dtype.kind == "f":
                pick = min if name == "min" else max
                return self.inline(prelude.extreme, [value, start, pick], {})
        elif name in _FOLDS:
            start = self.constant(getattr(np.zeros(0, dtype), name)())
        else:
            return self.inline(getattr(prelude, name), [value], {})
        return self.inline(prelude.fold, [value, start, _FOLDS[name]], {})

    def _along(self, name: str, value: View | Lazy, axis: int) -> Lazy:
        shape = self.shape_of(value)
        rest = [*shape[:axis], *shape[axis + 1 :]]

        def element(*loops: Sequence[Number]) -> Any:
            own = [self.saved(each) for each in self._own(rest, *loops)]

            def along(at: Sequence[Number], _: object) -> Any:
                return self._at(value, [*own[:axis], at[-1], *own[axis:]], shape)

            return self.reduced(name, self._lazy([shape[axis]], along, (), ()))

        return self._lazy(rest, element, (), [*value.aligned, *value.others])

    def dot(self, a: Any, b: Any) -> Any:
        a, b = (self.array_of(each) if is_tuple(each) else each for each in (a, b))
        ours, theirs = self.axes_of(a), self.axes_of(b)
        if not ours or len(theirs) != 1:
            wish = self.wish_for_array(b if ours else a)
            self.refuse("A product has a translation only of an array and a vector.", wish)
        self.expect_length(ours[-1], theirs[0])
        products = self.elementwise(lambda *pair: self.apply(np.multiply, pair), [a, b])
        return self.converted(self.reduced("sum", products, self.constant(-1)), products.dtype)
