"""What the types in CUDA or OpenCL source are in NumPy's terms."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.codelets.c_conditions import DIRECTIVE

_QUALIFIER = re.compile(
    r"(__)?(global|constant|local|private|restrict|volatile|const|struct|grid_constant)(__)?"
)
_STRUCT = re.compile(r"\bstruct\s*(\w*)\s*\{([^{}]*)\}\s*(\w*)\s*;")
_FIELD = re.compile(r"(.*?)\b(\w+)\s*(?:\[\s*(\d+)\s*\])?", re.S)
_NAME = re.compile(r"\b(const\s+)?(?:\w+\s*::\s*)*(\w+)")
_TYPES = {
    **{f"{u}int{bits}_t": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
    "double": "f8",
    "float": "f4",
    "half": "f2",
    "__half": "f2",
    "bool": "?",
    "char": "i1",
    "short": "i2",
    "int": "i4",
    "long": "i8",
    "long long": "i8",
    "uchar": "u1",
    "ushort": "u2",
    "uint": "u4",
    "ulong": "u8",
    "ulong long": "u8",
    "size_t": "u8",
    "ptrdiff_t": "i8",
    "complex<double>": "c16",
    "double2": "c16",
    "cuDoubleComplex": "c16",
    "cdouble_t": "c16",
    "complex<float>": "c8",
    "float2": "c8",
    "cuFloatComplex": "c8",
    "cfloat_t": "c8",
}


class Types:
    """The names that a source gives to types. It comes without comments and dead branches."""

    def __init__(self, text: str) -> None:
        text = text.replace("\\\n", " ")
        outside = _without_functions(text)
        found = [*_typedefs(outside), *re.findall(r"\busing\s+(\w+)\s*=\s*([^;]+);", outside)]
        self._typedefs = {name for name, _ in found}
        found += re.findall(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(?![\w(])(.*)", text, re.M)
        meanings: dict[str, set[str]] = {}
        for name, meaning in found:
            meanings.setdefault(name, set()).add(meaning.strip())
        self._aliases = {name: each.pop() for name, each in meanings.items() if len(each) == 1}
        self._structs: dict[str, np.dtype[Any] | None] = {}
        # The layout that an attribute or a pragma asks for is not worked out.
        if not re.search(r"\b(packed|aligned|__align__|alignas|pack)\b\s*[()]", text):
            for tag, body, alias in _STRUCT.findall(text):
                self._structs |= dict.fromkeys(filter(None, (tag, alias)), self._struct(body))

    def expand(self, declared: str) -> str:
        for _ in self._aliases:
            before, declared = declared, _NAME.sub(self._meaning, declared)
            if declared == before:
                break
        return declared

    def _meaning(self, found: re.Match[str]) -> str:
        const, name = found[1] or "", found[2]
        if name not in self._aliases:
            return found[0]
        # Before the name of a pointer's type, `const` is said of the pointer.
        meaning = self._aliases[name]
        return f"{meaning} {const}" if name in self._typedefs and const else const + meaning

    def read(self, declared: str) -> tuple[str, set[str]]:
        """Return the type in an expanded declaration, or the one pointed to, and its qualifiers."""
        words = re.sub(r"\s*([<>]|::)\s*", r"\1", declared.partition("*")[0]).split()
        qualifiers = {found[2] for word in words if (found := _QUALIFIER.fullmatch(word))}
        return " ".join(word for word in words if not _QUALIFIER.fullmatch(word)), qualifiers

    def dtype(self, name: str) -> np.dtype[Any] | None:
        if name in self._structs:
            return self._structs[name]
        words = name.split()
        base = [word.rpartition("::")[2] for word in words if word not in ("signed", "unsigned")]
        if len(base) > 1 and "int" in base:
            base.remove("int")
        code = _TYPES.get(("u" if "unsigned" in words else "") + (" ".join(base) or "int"))
        return None if code is None else np.dtype(code)

    def _struct(self, body: str) -> np.dtype[Any] | None:
        fields: list[Any] = []
        for declaration in filter(str.strip, self.expand(body).split(";")):
            parts = [_FIELD.fullmatch(part.strip()) for part in declaration.split(",")]
            dtype = self.dtype(self.read(parts[0][1])[0]) if parts[0] else None
            # A vector is aligned more strictly than NumPy's complex numbers are.
            if dtype is None or dtype.kind == "c" or "*" in declaration or not all(parts):
                return None
            fields += [(p[2], dtype, (int(p[3]),) if p[3] else ()) for p in parts if p]
        return np.dtype(fields, align=True)


def _without_functions(text: str) -> str:
    """Leave out the functions' bodies, where a name may mean something else."""
    kept, depth = [], 0
    for part in re.split(r"(\)\s*\{|[{}])", DIRECTIVE.sub("", text)):
        if part.endswith("{") and (depth or part != "{"):
            depth += 1
        elif depth:
            depth -= part == "}"
        else:
            kept.append(part)
    return " ".join(kept)


def _typedefs(text: str) -> Iterator[tuple[str, str]]:
    """Yield each name with its meaning. `typedef double real, *pointer;` has two."""
    for declaration in re.findall(r"\btypedef\s+([^;{}]+);", text):
        base = ""
        for part in declaration.split(","):
            if found := re.fullmatch(r"(.*?)\b(\w+)\s*", part, re.S):
                yield found[2], base + found[1]
                base = base or found[1].partition("*")[0]


def points_to(name: str, dtype: np.dtype[Any] | None, given: np.dtype[Any]) -> bool:
    """Say whether a pointer to the type `name`, which is `dtype`, suits an array of `given`."""
    vector = re.fullmatch(r"([a-z]+)(2|4|8|16)", name)
    if vector and vector[1] in _TYPES and given == _TYPES[vector[1]]:
        return True
    if dtype is None:
        return False
    # OpenCL has no arrays of `bool`, so bytes serve.
    return _layout(dtype) == _layout(given) or (given.kind == "b" and dtype.char in "bB")


def _layout(dtype: np.dtype[Any]) -> object:
    """Return all of a type but the names of its fields."""
    if dtype.fields is None:
        return (_layout(dtype.base), dtype.shape) if dtype.shape else dtype.str
    return dtype.itemsize, [(field[1], _layout(field[0])) for field in dtype.fields.values()]
