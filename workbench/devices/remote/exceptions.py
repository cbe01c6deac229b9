"""An exception on its way from a worker, with its traceback and its causes."""

import ast
import contextlib
import pickle
import sys
import traceback
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, NamedTuple

from workbench.basics.places import PACKAGE

_MOST_CAUSES = 8


class Packed(NamedTuple):
    pickled: bytes
    # What stands for it if its class is unknown in the notebook, or cannot be made again.
    text: str
    # The file, the function and the line of each.
    frames: list[tuple[str, str, int]]
    cause: "Packed | None"


def pack(error: BaseException, causes: int = _MOST_CAUSES) -> Packed:
    import cloudpickle  # It comes with Dask, which only a worker is sure to have.

    steps = traceback.walk_tb(error.__traceback__)
    frames = [(frame.f_code.co_filename, frame.f_code.co_name, line) for frame, line in steps]
    while frames and Path(frames[0][0]).is_relative_to(PACKAGE):
        del frames[0]
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    pickled = b""
    with contextlib.suppress(Exception):
        pickled = cloudpickle.dumps(error)
    return Packed(
        pickled,
        _text(error),
        frames,
        pack(cause, causes - 1) if cause and causes else None,
    )


def unpack(packed: Packed) -> Exception:
    error: Exception = RuntimeError(packed.text)
    with contextlib.suppress(Exception):
        found = pickle.loads(packed.pickled)
        # A `SystemExit` there must not end the notebook.
        if isinstance(found, Exception) and _text(found) == packed.text:
            error = found
    error.__cause__ = packed.cause and unpack(packed.cause)
    return error.with_traceback(_traceback(packed.frames))


def _traceback(frames: list[tuple[str, str, int]]) -> TracebackType | None:
    """Return a real traceback, which shows the lines of the notebook's own cells."""
    result = None
    for filename, name, line in reversed(frames):
        frame = _frame(filename, name, line or 1)
        result = TracebackType(result, frame, frame.f_lasti, frame.f_lineno)
    return result


def _frame(filename: str, name: str, line: int) -> FrameType:
    """Return one that stands at this line, and at no column of it."""
    at: Any = {"lineno": line, "end_lineno": line, "col_offset": -1, "end_col_offset": -1}
    call = ast.Call(ast.Name("here", ast.Load(), **at), [], [], **at)
    code = compile(ast.Expression(call), filename, "eval").replace(co_name=name)
    frame: FrameType = eval(code, {"here": sys._getframe})
    return frame


def _text(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()
