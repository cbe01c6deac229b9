"""`numba` variants: compiled for each set of argument types, and called by the engine."""

import contextlib
import re
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numba
import numpy as np

from workbench.basics.native import address_of, cached, compile_function, digest
from workbench.codelets import structures
from workbench.codelets.calling.argument_types import ArrayType, Usage
from workbench.codelets.compiled import arguments as arguments_in_numba
from workbench.codelets.compiled import (
    bounds,
    live_globals,
    loop_ranges,
    pipeline,
    sharing,
    signatures,
    strides,
)
from workbench.codelets.compiled import variant as compiled
from workbench.codelets.compiled.variant import INT64, CompiledVariant, EntryWriter
from workbench.codelets.parameters import Parameter
from workbench.codelets.python.fingerprints import fingerprint
from workbench.codelets.python.snapshot import Snapshot
from workbench.engine import constants, records
from workbench.engine.language.primitives import WORD

_COMPILED_IN = [arguments_in_numba, bounds, compiled, live_globals, loop_ranges, pipeline]
_COMPILED_IN += [constants, records, sharing, signatures, strides, structures]
OWN_CODE = [Path(str(f)).read_bytes() for f in (__file__, *(m.__file__ for m in _COMPILED_IN))]
_BLAS = re.compile(
    r'declare [^@\n]*@"?(numba_(xx|ez_|raw_)|\w*(gemm|gemv|syrk|trsm|potrf|getrf|blas|lapack))'
)
_NUMBERS = {bool, int, float, complex, *(np.dtype(code).type for code in "?bhilBHILfdFD")}


@dataclass(frozen=True)
class Entry:
    """Compiled code, and the scalars that it expects.

    Each is a name and a type, padded to whole words. The name of a list stands for its length.
    """

    address: int
    scalars: Sequence[tuple[str, np.dtype[Any]]]
    may_call_blas: bool
    # The arrays that it takes with strides.
    strided: Sequence[str]
    # Whether idle workers can help with its loops.
    is_shared: bool
    # If it returns a value, which needs Python: the same code, as a function that gives that.
    wrapper: Callable[[int, int], object] | None = None


class Edit(NamedTuple):
    """Changes a kernel's function before it is compiled, given what compiles any new helper."""

    key: str
    apply: Callable[[types.FunctionType, Callable[[types.FunctionType], Any]], None]


class NumbaVariant(CompiledVariant):
    def can_pass(self, value: object) -> bool:
        return type(value) in _NUMBERS and not self._has_objects

    @cached_property
    def _has_objects(self) -> bool:
        return any(_uses_objects(member.code) for member in self.snapshot.family.values())

    def mismatch(self, usage: Usage) -> str | None:
        if reason := super().mismatch(usage):
            return reason
        fixed, usage = self.snapshot.signatures(), self.sees(usage)
        # Only compiling can tell the types of lists and functions, or explain what has none.
        with contextlib.suppress(TypeError, ValueError):
            if fixed and not signatures.best(fixed, given := self._argument_types(usage)):
                return signatures.no_match(f"The {self.title} of {self.name}", fixed, given)
        return None

    def _argument_types(self, usage: Usage) -> list[Any]:
        parts = {}
        for own in self.declared():
            name, given = own.name, usage.types.get(own.name, int)
            agreed = usage.parameters.get(name, own)
            if not isinstance(given, ArrayType | type):
                raise TypeError
            if isinstance(given, ArrayType):
                kind = self.numba_type(name, given.dtype)
                parts[name] = numba.types.Array(kind, given.ndim, "C") if agreed.mode else kind
            else:
                dtype = self.scalar_dtype(name, own.dtype or agreed.dtype, given)
                parts[name] = self.numba_type(name, dtype)
        bound = self.snapshot.globals
        return self.arguments(parts, lambda key: numba.typeof(bound[key]), _group_type)

    def compile_for_cpu(self, usage: Usage, *, checked: bool = False) -> Entry:
        return self.compile(self.sees(usage), checked=checked)

    def compile(self, usage: Usage, *, checked: bool = False, edit: Edit | None = None) -> Entry:
        """With `checked`, indices are checked even where the user has said not to."""
        writer = _EntryWriter(self, usage)
        if (key := (*writer.key, checked, bool(edit))) not in self._entries:
            self._entries[key] = self._compile(writer, checked, edit)
        return cast(Entry, self._entries[key])

    def _compile(self, writer: "_EntryWriter", checked: bool, edit: Edit | None) -> Entry:
        self.check_names()
        parts, persists = fingerprint(self.snapshot)
        persists &= not self._has_objects
        # numba fills in the address of a recursive call only in the process that compiles it.
        persists &= not self.snapshot.is_recursive()
        key = digest(
            OWN_CODE, parts, repr(writer.key), checked, self.bounds_check, edit and edit.key
        )
        build = partial(self._build, key, writer, checked, edit)
        (result,), (may_call_blas, strided, is_shared, returns) = cached(
            key, build, persist=persists
        )
        address = address_of(result.library, result.fndesc.llvm_func_name)
        wrapper = result.entry_point if returns else None
        return Entry(address, writer.scalars, may_call_blas, strided, is_shared, wrapper)

    def _build(
        self, key: str, writer: "_EntryWriter", checked: bool, edit: Edit | None
    ) -> tuple[Sequence[Any], Any]:
        jit = partial(dispatcher_of, self, key, checked, edit)
        namespace = {
            **vars(arguments_in_numba),
            "share_scalars": live_globals.share_scalars,
            **writer.namespace(self.snapshot.rebuild(jit, writer.live.__getitem__)),
        }
        with self._compiling(namespace["kernel"]), strides.pointer_arithmetic():
            result, strided = _compile_entry(key, writer, namespace)
        code = result.library.get_llvm_str()
        may_call_blas = result.library.has_dynamic_globals or bool(_BLAS.search(code))
        returns = compiled.returns_a_value(namespace["kernel"])
        return [result], (may_call_blas, strided, sharing.WORKER_KEY in code, returns)


