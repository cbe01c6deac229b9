"""Parsing with libclang, and the calls that its Python bindings lack. Importing this loads it."""

import bisect
import ctypes
import functools
import re
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from clang import cindex

from workbench.basics import forks
from workbench.codelets.c.text import (
    ParseError,
    Span,
    blank,
    device_macros,
    edited,
    without_comments,
)

Cursor: TypeAlias = Any
Type: TypeAlias = Any

_SOURCE, _PRELUDE = "/codelet/source", "/codelet/prelude.h"
# The rest of the source counts after a header that is missing, or any number of errors.
_KEEP_GOING = 0x200
_OPTIONS = cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD | _KEEP_GOING
_ARGUMENTS = ["-nostdinc", "-ferror-limit=0", "-Wno-everything", "-W#pragma-messages"]
_NEXT_SIBLING, _INTEGER, _FLOAT, _TERSE = 1, 1, 2, 17


class _Ranges(ctypes.Structure):
    _fields_ = (("count", ctypes.c_uint), ("ranges", ctypes.POINTER(cindex.SourceRange)))


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((f"clang_{name}", cindex.conf.lib))


_POINTER, _INT = ctypes.c_void_p, ctypes.c_int
binary_operator = _function("getCursorBinaryOperatorKind", _INT, cindex.Cursor)
unary_operator = _function("getCursorUnaryOperatorKind", _INT, cindex.Cursor)
is_invalid = _function("isInvalidDeclaration", _INT, cindex.Cursor)
_evaluate = _function("Cursor_Evaluate", _POINTER, cindex.Cursor)
_result_kind = _function("EvalResult_getKind", _INT, _POINTER)
_as_integer = _function("EvalResult_getAsLongLong", ctypes.c_longlong, _POINTER)
_as_float = _function("EvalResult_getAsDouble", ctypes.c_double, _POINTER)
_free_result = _function("EvalResult_dispose", None, _POINTER)
_skipped = _function("getAllSkippedRanges", ctypes.POINTER(_Ranges), cindex.TranslationUnit)
_free_ranges = _function("disposeSourceRangeList", None, ctypes.POINTER(_Ranges))
_policy = _function("getCursorPrintingPolicy", _POINTER, cindex.Cursor)
_set_policy = _function("PrintingPolicy_setProperty", None, _POINTER, _INT, _INT)
_free_policy = _function("PrintingPolicy_dispose", None, _POINTER)
_printed = _function("getCursorPrettyPrinted", cindex._CXString, cindex.Cursor, _POINTER)
in_source = _function("Location_isFromMainFile", _INT, cindex.SourceLocation)
_recover_from_crashes = _function("toggleCrashRecovery", None, _INT)

_parsing = threading.RLock()
forks.wait_before_forking(_parsing)


class Tree:
    """A parsed source. Positions are in its characters."""

    def __init__(
        self, text: str, prelude: str, arguments: Sequence[str], bodies: bool = True
    ) -> None:
        self.text, self.arguments = text, arguments
        # The names that it uses, and that only stand-ins declare.
        self.missed: Collection[str] = ()
        options = _OPTIONS | cindex.TranslationUnit.PARSE_SKIP_FUNCTION_BODIES * (not bodies)
        files = [(_SOURCE, text), (_PRELUDE, prelude)]
        with _parsing:
            # A new index takes over the process's handlers for SIGSEGV and its like.
            index = cindex.Index.create()
            try:
                words = [*arguments, *_ARGUMENTS, "-include", _PRELUDE]
                self._unit = index.parse(_SOURCE, words, files, options)
            except cindex.TranslationUnitLoadError:
                raise ParseError("libclang cannot read it. Is it nested thousands deep?") from None
            finally:
                _recover_from_crashes(False)
        self.messages: list[tuple[int, str]] = [
            (each.location.line, each.spelling)
            for each in self._unit.diagnostics
            if each.location.file and each.location.file.name == _SOURCE
        ]

    @functools.cached_property
    def top_level(self) -> list[Cursor]:
        return children(self._unit.cursor)

    def directives(self, wanted: str) -> list[Cursor]:
        return [c for c in self.top_level if kind(c) == wanted and in_source(c.location)]

    def position(self, location: Any) -> int:
        offset: int = location.offset
        return offset if self.text.isascii() else bisect.bisect_left(self._offsets, offset)

    @functools.cached_property
    def _offsets(self) -> list[int]:
        return [at for at, byte in enumerate(self.text.encode()) if byte & 0xC0 != 0x80]

    def span(self, extent: Any) -> Span:
        return self.position(extent.start), self.position(extent.end)

    @functools.cached_property
    def skipped(self) -> list[Span]:
        """The branches that were not taken."""
        found = _skipped(self._unit)
        ranges = [r for r in found.contents.ranges[: found.contents.count] if in_source(r.start)]
        spans = [self.span(each) for each in ranges]
        _free_ranges(found)
        return spans

    @functools.cached_property
    def code(self) -> str:
        """The text with spaces for comments, strings and the branches that were not taken."""
        code = without_comments(self.text)
        return edited(code, [(*span, blank(code[slice(*span)])) for span in self.skipped])

    def expanded(self, spans: Sequence[Span]) -> str:
        """Return the text with these uses of macros written out.

        libclang gives no preprocessed text, but it reports what a `#pragma message` expands to.
        """
        # A device's compiler gets the result, which must not rest on libclang's own macros.
        hidden = device_macros(without_comments(self.text))
        edits = []
        for start, stop in spans:
            use = self.text[start:stop]
            undefine = "".join(f"\n#undef {name}\n" for name in hidden - {re.split(r"\W", use)[0]})
            edits.append((start, stop, f"{undefine} WB_SHOW({use})"))
        messages = Tree(edited(self.text, edits), _SHOW, self.arguments).messages
        shown = [text[len(_SHOWN) :] for _, text in messages if text.startswith(_SHOWN)]
        return edited(self.text, [(*at, f" {new} ") for at, new in zip(spans, shown, strict=False)])


