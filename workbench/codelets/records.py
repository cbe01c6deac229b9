"""C's structs and vectors: which dtypes are laid out as they are, and which values fit them."""

import functools
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

Dtype: TypeAlias = np.dtype[Any]
_Convert: TypeAlias = Callable[[Any, Dtype], Any]

# PyOpenCL gives a vector of three a fourth field.
_PADDING = re.compile(r"padding\d")
_CODES = {"f2": "e", "f4": "f", "f8": "d", "i1": "b", "i2": "h", "i4": "i", "i8": "q"}
_CODES |= {"u1": "B", "u2": "H", "u4": "I", "u8": "Q"}


def _fields(dtype: Dtype) -> list[tuple[str, Dtype, int]]:
    found: Any = dtype.fields
    return [(name, found[name][0], found[name][1]) for name in dtype.names or ()]


def _names(dtype: Dtype) -> list[str]:
    """Return those of its fields that are more than a vector's padding."""
    names = list(dtype.names or ())
    return names[:3] if names[:1] == ["s0"] and _PADDING.fullmatch(names[-1]) else names


def _numbers(dtype: Dtype, start: int) -> Iterator[tuple[int, str]]:
    if dtype.names:
        for name, inner, offset in _fields(dtype):
            yield from _numbers(inner, start + offset) if name in _names(dtype) else ()
    elif dtype.shape or dtype.kind == "c":
        inner = dtype.base if dtype.shape else np.zeros((), dtype).real.dtype
        for offset in range(0, dtype.itemsize, inner.itemsize or 1):
            yield from _numbers(inner, start + offset)
    else:
        yield start, dtype.str


@functools.lru_cache(maxsize=256)
def layout(dtype: Dtype) -> object:
    """Return its size and where it has which numbers, however they are named and grouped."""
    return dtype.itemsize, tuple(_numbers(dtype, 0))


def describe(dtype: Dtype) -> str:
    return ", ".join(
        f"{name}: {f'({describe(inner.base)})' if inner.base.names else inner.base}"
        + "".join(f"[{length}]" for length in inner.shape)
        for name, inner, _ in _fields(dtype)
    )


def convert(value: Any, dtype: Dtype, number: _Convert) -> np.void | None:
    """Return a record of `dtype`, or None if `value` does not fit. `number` converts each field."""
    made: Any = np.zeros((), dtype)
    return made[()] if _fill(made, value, number) else None


def _fill(target: Any, value: Any, number: _Convert) -> bool:
    if not target.ndim and target.dtype.names is None:
        if (converted := number(value, target.dtype)) is not None:
            target[...] = converted
        return converted is not None
    keys: list[Any] = list(range(len(target))) if target.ndim else _names(target.dtype)
    items = _items(value, keys)
    parts = [target[key, ...] if target.ndim else target[key] for key in keys]
    return len(items) == len(parts) and all(map(_fill, parts, items, [number] * len(parts)))


def _items(value: Any, keys: list[Any]) -> list[Any]:
    """Fields go by their names if those are the struct's, and otherwise by their order."""
    if isinstance(value, Mapping):
        return [value[key] for key in keys] if set(value) == set(keys) else []
    if isinstance(value, complex | np.complexfloating):
        return [value.real, value.imag]
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, np.void):
        named = {name: value[name] for name in _names(value.dtype)}
    elif isinstance(value, tuple | list | np.ndarray):
        own: Any = getattr(value, "_fields", None) or range(len(value))
        named = dict(zip(own, value, strict=True))
    else:
        return []
    return _items(named, keys) or list(named.values())


def packer(dtype: Dtype, general: Callable[[Any], Any]) -> Callable[[Any], bytes]:
    """Return a function for `general(value).tobytes()`, which is quick for the usual values."""
    codes, end = "=", 0
    for _, inner, offset in _fields(dtype):
        codes += f"{offset - end}x{_CODES.get(inner.str[1:], '!')}"
        end = offset + inner.itemsize
    # Nested structs and unions are left to `general`.
    pack = None if "!" in codes or "-" in codes else struct.Struct(codes).pack

    @functools.lru_cache(maxsize=16)
    def is_same(given: Dtype) -> bool:
        names, own = _names(given), _names(dtype)
        return layout(given) == layout(dtype) and (names == own or set(names) != set(own))

    def to_bytes(value: Any) -> bytes:
        if pack and type(value) is tuple:
            return pack(*value)
        found: bytes = (
            value if type(value) is np.void and is_same(value.dtype) else general(value)
        ).tobytes()
        return found

    return to_bytes
