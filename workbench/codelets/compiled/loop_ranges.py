"""Finding the indices that a loop's range can vouch for, in numba's typed form of a function.

Interval arithmetic carries the range's first and last values through an index's expression. It is
emitted as code that runs before the loop, so the range and the shapes need not be constants.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

from numba.core import ir
from numba.core import types as numba_types
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.cgutils import intp_t
from numba.core.ir_utils import get_definition, guard
from numba.np.arrayobj import make_array

types: Any = numba_types
_Interval: TypeAlias = Callable[[], tuple[Any, Any]]
"""Emits the least and the greatest value that an integer can have during the loop."""

Proven: TypeAlias = dict[int, dict[int, bool]]
"""By an instruction's `id`, the axes that need no check, and if the index there is not negative."""

_ARITHMETIC = {operator.add: "sadd", operator.sub: "ssub", operator.mul: "smul"}
_ONE = intp_t(1)


def indexing(inst: Any) -> tuple[Any, Any] | None:
    """Return the variables of `x` and `i`, if an instruction reads or writes `x[i]`."""
    if isinstance(inst, ir.SetItem | ir.StaticSetItem):
        return inst.target, getattr(inst, "index_var", inst.index)
    if isinstance(inst, ir.Assign) and getattr(inst.value, "op", "") == "getitem":
        return inst.value.value, inst.value.index
    if isinstance(inst, ir.Assign) and getattr(inst.value, "op", "") == "static_getitem":
        return inst.value.index_var and (inst.value.value, inst.value.index_var)
    return None


def range_loops(lower: Any) -> list["RangeLoop"]:
    """Return the innermost loops over a range in which some index is provable."""
    loops = compute_cfg_from_blocks(lower.blocks).loops()
    definitions = defaultdict(list)
    for label, block in lower.blocks.items():
        for assignment in block.find_insts(ir.Assign):
            definitions[assignment.target.name].append((label, assignment.value))
    found = [
        RangeLoop(lower, loop, step, definitions)
        for header, loop in loops.items()
        if loops.keys() & loop.body == {header}
        for step in lower.blocks[header].find_exprs("iternext")
        if isinstance(lower.typeof(step.value.name), types.RangeIteratorType)
    ]
    return [loop for loop in found if loop.provable]