def dispatcher_of(
    variant: CompiledVariant,
    key: str,
    checked: bool,
    edit: Edit | None,
    member: Snapshot,
    function: types.FunctionType,
    **settings: object,
) -> Any:
    """Return numba's dispatcher for a variant's function, or for one of its helpers."""
    _rename(function, f"{key}_{variant._relocate(member, function)}")
    options = member.options()
    # The workers fill the cores, and some of numba's thread pools abort if two use them.
    for unwanted in ("nopython", "parallel"):
        options.pop(unwanted, None)
    own = options.get("boundscheck")
    options["boundscheck"] = checked or (variant.bounds_check if own is None else own)
    options["pipeline_class"] = pipeline.Compiler
    compiler = numba.njit(**{**options, **settings, "no_cfunc_wrapper": True})
    if edit and member is variant.snapshot:
        edit.apply(function, lambda helper: compiler(_rename(helper, key)))
    dispatcher = compiler(function)
    if member.signatures():
        signatures.restrict(dispatcher, member.signatures())
    return dispatcher


def _group_type(kind: Any, items: Sequence[Any]) -> Any:
    if isinstance(kind, np.dtype):
        return numba.from_dtype(kind)
    if kind in (slice, str):
        return numba.types.slice3_type if kind is slice else numba.types.unicode_type
    return numba.types.BaseTuple.from_types(items, kind)


def _compile_entry(key: str, writer: "_EntryWriter", names: dict[str, Any]) -> tuple[Any, Any]:
    """Return the code, and the arrays that it takes with strides."""

    def attempt(probed: set[str], strided: Sequence[str]) -> tuple[Any, Sequence[str]]:
        names["kernel"].py_func.may_take_strides = probed
        namespace = names | dict(writer.with_strides[name] for name in strided)
        return compile_source(writer.source, namespace, key), strided

    try:
        return attempt(set(writer.with_strides), ())
    except strides.TakesStrides as found:
        # It may still insist on a dense array, as by the types that it gives its variables.
        with contextlib.suppress(Exception):
            return attempt(set(), found.args)
    return attempt(set(), ())


def compile_source(source: str, names: dict[str, Any], key: str) -> Any:
    """Compile the function `entry` that the source defines."""
    exec(source, names)
    _rename(entry := names["entry"], key)
    return compile_function(entry, [numba.int64] * 2, no_cfunc_wrapper=True, nogil=True)


def _rename(function: types.FunctionType, suffix: str) -> types.FunctionType:
    # Code from the cache is linked by name, so names must be unique across processes. Its module
    # must be one that any process can import.
    function.__qualname__ = f"{function.__name__}_{suffix}"
    # `objmode` looks names up in that module, unless there is none.
    module: Any = None if _uses_objects(function.__code__) else __name__
    function.__module__ = function.__globals__["__name__"] = module
    return function


def _uses_objects(code: types.CodeType) -> bool:
    return "objmode" in code.co_names


class _EntryWriter(EntryWriter):
    """For the function that the engine calls, which unpacks a request."""

    def __init__(self, variant: NumbaVariant, usage: Usage) -> None:
        # For each array that could be strided, the entry of `names` that would make it so.
        self.with_strides: dict[str, tuple[str, Any]] = {}
        self._lines, self._words = ["def entry(accesses, scalars):", "at = 0"], 0
        super().__init__(variant, usage)
        self.live: dict[str, live_globals.Word] = {}
        for name in variant.snapshot.live_names():
            dtype = variant.scalar_dtype(name, None, usage.types[name])
            self.live[name] = live_globals.Word(self._words, variant.numba_type(name, dtype))
            self._scalar(name, dtype)
            self._lines.append("share_scalars(scalars)")
        self.source = "\n    ".join([*self._lines, f"return {self._call}"])

    def _value(self, parameter: Parameter, own: Parameter | None) -> str:
        name, given = parameter.name, self._usage.types[parameter.name]
        if not parameter.is_list:
            return super()._value(parameter, own)
        if len(given) > 1:
            raise TypeError(
                f"The handles in {name!r} differ in dtype or in number of axes. numba needs "
                "them alike: convert them, or use the `python` target."
            )
        element = given[0] if given else ArrayType(np.dtype(np.float64), 1)
        kind = self._name(self._array_type(name, element, parameter.writes))
        count = self._scalar(name, INT64)
        return self._take(f"[array_at(accesses, at + i, {kind}) for i in range({count})]", count)

    def _array(self, name: str, given: ArrayType, writes: bool) -> str:
        kind = self._name(dense := self._array_type(name, given, writes))
        if given.ndim > 1 and isinstance(self._usage.types[name], ArrayType):
            self.with_strides[name] = kind, strides.Rows(dense.dtype, dense.ndim, not writes)
        return self._take(f"array_at(accesses, at, {kind})", "1")

    def _take(self, value: str, accesses: str) -> str:
        variable = f"value{len(self._lines)}"
        self._lines += [f"{variable} = {value}", f"at += {accesses}"]
        return variable

    def _scalar(self, name: str, dtype: np.dtype[Any]) -> str:
        self.scalars.append((name, dtype))
        index, self._words = self._words, self._words - (-dtype.itemsize // WORD)
        return f"scalar_at(scalars, {index}, {self._name(self._variant.numba_type(name, dtype))})"
