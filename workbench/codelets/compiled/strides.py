"""Which arrays a `numba` variant can be given where they lie, and the type that they then have.

The kernel is typed for dense arrays first, which tells exactly what is done with each argument and
its views. If it cannot tell their layout, it is typed again with `Rows`, and only that is compiled.
"""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.core import cgutils, ir, types
from numba.core.compiler_machinery import AnalysisPass, register_pass
from numba.core.datamodel.models import ArrayModel
from numba.core.ir_utils import get_definition, guard
from numba.extending import register_model
from numba.np.numpy_support import as_dtype

_SCALARS = (types.Number, types.Boolean, types.Record, types.NPDatetime, types.NPTimedelta)
# These give a view, or something that holds one.
_VIEWING = {"getitem", "static_getitem", "getiter", "iternext", "exhaust_iter", "phi"}
_VIEWING |= {"pair_first", "pair_second"}
_ITERATING = (enumerate, zip)
# These give a number or a new array, and are as quick with strides as without.
_ATTRIBUTES = {"shape", "size", "ndim", "dtype", "itemsize", "nbytes", "sum", "min", "max", "mean"}
_FUNCTIONS: list[object] = [len, abs, np.shape, np.sum, np.min, np.max, np.mean]
_FUNCTIONS += [np.empty_like, np.zeros_like, np.ones_like, np.full_like]
_TELLING_OPERATORS = (operator.matmul, operator.imatmul, operator.is_, operator.is_not)


class Rows(types.Array):
    """An array with any strides but the last, which is one item."""

    def __init__(self, dtype: Any, ndim: int, readonly: bool) -> None:
        name = f"{'readonly ' * readonly}array({dtype}, {ndim}d, rows)"
        super().__init__(dtype, ndim, "A", readonly, name)


@register_model(Rows)
class _RowsModel(ArrayModel):  # type: ignore[misc]
    def from_argument(self, builder: Any, value: Any) -> Any:
        """With a constant for the last stride, LLVM vectorises loops as for a dense array."""
        kind, array = self.fe_type, super().from_argument(builder, value)
        last = [self.get_field_position("strides"), kind.ndim - 1]
        return builder.insert_value(array, cgutils.intp_t(as_dtype(kind.dtype).itemsize), last)


@contextlib.contextmanager
def pointer_arithmetic() -> Iterator[None]:
    """Older versions of numba add strides to an integer, and LLVM then vectorises nothing."""

    def add(builder: Any, pointer: Any, offset: Any, return_type: Any = None) -> Any:
        start = builder.bitcast(pointer, cgutils.voidptr_t)
        offset = cgutils.intp_t(offset) if isinstance(offset, int) else offset
        return builder.bitcast(builder.gep(start, [offset]), return_type or pointer.type)

    usual, cgutils.pointer_add = cgutils.pointer_add, add
    try:
        yield
    finally:
        cgutils.pointer_add = usual


class TakesStrides(BaseException):
    """Ends the compilation of a function that has `may_take_strides`, with the names that can.

    numba would make an error of its own out of an `Exception`.
    """


@register_pass(mutates_CFG=False, analysis_only=True)
class FindIndexed(AnalysisPass):  # type: ignore[misc]
    """Notes the arguments whose layout a function cannot tell, for its callers to see."""

    _name = "find_indexed_arguments"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        pairs = zip(state.func_ir.arg_names, state.args, strict=True)
        arrays = [name for name, kind in pairs if isinstance(kind, types.Array)]
        found = state.metadata["indexed"] = {n for n in arrays if _Views(state, n).hide_layout()}
        if wanted := found & getattr(state.func_id.func, "may_take_strides", set()):
            raise TakesStrides(*sorted(wanted))
        return False


class _Views:
    """The variables that may share an argument's memory. What is not known to be safe is not."""

    def __init__(self, state: Any, argument: str) -> None:
        self._state, self._argument, self._names = state, argument, set[str]()

    def hide_layout(self) -> bool:
        body = [inst for block in self._state.func_ir.blocks.values() for inst in block.body]
        while True:
            count = len(self._names)
            if not all(map(self._follow, body)):
                return False
            if len(self._names) == count:
                return True

    def _follow(self, inst: Any) -> bool:
        """Note the view that an instruction makes, if any, and say whether it is safe."""
        typemap, value = self._state.typemap, getattr(inst, "value", None)
        if isinstance(value, ir.Arg) and value.name == self._argument:
            self._names.add(inst.target.name)
        if isinstance(inst, ir.SetItem | ir.StaticSetItem):
            is_array = isinstance(typemap[inst.target.name], types.Array)
            return is_array or not self._are_among(inst.list_vars())
        if not isinstance(inst, ir.Assign):
            return not self._are_among(inst.list_vars())
        used: list[Any] = value.list_vars() if isinstance(value, ir.Expr) else [value]
        if not self._are_among(used):
            return True
        # Beside an array in Fortran order, only a dense one gives a result in C order.
        if any(getattr(typemap[each.name], "layout", None) == "F" for each in used):
            return False
        is_view = isinstance(value, ir.Var) or self._is_view(value)
        if is_view and not isinstance(typemap[inst.target.name], _SCALARS):
            self._names.add(inst.target.name)
        return is_view is not None

    def _are_among(self, values: Any) -> bool:
        return any(isinstance(each, ir.Var) and each.name in self._names for each in values)

    def _is_view(self, expr: Any) -> bool | None:
        """Return None if the result could depend on the layout."""
        if expr.op in _VIEWING:
            return True
        if expr.op == "getattr":
            return False if expr.attr in _ATTRIBUTES else None
        if expr.op in ("binop", "unary", "inplace_binop") and expr.fn not in _TELLING_OPERATORS:
            return expr.op == "inplace_binop" and self._are_among([expr.lhs])
        if expr.op != "call" or expr.kws or expr.vararg:
            return None
        callee = self._state.typemap[expr.func.name]
        if isinstance(callee, types.Dispatcher):
            return False if self._is_safe_with(callee.dispatcher, expr) else None
        function = getattr(callee, "typing_key", None)
        if isinstance(function, np.ufunc) and not function.signature:
            return self._are_among(expr.args[function.nin :])
        return True if function in _ITERATING else False if function in _FUNCTIONS else None

    def _is_safe_with(self, helper: Any, call: Any) -> bool:
        state = self._state
        result = helper.overloads.get(state.calltypes[call].args)
        indexed = ((result and helper._can_compile and result.metadata) or {}).get("indexed", ())
        for name, given in zip(result.fndesc.args if indexed else (), call.args, strict=False):
            # A dense row would reach the helper with any layout, and make its loops slow.
            is_whole = isinstance(guard(get_definition, state.func_ir, given), ir.Arg)
            if given.name in self._names and not (
                name in indexed and (is_whole or state.typemap[given.name].layout == "A")
            ):
                return False
        return bool(indexed) and len(call.args) <= len(result.fndesc.args)
