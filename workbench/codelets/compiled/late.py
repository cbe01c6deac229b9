"""A `numba` variant for calls that take tasks, whose types are known only when its task runs."""

import contextlib
import copy
import ctypes
import numbers
from collections.abc import Sequence
from functools import partial
from typing import Any, Self, cast

import numba
import numpy as np
from numba import typed

from workbench.basics.native import digest
from workbench.codelets.compiled import live_globals
from workbench.codelets.compiled.jit import NumbaVariant, dispatcher_of
from workbench.codelets.compiled.variant import CompiledVariant
from workbench.codelets.parameters import Parameter
from workbench.codelets.python.returned import call_numba
from workbench.engine.language.primitives import WORD

# The widest number is a complex one.
_WORDS_EACH = 2


class LateVariant(CompiledVariant):
    """Python calls it as it does a `python` variant, and numba then compiles what is missing."""

    @classmethod
    def of(cls, variant: NumbaVariant) -> Self:
        variant.check_names()
        if "late" not in variant._entries:
            twin: Any = copy.copy(variant)
            twin.__class__, twin._entries = cls, {}
            variant._entries["late"] = twin
        return cast(Self, variant._entries["late"])

    def call(self, values: Sequence[object], objects: Sequence[int]) -> Any:
        parts = {p.name: value for p, value in zip(self.parameters, values, strict=True)}
        live = {name: np.asarray(parts[name]) for name in self._live}
        kernel = self._kernel({name: value.dtype for name, value in live.items()})
        given = self.arguments(parts, kernel.py_func.__globals__.__getitem__)
        given = list(map(self._typed, self.own_parameters, given))
        words = b"".join(value.tobytes().ljust(_WORDS_EACH * WORD) for value in live.values())
        if live:
            ctypes.pythonapi.PyThread_tss_set(live_globals.KEY, words)
        types = tuple(map(self._type_of, self.own_parameters, given))
        if types not in kernel.overloads:
            with self._compiling(kernel):
                kernel.compile(types)
        return call_numba(kernel.overloads[types].entry_point, *given)

    def _typed(self, parameter: Parameter, value: Any) -> Any:
        """A typed list would narrow each item to the type of the first."""
        if type(value) is not list:
            return value
        if not value:
            return typed.List.empty_list(numba.float64[::1] if parameter.mode else numba.float64)
        if all(isinstance(item, numbers.Number) for item in value):
            value = list(np.array(value))
        if len({self._type_of(parameter, item) for item in value}) > 1:
            raise TypeError(
                f"The items of {parameter.name!r} differ in type, and numba needs those of a list "
                "alike. Pass a tuple, or use the `python` target."
            )
        return typed.List(value)

    def _type_of(self, parameter: Parameter, value: object) -> Any:
        with contextlib.suppress(ValueError, TypeError):
            return numba.typeof(value)
        raise self.cannot_take(parameter.name, type(value))

    def _kernel(self, live: dict[str, np.dtype[Any]]) -> Any:
        if (key := tuple(live.values())) not in self._entries:
            words = {
                name: live_globals.Word(_WORDS_EACH * at, numba.from_dtype(dtype))
                for at, (name, dtype) in enumerate(live.items())
            }
            jit = partial(dispatcher_of, self, digest(id(self), key), False, None, nogil=True)
            self._entries.setdefault(key, self.snapshot.rebuild(jit, words.__getitem__))
        return self._entries[key]
