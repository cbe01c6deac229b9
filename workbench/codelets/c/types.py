"""What the types in CUDA or OpenCL source are in NumPy's terms."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.codelets.c.libclang import Type, children, is_invalid, kind, type_kind

_KINDS = {
    "BOOL": "b",
    **dict.fromkeys(["CHAR_S", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG"], "i"),
    **dict.fromkeys(["CHAR_U", "UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG"], "u"),
    **dict.fromkeys(["HALF", "FLOAT", "DOUBLE", "LONGDOUBLE"], "f"),
}
ARRAYS = ("CONSTANTARRAY", "INCOMPLETEARRAY", "VARIABLEARRAY", "DEPENDENTSIZEDARRAY")
_QUALIFIER = re.compile(r"\b(?:const|volatile|struct|__(?:global|constant|local|private))\b\s*")
_COMPLEX = re.compile(r"(?:\w+::)*complex<(float|double)>|c(float|double)_t")
_CUDA_VECTOR = re.compile(r"u?(?:char|short|int|long|longlong|float|double|half)[1-4]")


def is_integer(canonical: Type) -> bool:
    return _KINDS.get(type_kind(canonical), "f") != "f" or type_kind(canonical) == "ENUM"


def is_pointer(canonical: Type) -> bool:
    return type_kind(canonical) in ("POINTER", *ARRAYS)


def pointee_of(canonical: Type) -> Type:
    """Any type but a pointer is its own."""
    return canonical.get_pointee() if type_kind(canonical) == "POINTER" else canonical


def pointers_in(canonical: Type) -> Iterator[str]:
    """Yield the names of the fields that are pointers, however deep in a struct."""
    for field in canonical.get_fields() if type_kind(canonical) == "RECORD" else ():
        inner = element_of(field.type.get_canonical())
        yield from [field.spelling] if type_kind(inner) == "POINTER" else pointers_in(inner)


def element_of(canonical: Type) -> Type:
    """A pointer to rows of a fixed length is one to their elements."""
    while type_kind(canonical) in ARRAYS:
        canonical = canonical.get_array_element_type()
    return canonical


def spelling_of(canonical: Type) -> str:
    if type_kind(canonical) == "EXTVECTOR":
        name = spelling_of(canonical.element_type).replace("unsigned ", "u").replace("signed ", "")
        return f"{name}{canonical.element_count}"
    return re.sub("_Float16|__fp16", "half", _QUALIFIER.sub("", canonical.spelling)).strip()


def is_known(written: Type) -> bool:
    """Say whether it is what it seems. libclang takes a type that it cannot read for an `int`."""
    if type_kind(written) == "POINTER":
        return is_known(written.get_pointee())
    declared = element_of(written).get_declaration()
    if kind(declared) in ("TYPEDEF_DECL", "TYPE_ALIAS_DECL"):
        return not is_invalid(declared) and is_known(declared.underlying_typedef_type)
    return not is_invalid(declared)


def dtype_of(canonical: Type) -> np.dtype[Any] | None:
    """Return the dtype of a number, a complex number, a vector or a plain struct."""
    sort, size, name = type_kind(canonical), canonical.get_size(), spelling_of(canonical)
    if sort in _KINDS:
        return np.dtype(f"{_KINDS[sort]}{size}")
    if sort == "COMPLEX" and size >= 8 and not is_integer(canonical.element_type):
        return np.dtype(f"c{size}")
    if sort == "ENUM":
        return dtype_of(canonical.get_declaration().enum_type.get_canonical())
    if name == "__half":
        return np.dtype(np.float16)
    if found := _COMPLEX.fullmatch(name):
        return np.dtype("c8" if "float" in found.groups() else "c16")
    if sort == "EXTVECTOR":
        count, lane = canonical.element_count, dtype_of(canonical.element_type)
        names = [*"xyzw"[:count]] if count <= 4 else [f"s{index:x}" for index in range(count)]
        return np.dtype({"names": names, "formats": [lane] * count, "itemsize": size})
    return _struct(canonical) if sort == "RECORD" and size > 0 else None


def lane_of(canonical: Type) -> np.dtype[Any] | None:
    """Return the dtype of a vector's components, if they fill it: OpenCL pads `float3`."""
    if type_kind(canonical) == "EXTVECTOR":
        return None if canonical.element_count == 3 else dtype_of(canonical.element_type)
    if _CUDA_VECTOR.fullmatch(spelling_of(canonical)):
        return dtype_of(next(canonical.get_fields()).type.get_canonical())
    return None


def _struct(canonical: Type) -> np.dtype[Any] | None:
    if any(kind(c) == "CXX_BASE_SPECIFIER" for c in children(canonical.get_declaration())):
        return None
    names, formats, offsets = [], [], []
    for field in canonical.get_fields():
        inner, shape = field.type.get_canonical(), []
        while type_kind(inner) == "CONSTANTARRAY":
            shape.append(inner.element_count)
            inner = inner.element_type
        if type_kind(inner) == "POINTER":  # The kernel leaves it alone, so it only takes room.
            dtype: np.dtype[Any] | None = np.dtype(np.uintp)
        elif (dtype := lane_of(inner)) is not None:
            shape.append(inner.get_size() // dtype.itemsize)
        elif (dtype := dtype_of(inner)) is None:
            return None
        if field.is_bitfield() or not is_known(field.type):
            return None
        names.append(field.spelling)
        formats.append((dtype, tuple(shape)))
        offsets.append(field.get_field_offsetof() // 8)
    size = canonical.get_size()
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
