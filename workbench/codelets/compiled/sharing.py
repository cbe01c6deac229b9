"""What compiled code calls to share a loop with the idle CPU workers."""

from typing import Any

from llvmlite import ir
from numba.core import callconv, cgutils, types
from numba.extending import intrinsic

from workbench.codelets.compiled.live_globals import SCALARS_KEY, call_with_key
from workbench.engine.records import Worker
from workbench.execution.loops.workers import WORKER_KEY as WORKER_KEY

MOST_PARTS = 1024
_I32, _I64, _POINTER = ir.IntType(32), ir.IntType(64), cgutils.voidptr_t


def _this_worker(builder: Any) -> Any:
    return builder.ptrtoint(call_with_key(builder, WORKER_KEY, "PyThread_tss_get", _POINTER), _I64)


def _field(builder: Any, worker: Any, name: str) -> Any:
    address = builder.add(worker, _I64(Worker.offset(name)))
    return builder.load(builder.inttoptr(address, _I64.as_pointer()))


def _width(builder: Any, worker: Any) -> Any:
    width = cgutils.alloca_once(builder, _I64)
    builder.store(_I64(1), width)
    with builder.if_then(cgutils.is_true(builder, worker)):
        builder.store(_field(builder, worker, "width"), width)
    return builder.load(width)


@intrinsic  # type: ignore[untyped-decorator]
def workers(typing_context: Any) -> Any:
    """Return how many could take part in a loop: 1 within another, or outside a CPU worker."""
    return types.int64(), lambda context, builder, *_: _width(builder, _this_worker(builder))


def _part_function(context: Any, module: Any, body: Any, signature: Any, frame: Any) -> Any:
    """Return a function of a frame's address and a part, with numba's own convention."""
    declared = context.call_conv.get_function_type(types.none, [types.int64] * 2)
    function = ir.Function(module, declared, module.get_unique_name("workbench_part"))
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    address, part = context.call_conv.get_arguments(function)
    scalars, args = cgutils.unpack_tuple(builder, builder.load(builder.inttoptr(address, frame)))
    call_with_key(builder, SCALARS_KEY, "PyThread_tss_set", _I32, scalars)
    values = [part, *cgutils.unpack_tuple(builder, args)]
    pairs = zip(values, signature[0], signature[1].args, strict=True)
    context.get_function(body, signature[1])(builder, [context.cast(builder, *e) for e in pairs])
    context.call_conv.return_native_none(builder)
    return function


@intrinsic  # type: ignore[untyped-decorator]
def share(typing_context: Any, body: Any, parts: Any, args: Any) -> Any:
    """Call `body(part, *args)` for each part, and raise what the first one that fails raises."""
    given = (types.int64, *args.types)
    called = typing_context.resolve_function_type(body, given, {})

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        scalars = call_with_key(builder, SCALARS_KEY, "PyThread_tss_get", _POINTER)
        frame = cgutils.make_anonymous_struct(builder, [scalars, values[2]])
        frame = cgutils.alloca_once_value(builder, frame)
        part = _part_function(context, builder.module, body, (given, called), frame.type)
        address, count, worker = builder.ptrtoint(frame, _I64), values[1], _this_worker(builder)
        convention = context.call_conv
        least = builder.select(
            builder.icmp_signed("<", count, _I64(2)), count, _width(builder, worker)
        )
        with builder.if_else(builder.icmp_signed(">", least, _I64(1))) as (together, alone):
            with together:
                info = cgutils.alloca_once(builder, callconv.excinfo_ptr_t)
                declared = ir.FunctionType(_I64, [_I64] * 5).as_pointer()
                engines = builder.inttoptr(_field(builder, worker, "share"), declared)
                words = builder.ptrtoint(part, _I64), address, count, builder.ptrtoint(info, _I64)
                code = builder.trunc(builder.call(engines, [worker, *words]), callconv.errcode_t)
                status = convention._get_return_status(builder, code, builder.load(info))
                with builder.if_then(status.is_error, likely=False):
                    convention.return_status_propagate(builder, status)
            with alone, cgutils.for_range(builder, count) as loop:
                status, _ = convention.call_function(
                    builder, part, types.none, [types.int64] * 2, [address, loop.index]
                )
                with builder.if_then(status.is_error, likely=False):
                    convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(body, types.int64, args), generate
