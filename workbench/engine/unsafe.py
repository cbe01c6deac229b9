"""All that the engine does with raw addresses: records, atomics and calls into C."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.types.containers import StarArgTuple
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, models, register_model, type_callable

from workbench.engine import express_records  # noqa: F401  Its records are registered too.
from workbench.engine.records import WORD, Record

F = TypeVar("F", bound=Callable[..., Any])

I32, I64 = ir.IntType(32), ir.IntType(64)
_RECORDS = {record.__name__: record for record in Record.__subclasses__()}
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True}


def compiled(function: F) -> F:
    """Mark a function of the engine. It cannot allocate arrays, raise or take the GIL."""
    return cast(F, numba.njit(no_cfunc_wrapper=True, **OPTIONS)(function))


class _RecordType(types.Type):
    def __init__(self, record: str) -> None:
        self.record = record
        super().__init__(f"engine.{record}")


@register_model(_RecordType)
class _RecordModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, I64)


def _field_type(record: _RecordType, name: str) -> Any:
    declared = "int" if name == "address" else _RECORDS[record.record].FIELDS.get(name)
    return declared and (types.int64 if declared == "int" else _RecordType(declared))


def _word(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, I64.as_pointer()), [index])


def _field(builder: Any, record: _RecordType, address: Any, name: str) -> Any:
    return _word(builder, address, I64(list(_RECORDS[record.record].FIELDS).index(name)))


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _RecordType

    def generic_resolve(self, record: _RecordType, name: str) -> Any:
        return _field_type(record, name)


def _get(context: Any, builder: Any, record: _RecordType, address: Any, name: str) -> Any:
    return address if name == "address" else builder.load(_field(builder, record, address, name))


def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    record, given = signature.args
    value = context.cast(builder, args[1], given, _field_type(record, name))
    builder.store(value, _field(builder, record, args[0], name))


lower_getattr_generic(_RecordType)(_get)
lower_setattr_generic(_RecordType)(_set)


def _register_constructor(record: type[Record]) -> None:
    type_callable(record)(lambda context: lambda address: _RecordType(record.__name__))
    lower_builtin(record, types.Integer)(
        lambda context, builder, signature, args: context.cast(
            builder, args[0], signature.args[0], types.int64
        )
    )


for _record in _RECORDS.values():
    _register_constructor(_record)


def _register_test(function: Callable[[Any], bool], comparison: str) -> None:
    type_callable(function)(
        lambda context: lambda value: types.boolean if isinstance(value, _RecordType) else None
    )
    lower_builtin(function, _RecordType)(
        lambda context, builder, signature, args: builder.icmp_signed(comparison, args[0], I64(0))
    )


_register_test(bool, "!=")
_register_test(operator.not_, "==")


def _primitive(emit: Callable[..., Any]) -> Callable[..., int]:
    """Make a function of words from `emit(builder, *words)`, which writes its instructions."""

    def typer(typing_context: Any, *given: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            words = cgutils.unpack_tuple(builder, args[0])
            typed = zip(words, given, strict=True)
            result = emit(builder, *(context.cast(builder, *pair, types.int64) for pair in typed))
            return result if isinstance(result.type, ir.IntType) else I64(0)

        return types.int64(StarArgTuple.from_types(given)), generate

    return cast(Callable[..., int], intrinsic(typer))


@_primitive
def load(builder: Any, address: Any, index: Any) -> Any:
    return builder.load(_word(builder, address, index))


@_primitive
def load_int(builder: Any, address: Any) -> Any:
    """Read a C `int`."""
    return builder.sext(builder.load(builder.inttoptr(address, I32.as_pointer())), I64)


@_primitive
def load_float(builder: Any, address: Any, scale: Any) -> Any:
    """Read a C `float`, as a whole number of parts in `scale`."""
    value = builder.load(builder.inttoptr(address, ir.FloatType().as_pointer()))
    return builder.fptosi(builder.fmul(value, builder.sitofp(scale, value.type)), I64)


@_primitive
def store(builder: Any, address: Any, index: Any, value: Any) -> Any:
    return builder.store(value, _word(builder, address, index))


@_primitive
def atomic_load(builder: Any, address: Any) -> Any:
    return builder.load_atomic(_word(builder, address, I64(0)), "acquire", WORD)


@_primitive
def atomic_store(builder: Any, address: Any, value: Any) -> Any:
    return builder.store_atomic(value, _word(builder, address, I64(0)), "release", WORD)


@_primitive
def atomic_exchange(builder: Any, address: Any, value: Any) -> Any:
    return builder.atomic_rmw("xchg", _word(builder, address, I64(0)), value, "acq_rel")


@_primitive
def read_clock(builder: Any, clock: Any) -> Any:
    time = cgutils.alloca_once(builder, I64, size=2)
    _call(builder, "clock_gettime", I32, builder.trunc(clock, I32), time)
    seconds, nanoseconds = (builder.load(builder.gep(time, [I64(i)])) for i in range(2))
    return builder.add(builder.mul(seconds, I64(10**9)), nanoseconds)


@_primitive
def call_variant(builder: Any, entry: Any, error_info: Any, accesses: Any, scalars: Any) -> Any:
    # numba's own convention: a status comes back, and an exception's details go to the second
    # argument. A `cfunc` would swallow both.
    result = builder.ptrtoint(cgutils.alloca_once(builder, I64), I64)
    function = builder.inttoptr(entry, ir.FunctionType(I32, [I64] * 4).as_pointer())
    return builder.sext(builder.call(function, [result, error_info, accesses, scalars]), I64)


@_primitive
def call_c(builder: Any, address: Any, *words: Any) -> Any:
    """Call a C function of integers and pointers that returns an `int`."""
    function = builder.inttoptr(address, ir.FunctionType(I32, [I64] * len(words)).as_pointer())
    return builder.sext(builder.call(function, words), I64)


def _call(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    declared = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), args)


def _c_function(name: str, returns: Any, *parameters: Any) -> Callable[..., int]:
    def emit(builder: Any, *words: Any) -> Any:
        args = [
            builder.inttoptr(word, kind) if kind is _POINTER else builder.trunc(word, kind)
            for word, kind in zip(words, parameters, strict=True)
        ]
        result = _call(builder, name, returns, *args)
        if returns is _POINTER:
            return builder.ptrtoint(result, I64)
        return builder.sext(result, I64) if returns is I32 else result

    return _primitive(emit)


_POINTER, _VOID = cgutils.voidptr_t, ir.VoidType()
calloc = _c_function("calloc", _POINTER, I64, I64)
realloc = _c_function("realloc", _POINTER, _POINTER, I64)
free = _c_function("free", _VOID, _POINTER)
memcpy = _c_function("memcpy", _POINTER, _POINTER, _POINTER, I64)
yield_processor = _c_function("sched_yield", I32)
# CPython's locks are semaphores that need no GIL, and a signal can end a wait on one.
new_semaphore = _c_function("PyThread_allocate_lock", _POINTER)
free_semaphore = _c_function("PyThread_free_lock", _VOID, _POINTER)
post_semaphore = _c_function("PyThread_release_lock", _VOID, _POINTER)
wait_semaphore = _c_function("PyThread_acquire_lock_timed", I32, _POINTER, I64, I32)
# These two need the GIL.
contents_of_bytes = _c_function("PyBytes_AsString", _POINTER, _POINTER)
new_int = _c_function("PyLong_FromLongLong", _POINTER, I64)
