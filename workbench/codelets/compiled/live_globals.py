"""How compiled code reads a global number that changes from call to call.

Its value travels among the task's scalars. Helpers need it too, and their signatures are the
user's, so the entry leaves the scalars' address in a variable of its thread.
"""

import functools
from typing import Any, NoReturn

from llvmlite import ir
from numba.core import cgutils, types
from numba.core import ir as numba_ir
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.extending import intrinsic

from workbench.basics.native import thread_key
from workbench.engine.language.primitives import WORD

SCALARS_KEY = "workbench_scalars_key"
_POINTER = cgutils.voidptr_t

KEY = thread_key(SCALARS_KEY)


class Word:
    """Stands for a live global while numba compiles: where it is among the scalars."""

    def __init__(self, index: int, kind: Any) -> None:
        self.index, self.kind = index, kind

    def _refuse(self, *others: object) -> NoReturn:
        """Or numba would prune a branch by it, in a function that `ReadLiveGlobals` misses."""
        raise TypeError("It is no constant.")

    __bool__ = __eq__ = __ne__ = _refuse
    __hash__ = object.__hash__


def call_with_key(builder: Any, symbol: str, name: str, returns: Any, *args: Any) -> Any:
    module = builder.module
    key = module.globals.get(symbol) or ir.GlobalVariable(module, ir.IntType(8), symbol)
    declared = ir.FunctionType(returns, [_POINTER] * (1 + len(args)))
    return builder.call(cgutils.get_or_insert_function(module, declared, name), [key, *args])


@intrinsic  # type: ignore[untyped-decorator]
def share_scalars(typing_context: Any, scalars: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.inttoptr(args[0], _POINTER)
        call_with_key(builder, SCALARS_KEY, "PyThread_tss_set", ir.IntType(32), address)
        return context.get_dummy_value()

    return types.none(types.int64), generate


@functools.cache
def _reader(index: int, kind: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, module = f"workbench_scalar_{index}_{kind}", builder.module
        if name not in module.globals:
            declared = ir.FunctionType(context.get_value_type(kind), [])
            function = ir.Function(module, declared, name)
            # It is the same throughout a task. LLVM must believe that to take it out of a loop.
            function.linkage = "internal"
            function.attributes.update(
                ["readnone", "noinline", "nounwind", "willreturn", "speculatable"]
            )
            inner = ir.IRBuilder(function.append_basic_block())
            scalars = call_with_key(inner, SCALARS_KEY, "PyThread_tss_get", _POINTER)
            at = inner.gep(scalars, [cgutils.intp_t(index * WORD)])
            pointer = inner.bitcast(at, context.get_data_type(kind).as_pointer())
            inner.ret(context.unpack_value(inner, kind, pointer, align=WORD))
        return builder.call(module.globals[name], [])

    return intrinsic(lambda typing_context: (kind(), generate))


@register_pass(mutates_CFG=False, analysis_only=False)
class ReadLiveGlobals(FunctionPass):  # type: ignore[misc]
    _name = "read_live_globals"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function, found = state.func_ir, False
        for block in function.blocks.values():
            for assignment in list(block.find_insts(numba_ir.Assign)):
                if isinstance(word := _constant(function, assignment.value), Word):
                    loc, found = assignment.loc, True
                    reader = block.scope.redefine("$live", loc)
                    load = numba_ir.Assign(
                        numba_ir.Global("live", _reader(word.index, word.kind), loc), reader, loc
                    )
                    at = next(i for i, each in enumerate(block.body) if each is assignment)
                    block.body.insert(at, load)
                    assignment.value = numba_ir.Expr.call(reader, [], [], loc)
        if found:
            function._definitions = build_definitions(function.blocks)
            state.typingctx.refresh()
        return found


def _constant(function: Any, value: Any) -> object:
    """Return what a global, or an attribute of one, stands for."""
    if isinstance(value, numba_ir.Global | numba_ir.FreeVar):
        return value.value
    if isinstance(value, numba_ir.Expr) and value.op == "getattr":
        owner = _constant(function, guard(get_definition, function, value.value))
        return getattr(owner, "__dict__", {}).get(value.attr)
    return None
