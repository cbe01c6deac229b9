"""`numba` variants: compiled for each set of argument types, and called by the engine."""

import contextlib
import re
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np

from workbench.basics.native import address_of, cached, compile_function, digest
from workbench.codelets.calling.argument_types import ArrayType, Parts, Usage
from workbench.codelets.compiled import arguments as arguments_in_numba
from workbench.codelets.compiled import bounds, live_globals, loop_ranges, pipeline, strides
from workbench.codelets.compiled import variant as compiled
from workbench.codelets.compiled.variant import CompiledVariant
from workbench.codelets.parameters import Parameter
from workbench.codelets.python.fingerprints import fingerprint
from workbench.codelets.python.functions import RETURNS_A_VALUE
from workbench.codelets.python.snapshot import Snapshot
from workbench.engine import constants, records
from workbench.engine.language.primitives import WORD
from workbench.modes import Mode, Reducer

_COMPILED_IN = [arguments_in_numba, bounds, compiled, live_globals, loop_ranges, pipeline]
_COMPILED_IN += [constants, records, strides]
_OWN_CODE = [Path(str(f)).read_bytes() for f in (__file__, *(m.__file__ for m in _COMPILED_IN))]
_BLAS = re.compile(
    r'declare [^@\n]*@"?(numba_(xx|ez_|raw_)|\w*(gemm|gemv|syrk|trsm|potrf|getrf|blas|lapack))'
)
_NUMBERS = {bool, int, float, complex, *(np.dtype(code).type for code in "?bhilBHILfdFD")}
_INT64 = np.dtype(np.int64)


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


class NumbaVariant(CompiledVariant):
    def __init__(
        self, given: Any, name: str | None, label: str | None, modes: Mapping[str, Mode | Reducer]
    ) -> None:
        super().__init__("numba", given, name, label, modes)
        # Every runtime asks again, and the key of the code takes milliseconds to work out.
        self._entries: dict[tuple[object, ...], Entry] = {}

    def can_pass(self, value: object) -> bool:
        return type(value) in _NUMBERS and not self._has_objects

    @cached_property
    def _has_objects(self) -> bool:
        return any(_uses_objects(member.code) for member in self.snapshot.family.values())

    def compile(self, usage: Usage, *, checked: bool = False) -> Entry:
        """With `checked`, indices are checked even where the user has said not to."""
        writer = _EntryWriter(self, usage)
        key = (writer.source, repr(writer.names), checked, *writer.scalars)
        if key not in self._entries:
            self._entries[key] = self._compile(writer, checked)
        return self._entries[key]

    def _compile(self, writer: "_EntryWriter", checked: bool) -> Entry:
        self.check_names()
        parts, persists = fingerprint(self.snapshot)
        persists &= not self._has_objects
        # numba fills in the address of a recursive call only in the process that compiles it.
        persists &= not self.snapshot.is_recursive()
        key = digest(
            _OWN_CODE, parts, writer.source, repr(writer.names), checked, self.bounds_check
        )
        build = partial(self._build, key, writer, checked)
        (result,), note = cached(key, build, persist=persists)
        address = address_of(result.library, result.fndesc.llvm_func_name)
        return Entry(address, writer.scalars, *note)

    def _build(self, key: str, writer: "_EntryWriter", checked: bool) -> tuple[Sequence[Any], Any]:
        fixed = []

        def jit(member: Snapshot, function: types.FunctionType) -> Any:
            _rename(function, f"{key}_{self._relocate(member, function)}")
            options = member.options()
            # The workers fill the cores, and some of numba's thread pools abort if two use them.
            for unwanted in ("nopython", "parallel"):
                options.pop(unwanted, None)
            own = options.get("boundscheck")
            options["boundscheck"] = checked or (self.bounds_check if own is None else own)
            options["pipeline_class"] = pipeline.Compiler
            dispatcher = numba.njit(**{**options, "no_cfunc_wrapper": True})(function)
            fixed.append((dispatcher, member.signatures()))
            return dispatcher

        namespace = {
            **writer.names,
            **vars(arguments_in_numba),
            "share_scalars": live_globals.share_scalars,
            "kernel": self.snapshot.rebuild(jit, writer.live.__getitem__),
        }
        with self._compiling(), strides.pointer_arithmetic():
            for dispatcher, signatures in reversed(fixed):
                for signature in signatures:
                    dispatcher.compile(signature)
                dispatcher.disable_compile(bool(signatures))
            result, strided = _compile_entry(key, writer, namespace)
        if any(s.return_type != numba.none for s in namespace["kernel"].nopython_signatures):
            raise self.error(RETURNS_A_VALUE)
        library = result.library
        may_call_blas = library.has_dynamic_globals or bool(_BLAS.search(library.get_llvm_str()))
        return [result], (may_call_blas, strided)


def _compile_entry(key: str, writer: "_EntryWriter", names: dict[str, Any]) -> tuple[Any, Any]:
    """Return the code, and the arrays that it takes with strides."""

    def attempt(probed: set[str], strided: Sequence[str]) -> tuple[Any, Sequence[str]]:
        names["kernel"].py_func.may_take_strides = probed
        namespace = names | dict(writer.with_strides[name] for name in strided)
        exec(writer.source, namespace)
        _rename(entry := namespace["entry"], key)
        return compile_function(entry, [numba.int64] * 2, no_cfunc_wrapper=True), strided

    try:
        return attempt(set(writer.with_strides), ())
    except strides.TakesStrides as found:
        # It may still insist on a dense array, as by the types that it gives its variables.
        with contextlib.suppress(Exception):
            return attempt(set(), found.args)
    return attempt(set(), ())


