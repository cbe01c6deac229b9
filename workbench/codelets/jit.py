"""`numba` variants: compiled for each set of argument types, and called by the engine."""

import re
import traceback
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError

from workbench.codelets import arguments_in_numba
from workbench.codelets.fingerprints import fingerprint
from workbench.codelets.functions import RETURNS_A_VALUE, FunctionVariant
from workbench.codelets.parameters import Parameter
from workbench.codelets.scalars import natural_dtype
from workbench.codelets.snapshot import Snapshot
from workbench.codelets.variant import ArrayType, Usage
from workbench.engine import records
from workbench.errors import CompileError
from workbench.modes import Mode, Reducer
from workbench.native import cached, compile_function, digest

_OWN_CODE = [
    Path(module).read_bytes()
    for module in (__file__, arguments_in_numba.__file__, records.__file__)
]
_BLAS = re.compile(
    r'declare [^@\n]*@"?(numba_(xx|ez_|raw_)|\w*(gemm|gemv|syrk|trsm|potrf|getrf|blas|lapack))'
)
# Compiled code knows each function as a file of its own that begins at line 1. It can then serve
# every run of a cell, and errors are translated back.
_STAND_IN = "<function {}>"
_STAND_IN_PLACE = re.compile(r'<function (\d+)>(?:", line | \()(\d+)')
_INT64 = np.dtype(np.int64)


@dataclass(frozen=True)
class Entry:
    """Compiled code, and the scalars that it expects.

    Each is a name and a type, padded to whole words. The name of a list stands for its length.
    """

    address: int
    scalars: Sequence[tuple[str, np.dtype[Any]]]
    may_call_blas: bool


class NumbaVariant(FunctionVariant):
    def __init__(
        self, given: Any, name: str | None, label: str | None, modes: Mapping[str, Mode | Reducer]
    ) -> None:
        super().__init__("numba", given, name, label, modes)

    def check_names(self) -> None:
        self.snapshot.complete()
        if undefined := self.snapshot.undefined():
            name, filename, line = undefined
            reason = f"The name {name!r} is not defined. Define or import it before the variant."
            raise self.error(reason, line, filename)

    def compile(self, usage: Usage) -> Entry:
        self.check_names()
        writer = _EntryWriter(self, usage)
        parts, persists = fingerprint(self.snapshot)
        persists &= not any(_uses_objects(m.code) for m in self.snapshot.family.values())
        key = digest(_OWN_CODE, parts, writer.source, repr(writer.names))
        (result,), may_call_blas = cached(key, lambda: self._build(key, writer), persist=persists)
        address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
        return Entry(address, writer.scalars, may_call_blas)

    def _build(self, key: str, writer: "_EntryWriter") -> tuple[Sequence[Any], bool]:
        members = list(self.snapshot.family.values())
        fixed = []

        def jit(member: Snapshot, function: types.FunctionType) -> Any:
            index = members.index(member)
            function.__code__ = _relocated(
                member.code, _STAND_IN.format(index), member.code.co_firstlineno
            )
            _rename(function, f"{key}_{index}")
            options = (
                {**member.jitted.targetoptions, "locals": member.jitted.locals}
                if member.jitted
                else {}
            )
            # The workers fill the cores, and some of numba's thread pools abort if two use them.
            for unwanted in ("nopython", "parallel"):
                options.pop(unwanted, None)
            dispatcher = numba.njit(**{**options, "no_cfunc_wrapper": True})(function)
            fixed.append((dispatcher, member.signatures()))
            return dispatcher

        namespace = {
            **writer.names,
            **vars(arguments_in_numba),
            "kernel": self.snapshot.rebuild(jit),
        }
        exec(writer.source, namespace)
        _rename(namespace["entry"], key)
        try:
            for dispatcher, signatures in reversed(fixed):
                for signature in signatures:
                    dispatcher.compile(signature)
                dispatcher.disable_compile(bool(signatures))
            result = compile_function(namespace["entry"], [numba.int64] * 2, no_cfunc_wrapper=True)
        except Exception as error:
            raise self._explain(error) from None
        if any(s.return_type != numba.none for s in namespace["kernel"].nopython_signatures):
            raise self.error(RETURNS_A_VALUE)
        library = result.library
        return [result], library.has_dynamic_globals or bool(_BLAS.search(library.get_llvm_str()))

    def _real_place(self, index: int, line: int) -> tuple[str, int]:
        code = list(self.snapshot.family.values())[index].code
        return code.co_filename, code.co_firstlineno + line - 1

    def _explain(self, error: Exception) -> CompileError:
        text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
        found = _STAND_IN_PLACE.search(text)
        filename, line = self._real_place(int(found[1]), int(found[2])) if found else (None, None)
        if re.search(r"setitem>\) found for signature:\s+>>> setitem\(readonly array", text) or (
            "Cannot modify readonly array" in text
        ):
            reason = "It writes to an array that is read-only: a wb.R argument, or a global."
            return self.error(f"{reason} Declare it wb.RW or wb.W.", line, filename)
        # numba goes on to list every candidate and every caller.
        reason = re.split(r"\n\s*(?:There are \d+ candidate|File \"|During: )", text)[0]
        reason = re.sub(r"Failed in nopython mode pipeline.*\n|_[0-9a-f]{32}_\d+", "", reason)
        reason = re.sub(r"\n\s*\n", "\n", reason).strip()
        if not isinstance(error, NumbaError):
            reason = f"{type(error).__name__}: {reason}"
        remedy = "For code that numba cannot compile, use the `python` target."
        if "readonly array" in reason and "Known signatures" in reason:
            remedy = "A wb.R array is read-only. Leave the helper's signature out, and it will do."
        return self.error(f"{reason}\n{remedy}", line, filename)

    def find_line(self, error: BaseException) -> tuple[str, int]:
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if found := re.fullmatch(_STAND_IN.format(r"(\d+)"), frame.f_code.co_filename):
                return self._real_place(int(found[1]), line)
        return self.filename, self.line


