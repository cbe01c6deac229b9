"""The engine as Python sees it."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from workbench.clock import CLOCK
from workbench.engine.records import MAIL_WORDS, State, Worker

# These may sleep, so they let go of the GIL. The rest keep it, which is faster, and means that
# neither another thread nor Ctrl-C can come between a call's steps.
_BLOCKING = {"work", "drive", "wait_for_mail", "wait_for_row", "wait_for_level"}
# These take and return Python's objects, by its convention METH_O.
_BUILT_IN, _METH_O = {"submit"}, 8
_LETTERS = 256


def _compile(report: Callable[[float], None]) -> tuple[Sequence[Any], list[str]]:
    from numba import int64

    from workbench.engine.entry_points import ENTRY_POINTS
    from workbench.engine.unsafe import OPTIONS
    from workbench.native import compile_function

    # numba loads only what has a wrapper for Python, though we call the one for C.
    options = {**OPTIONS, "no_cpython_wrapper": False, "no_cfunc_wrapper": False}
    results = []
    for index, function in enumerate(ENTRY_POINTS):
        report(index / len(ENTRY_POINTS))
        arguments = [int64] * function.__code__.co_argcount
        results.append(compile_function(function, arguments, **options))
    return results, [function.__name__ for function in ENTRY_POINTS]


@functools.cache
def _key() -> str:
    from workbench.native import digest

    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return digest("engine", sources)


def machine_code(report: Callable[[float], None] = lambda share: None) -> tuple[Sequence[Any], Any]:
    """Load the engine, or else compile it and `report` how far that has come."""
    from workbench.native import cached

    return cached(_key(), functools.partial(_compile, report))


@functools.cache
def _load() -> dict[str, Callable[..., int]]:
    results, names = machine_code()
    functions: dict[str, Callable[..., int]] = {}
    for name, result in zip(names, results, strict=True):
        address = result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)
        prototype = ctypes.CFUNCTYPE if name in _BLOCKING else ctypes.PYFUNCTYPE
        foreign = prototype(ctypes.c_int64, *[ctypes.c_int64] * len(result.signature.args))
        functions[name] = _built_in(name, address) if name in _BUILT_IN else foreign(address)
    return functions


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _built_in(name: str, address: int) -> Callable[..., int]:
    """Return a built-in function of one argument, which is far cheaper to call than ctypes."""
    definition = _MethodDef(name.encode(), address, _METH_O, None)
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    # As the function's `self`, the definition lives as long as it is needed.
    function: Callable[..., int] = new_function(ctypes.addressof(definition), definition, None)
    return function


class Engine:
    """One engine's memory, with the functions of `entry_points` bound to it."""

    def __init__(self, cpus: int, workers: int) -> None:
        functions = _load()
        self.state = State.aligned(clock=CLOCK, budget=cpus, allowed=cpus, direct=1, by_priority=1)

        def bound(name: str) -> Callable[..., int]:
            return functools.partial(functions[name], self.state.address)

        self.submit: Callable[[bytes], int] = functions["submit"]
        self.submit_batch = bound("submit_batch")
        self.begin_bundle = bound("begin_bundle")
        self.end_call = bound("end_call")
        self.cut_piece = bound("cut_piece")
        self.work = bound("work")
        self.wait_for_mail = bound("wait_for_mail")
        self.poke = bound("poke")
        self.issue = bound("issue")
        self.unissue = bound("unissue")
        self.reconsider = bound("reconsider")
        self.lose_piece = bound("lose_piece")
        self.obstacle_of = bound("obstacle_of")
        self.park = bound("park")
        self.set_paused = bound("set_paused")
        self.allow_step = bound("allow_step")
        self.end_steps = bound("end_steps")
        self.cancel = bound("cancel")
        self.announce = bound("announce")
        self.is_awaited = bound("is_awaited")
        self.open_gate = bound("open_gate")
        self.mark_running = bound("mark_running")
        self.run_on_host = bound("run_on_host")
        self.settle = bound("settle")
        self.add_express = bound("add_express")
        self.drive = bound("drive")
        self.grant = bound("grant")
        self.revoke = bound("revoke")
        self.send_express = bound("send_express")
        self.end_hold = bound("end_hold")
        self.end_sweep = bound("end_sweep")
        self.is_in_use = bound("is_in_use")
        self.wait_for_row = bound("wait_for_row")
        self.wait_for_level = bound("wait_for_level")
        self.turn_page = bound("turn_page")
        self.set_budget = bound("set_budget")
        self.close = bound("close")
        self.free_memory = bound("free_memory")
        self._collect_mail = bound("collect_mail")
        self._letters = (ctypes.c_int64 * (_LETTERS * MAIL_WORDS))()

        bound("start")()
        self.workers = [Worker.aligned(index=index) for index in range(workers)]
        for worker in self.workers[:cpus]:
            bound("add_worker")(worker.address)

    def add_device_workers(self, count: int) -> None:
        first = len(self.workers)
        self.workers += [Worker.aligned(index=first + index) for index in range(count)]

    def collect_mail(self) -> list[list[int]]:
        """Return the oldest letters for the dispatcher, each a kind, token, task and value."""
        count = self._collect_mail(ctypes.addressof(self._letters), _LETTERS)
        starts = range(0, count * MAIL_WORDS, MAIL_WORDS)
        return [self._letters[start : start + MAIL_WORDS] for start in starts]