def _rename(function: types.FunctionType, suffix: str) -> None:
    # Code from the cache is linked by name, so names must be unique across processes. Its module
    # must be one that any process can import.
    function.__qualname__ = f"{function.__name__}_{suffix}"
    # `objmode` looks names up in that module, unless there is none.
    module: Any = None if _uses_objects(function.__code__) else __name__
    function.__module__ = function.__globals__["__name__"] = module


def _uses_objects(code: types.CodeType) -> bool:
    return "objmode" in code.co_names


class _EntryWriter:
    """Writes the function that the engine calls, which unpacks a request and calls the kernel."""

    def __init__(self, variant: NumbaVariant, usage: Usage) -> None:
        self._variant = variant
        self.names: dict[str, Any] = {}
        self.scalars: list[tuple[str, np.dtype[Any]]] = []
        # For each array that could be strided, the entry of `names` that would make it so.
        self.with_strides: dict[str, tuple[str, Any]] = {}
        self._words = 0
        own = {parameter.name: parameter for parameter in variant.declared()}
        lines = ["def entry(accesses, scalars):", "at = 0"]
        self.live: dict[str, live_globals.Word] = {}
        # Accesses are in the codelet's order. A variant may have its own, and leave scalars out.
        for name, parameter in usage.parameters.items():
            lines += self._unpack(parameter, own.get(name), usage.types[name])
        for name, parameter in own.items():
            if name not in usage.parameters:
                lines.append(f"{name}_ = {self._scalar(name, parameter.dtype or _INT64)}")
        for name in variant.snapshot.live_names():
            dtype = variant.scalar_dtype(name, None, usage.types[name])
            self.live[name] = live_globals.Word(self._words, variant.numba_type(name, dtype))
            lines += [f"{name}_ = {self._scalar(name, dtype)}", "share_scalars(scalars)"]
        lines.append(f"kernel({', '.join(f'{name}_' for name in own)})")
        self.source = "\n    ".join(lines)

    def _unpack(self, parameter: Parameter, own: Parameter | None, given: Any) -> list[str]:
        name = parameter.name
        if parameter.is_list:
            if len(given) > 1:
                raise TypeError(
                    f"The handles in {name!r} differ in dtype or in number of axes. numba needs "
                    "them alike: convert them, or use the `python` target."
                )
            element = given[0] if given else ArrayType(np.dtype(np.float64), 1)
            array = self._array(name, element, parameter.mode, "at + i")
            count = f"count = {self._scalar(name, _INT64)}"
            return [count, f"{name}_ = [{array} for i in range(count)]", "at += count"]
        if isinstance(given, Parts):
            return self._unpack_parts(parameter, given)
        dtype = (own and own.dtype) or parameter.dtype
        if isinstance(given, ArrayType):
            value = self._array(name, given, parameter.mode, "at")
            if given.ndim > 1:
                key, dense = next(reversed(self.names.items()))
                rows = strides.Rows(dense.dtype, dense.ndim, not dense.mutable)
                self.with_strides[name] = key, rows
            if parameter.mode is None:
                value = f"{self._type(name, dtype or given.dtype)}({value}[()])"
            return [f"{name}_ = {value}", "at += 1"]
        if own is None:
            return []
        dtype = self._variant.scalar_dtype(name, dtype, given)
        return [f"{name}_ = {self._scalar(name, dtype)}"]

    def _unpack_parts(self, parameter: Parameter, given: Parts) -> list[str]:
        name, items = parameter.name, []
        for index, (key, array) in enumerate(zip(given.names, given.arrays, strict=True)):
            mode = Mode.R if key in given.read_only else parameter.mode
            items.append(f"{key}={self._array(name, array, mode, f'at + {index}')}")
        lengths = [self._scalar(f"{name}_shape{axis}", _INT64) for axis in range(given.ndim or 0)]
        items.append(f"shape=({''.join(f'{length}, ' for length in lengths)})")
        self.names[f"{name}_class"] = given.tuple_class()
        return [f"{name}_ = {name}_class({', '.join(items)})", f"at += {len(given.names)}"]

    def _type(self, name: str, dtype: np.dtype[Any], *array: Any) -> str:
        kind = self._variant.numba_type(name, dtype)
        key = f"type{len(self.names)}"
        self.names[key] = (
            numba.types.Array(kind, array[0], "C", readonly=array[1]) if array else kind
        )
        return key

    def _array(self, name: str, given: ArrayType, mode: Mode | None, index: str) -> str:
        read_only = mode is None or not mode.writes
        return (
            f"array_at(accesses, {index}, {self._type(name, given.dtype, given.ndim, read_only)})"
        )

    def _scalar(self, name: str, dtype: np.dtype[Any]) -> str:
        self.scalars.append((name, dtype))
        index, self._words = self._words, self._words - (-dtype.itemsize // WORD)
        return f"scalar_at(scalars, {index}, {self._type(name, dtype)})"
