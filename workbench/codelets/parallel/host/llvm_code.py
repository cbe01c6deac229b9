"""A program as machine code for the CPU, whose parallel loops the idle workers share.

It is written as LLVM's instructions, within an intrinsic of numba's. Python for numba would take
several times as long to compile, and could not say that a loop's iterations are independent.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from workbench.codelets.compiled import sharing
from workbench.codelets.parallel import tree
from workbench.codelets.parallel.front.conflicts import as_update, only_updated
from workbench.codelets.parallel.host.llvm_values import I8, I64, Values, type_of
from workbench.codelets.parallel.tree import INT64, Array, Const, Element, Op, Program, Var
from workbench.execution.loops.exceptions import OutOfBounds

_PARTS_PER_WORKER = 8
# A part runs at least about this many statements.
_SHORTEST_PART = 2048
# The most bytes for the parts' copies of arrays. No two parts have a line of the cache in common.
_ROOM, _LINE = 2**28, 64
# Beyond one for each worker, a part must have this many iterations for each element that it copies.
_USES_OF_A_COPY = 16
_NO_NAN = ("nnan", "nsz")
_NOT_VECTORISED = ["llvm.loop.vectorize.width", ir.IntType(32)(1)]
_ATOMICS = {"+": "add", "&": "and", "|": "or", "^": "xor"}


class Failed(OutOfBounds):
    """Its first argument has a `Failure` for each number."""

    def plain(self) -> Any:
        failures, number, index, length = self.args
        kind, message, place, site = failures[number - 1]
        if site:
            index += length * (index < 0)
            return OutOfBounds([(*site, *place)], 0, index, length).plain()
        vars(error := kind(message))["place"] = place
        return error


class _Distinct(ir.MDValue):  # type: ignore[misc]
    """llvmlite has no metadata with an identity, nor any that refers to itself."""

    def __init__(self, module: Any, *operands: Any) -> None:
        super().__init__(module, operands, name=str(len(module.metadata)))

    def descr(self, buffer: list[str]) -> None:
        names = [each.get_reference() for each in (self, *self.operands)] if self.operands else []
        buffer.append(f"distinct !{{{', '.join(names)}}}\n")

    __eq__, __hash__ = object.__eq__, object.__hash__


class Code(Values):
    def __init__(
        self, context: Any, builder: Any, program: Program, functions: dict[object, Any]
    ) -> None:
        super().__init__(builder, functions)
        self.context, self.program = context, program
        # Where `break` and `continue` go, and where each open block ends.
        self._loops: list[dict[str, Any]] = []
        self._ends: dict[tree.Block | None, Any] = {}
        # The arrays that the present part only updates, each with whether no other part can see it.
        self._is_own: dict[Array, Any] = {}
        self._is_alone: Any = cgutils.false_bit
        # The variables that the present loop only updates, each from its operation's identity.
        self._unordered: dict[Var, str] = {}
        self._per_row: dict[tree.Store, Var] = {}
        self._failing: Any = None

    def for_function(self, builder: Any) -> Code:
        made = Code(self.context, builder, self.program, self.functions)
        made.flags = self.flags
        return made

    def is_independent(self, array: Array) -> bool:
        return super().is_independent(array) and array not in self._is_own

    def run(self, body: list[tree.Statement]) -> None:
        builder = self.builder
        for statement in body:
            match statement:
                case tree.Assign():
                    self._assign(statement.target, statement.value)
                case tree.Store() if statement in self._per_row:
                    own = self._per_row[statement]
                    self._assign(own, tree.combined(statement.op, own, statement.value))
                case tree.Store():
                    self.write(statement, self.value(statement.value))
                case tree.If():
                    fails = statement.is_rare or any(type(s) is tree.Fail for s in statement.body)
                    test = self.value(statement.test)
                    with builder.if_else(test, likely=False if fails else None) as branches:
                        for branch, block in zip(branches, tree.blocks_of(statement), strict=True):
                            with branch:
                                self.run(block)
                case tree.For():
                    self._for(statement)
                case tree.Loop():
                    with self.looping(lambda: cgutils.true_bit):
                        self.run(statement.body)
                case tree.Block():
                    end = self._ends[statement] = builder.append_basic_block("end")
                    self.run(statement.body)
                    builder.branch(end)
                    builder.position_at_end(end)
                case tree.Jump():
                    self.leave(self._ends.get(statement.block) or self._loops[-1][statement.word])
                case tree.Fail():
                    self._fail(statement)
                case tree.Parallel():
                    self.parallel(statement)

    def _assign(self, target: Var, value: tree.Expr) -> None:
        """A sum or a maximum is vectorised only if LLVM knows that its order is free."""
        op = self._unordered.get(target) if target.dtype.kind == "f" else None
        if op not in ("+", "*", "min", "max") or not isinstance(value, Op):
            self.set(target, self.value(value))
        elif op in ("+", "*"):
            outer, self.flags = self.flags, self.flags or ("contract",)
            args = list(map(self.value, value.args))
            self.set(target, self.apply(value, args, ("reassoc", "nsz", *self.flags)))
            self.flags = outer
        else:
            builder, other = self.builder, self.value((as_update(target, value) or ("", value))[1])
            unchanged = self.value(tree.identity(op, target.dtype))
            other = builder.select(builder.fcmp_ordered("ord", other, other), other, unchanged)
            old = self.value(target)
            wins = builder.fcmp_ordered("<" if op == "min" else ">", other, old, flags=_NO_NAN)
            self.set(target, builder.select(wins, other, old, flags=_NO_NAN))

    def _start(self, variable: Var, op: str) -> None:
        self.set(variable, self.value(tree.identity(op, variable.dtype)))
        self._unordered = self._unordered | {variable: op}

    def leave(self, block: Any) -> None:
        self.builder.branch(block)
        self.builder.position_at_end(self.builder.append_basic_block("unreached"))

    @contextlib.contextmanager
    def looping(
        self, test: Callable[[], Any], step: Callable[[], None] | None = None, notes: Any = None
    ) -> Iterator[None]:
        builder = self.builder
        head, body, latch, end = map(builder.append_basic_block, ("head", "body", "latch", "end"))
        builder.branch(head)
        builder.position_at_end(head)
        builder.cbranch(test(), body, end)
        builder.position_at_end(body)
        self._loops.append({"break": end, "continue": latch})
        yield
        self._loops.pop()
        builder.branch(latch)
        builder.position_at_end(latch)
        if step:
            step()
        back = builder.branch(head)
        if notes:
            back.set_metadata("llvm.loop", notes)
        builder.position_at_end(end)

    def counting(
        self, counter: Var, start: Any, stop: Any, step: int = 1, notes: Any = None
    ) -> Any:
        builder = self.builder
        self.set(counter, start)
        return self.looping(
            lambda: builder.icmp_signed("<" if step > 0 else ">", self.value(counter), stop),
            lambda: self.set(
                counter, builder.add(self.value(counter), stop.type(step), flags=["nsw"])
            ),
            notes,
        )

    def _for(self, loop: tree.For) -> None:
        (start, stop, step), outer = loop.limits, self._unordered
        assert isinstance(step, Const)
        leaves = any(
            isinstance(each, tree.Jump) and each.block for each in tree.statements(loop.body)
        )
        updates = only_updated(loop.body) if self.group and not leaves else {}
        before = {v: self.value(v) for v in updates if v.dtype.kind == "f" and v not in outer}
        limits = self.value(start), self.value(stop), step.value
        for variable in before:
            self._start(variable, updates[variable])
        with self.counting(loop.counter, *limits):
            self.run(loop.body)
        for each, old in before.items():
            self.set(each, self.combine(updates[each], each.dtype, old, self.value(each)))
        self._unordered = outer

    def combine(self, op: str, dtype: tree.DType, a: Any, b: Any) -> Any:
        return self.apply(tree.combined(op, Const(0, dtype), Const(0, dtype)), [a, b])

    def write(self, store: tree.Store, value: Any) -> None:
        builder, target, pointer = self.builder, store.target, self.pointer(store.target)
        if not store.op:
            self.store(target, pointer, value)
            return
        with builder.if_else(self._is_own.get(target.array, self._is_alone)) as (own, shared):
            with own:
                new = self.combine(store.op, target.dtype, self.load(target, pointer), value)
                builder.store(builder.zext(new, pointer.type.pointee), pointer, align=1)
            with shared:
                self._atomically(store, pointer, value)

    def _atomically(self, store: tree.Store, pointer: Any, value: Any) -> None:
        builder, target = self.builder, store.target
        if target.dtype.kind != "f" and store.op != "*":
            name = _ATOMICS.get(store.op) or "u" * (target.dtype.kind != "i") + store.op
            builder.atomic_rmw(
                name, pointer, builder.zext(value, pointer.type.pointee), "monotonic"
            )
        else:
            bits = ir.IntType(8 * target.dtype.itemsize)
            word, again = builder.bitcast(pointer, bits.as_pointer()), builder.append_basic_block()
            builder.branch(again)
            builder.position_at_end(again)
            old = builder.load_atomic(word, "monotonic", target.dtype.itemsize)
            new = self.combine(store.op, target.dtype, builder.bitcast(old, value.type), value)
            result = builder.cmpxchg(word, old, builder.bitcast(new, bits), "monotonic")
            builder.cbranch(
                builder.extract_value(result, 1), end := builder.append_basic_block(), again
            )
            builder.position_at_end(end)

    def _fail(self, fail: tree.Fail) -> None:
        """Raising takes much code, so all failures share one exit."""
        builder = self.builder
        if self._failing is None:
            self._failing = builder.append_basic_block("fail"), [Var("", INT64) for _ in range(3)]
            with builder.goto_block(self._failing[0]):
                failures = tuple(map(tuple, self.program.failures))
                args = (failures, *map(self.value, self._failing[1]))
                convention = self.context.call_conv
                convention.return_dynamic_user_exc(builder, Failed, args, [None, *[types.intp] * 3])
        values = I64(fail.number), *map(self.wide, fail.details), I64(0), I64(0)
        for variable, value in zip(self._failing[1], values, strict=False):
            self.set(variable, value)
        self.leave(self._failing[0])

    def _least(self, a: Any, b: Any, op: str = "min") -> Any:
        return self.combine(op, INT64, a, b)

    def _size(self, lengths: Sequence[tree.Expr]) -> Any:
        positive = (self._least(self.wide(length), I64(0), "max") for length in lengths)
        return functools.reduce(self.builder.mul, positive, I64(1))

    def _call(self, function: Any, kinds: Sequence[Any], values: Sequence[Any]) -> Any:
        typing = self.context.typing_context
        typing.refresh()
        kind = typing.resolve_value_type(function)
        signature = kind.get_call_type(typing, tuple(kinds), {})
        return self.context.get_function(kind, signature)(self.builder, values)

    def parallel(self, loop: tree.Parallel) -> None:
        builder, count = self.builder, self._size(loop.extents)
        least, steps = self._least, _steps(loop.body)
        workers = self._call(sharing.workers, [], [])
        parts = least(builder.mul(workers, I64(_PARTS_PER_WORKER)), I64(sharing.MOST_PARTS))
        parts = builder.select(builder.icmp_signed(">", workers, I64(1)), parts, I64(1))
        parts = least(parts, builder.udiv(count, I64(max(_SHORTEST_PART // steps, 1))))
        # A part has its reductions' results, and then its copies.
        starts, size = [I64(8 * len(loop.reductions))], I64(1)
        for array in loop.scattered:
            size = builder.add(size, own := self._size(array.shape))
            room = builder.add(builder.mul(own, I64(array.dtype.itemsize)), I64(7))
            starts.append(builder.add(starts[-1], builder.and_(room, I64(-8))))
        copies = cgutils.false_bit
        if loop.scattered:
            # Filling and merging a copy must cost less than the atomic updates that it spares.
            paying = builder.udiv(builder.mul(count, I64(min(steps, _SHORTEST_PART))), size)
            paying = least(builder.udiv(paying, I64(2)), builder.udiv(I64(_ROOM // 8), size))
            ample = builder.udiv(count, builder.mul(size, I64(_USES_OF_A_COPY)))
            fewer = least(least(parts, paying), least(ample, workers, "max"))
            is_worth_it = builder.icmp_signed(">=", fewer, least(parts, workers))
            is_worth_it = builder.or_(is_worth_it, _has_only_small(loop))
            parts = builder.select(is_worth_it, fewer, parts)
            copies = builder.and_(is_worth_it, builder.icmp_signed(">", parts, I64(1)))
        parts = least(parts, I64(1), "max")
        pitch = builder.add(builder.select(copies, starts[-1], starts[0]), I64(2 * _LINE))
        pitch = builder.and_(pitch, I64(-_LINE))
        memory = self._allocated(builder.mul(parts, pitch), bool(loop.reductions or loop.scattered))
        with builder.if_then(builder.icmp_signed(">", count, I64(0))), memory as room:
            self._share(loop, [count, parts, copies, room, pitch, *starts])
            with cgutils.for_range(builder, parts) as part:
                own = builder.gep(room, [builder.mul(part.index, pitch)])
                self._merge(loop, own, copies, starts)

    @contextlib.contextmanager
    def _allocated(self, size: Any, is_needed: bool) -> Iterator[Any]:
        builder, room = self.builder, I8.as_pointer()(None)

        def call(name: str, result: Any, given: Any) -> Any:
            kind = ir.FunctionType(result, [given.type])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [given])

        if is_needed:
            room = call("malloc", room.type, size)
            with builder.if_then(cgutils.is_null(builder, room), likely=False):
                self.context.call_conv.return_user_exc(builder, MemoryError, ())
        before = set(builder.function.blocks)
        yield room
        # A part's failure returns at once.
        exits = [b for b in builder.function.blocks if isinstance(b.terminator, ir.Ret)]
        for block in [builder.block, *(each for each in exits if each not in before)]:
            with builder.goto_block(block):
                call("free", ir.VoidType(), room)

    def _share(self, loop: tree.Parallel, details: list[Any]) -> None:
        builder, used = self.builder, list(tree.mentioned([loop]))
        arrays = [a for a in self.program.arrays if any(getattr(e, "array", 0) is a for e in used)]
        used += [length for array in arrays for length in array.shape]
        variables = [each for each in dict.fromkeys(used) if each in self.slots]
        values = [*map(self.value, variables), *(v for a in arrays for v in self.places[a][:-1])]
        values += [self.places[a][0] for a in arrays if not a.shape]
        frame = cgutils.make_anonymous_struct(builder, [*values, *details])
        frame = cgutils.alloca_once_value(builder, frame)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            inner = self.for_function(builder)
            given = builder.load(builder.inttoptr(args[1], frame.type))
            found = iter(cgutils.unpack_tuple(builder, given))
            for variable in variables:
                inner.set(variable, next(found))
            for array in sorted(arrays, key=lambda array: not array.shape):
                # With a constant for the last stride, LLVM vectorises.
                own = [next(found) for _ in range(max(len(array.shape), 1))]
                inner.places[array] = [*own, I64(array.dtype.itemsize)][: len(array.shape) + 1]
            inner.run_part(loop, args[0], *found)
            return context.get_dummy_value()

        body = intrinsic(lambda _, part, frame: (types.none(types.int64, types.int64), generate))
        typing, address = self.context.typing_context, builder.ptrtoint(frame, I64)
        typing.refresh()
        kinds = [typing.resolve_value_type(body), types.int64, numba.typeof((0,))]
        args = [self.context.get_dummy_value(), details[1], cgutils.pack_array(builder, [address])]
        self._call(sharing.share, kinds, args)

    def _cells(self, array: Array, start: Any) -> Any:
        return self.builder.bitcast(start, type_of(array.dtype).as_pointer())

    def _partial(self, own: Any, at: int, variable: Var) -> Any:
        start = self.builder.gep(own, [I64(8 * at)])
        return self.builder.bitcast(start, type_of(variable.dtype).as_pointer())

    def run_part(self, loop: tree.Parallel, part: Any, count: Any, parts: Any, *more: Any) -> None:
        builder, (copies, room, pitch, *starts) = self.builder, more
        own = builder.gep(room, [builder.mul(part, pitch)])
        self._is_alone = builder.icmp_signed("==", parts, I64(1))
        is_own = builder.or_(builder.or_(copies, self._is_alone), _has_only_small(loop))
        self._is_own = dict.fromkeys(loop.scattered, is_own)
        for variable, op, _ in loop.reductions:
            self._start(variable, op)
        for each in tree.statements(loop.body):
            if isinstance(each, tree.Store) and each.is_per_row:
                self._per_row[each] = Var("", each.target.dtype)
        for (array, op), start in zip(loop.scattered.items(), starts, strict=False):
            copy = self.dense(array, start := builder.gep(own, [start]))
            pairs = zip(copy, self.places[array], strict=True)
            self.places[array] = [builder.select(copies, *pair) for pair in pairs]
            size = builder.select(copies, self._size(array.shape), I64(0))
            with cgutils.for_range(builder, size) as each:
                cell = builder.gep(self._cells(array, start), [each.index])
                builder.store(self.value(tree.identity(op, array.dtype)), cell)
        self.group = _Distinct(builder.module)
        length, longer = builder.udiv(count, parts), builder.urem(count, parts)
        first = builder.add(builder.mul(part, length), self._least(part, longer))
        length = builder.add(length, builder.zext(builder.icmp_signed("<", part, longer), I64))
        self.iterate(loop, first, length)
        for at, (variable, _, _) in enumerate(loop.reductions):
            builder.store(self.value(variable), self._partial(own, at, variable))

    def iterate(self, loop: tree.Parallel, first: Any, count: Any) -> None:
        """Run `count` iterations in C's order: at a time, whole rows or else a stretch of one.

        What the rows have in common, LLVM can then compute before them.
        """
        builder, least = self.builder, self._least
        width, height, *extents = [*map(self.wide, loop.extents[::-1]), I64(1)]
        self.set(at := Var("", INT64), first)
        end, row = builder.add(first, count), Var("", INT64)
        with self.looping(lambda: builder.icmp_signed("<", self.value(at), end)):
            indices, rest = [], self.value(at)
            left = builder.sub(end, rest)
            for extent in [width, height, *extents][: len(loop.extents) - 1]:
                indices.append(builder.urem(rest, extent))
                rest = builder.udiv(rest, extent)
            start, top, *outer = *indices, rest, I64(0)
            stop = least(width, builder.add(start, left))
            rows = least(builder.udiv(left, width), builder.sub(height, top))
            rows = builder.select(
                cgutils.is_true(builder, start), I64(1), least(rows, I64(1), "max")
            )
            self.set(at, builder.add(self.value(at), builder.mul(rows, builder.sub(stop, start))))
            with self.counting(row, top, builder.add(top, rows)):
                outer.insert(0, self.value(row))
                for counter, index in zip(loop.counters[-2::-1], outer, strict=False):
                    self.set(counter, self.convert(index, INT64, counter.dtype))
                self._row(loop, start, stop, width)

    def _row(self, loop: tree.Parallel, start: Any, stop: Any, width: Any) -> None:
        builder, least, last = self.builder, self._least, loop.counters[-1]
        margin = I64(loop.margin if self.group else 0)
        low = least(least(start, margin, "max"), stop)
        high = least(least(stop, builder.sub(width, margin)), low, "max")

        def notes(*note: Any) -> Any:
            return _Distinct(builder.module, builder.module.add_metadata(note))

        for store, own in self._per_row.items():
            self._start(own, store.op)
        first, end = (self.convert(each, INT64, last.dtype) for each in (low, high))
        is_free = self.group and notes("llvm.loop.parallel_accesses", self.group)
        with self.counting(last, first, end, notes=is_free):
            self.inside = loop.inside if margin.constant else {}
            self.iteration(loop)
            self.inside = {}
        if margin.constant:
            gap, at = builder.sub(high, low), Var("", INT64)
            with self.counting(at, start, builder.sub(stop, gap), notes=notes(*_NOT_VECTORISED)):
                is_after = builder.icmp_signed(">=", index := self.value(at), low)
                index = builder.select(is_after, builder.add(index, gap), index)
                self.set(last, self.convert(index, INT64, last.dtype))
                self.iteration(loop)
        for store, own in self._per_row.items():
            with self._if_changed(store.op, own.dtype, value := self.value(own)):
                self.write(store, value)

    def iteration(self, loop: tree.Parallel) -> None:
        self.run(loop.body)

    def _merge(self, loop: tree.Parallel, own: Any, copies: Any, starts: Sequence[Any]) -> None:
        builder = self.builder
        for at, (variable, op, target) in enumerate(loop.reductions):
            self.add_to(target, op, builder.load(self._partial(own, at, variable)))
        for (array, op), start in zip(loop.scattered.items(), starts, strict=False):
            cells = cgutils.alloca_once_value(
                builder, self._cells(array, builder.gep(own, [start]))
            )
            counters = tuple(Var("", INT64) for _ in array.shape)
            with builder.if_then(copies), contextlib.ExitStack() as stack:
                for counter, length in zip(counters, array.shape, strict=True):
                    stack.enter_context(self.counting(counter, I64(0), self.wide(length)))
                cell = builder.load(cells)
                builder.store(builder.gep(cell, [I64(1)]), cells)
                target = Element(array, counters, (), array.dtype)
                new = self.combine(op, array.dtype, self.value(target), builder.load(cell))
                self.store(target, self.pointer(target), new)

    def _if_changed(self, op: str, dtype: tree.DType, value: Any) -> Any:
        """If no iteration has updated an element, nothing says that it exists."""
        unchanged = self.value(tree.identity(op, dtype))
        return self.builder.if_then(self.compare("!=", value, unchanged, dtype))

    def add_to(self, target: Var | Element, op: str, value: Any) -> None:
        with self._if_changed(op, target.dtype, value):
            new = self.combine(op, target.dtype, self.value(target), value)
            if isinstance(target, Var):
                self.set(target, new)
            else:
                self.store(target, self.pointer(target), new)

    def take(self, kinds: Sequence[Any], values: Sequence[Any]) -> None:
        """Take the program's arrays and then its scalars, as numba has them."""
        builder, arrays = self.builder, self.program.arrays
        for array, kind, value in zip(arrays, kinds, values, strict=False):
            given = self.context.make_array(kind)(self.context, builder, value)
            lengths = cgutils.unpack_tuple(builder, given.shape)
            for variable, length in zip(array.shape, lengths, strict=True):
                assert isinstance(variable, Var)
                self.set(variable, self.convert(length, INT64, variable.dtype))
            strides = [
                *cgutils.unpack_tuple(builder, given.strides)[:-1],
                I64(array.dtype.itemsize),
            ]
            start = builder.bitcast(given.data, I8.as_pointer())
            self.places[array] = [start, *strides[: len(lengths)]]
        scalars = self.program.scalars.items()
        for (variable, (_, dtype)), value in zip(scalars, values[len(arrays) :], strict=False):
            is_narrowed = dtype != variable.dtype
            self.set(variable, self.convert(value, dtype, variable.dtype) if is_narrowed else value)


def _has_only_small(loop: tree.Parallel) -> Any:
    """Such a loop has no atomic updates, whatever the number of workers."""
    return ir.IntType(1)(len(loop.private) == len(loop.scattered))


def _steps(body: list[tree.Statement]) -> int:
    """Guess how many statements it runs."""
    count = 0
    for each in body:
        inner = sum(map(_steps, tree.blocks_of(each)))
        match each:
            case tree.For(limits=(Const(start), Const(stop), Const(step))):
                inner *= abs((stop - start) // step)
            case tree.For() | tree.Loop():
                inner *= _SHORTEST_PART
        count += 1 + inner
    return max(count, 1)


def kernel_of(program: Program, kind: type[Code] = Code, *, fastmath: bool = False) -> Any:
    """Return what numba can call with a tuple of the program's arrays and then its scalars."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        code = kind(context, builder, program, {})
        code.flags = ("fast",) * fastmath
        code.take(signature.args[0].types, cgutils.unpack_tuple(builder, args[0]))
        code.run(program.body)
        return context.get_dummy_value()

    return intrinsic(lambda _, given: (types.none(given), generate))
