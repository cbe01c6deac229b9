"""What the variants that numba compiles have in common, for the CPU or for CUDA."""

import contextlib
import gc
import re
import traceback
import types
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError

from workbench.codelets.python.functions import FunctionVariant
from workbench.codelets.python.snapshot import Snapshot
from workbench.codelets.scalars import natural_dtype
from workbench.errors import CompileError

# Compiled code knows each function as a file of its own that begins at line 1. It can then serve
# every run of a cell, and errors are translated back.
_STAND_IN = "<function {}>"
_STAND_IN_PLACE = re.compile(r'<function (\d+)>(?:", line | \()(\d+)')


class CompiledVariant(FunctionVariant):
    @property
    def way_out(self) -> str:
        """The target for what numba cannot take."""
        return "the `python` target" if self.kind == "cpu" else "the `cupy` or `cuda` target"

    def can_pass(self, value: object) -> bool:
        return False

    def check_names(self) -> None:
        if undefined := self.snapshot.undefined():
            name, filename, line = undefined
            reason = f"The name {name!r} is not defined. Define or import it before the variant."
            raise self.error(reason, line, filename)

    def numba_type(self, name: str, dtype: np.dtype[Any]) -> Any:
        try:
            if dtype == np.float16 and self.kind == "cpu":
                raise NotImplementedError
            return numba.from_dtype(dtype)
        except (NumbaError, NotImplementedError):
            raise TypeError(
                f"numba has no {dtype}, which {name!r} is. Convert it, or use {self.way_out}."
            ) from None

    def scalar_dtype(self, name: str, declared: np.dtype[Any] | None, given: type) -> np.dtype[Any]:
        dtype = natural_dtype(given) if declared is None else declared
        if dtype is None:
            raise TypeError(
                f"{name!r} of {self.name} is a {given.__name__}, but numba takes numbers and "
                f"arrays. For other values, use {self.way_out}."
            )
        return dtype

    def _relocate(self, member: Snapshot, function: types.FunctionType) -> int:
        """Move a rebuilt function to its stand-in file, and return the number of that."""
        index, code = list(self.snapshot.family.values()).index(member), member.code
        function.__code__ = _relocated(code, _STAND_IN.format(index), code.co_firstlineno)
        return index

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._explain(error) from None
        # numba leaves cycles of exceptions and frames. They lead to the call's handles, and would
        # keep the arrays of dropped ones from coming back.
        gc.collect()

    def _real_place(self, index: int, line: int) -> tuple[str, int]:
        code = list(self.snapshot.family.values())[index].code
        return code.co_filename, code.co_firstlineno + line - 1

    def _explain(self, error: Exception) -> CompileError:
        text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
        found = _STAND_IN_PLACE.search(text) or _STAND_IN_PLACE.search(_places_at_work(error))
        filename, line = self._real_place(int(found[1]), int(found[2])) if found else (None, None)
        if re.search(r"setitem>\) found for signature:\s+>>> setitem\(readonly array", text) or (
            "Cannot modify readonly array" in text
        ):
            reason = (
                "It writes to an array that is read-only: a wb.R argument, a global, or a buffer "
                "such as a sparse matrix's indices. To write an argument, declare it wb.RW or wb.W."
            )
            return self.error(reason, line, filename)
        # numba goes on to list every candidate and every caller.
        reason = re.split(r"\n\s*(?:There are \d+ candidate|File \"|During: )", text)[0]
        reason = re.sub(
            r"Failed in (?:cuda )?(?:nopython )?mode pipeline.*\n|_[0-9a-f]{32}_\d+", "", reason
        )
        reason = re.sub(r"\n\s*\n", "\n", reason).strip()
        if not isinstance(error, NumbaError):
            reason = f"{type(error).__name__}: {reason}"
        remedy = f"For code that numba cannot compile, use {self.way_out}."
        if "readonly array" in reason and "Known signatures" in reason:
            remedy = "A wb.R array is read-only. Leave the helper's signature out, and it will do."
        return self.error(f"{reason}\n{remedy}", line, filename)

    def find_line(self, error: BaseException) -> tuple[str, int]:
        places = [(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__)]
        if type(error) is IndexError and "place" in vars(error):
            places.append(vars(error)["place"])
        for filename, line in reversed(places):
            if found := re.fullmatch(_STAND_IN.format(r"(\d+)"), filename):
                return self._real_place(int(found[1]), line)
        return self.filename, self.line


def _places_at_work(error: Exception) -> str:
    """Return the places that the compiler was at. Some errors of numba-cuda name none."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return " ".join(str(getattr(f.f_locals.get("self"), "loc", "")) for f in reversed(frames))


def _relocated(code: types.CodeType, filename: str, first: int) -> types.CodeType:
    constants = [
        _relocated(constant, filename, first) if isinstance(constant, types.CodeType) else constant
        for constant in code.co_consts
    ]
    line = code.co_firstlineno - first + 1
    return code.replace(co_filename=filename, co_firstlineno=line, co_consts=tuple(constants))