def _relocated(code: types.CodeType, filename: str, first: int) -> types.CodeType:
    constants = [
        _relocated(constant, filename, first) if isinstance(constant, types.CodeType) else constant
        for constant in code.co_consts
    ]
    line = code.co_firstlineno - first + 1
    return code.replace(co_filename=filename, co_firstlineno=line, co_consts=tuple(constants))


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
        self._words = 0
        own = {parameter.name: parameter for parameter in variant.parameters}
        lines = ["def entry(accesses, scalars):", "at = 0"]
        # Accesses are in the codelet's order. A variant may have its own, and leave scalars out.
        for name, parameter in usage.parameters.items():
            lines += self._unpack(parameter, own.get(name), usage.types[name])
        for name, parameter in own.items():
            if name not in usage.parameters:
                lines.append(f"{name}_ = {self._scalar(name, parameter.dtype or _INT64)}")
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
        dtype = (own and own.dtype) or parameter.dtype
        if isinstance(given, ArrayType):
            value = self._array(name, given, parameter.mode, "at")
            if parameter.mode is None:
                value = f"{self._type(name, dtype or given.dtype)}({value}[()])"
            return [f"{name}_ = {value}", "at += 1"]
        if own is None:
            return []
        dtype = dtype or natural_dtype(given)
        if dtype is None:
            raise TypeError(
                f"{name!r} of {self._variant.name} is a {given.__name__}, but numba takes numbers "
                "and arrays. For other values, use the `python` target."
            )
        return [f"{name}_ = {self._scalar(name, dtype)}"]

    def _type(self, name: str, dtype: np.dtype[Any], *array: Any) -> str:
        try:
            if dtype == np.float16:
                raise NotImplementedError
            kind = numba.from_dtype(dtype)
        except (NumbaError, NotImplementedError):
            raise TypeError(
                f"numba has no {dtype}, which {name!r} is. Convert it, or use the `python` target."
            ) from None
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
        index, self._words = self._words, self._words - (-dtype.itemsize // records.WORD)
        return f"scalar_at(scalars, {index}, {self._type(name, dtype)})"
