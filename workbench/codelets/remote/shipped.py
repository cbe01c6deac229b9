"""What a remote worker makes of a variant: each function here builds a `Runner` there."""

import ctypes
import importlib
import io
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numba.core.types import ExternalFunction

from workbench.codelets.calling.argument_types import Usage
from workbench.codelets.compiled.arguments import DATA, SHAPE, VIEW
from workbench.codelets.compiled.jit import Entry, NumbaVariant
from workbench.codelets.compiled.numba_cuda import NumbaCudaVariant
from workbench.codelets.host_c import program
from workbench.codelets.launch import Sizes
from workbench.codelets.python.functions import FunctionVariant
from workbench.codelets.python.returned import call_for_value
from workbench.devices.base import Device, Driver
from workbench.devices.remote.code import Runner, with_entry, with_limits
from workbench.engine.binding import c_address
from workbench.engine.constants import PACKED, RETURNED, RETURNED_NONE
from workbench.engine.language.primitives import WORD
from workbench.engine.loops.assignment import assign_on_host
from workbench.execution.loops.exceptions import recover
from workbench.execution.threads import this_thread
from workbench.modes import Array

# numba's own convention, as in the engine. ctypes lets go of the GIL for the call.
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3, ctypes.c_char_p)
_RESULT, _ERROR, _ACCESSES = range(3)


def build_numba(variant: NumbaVariant, usage: Usage, strided: list[str], device: None) -> Runner:
    for member in variant.snapshot.family.values():
        # Such a function is only a name, until the module that uses it has been imported.
        if any(isinstance(value, ExternalFunction) for value in member.globals.values()):
            importlib.import_module(member.function.__globals__["__name__"])
    if not set(strided) <= set((entry := variant.compile(usage)).strided):
        raise variant.error("The worker compiles it otherwise. Install the notebook's numba there.")
    return with_entry(partial(_run_compiled, callable_entry(entry)), entry.address, recover)


def build_c(made: program.Program, entry_source: str, device: None) -> Runner:
    address = program.entry_address(made, entry_source)
    return with_entry(
        partial(_run_compiled, partial(_as_engine, _ENTRY(address))), address, recover
    )


def _run_compiled(entry: Any, driver: None, details: Any, buffers: Sequence[Any]) -> None:
    shapes, scalars = details
    places = [ctypes.addressof(ctypes.c_char.from_buffer(buffer)) for buffer in buffers]
    _call(entry, scalars, [(place, shape, ()) for place, shape in zip(places, shapes, strict=True)])


def callable_entry(entry: Entry) -> Callable[[int, bytes], None]:
    """Return a function of the address of a task's words, and of its scalars."""
    if entry.wrapper:
        return partial(_through_wrapper, entry.wrapper)
    return partial(_as_engine, _ENTRY(entry.address))


def _as_engine(entry: Any, address: int, scalars: bytes) -> None:
    status = entry(*(address + WORD * at for at in (_RESULT, _ERROR, _ACCESSES)), scalars)
    if status not in (RETURNED, RETURNED_NONE):
        raise recover(status, ctypes.c_int64.from_address(address + WORD * _ERROR).value)


def _through_wrapper(wrapper: Callable[[int, int], object], address: int, scalars: bytes) -> None:
    start = ctypes.c_void_p.from_buffer(ctypes.c_char_p(scalars)).value or 0
    call_for_value(wrapper, address + WORD * _ACCESSES, start)


def call_entry(
    entry: Callable[[int, bytes], None], scalars: bytes, arrays: Sequence[Array]
) -> None:
    """Call a compiled variant from Python, on an array for each access."""
    _call(entry, scalars, [(a.ctypes.data, a.shape, a.strides) for a in arrays])


def _call(entry: Any, scalars: bytes, arrays: Sequence[tuple[int, Sizes, Sizes]]) -> None:
    """Lay the task out as the engine does: two words for each access, and then their regions."""
    first = _ACCESSES + 2 * len(arrays)
    words = (ctypes.c_int64 * (first + sum(SHAPE + len(a + b) for _, a, b in arrays)))()
    address = ctypes.addressof(words)
    for index, (place, shape, strides) in enumerate(arrays):
        words[_ACCESSES + 2 * index] = address + WORD * first
        words[_ACCESSES + 2 * index + 1] = 0 if strides else PACKED
        words[first + DATA] = words[first + VIEW] = place
        first += SHAPE + len(tail := shape + strides)
        words[first - len(tail) : first] = list(tail)
    entry(address, scalars)


def build_function(variant: FunctionVariant, device: Device | None) -> Runner:
    return partial(_run_launcher, variant)


def build_assignment(variant: FunctionVariant, device: None) -> Runner:
    return with_entry(build_function(variant, device), c_address(assign_on_host), recover)


def build_numba_cuda(variant: NumbaCudaVariant, usage: Usage, device: Device) -> Runner:
    if lack := variant.lack(device):
        raise variant.error(lack)
    entry = variant.compile(device, usage)
    return with_limits(partial(_run_launcher, entry), entry.limits)


def _run_launcher(built: object, driver: Driver | None, details: Any, buffers: Any) -> Any:
    """Run the launcher that the notebook has made, with what was built here in its place."""
    this_thread.is_ours = True  # Or a kernel that submits would start a runtime on the worker.
    launcher, errors = details
    unpickler = _Unpickler(io.BytesIO(launcher))
    unpickler.built = built
    with np.errstate(**errors):
        return unpickler.load()(driver, buffers)


class _Unpickler(pickle.Unpickler):
    built: object

    def persistent_load(self, key: object) -> object:
        return self.built
