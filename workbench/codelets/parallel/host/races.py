"""Looking for conflicts between iterations that a kernel's source cannot settle.

The kernel runs on one thread and on copies, and logs its accesses to the arrays in doubt until the
log is full. So the search takes a bounded time, and reports no conflict that is not there.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from workbench.basics.places import quote
from workbench.codelets.parallel import tree
from workbench.codelets.parallel.host.entries import Kind
from workbench.codelets.parallel.host.llvm_code import Code
from workbench.codelets.parallel.host.llvm_values import I64
from workbench.codelets.parallel.tree import INT64, Element, Program, Var
from workbench.modes import Array

_ROWS = 2**20
# A row has the address, the loop's run, the iteration, the site and the bits of a stored value.
_COLUMNS = 5
_ADDRESS, _RUN, _ITERATION, _SITE, _VALUE = range(_COLUMNS)
_MOST_STEPS = 2**25
_READ, _WRITE = "read", "write"


def sites_of(program: Program) -> list[tuple[tree.Array, str, tree.Place | None]]:
    """Return each way of accessing each array: `read`, `write`, or the operation of an update."""
    stores = [each for each in tree.statements(program.body) if isinstance(each, tree.Store)]
    written = [(each.target.array, each.op or _WRITE, each.place) for each in stores]
    return [*((array, _READ, None) for array in program.arrays), *dict.fromkeys(written)]


class _Logging(Code):
    """The log's first row has the number of rows, and a bit for each array that is given twice."""

    def take(self, kinds: Sequence[Any], values: Sequence[Any]) -> None:
        super().take(kinds, values)
        self._log = self.context.make_array(kinds[-1])(self.context, self.builder, values[-1]).data
        self._sites = sites_of(self.program)
        self._within: tree.Parallel | None = None
        self._run, self._iteration, self._steps = (Var("", INT64) for _ in range(3))
        for each in (self._run, self._iteration, self._steps):
            self.set(each, I64(0))

    def for_function(self, builder: Any) -> Code:
        return Code(self.context, builder, self.program, self.functions)

    def _count(self, variable: Var) -> Any:
        self.set(variable, value := self.builder.add(self.value(variable), I64(1)))
        return value

    def _stop_if(self, test: Any) -> None:
        with self.builder.if_then(test):
            self.context.call_conv.return_native_none(self.builder)

    def run(self, body: list[tree.Statement]) -> None:
        self._stop_if(self.builder.icmp_signed(">", self._count(self._steps), I64(_MOST_STEPS)))
        super().run(body)

    def parallel(self, loop: tree.Parallel) -> None:
        self._count(self._run)
        own = [each for each in loop.reductions if each.variable is not each.target]
        for variable, op, _ in own:
            self.set(variable, self.value(tree.identity(op, variable.dtype)))
        self._within, count = loop, self._size(loop.extents)
        with self.builder.if_then(self.builder.icmp_signed(">", count, I64(0))):
            self.iterate(loop, I64(0), count)
        self._within = None
        for variable, op, target in own:
            self.add_to(target, op, self.value(variable))

    def iteration(self, loop: tree.Parallel) -> None:
        self._count(self._iteration)
        super().iteration(loop)

    def _note(self, array: tree.Array, pointer: Any, site: Any, value: Any = None) -> None:
        if not (self._within and array.origin):
            return
        builder, bit = self.builder, I64(1 << min(self.program.arrays.index(array), 62))
        wanted = builder.and_(builder.load(builder.gep(self._log, [I64(1)])), bit)
        wanted = I64(1) if array in self._within.doubtful else wanted
        with builder.if_then(builder.icmp_signed("!=", wanted, I64(0))):
            row = builder.add(builder.load(self._log), I64(1))
            self._stop_if(builder.icmp_signed(">=", row, I64(_ROWS)))
            builder.store(row, self._log)
            if value is not None and not isinstance(value.type, ir.IntType):
                value = builder.bitcast(
                    value, ir.IntType(32 if value.type == ir.FloatType() else 64)
                )
            words = (
                builder.ptrtoint(pointer, I64),
                self.value(self._run),
                self.value(self._iteration),
            )
            bits = I64(0) if value is None else builder.zext(value, I64)
            for column, word in enumerate([*words, I64(self._sites.index(site)), bits]):
                at = builder.add(builder.mul(row, I64(_COLUMNS)), I64(column))
                builder.store(word, builder.gep(self._log, [at]))

    def value(self, expr: tree.Expr) -> Any:
        if not isinstance(expr, Element):
            return super().value(expr)
        self._note(expr.array, pointer := self.pointer(expr), (expr.array, _READ, None))
        return self.load(expr, pointer)

    def write(self, store: tree.Store, value: Any) -> None:
        target, pointer = store.target, self.pointer(store.target)
        self._note(target.array, pointer, (target.array, store.op or _WRITE, store.place), value)
        if store.op:
            value = self.combine(store.op, target.dtype, self.load(target, pointer), value)
        self.store(target, pointer, value)


LOGGING = Kind("logging", _Logging, [numba.types.Array(numba.int64, 2, "C")])


def new_log(program: Program, twice: set[tree.Array]) -> Array:
    log = np.zeros((_ROWS, _COLUMNS), np.int64)
    log[0, 1] = sum({1 << min(at, 62) for at, a in enumerate(program.arrays) if a in twice})
    return log


def find_conflict(program: Program, log: Array, arrays: dict[tree.Array, Array]) -> str | None:
    """Describe the first conflict in the log. Writes of one value do not conflict."""
    sites, rows = sites_of(program), log[1 : 1 + log[0, 0]]
    # The sort is stable, so each element's accesses stay in the order of the runs.
    rows = rows[np.argsort(rows[:, _ADDRESS], kind="stable")]
    ways = [way for _, way, _ in sites]
    way = np.array([ways.index(each) for each in ways])[rows[:, _SITE]]
    is_write = np.array([each == _WRITE for each in ways])[rows[:, _SITE]]
    changes = rows[1:] != rows[:-1]
    is_same = ~(changes[:, _ADDRESS] | changes[:, _RUN])
    group = np.cumsum(~is_same)
    is_shared = is_same & changes[:, _ITERATION]
    is_mixed = is_same & ((way[1:] != way[:-1]) | (is_write[1:] & changes[:, _VALUE]))
    if not len(found := np.flatnonzero(is_shared & np.isin(group, group[is_mixed]))):
        return None
    first = rows[found[0]]
    own = rows[(rows[:, _ADDRESS] == first[_ADDRESS]) & (rows[:, _RUN] == first[_RUN])]
    involved = [sites[site] for site in dict.fromkeys(own[:, _SITE].tolist())]
    array, _, place = next(site for site in involved if site[2])
    assert place is not None
    offset = (first[_ADDRESS] - arrays[array].ctypes.data) // array.dtype.itemsize
    index = ", ".join(map(str, np.unravel_index(offset, arrays[array].shape))) or "()"
    verb = "reads" if any(way == _READ for _, way, _ in involved) else "writes"
    remedy = "Write to a second array, combine with `+=`, `min` or `max`, or use `range`."
    if names := [other.name for other, _, _ in involved if other is not array]:
        remedy = f"{array.name!r} and {names[0]!r} are given the same data. Pass a copy for one."
    return (
        f"One iteration of a parallel loop writes {array.name}[{index}], which another {verb}, so "
        f"the result would depend on their order. {quote(*place)}\n{remedy}"
    )