class RangeLoop:
    def __init__(
        self, lower: Any, loop: Any, step: Any, definitions: dict[str, list[tuple[int, Any]]]
    ) -> None:
        self.header, self.labels = loop.header, sorted(loop.body)
        self._lower, self._step, self._definitions = lower, step, definitions
        # What `emit_test` covers.
        self.provable: Proven = {}
        self._claims: list[tuple[Callable[[], Any], Any, int, _Interval, bool]] = []
        # What must hold, once `emit_test` has begun.
        self._tests: list[Any] = []
        self._margin = 0
        if self._fixed(step.value) and _fits_int64(lower.typeof(step.value.name).yield_type):
            for label in self.labels:
                for inst in lower.blocks[label].body:
                    if found := indexing(inst):
                        self._examine(inst, *found)

    @property
    def exit(self) -> int:
        """The block that follows the end of the range."""
        return int(self._lower.blocks[self.header].terminator.falsebr)

    @property
    def may_be_peeled(self) -> bool:
        """Say whether it has branches, and can be entered again where its range was cut short."""
        header = self._lower.blocks[self.header]
        assigned = {each.target.name for each in header.find_insts(ir.Assign)}
        deleted = {each.value for each in header.find_insts(ir.Del)}
        return len(self.labels) > 2 and deleted <= assigned and self.exit not in self.labels

    def steps_left(self) -> Any:
        """Return the address of the iterator's count."""
        return self._state().count

    def _state(self) -> Any:
        lower, load = self._lower, self._fixed(self._step.value)
        assert load is not None
        return lower.context.make_helper(lower.builder, lower.typeof(self._step.value.name), load())

    def _examine(self, inst: Any, array: Any, index: Any) -> None:
        typeof, source = self._lower.typeof, self._source(index)
        items = source.items if getattr(source, "op", "") == "build_tuple" else [index]
        if not isinstance(kind := typeof(array.name), types.Array):
            return
        if not (fixed := self._fixed(array)):
            return
        if not all(isinstance(typeof(i.name), types.Integer | types.SliceType) for i in items):
            return  # Then the items are not one for each axis.
        for axis, item in enumerate(items):
            if interval := self._interval(item):
                # LLVM loses sight of a peeled loop's start, and would vectorise no index there.
                is_natural = self.may_be_peeled and self._varies(item)
                self.provable.setdefault(id(inst), {})[axis] = is_natural
                self._claims.append((fixed, kind, axis, interval, is_natural))

    def emit_test(self, margin: int = 0) -> Any:
        """Return whether the provable indices stay in range, but for some steps at each end."""
        self._tests, self._margin = [], margin
        context, builder = self._lower.context, self._lower.builder
        for array, kind, axis, interval, is_natural in self._claims:
            length = builder.extract_value(make_array(kind)(context, builder, array()).shape, axis)
            low, high = interval()
            least = intp_t(0) if is_natural else builder.neg(length)
            self._tests.append(builder.icmp_signed(">=", low, least))
            self._tests.append(builder.icmp_signed("<", high, length))
        return functools.reduce(builder.and_, self._tests)

    def _source(self, variable: Any) -> Any:
        """Return a variable from before the loop, or what the loop computes it from, or None."""
        found = self._definitions[variable.name]
        if not any(label in self.labels for label, _ in found):
            return variable
        if len(found) > 1:
            return None
        source = found[0][1]
        if not isinstance(source, ir.Var):
            return source
        kinds = {types.unliteral(self._lower.typeof(each.name)) for each in (source, variable)}
        return self._source(source) if len(kinds) == 1 else None

    def _fixed(self, variable: Any) -> Callable[[], Any] | None:
        """Return what computes a value that the loop does not change, if this is one."""
        lower, source = self._lower, self._source(variable)
        if isinstance(source, ir.Var):
            return lambda: lower.loadvar(source.name)
        if getattr(source, "op", "") not in ("getattr", "static_getitem"):
            return None
        kind, whole = lower.typeof(source.value.name), self._fixed(source.value)
        key = source.attr if source.op == "getattr" else source.index
        if whole is None:
            return None
        if isinstance(kind, types.Array) and key in ("shape", "size"):
            field = "shape" if key == "shape" else "nitems"
            return lambda: getattr(make_array(kind)(lower.context, lower.builder, whole()), field)
        if isinstance(kind, types.BaseNamedTuple) and key in kind.fields:
            key = kind.fields.index(key)
        if isinstance(kind, types.BaseTuple) and isinstance(key, int):
            return lambda: lower.builder.extract_value(whole(), key % len(kind))
        return None

    def _varies(self, variable: Any) -> bool:
        source = self._source(variable)
        if not isinstance(source, ir.Expr):
            return False
        return source is self._step or any(map(self._varies, source.list_vars()))

    def _interval(self, variable: Any) -> _Interval | None:
        lower, kind = self._lower, self._lower.typeof(variable.name)
        if not _fits_int64(kind):
            return None
        if fixed := self._fixed(variable):
            return lambda: (lower.context.cast(lower.builder, fixed(), kind, types.intp),) * 2
        source = self._source(variable)
        if isinstance(source, ir.Const | ir.Global | ir.FreeVar):
            return lambda: (intp_t(int(source.value)),) * 2
        operation = getattr(source, "op", "")
        if operation == "pair_first" and self._source(source.value) is self._step:
            return self._range
        if operation == "binop" and kind == types.int64:
            return self._combined(source.fn, [source.lhs, source.rhs])
        if operation == "call" and len(source.args) == 2 and kind == types.int64:
            function = guard(get_definition, lower.func_ir, source.func)
            return self._combined(getattr(function, "value", None), source.args)
        return None

    def _combined(self, function: Any, operands: list[Any]) -> _Interval | None:
        if not all(_fits_int64(self._lower.typeof(each.name)) for each in operands):
            return None
        a, b = map(self._interval, operands)
        if function is operator.mod and b:
            return lambda: self._span(intp_t(0), *map(self._largest_remainder, b()))
        if not (a and b):
            return None
        if function is min or function is max:
            end = function is max
            return lambda: tuple(self._span(x, y)[end] for x, y in zip(a(), b(), strict=True))
        if function in list(_ARITHMETIC):
            return lambda: self._span(*self._corners(_ARITHMETIC[function], a(), b()))
        return None

    def _range(self) -> tuple[Any, Any]:
        builder, state = self._lower.builder, self._state()
        fields = builder.load(state.iter), state.step, builder.load(state.count)
        first, step, count = (builder.sext(value, intp_t) for value in fields)
        ends = intp_t(self._margin), builder.sub(count, intp_t(1 + self._margin))
        return self._span(*(builder.add(first, builder.mul(step, end)) for end in ends))

    def _corners(self, operation: str, a: tuple[Any, Any], b: tuple[Any, Any]) -> list[Any]:
        builder = self._lower.builder
        results = [getattr(builder, f"{operation}_with_overflow")(x, y) for x in a for y in b]
        self._tests += [builder.not_(builder.extract_value(result, 1)) for result in results]
        return [builder.extract_value(result, 0) for result in results]

    def _span(self, first: Any, *others: Any) -> tuple[Any, Any]:
        builder, low, high = self._lower.builder, first, first
        for value in others:
            low = builder.select(builder.icmp_signed("<", value, low), value, low)
            high = builder.select(builder.icmp_signed(">", value, high), value, high)
        return low, high

    def _largest_remainder(self, divisor: Any) -> Any:
        """A negative divisor, which is rare, fails the test."""
        self._tests.append(self._lower.builder.icmp_signed(">=", divisor, _ONE))
        return self._lower.builder.sub(divisor, _ONE)


def _fits_int64(kind: Any) -> bool:
    return isinstance(kind, types.Integer) and kind != types.uint64