_SHOWN = "expands to "
_SHOW = f"""
#define WB_TEXT(...) #__VA_ARGS__
#define WB_PRAGMA(...) _Pragma(#__VA_ARGS__)
#define WB_SHOW(...) WB_PRAGMA(message("{_SHOWN}" WB_TEXT(__VA_ARGS__)))
"""


def _names(enumeration: Any) -> dict[int, str]:
    return {v.value: name for name, v in vars(enumeration).items() if isinstance(v, enumeration)}


# The bindings raise for the kinds that they have no name for.
_CURSOR_KINDS, _TYPE_KINDS = _names(cindex.CursorKind), _names(cindex.TypeKind) | {32: "HALF"}


def kind(cursor: Cursor) -> str:
    return _CURSOR_KINDS.get(cursor._kind_id, "UNEXPOSED_EXPR")


def type_kind(given: Type) -> str:
    return _TYPE_KINDS.get(given._kind_id, "UNEXPOSED")


@cindex.callbacks["cursor_visit"]  # type: ignore[untyped-decorator]
def _collect(child: Cursor, parent: Cursor, found: list[Cursor]) -> int:
    found.append(child)
    return _NEXT_SIBLING


def children(cursor: Cursor) -> list[Cursor]:
    """As `get_children`, which spends most of its time on making a callback."""
    found: list[Cursor] = []
    cindex.conf.lib.clang_visitChildren(cursor, _collect, found)
    for child in found:
        child._tu = cursor._tu
    return found


def walk(cursor: Cursor) -> Iterator[Cursor]:
    waiting = [cursor]
    while waiting:
        yield (cursor := waiting.pop())
        waiting += children(cursor)


def declarations(cursors: Iterable[Cursor]) -> Iterator[Cursor]:
    """Yield those of the source, also from within its namespaces and `extern "C"`."""
    for cursor in cursors:
        if kind(cursor) in ("NAMESPACE", "LINKAGE_SPEC", "UNEXPOSED_DECL"):
            yield from (inner := list(declarations(children(cursor))))
            # A variable template is unexposed too.
            yield from [cursor] * (kind(cursor) == "UNEXPOSED_DECL" and not inner)
        elif not kind(cursor).startswith(("MACRO_", "INCLUSION_")) and cursor.location.file:
            yield from [cursor] * (cursor.location.file.name == _SOURCE)


def is_kernel(cursor: Cursor) -> bool:
    is_function = kind(cursor) in ("FUNCTION_DECL", "FUNCTION_TEMPLATE")
    parts = children(cursor) if is_function else []
    return any(kind(c) == "ANNOTATE_ATTR" and c.spelling == "kernel" for c in parts)


def parameters_of(function: Cursor) -> list[Cursor]:
    return [c for c in children(function) if kind(c) == "PARM_DECL"]


def scope_of(cursor: Cursor) -> str:
    """Return what C++ puts before its name, such as `::physics::`."""
    if kind(outer := cursor.semantic_parent) == "TRANSLATION_UNIT":
        return "::"
    is_named = kind(outer) == "NAMESPACE" and bool(outer.spelling)
    return scope_of(outer) + f"{outer.spelling}::" * is_named


def constant(cursor: Cursor) -> int | float | None:
    """Return the value of an expression, or a variable's initial one, if it is a fixed number."""
    if not (result := _evaluate(cursor)):
        return None
    read = {_INTEGER: _as_integer, _FLOAT: _as_float}.get(_result_kind(result))
    value: int | float | None = read and read(result)
    _free_result(result)
    return value


def declaration(cursor: Cursor) -> str:
    """Return a function's head and attributes, as libclang writes them."""
    policy = _policy(cursor)
    _set_policy(policy, _TERSE, True)
    text: str = cindex._CXString.from_result(_printed(cursor, policy))
    _free_policy(policy)
    return text
