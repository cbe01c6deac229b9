"""Indexing arrays and tuples as NumPy and Python do: from either end, and never beyond."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.codelets.parallel import tree
from workbench.codelets.parallel.front.arithmetic import (
    Complex,
    Number,
    common_type,
    is_integer,
    known,
)
from workbench.codelets.parallel.front.variables import Variables, View, is_tuple
from workbench.codelets.parallel.tree import BOOL, Array, Const, DType, Element, Op

_LARGEST_TABLE, _LARGEST_LOCAL = 2**15, 2**13
_LONGEST_SETTLED = 32
_FAR = 2**31 - 2


class Arrays(Variables):
    def __init__(self, program: tree.Program) -> None:
        super().__init__(program)
        self.shapes: dict[Array, tuple[Number, ...]] = {}
        self.last_measured: Array | None = None
        self._tables: dict[object, View] = {}
        self._weak_tables: set[Array] = set()

    def repeat(self, extents: Sequence[Number], body: Callable[[list[Number]], None]) -> None:
        """Make loops whose iterations are independent."""
        raise NotImplementedError

    def new_array(self, name: str, dtype: DType, shape: Sequence[Number], **more: Any) -> View:
        array = Array(name, dtype, tuple(length.expr for length in shape), **more)
        array.size = self.ranges.product([length.range for length in shape])
        self.shapes[array] = tuple(shape)
        self._check_fields(dtype)
        return View(array, dtype)

    def _check_fields(self, dtype: DType) -> None:
        if dtype.names is None:
            self.supported(dtype)
        for name in dtype.names or ():
            self._check_fields(dtype[name].base)

    def table(self, name: str, values: Any, *, weak: bool = False) -> View:
        if values.nbytes > _LARGEST_TABLE or values.dtype.names or not values.size:
            self.refuse(f"{name!r} is no small table of numbers. Pass it as a wb.R argument.")
        if (key := (values.dtype, values.shape, values.tobytes(), weak)) not in self._tables:
            shape = list(map(self.constant, values.shape))
            self._tables[key] = view = self.new_array(name, values.dtype, shape, values=values)
            self._weak_tables |= {view.array} if weak else set()
        return self._tables[key]

    def local(self, shape: Any, dtype: DType) -> View:
        lengths = shape if is_tuple(shape) else (shape,)
        if not self.parallel:
            self.refuse("A new array can be made only within a parallel loop. Pass it instead.")
        sizes = list(map(self._settled, lengths))
        if not 0 < math.prod(max(known(n), 0) for n in sizes) * dtype.itemsize <= _LARGEST_LOCAL:
            self.refuse(f"An iteration's own array must have 1 to {_LARGEST_LOCAL:,} bytes.")
        return self.new_array("", dtype, sizes)

    def _settled(self, given: Any) -> Number:
        """Return a length as a constant. Calls with another get other code."""
        if not is_integer(given := self.scalar(given)):
            self.refuse("An array's lengths must be integers.", self.integer_wish(given))
        if known(length := self.as_int(given)) is not None:
            return length
        value = self.ranges.value(length.range, _LONGEST_SETTLED)
        if not self.ranges.is_exact(length.range) or not (value or self.ranges.is_asking):
            self.refuse(
                "An iteration's own array needs lengths that are constants, or else at most "
                f"{_LONGEST_SETTLED} and the same in all iterations."
            )
        return replace(length, expr=self.constant(value or 1).expr)

    def array_of(self, items: Any, dtype: DType | None = None, *, is_tuple: bool = False) -> View:
        """Return nested tuples as an array. One that stands for a tuple is never written."""
        shape, numbers = self._flattened(items)
        common, weak = common_type(numbers)
        dtype, weak = dtype or common, weak and is_tuple
        values = [known(number) for number in numbers]
        if None not in values and (is_tuple or not self.parallel):
            return self.table("table", np.array(values).astype(dtype).reshape(shape), weak=weak)
        view = self.local(tuple(map(self.constant, shape)), dtype)
        self._weak_tables |= {view.array} if weak else set()
        for index, number in zip(np.ndindex(shape), numbers, strict=True):
            self.store(self.indexed(view, tuple(map(self.constant, index))), number)
        return view

    def _flattened(self, items: Any) -> tuple[tuple[int, ...], list[Any]]:
        if isinstance(items, Number | Complex):
            return (), [items]
        found = [self._flattened(item) for item in items] if is_tuple(items) else []
        if len({shape for shape, _ in found}) != 1:
            self.refuse("This must be numbers, or tuples of numbers that have one length.")
        return (len(found), *found[0][0]), [number for _, each in found for number in each]

    def size_of(self, view: View) -> Number:
        lengths = self.shape_of(replace(view, is_flat=False)) or (self.constant(1),)
        size: Number = functools.reduce(
            lambda *ab: self.apply(np.multiply, ab, operator.mul), lengths
        )
        return size

    def shape_of(self, view: View) -> tuple[Number, ...]:
        if view.is_flat:
            return (self.size_of(view),)
        own = self.shapes[view.array][len(view.indices) :]
        return *(self.number(n.expr, True, n.range) for n in own), *map(self.constant, view.inner)

    def item(self, container: Any, index: Any) -> Any:
        if isinstance(container, View):
            return self.loaded(self.indexed(container, index), is_whole=Ellipsis in _each(index))
        if not is_tuple(container):
            self.refuse("Only arrays and tuples can be indexed.", self.wish_for_array(container))
        if isinstance(index, slice):
            ends = [part and known(part) for part in (index.start, index.stop, index.step)]
            if ends.count(None) != [index.start, index.stop, index.step].count(None):
                self.refuse("A slice of a tuple needs constant limits.")
            return container[slice(*ends)]
        if not is_integer(index) or known(index) is None:
            return self.item(self.array_of(container, is_tuple=True), index)
        if not -len(container) <= (at := int(known(index))) < len(container):
            wish = self.wish_for_axes(container, at + 1 if at >= 0 else -at)
            self.refuse(f"The index {at} is outside a tuple of length {len(container)}.", wish)
        return container[at]

    def wish_for_array(self, value: Any) -> tuple[str, Any] | None:
        """Return the array that this would be a row of, if it had another axis."""
        expr: Any = getattr(value, "expr", None)
        sources = {s.target: s.value for s in self.history() if type(s) is tree.Assign}
        if isinstance(expr := sources.get(expr, expr), Element) and expr.array.origin:
            return expr.array.origin[0], len(expr.array.shape) + 1
        return None

    def wish_for_axes(self, shape: Any, count: int) -> tuple[str, Any] | None:
        """Return the axes that an array would need, if this tuple is from the last `shape`."""
        if (array := self.last_measured) and array.origin:
            return array.origin[0], max(len(array.shape) + count - len(shape), 0)
        return None

    def indexed(self, view: View, index: Any) -> View:
        if isinstance(index, str):
            return self.field(view, index)
        indices = list(_each(index))
        while indices and (indices[-1] is Ellipsis or indices[-1] == slice(None)):
            indices.pop()
        name, origin = view.array.name, view.array.origin
        if any(each is Ellipsis or isinstance(each, slice) for each in indices):
            self.refuse("A slice of an array has no translation. Write a loop over its indices.")
        if len(indices) > len(shape := self.shape_of(view)):
            wish = origin and (origin[0], len(view.indices) + len(indices))
            self.refuse(f"{name!r} has too few axes for {len(indices)} indices.", wish)
        for each, length in zip(indices, shape, strict=False):
            if not is_integer(each) or each.dtype == BOOL:
                wish = self.integer_wish(each) if isinstance(each, Number) else None
                self.refuse(f"An index into {name!r} must be an integer.", wish)
            axis = len(view.indices) + sum(isinstance(step, Number) for step in view.path)
            at = self._position(self.as_int(each), length, name, axis)
            if view.is_flat:
                view = self._unravelled(replace(view, is_flat=False), at)
            elif len(view.indices) < len(view.array.shape):
                view = replace(view, indices=(*view.indices, at))
            else:
                view = replace(view, path=(*view.path, at), inner=view.inner[1:])
        return view

    def _unravelled(self, view: View, at: Number) -> View:
        of, zero, indices = self.ranges.of, self.ranges.fixed(0), list[Number]()
        for axis, length in reversed(list(enumerate(self.shape_of(view)))):
            at, length = self.unified([self.saved(at, "index"), length])
            index = Op("%", (at.expr, length.expr), at.expr.dtype) if axis else at.expr
            indices.insert(
                0, Number(index, True, of("from to", zero, of("-", length.range, self.one)))
            )
            at = replace(at, expr=Op("/", (at.expr, length.expr), at.expr.dtype))
        return replace(view, indices=(*view.indices, *indices))

    def field(self, view: View, name: str) -> View:
        if name not in (view.dtype.names or ()) or view.inner:
            origin = view.array.origin
            self.refuse(f"{view.array.name!r} has no field {name!r}.", origin and (origin[0], name))
        dtype = view.dtype[name]
        return replace(view, dtype=dtype.base, path=(*view.path, name), inner=dtype.shape)

    def _position(self, index: Number, length: Number, name: str, axis: int) -> Number:
        ranges, zero = self.ranges, self.ranges.fixed(0)
        from_start, below = ranges.at_most(zero, index.range), self.below(index, length)
        tests = [
            (ranges.at_most(*below), ">="),
            (ranges.at_most(ranges.of("-", zero, length.range), index.range) | from_start, "<"),
        ]
        is_positive = zero, index.range
        is_trusted = self.program.checks == "none" or (
            self.program.checks == "data" and ranges.within(index.range, -_FAR, _FAR)
        )
        if not (is_trusted or all(holds for holds, _ in tests)):
            index, length = self.unified([self.saved(index, "index"), length])
            a, n = index.expr, length.expr
            limits = {">=": n, "<": Op("-", (n,), n.dtype)}
            test, *more = [Op(op, (a, limits[op]), BOOL) for holds, op in tests if not holds]
            test = Op("select", (test, Const(True, BOOL), more[0]), BOOL) if more else test
            what = f"axis {axis} of {name!r}" if name else "a tuple or a small array"
            number = self.failure(IndexError, f"An index is outside {what}.", (name, axis))
            self.body.append(tree.If(test, [tree.Fail(number, (a, n))]))
        if from_start:
            return index
        if known(index) is not None:
            result: Number = self.apply(np.add, [length, index], operator.add)
            return result
        index, length = self.unified([index, length])
        wrapped = Op("wrap", (index.expr, length.expr), index.expr.dtype)
        self.simplify_inside(wrapped, index.expr, is_positive)
        return self.number(wrapped, True)

    def _element(self, view: View, part: str = "") -> Element:
        path = [step if isinstance(step, str) else step.expr for step in view.path]
        dtype = np.finfo(view.dtype).dtype if part else view.dtype
        indices = tuple(index.expr for index in view.indices)
        return Element(view.array, indices, (*path, part) if part else tuple(path), dtype)

    def loaded(self, view: View, *, is_whole: bool = False) -> Any:
        """Return the number that a view is, or else the view."""
        if is_whole or self.shape_of(view) or view.dtype.names:
            return view
        values, weak = view.array.values, view.array in self._weak_tables
        if values is not None and None not in (at := tuple(map(known, view.indices))):
            with contextlib.suppress(IndexError):  # Its check has failed before.
                return self.constant(values[at].item() if weak else values[at])
        if view.dtype.kind == "c":
            return Complex(*(Number(self._element(view, p), weak) for p in ("real", "imag")))
        number = self.number(self._element(view), weak)
        if values is not None and view.dtype.kind in "iu":
            return replace(number, range=self.ranges.fixed(int(values.min()), int(values.max())))
        return number

    def store(self, view: View, value: Any) -> None:
        array = view.array
        if array.values is not None or (array.origin and not array.is_written):
            self.refuse(f"It writes to {array.name!r}, which it may only read.")
        if shape := self.shape_of(view):
            self._fill(view, shape, value)
        elif names := view.dtype.names:
            if isinstance(value, View) and not self.shape_of(value):
                value = tuple(self.item(value, name) for name in value.dtype.names or ())
            items = value if is_tuple(value) else (value,) * len(names)
            if len(items) != len(names):
                self.refuse(f"An element of {array.name!r} takes {len(names)} values.")
            for name, item in zip(names, self.changed(self.copied, items), strict=True):
                self.store(self.field(view, name), item)
        elif isinstance(value, Complex) and view.dtype.kind in "iuf":
            wish = array.origin and (array.origin[0], np.dtype(complex))
            self.refuse(
                f"{array.name!r} cannot hold a complex number. Take `.real` or `abs`.", wish
            )
        elif isinstance(number := self.cast(self.scalar(value), view.dtype), Complex):
            imag = number.imag
            if any("real" in getattr(part, "path", ()) for part in tree.parts(imag.expr)):
                imag = self.copied(imag)
            self.body.append(tree.Store(self._element(view, "real"), number.real.expr, self.place))
            self.body.append(tree.Store(self._element(view, "imag"), imag.expr, self.place))
        else:
            self.body.append(tree.Store(self._element(view), number.expr, self.place))

    def _fill(self, view: View, shape: Sequence[Number], value: Any) -> None:
        if is_tuple(value) and not shape[1:]:
            self.expect_length(shape[0], self.constant(len(value)))
            view, value = self.changed(self.copied, (view, value))
            for at, item in enumerate(value):
                self.store(self.indexed(view, self.constant(at)), item)
            return
        value = self.array_of(value, is_tuple=True) if is_tuple(value) else value
        theirs = self.shape_of(value) if isinstance(value, View) else ()
        if len(theirs) > len(shape):
            self.refuse(f"The value has more axes than this part of {view.array.name!r}.")
        for ours, length in zip(shape[::-1], theirs[::-1], strict=False):
            self.expect_length(ours, length)
        view, value = self.changed(self.copied, (view, value))

        def body(indices: list[Number]) -> None:
            given = tuple(indices[len(shape) - len(theirs) :])
            self.store(
                self.indexed(view, tuple(indices)), self.item(value, given) if theirs else value
            )

        self.repeat(shape, body)

    def expect_length(self, length: Number, wanted: Number) -> None:
        a, b = length.range, wanted.range
        if not (self.ranges.at_most(a, b) & self.ranges.at_most(b, a)):
            differs = self.apply(np.not_equal, [length, wanted])
            self.fail_if(differs, ValueError, "The two sides of an assignment differ in length.")

    def scalar(self, value: Any) -> Any:
        if isinstance(value, View):
            origin, value = value.array.origin, self.loaded(value)
            if isinstance(value, View):
                self.refuse(
                    "An operation on a whole array has no translation. Write a loop over its "
                    "elements.",
                    origin and (origin[0], len(value.indices)),
                )
        if not isinstance(value, Number | Complex):
            what = "a tuple" if is_tuple(value) else repr(value)
            self.refuse(f"A number is needed here, not {what}.")
        return value


def _each(index: Any) -> Iterator[Any]:
    return iter(index if is_tuple(index) else (index,))
