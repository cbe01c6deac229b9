"""How compiled code reads a task's arguments from the engine's words."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from workbench.engine.constants import PACKED
from workbench.engine.language.primitives import WORD
from workbench.engine.records import Region

_I64 = ir.IntType(64)
DATA, VIEW = Region.offset("data") // WORD, Region.offset("view") // WORD
SHAPE = Region.BYTES // WORD


def _word(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, _I64.as_pointer()), [index])


@intrinsic  # type: ignore[untyped-decorator]
def scalar_at(typing_context: Any, scalars: Any, index: Any, kind: Any) -> Any:
    """Return the value that begins at word `index`."""
    value = kind.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.bitcast(
            _word(builder, *args[:2]), context.get_data_type(value).as_pointer()
        )
        return context.unpack_value(builder, value, pointer, align=WORD)

    return value(types.int64, types.int64, kind), generate


@intrinsic  # type: ignore[untyped-decorator]
def from_words(typing_context: Any, words: Any, kind: Any) -> Any:
    """Return the time or the record whose bytes are in a tuple of integers."""
    value = kind.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.bitcast(
            cgutils.alloca_once_value(builder, args[0]), context.get_data_type(value).as_pointer()
        )
        return context.unpack_value(builder, value, pointer, align=WORD)

    return value(words, kind), generate


@intrinsic  # type: ignore[untyped-decorator]
def array_at(typing_context: Any, accesses: Any, index: Any, kind: Any) -> Any:
    """Return the region of access `index`: dense, or as it lies if `kind` takes strides."""
    array_type = kind.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        access, ndim = _word(builder, args[0], builder.mul(args[1], _I64(2))), array_type.ndim
        region, mode = builder.load(access), builder.load(builder.gep(access, [_I64(1)]))

        def words(first: int, count: int) -> list[Any]:
            return [builder.load(_word(builder, region, _I64(first + at))) for at in range(count)]

        (data,), shape = words(DATA, 1), words(SHAPE, ndim)
        element = context.get_data_type(array_type.dtype)
        strides = [itemsize := _I64(context.get_abi_sizeof(element))]
        for length in reversed(shape):
            strides.insert(0, builder.mul(strides[0], length))
        del strides[0]
        if array_type.layout == "A":
            is_packed = builder.icmp_signed("!=", builder.and_(mode, _I64(PACKED)), _I64(0))
            pairs = zip([data, *strides], words(VIEW, 1) + words(SHAPE + ndim, ndim), strict=True)
            data, *strides = (builder.select(is_packed, *pair) for pair in pairs)
        array = context.make_array(array_type)(context, builder)
        populate_array(
            array,
            data=builder.inttoptr(data, element.as_pointer()),
            shape=cgutils.pack_array(builder, shape, _I64),
            strides=cgutils.pack_array(builder, strides, _I64),
            itemsize=itemsize,
            meminfo=None,
        )
        return array._getvalue()

    return array_type(types.int64, types.int64, kind), generate
