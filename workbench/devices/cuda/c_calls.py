"""The C calls that a `cupy` variant yields, such as those of cuBLAS.

The variant sees only where its arrays would be, so one run of it serves every call with the same
shapes and scalars, and the engine can make the calls with no Python.
"""

import copy
import ctypes
import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, NamedTuple, Self

import cupy
import numpy as np

from workbench.devices.base import Rest
from workbench.devices.cuda import libcuda
from workbench.devices.cuda.buffers import new_verdict
from workbench.engine.constants import BUFFER, CONSTANT, FOREVER, MOST_C_ARGUMENTS, STREAM, VERDICT
from workbench.engine.language.primitives import WORD, call_c, post_semaphore, wait_semaphore


@dataclass(frozen=True)
class Operand:
    """Stands for an argument, or for a box of it. A C function gets its first element's address."""

    index: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Self:
        cuts = index if isinstance(index, tuple) else (index,)
        if len(cuts) > self.ndim or not all(isinstance(c, slice) and not c.step for c in cuts):
            raise TypeError(
                "A variant that yields C calls cannot see its arrays' values. It can take a slice "
                "with no step on each axis, and pass that to a call."
            )
        spans = [range(n)[cut or slice(None)] for n, cut in zip_longest(self.shape, cuts)]
        offset = sum(span.start * stride for span, stride in zip(spans, self.strides, strict=True))
        return replace(self, shape=tuple(map(len, spans)), offset=self.offset + offset)


class Step(NamedTuple):
    """A kernel with its grid and block, or with no `sizes` a function. See `records.Argument`."""

    function: int
    sizes: Sequence[int]
    arguments: Sequence[tuple[int, int, int, int]]
    name: str


@dataclass
class Script:
    steps: list[Step] = field(default_factory=list)
    # What the task raises if a kernel sets its verdict.
    error: BaseException | None = None
    # The calls themselves, since the steps point into their arrays.
    kept: list[object] = field(default_factory=list)

    @classmethod
    def of(cls, calls: Iterable[Any], *, in_turn: bool) -> Self:
        """Calls that are `in_turn` follow all earlier such calls on their device."""
        script, stream, cuda = cls(), cupy.cuda.get_current_stream(), libcuda.library().slow
        if in_turn:
            turn = _turn(_current_context()).ptr
            calls = [(cuda.cuStreamWaitEvent, stream, turn, 0), *calls]
            calls.append((cuda.cuEventRecord, turn, stream))
        for call in calls:
            script._add(call)
        return script

    def _add(self, call: Any) -> None:
        function, *args = call if isinstance(call, tuple) and call else [call]
        sizes: list[int] = []
        if isinstance(function, cupy.RawKernel):
            sizes = [n for axes in args[:2] for n in (*axes, 1, 1)[:3]]
            address, name, args = function.kernel.ptr, function.name, args[2:]
        elif hasattr(function, "restype") and len(args) <= MOST_C_ARGUMENTS:
            address = ctypes.cast(function, ctypes.c_void_p).value
            name = getattr(function, "__name__", "A C function")
        else:
            raise TypeError(
                f"It yields {call!r:.80}, which is no C call. Yield a ctypes function and at most "
                f"{MOST_C_ARGUMENTS} arguments, or a `RawKernel`, its grid, block and arguments. "
                "To give a value, `return` it after a bare `yield`."
            )
        arguments = [self._argument(each, name, is_kernels=bool(sizes)) for each in args]
        self.steps.append(Step(address, sizes, arguments, name))
        self.kept.append(call)

    def _argument(self, value: Any, name: str, *, is_kernels: bool) -> tuple[int, int, int, int]:
        if isinstance(value, Operand):
            return BUFFER, value.index, WORD, value.offset
        if isinstance(value, cupy.cuda.Stream):
            return STREAM, 0, WORD, 0
        if isinstance(value, BaseException):
            if (self.error or value) is not value:
                raise TypeError("A variant can give its C calls only one error. Pass the same one.")
            self.error = value
            return VERDICT, 0, WORD, 0
        if isinstance(value, np.ndarray):
            value = value.ctypes.data
        elif isinstance(value, cupy.ndarray):
            value = value.data.ptr
        elif isinstance(value, float | np.floating):
            if not is_kernels:
                raise TypeError(f"{name} can get no float by value. Pass it in a NumPy array.")
            value = int.from_bytes(np.array(value).tobytes(), "little", signed=True)
        return CONSTANT, operator.index(value), WORD, 0

    def judge(self, number: int) -> None:
        if number and self.error:
            raise copy.copy(self.error)

    def run(self, addresses: Sequence[int]) -> Rest:
        """Make the calls from Python, on the current stream."""
        verdict, lock = new_verdict(), _current_context().lock
        known = {STREAM: cupy.cuda.get_current_stream().ptr, VERDICT: verdict.ctypes.data}
        wait_semaphore(lock, FOREVER, 0)
        try:
            for step in self.steps:
                words = [
                    addresses[index] + at if source == BUFFER else known.get(source, index)
                    for source, index, _, at in step.arguments
                ]
                if step.sizes:
                    values = [np.int64(word).tobytes() for word in words]
                    libcuda.launch(step.function, (*step.sizes, 0), known[STREAM], values)
                elif status := call_c(step.function, *words):
                    raise RuntimeError(f"{step.name} has returned the status {status}.")
        finally:
            post_semaphore(lock)
        return lambda: self.judge(int(verdict[0]))


def _current_context() -> libcuda.Context:
    return libcuda.context(cupy.cuda.runtime.getDevice())


@functools.cache
def _turn(context: libcuda.Context) -> Any:
    """Return the event that the last script in turn has recorded."""
    event = cupy.cuda.Event(disable_timing=True)
    event.record(cupy.cuda.get_current_stream())
    return event
