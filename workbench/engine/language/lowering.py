"""Teaching numba the engine's records and primitives."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import (
    RefType,
    iternext_impl,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
)
from numba.core.types import EphemeralPointer, SimpleIteratorType, VarArg, unliteral  # type: ignore[attr-defined]
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer_getattr,
    infer_global,
)
from numba.extending import models, overload_method, register_model, type_callable

from workbench.engine.language import primitives
from workbench.engine.language.containers import List, Vector
from workbench.engine.language.records import Record, create, is_inline

I8, I32, I64, F64 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()
_POINTER, _VOID = cgutils.voidptr_t, ir.VoidType()
_NUMBERS = {int: types.int64, bool: types.boolean, float: types.float64, None: types.none}
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _RecordType(types.Type):
    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"engine.{record.__name__}")


class _VectorType(_RecordType, types.IterableType):
    @property
    def iterator_type(self) -> Any:
        return _Iterator(self)


class _ListType(_RecordType):
    pass


_CONTAINERS = {Vector: _VectorType, List: _ListType}


class _Iterator(SimpleIteratorType):  # type: ignore[misc]
    def __init__(self, vector: _VectorType) -> None:
        self.vector = vector
        super().__init__(f"iter({vector})", numba_type(vector.record.ITEM))


@register_model(_RecordType)
@register_model(_VectorType)
@register_model(_ListType)
class _RecordModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, I64)


@register_model(_Iterator)
class _IteratorModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        members = [("vector", types.int64), ("index", EphemeralPointer(types.int64))]
        super().__init__(manager, kind, members)


def numba_type(kind: Any) -> Any:
    return _NUMBERS.get(kind) or _CONTAINERS.get(kind.__base__, _RecordType)(kind)


def c_type(kind: Any) -> Any:
    return F64 if kind is float else I64


def _to_word(context: Any, builder: Any, value: Any, given: Any, kind: Any) -> Any:
    if kind in (int, float) or given != numba_type(kind):
        is_number = kind in _NUMBERS and not isinstance(given, _RecordType)
        assert is_number, f"{given} is no {kind.__name__}"
        value = context.cast(builder, value, given, numba_type(kind))
    return builder.zext(value, I64) if kind is bool else value


def from_word(builder: Any, word: Any, kind: Any) -> Any:
    return builder.icmp_signed("!=", word, I64(0)) if kind is bool else word


def _at(builder: Any, address: Any, kind: Any = I64) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def _read(builder: Any, kind: Any, address: Any) -> Any:
    return from_word(builder, builder.load(_at(builder, address, c_type(kind))), kind)


def _field(builder: Any, record: Any, address: Any, name: str) -> Any:
    return builder.add(address, I64(record.offset(name)))


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _RecordType

    def generic_resolve(self, owner: _RecordType, name: str) -> Any:
        if name in owner.record.FIELDS:
            return numba_type(owner.record.kind_of(name))
        if name == "ITEM":
            return self.context.resolve_value_type(owner.record.ITEM)
        return types.int64 if name in ("address", "BYTES", "ITEM_BYTES") else None


def _get(context: Any, builder: Any, owner: _RecordType, address: Any, name: str) -> Any:
    record = owner.record
    if name in record.FIELDS:
        field = _field(builder, record, address, name)
        return field if name in record.WITHIN else _read(builder, record.kind_of(name), field)
    if name == "ITEM":
        return context.get_dummy_value()
    return address if name == "address" else I64(getattr(record, name))


def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    record = signature.args[0].record
    assert name not in record.WITHIN
    word = _to_word(context, builder, args[1], signature.args[1], record.kind_of(name))
    builder.store(word, _at(builder, _field(builder, record, args[0], name), word.type))


lower_getattr_generic(_RecordType)(_get)
lower_setattr_generic(_RecordType)(_set)


def _read_item(builder: Any, vector: Any, address: Any, index: Any) -> Any:
    item = _item(builder, vector, address, index)
    return item if is_inline(vector.ITEM) else _read(builder, vector.ITEM, item)


def _item(builder: Any, vector: Any, address: Any, index: Any) -> Any:
    data = _read(builder, int, _field(builder, vector, address, "data"))
    return builder.add(data, builder.mul(index, I64(vector.ITEM_BYTES)))


def _operator(function: Any, typer: Callable[..., Any], *lowered: Any) -> Callable[..., Any]:
    def generic(self: Any, args: Any, kwargs: Any) -> Any:
        fits = len(args) == len(lowered) and isinstance(args[0], lowered[0])
        result = typer(*args) if fits else None
        return result and result(*map(unliteral, args))

    infer_global(function)(type("Template", (AbstractTemplate,), {"generic": generic}))
    return lower_builtin(function, *lowered)  # type: ignore[no-any-return]


@_operator(operator.getitem, lambda v, _: numba_type(v.record.ITEM), _VectorType, types.Any)
def _get_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector = signature.args[0].record
    index = _to_word(context, builder, args[1], signature.args[1], int)
    return _read_item(builder, vector, args[0], index)


@_operator(operator.setitem, lambda *_: types.none, _VectorType, types.Any, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector = signature.args[0].record
    index = _to_word(context, builder, args[1], signature.args[1], int)
    word = _to_word(context, builder, args[2], signature.args[2], vector.ITEM)
    builder.store(word, _at(builder, _item(builder, vector, args[0], index), word.type))
    return context.get_dummy_value()


@lower_builtin("getiter", _VectorType)  # type: ignore[untyped-decorator]
def _iterate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    iterator = context.make_helper(builder, signature.return_type)
    iterator.vector, iterator.index = args[0], cgutils.alloca_once_value(builder, I64(0))
    return iterator._getvalue()


@lower_builtin("iternext", _Iterator)  # type: ignore[untyped-decorator]
@iternext_impl(RefType.UNTRACKED)  # type: ignore[untyped-decorator]
def _next(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    iterator, vector = (
        context.make_helper(builder, *signature.args, *args),
        signature.args[0].vector,
    )
    index = builder.load(iterator.index)
    size = _read(builder, int, _field(builder, vector.record, iterator.vector, "size"))
    result.set_valid(is_left := builder.icmp_signed("<", index, size))
    with builder.if_then(is_left):
        result.yield_(_read_item(builder, vector.record, iterator.vector, index))
        builder.store(builder.add(index, I64(1)), iterator.index)


def _compare(function: Any, how: str, count: int) -> None:
    def typer(*args: Any) -> Any:
        return types.boolean if len(set(args)) == 1 else None

    _operator(function, typer, *[_RecordType] * count)(
        lambda context, builder, signature, args: builder.icmp_signed(how, *[*args, I64(0)][:2])
    )


for _test in (
    (bool, "!=", 1),
    (operator.not_, "==", 1),
    (operator.eq, "==", 2),
    (operator.ne, "!=", 2),
):
    _compare(*_test)


def _add_method(kind: type, method: Callable[..., Any]) -> None:
    pick = functools.wraps(method)(lambda *args: method)
    overload_method(kind, method.__name__, jit_options=OPTIONS, strict=False)(pick)


for _container, _kind in _CONTAINERS.items():
    for _name, _method in vars(_container).items():
        if inspect.isfunction(_method) and not _name.startswith("_"):
            _add_method(_kind, _method)


def define(function: Any, kinds: list[Any], returns: Any, emit: Callable[..., Any]) -> None:
    """Let compiled code call `function`, which `emit(builder, *words)` writes out.

    `kinds` ends in `...` if more integers may follow.
    """

    def kinds_for(count: int) -> list[Any]:
        return [*kinds[:-1], *[int] * (count + 1 - len(kinds))] if ... in kinds else kinds

    def generic(self: Any, args: Any, kwargs: Any) -> Any:
        return numba_type(returns)(*map(numba_type, kinds_for(len(args))))

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = zip(args, signature.args, kinds_for(len(args)), strict=True)
        result = emit(builder, *(_to_word(context, builder, *each) for each in given))
        return context.get_dummy_value() if returns is None else from_word(builder, result, returns)

    infer_global(function)(type("Template", (AbstractTemplate,), {"generic": generic}))
    lower_builtin(function, VarArg(types.Any))(lower)


def define_record(record: type[Record]) -> None:
    type_callable(record)(lambda context: lambda address: numba_type(record))
    lower_builtin(record, types.Integer)(
        lambda context, builder, signature, args: _to_word(
            context, builder, args[0], signature.args[0], int
        )
    )


@_operator(create, lambda kind, _: numba_type(kind.typing_key), types.Function, types.Any)
def _create(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    extra = builder.mul(_to_word(context, builder, args[1], signature.args[1], int), I64(8))
    nbytes = builder.add(extra, I64(signature.return_type.record.BYTES))
    return _INSTRUCTIONS["allocate"](builder, nbytes)


def call(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    declared = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), args)


def _widened(builder: Any, result: Any) -> Any:
    if result.type == _POINTER:
        return builder.ptrtoint(result, I64)
    return builder.sext(result, I64) if result.type == I32 else result


def _c(name: str, returns: Any, *parameters: Any) -> Callable[..., Any]:
    def emit(builder: Any, *words: Any) -> Any:
        args = [
            builder.inttoptr(word, kind) if kind is _POINTER else builder.trunc(word, kind)
            for word, kind in zip(words, parameters, strict=True)
        ]
        return _widened(builder, call(builder, name, returns, *args))

    return emit


def _through(returns: Any) -> Callable[..., Any]:
    def emit(builder: Any, address: Any, *words: Any) -> Any:
        function = _at(builder, address, ir.FunctionType(returns, [I64] * len(words)))
        return _widened(builder, builder.call(function, words))

    return emit


def _read_clock(builder: Any, clock: Any) -> Any:
    time = cgutils.alloca_once(builder, I64, size=2)
    call(builder, "clock_gettime", I32, builder.trunc(clock, I32), time)
    seconds, nanoseconds = (builder.load(builder.gep(time, [I64(i)])) for i in range(2))
    return builder.add(builder.mul(seconds, I64(10**9)), nanoseconds)


def _call_variant(builder: Any, entry: Any, *words: Any) -> Any:
    result = builder.ptrtoint(cgutils.alloca_once(builder, I64), I64)
    return _through(I32)(builder, entry, result, *words)


_INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    "ensure": lambda builder, condition: None,
    "allow_finalizers": lambda builder, allowed: None,
    "load": lambda b, address, index: b.load(b.gep(_at(b, address), [index])),
    "store": lambda b, address, index, value: b.store(value, b.gep(_at(b, address), [index])),
    "load_c_int": lambda b, address: b.sext(b.load(_at(b, address, I32)), I64),
    "load_c_float": lambda b, address: b.fpext(b.load(_at(b, address, ir.FloatType())), F64),
    "atomic_load": lambda b, address: b.load_atomic(_at(b, address), "acquire", 8),
    "atomic_store": lambda b, address, value: b.store_atomic(value, _at(b, address), "release", 8),
    "atomic_exchange": lambda b, at, value: b.atomic_rmw("xchg", _at(b, at), value, "acq_rel"),
    "atomic_add": lambda b, at, value: b.atomic_rmw("add", _at(b, at), value, "acq_rel"),
    "allocate": lambda b, nbytes: _c("calloc", _POINTER, I64, I64)(b, I64(1), nbytes),
    "free": _c("free", _VOID, _POINTER),
    "reallocate": _c("realloc", _POINTER, _POINTER, I64),
    "copy_bytes": _c("memmove", _POINTER, _POINTER, _POINTER, I64),
    "clear_bytes": lambda b, at, n: _c("memset", _POINTER, _POINTER, I32, I64)(b, at, I64(0), n),
    "advise": _c("madvise", I32, _POINTER, I64, I32),
    "poll_sockets": _c("poll", I32, _POINTER, I64, I32),
    "send_bytes": _c("send", I64, I32, _POINTER, I64, I32),
    "receive_bytes": _c("recv", I64, I32, _POINTER, I64, I32),
    "close_socket": _c("close", I32, I32),
    "read_clock": _read_clock,
    "yield_processor": _c("sched_yield", I32),
    "call_c": _through(I32),
    "call_c_for_pointer": _through(I64),
    "call_variant": _call_variant,
    "new_semaphore": _c("PyThread_allocate_lock", _POINTER),
    "free_semaphore": _c("PyThread_free_lock", _VOID, _POINTER),
    "post_semaphore": _c("PyThread_release_lock", _VOID, _POINTER),
    "wait_semaphore": _c("PyThread_acquire_lock_timed", I32, _POINTER, I64, I32),
    "contents_of_bytes": _c("PyBytes_AsString", _POINTER, _POINTER),
    "new_int": _c("PyLong_FromLongLong", _POINTER, I64),
}

for _name, _emit in _INSTRUCTIONS.items():
    _signature = inspect.signature(_function := getattr(primitives, _name))
    _kinds = [
        ... if each.kind is each.VAR_POSITIONAL else bool if each.annotation is bool else int
        for each in _signature.parameters.values()
    ]
    define(_function, _kinds, _signature.return_annotation, _emit)
