"""Calling a variant that Python runs, given an array for each of a task's accesses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from workbench.basics.values import destination
from workbench.codelets.calling.arguments import Arguments, Slot
from workbench.codelets.parameters import Parameter
from workbench.codelets.python.functions import FunctionVariant
from workbench.codelets.python.guards import Guard, guard_of
from workbench.codelets.python.late import Late
from workbench.codelets.python.returned import (
    bring_home,
    keep,
    set_aside,
    unshared,
    without_buffers,
    writable,
)
from workbench.codelets.python.values import ATOMS
from workbench.codelets.python.watching import take_argument
from workbench.codelets.scalars import PYTHON_TYPES
from workbench.data.composite import CompositeHandle
from workbench.devices.base import Buffer, Driver, Fence, Rest, Window
from workbench.devices.rectangles import dense_strides


class _Outline(NamedTuple):
    """What the calls of a variant with one kind of arguments have in common. Each has places."""

    variant: FunctionVariant
    # The values that come from the task's arrays.
    getters: Sequence[tuple[int, Callable[[Sequence[Any]], object]]]
    # The others: where each is among a job's `scalars`, and the type that it is to have, if any.
    scalars: Sequence[tuple[int, int, type | None]]
    # Those that wait for tasks, and those that it must not change.
    late: Sequence[int]
    objects: Sequence[int]


@dataclass(slots=True)
class PythonCall:
    outline: _Outline
    # One for each parameter.
    values: list[Any]
    # The names that those can reach.
    guard: Guard | None

    def __call__(self, arrays: Sequence[Any]) -> Any:
        """Return the C calls that it yields, or its `Rest`."""
        variant = self.outline.variant
        if not variant.may_return:
            return self._call(arrays)
        if variant.kind == "cpu":
            result = without_buffers(self._call, arrays) if arrays else self._call(arrays)
            if type(result) not in ATOMS:
                result = unshared(result) if variant.watch.copies else writable(result)
            return keep(result)
        if (result := self._call(arrays)) is None:
            return None
        rest = result if variant.yields else set_aside(result)
        return partial(bring_home, destination.get(), rest, arrays)

    def _call(self, arrays: Sequence[Any]) -> Any:
        values, (variant, getters, _, late, objects) = self.values.copy(), self.outline
        for at, get in getters:
            values[at] = get(arrays)
        for at in late:
            values[at] = values[at].now()
        result = variant.call(values, objects)
        if self.guard:
            self.guard.check()
        return result

    def given(self, scalars: Sequence[object]) -> Self:
        """Return the same call with other arguments, which hold none of the user's code."""
        values = self.values.copy()
        for at, index, kind in self.outline.scalars:
            values[at] = kind(scalars[index]) if kind else scalars[index]
        return type(self)(self.outline, values, None)


def python_call(
    arguments: Arguments, variant: FunctionVariant, index: Callable[[Slot], int]
) -> PythonCall:
    """`index` says where among the arrays a slot will be."""
    values: list[Any] = [None] * len(variant.parameters)
    getters: dict[int, Callable[[Sequence[Any]], object]] = {}
    scalars: list[tuple[int, int, type | None]] = []
    order = [name for name in arguments.values if name not in arguments.places]
    on_host = variant.kind == "cpu"
    for at, own in enumerate(variant.parameters):
        agreed = arguments.plan.usage.parameters.get(own.name, own)
        declared = own if own.dtype is not None else agreed
        if own.name not in arguments.places:
            values[at] = _scalar(arguments, declared)
            if own.name in order:
                kind = (
                    None if declared.dtype is None or type(values[at]) is Late else type(values[at])
                )
                scalars.append((at, order.index(own.name), kind))
            continue
        value, slots = arguments.values[own.name], arguments.slots(own.name, variant)
        if isinstance(slots, dict):
            build: Any = dict
            if isinstance(value, CompositeHandle):
                hollow = value._hollow
                builders = {"cpu": hollow._on_host, "cuda": hollow._on_cuda}
                build = builders.get(variant.kind, hollow._around)
            getters[at] = partial(_parts, build, {key: index(s) for key, s in slots.items()})
        elif isinstance(slots, list):
            getters[at] = partial(_items, [index(slot) for slot in slots])
        elif agreed.mode is None and on_host:
            getters[at] = partial(_scalar_in, index(slots), declared)
        else:
            getters[at] = itemgetter(index(slots))
    objects = [at for at, value in enumerate(values) if type(value) not in ATOMS]
    codes = (member.code for member in variant.snapshot.family.values())
    guard = guard_of([values[at] for at in objects], codes) if objects else None
    late = [at for at in objects if type(values[at]) is Late]
    if variant.may_return:  # It may change its copy of a task's value, and return that.
        objects = [at for at in objects if at not in late]
    outline = _Outline(variant, list(getters.items()), scalars, late, objects)
    return PythonCall(outline, values, guard)


def call_on_buffers(
    call: Callable[[Sequence[Any]], object],
    slots: Sequence[tuple[Slot, bool]],
    driver: object,
    buffers: Sequence[Any],
) -> Any:
    """Call a CPU's variant with an array for each slot, which comes with whether it is written."""
    arrays = []
    for slot, is_written in slots:
        arrays.append(array := np.ndarray(slot.shape, slot.dtype, slot.pick(buffers)))
        array.flags.writeable = is_written
    call(arrays)


@dataclass(slots=True)
class CupyLauncher:
    """For a `cupy` or a `pyopencl` variant. The driver makes the arrays."""

    call: PythonCall
    slots: Sequence[Slot]
    in_turn: bool

    def __call__(self, driver: Driver, buffers: Sequence[Buffer]) -> Fence:
        return call_on_device(self.call, self.slots, self.in_turn, driver, buffers)

    def given(self, scalars: Sequence[object]) -> Self:
        return type(self)(self.call.given(scalars), self.slots, self.in_turn)


@dataclass(slots=True)
class ScriptLauncher:
    """For a variant that yields C calls."""

    call: PythonCall
    slots: Sequence[Slot]
    in_turn: bool
    # If the engine makes the calls: the script, and the records that it reads them from.
    kept: Any = None

    def __call__(self, driver: Driver, buffers: Sequence[Buffer]) -> Fence:
        return call_on_device(self._run, list(map(as_bytes, self.slots)), False, driver, buffers)

    def _run(self, arrays: Sequence[Any]) -> Rest:
        rest: Rest = self.script().run([array.data.ptr for array in arrays])
        return rest

    def script(self) -> Any:
        """Its device must be current."""
        from workbench.devices.cuda.c_calls import Operand, Script

        operands = [
            Operand(at, slot.dtype, slot.shape, dense_strides(slot.shape, slot.dtype.itemsize))
            for at, slot in enumerate(self.slots)
        ]
        return Script.of(self.call(operands), in_turn=self.in_turn)

    def judge(self, number: int) -> None:
        self.kept[0].judge(number)


def as_bytes(slot: Slot) -> Slot:
    """CuPy can hold bytes whatever the dtype is, which serves where only an address is wanted."""
    return Slot(slot.access, slot.part, np.dtype(np.uint8), (1,))


def call_on_device(
    function: Callable[[Sequence[Any]], Rest],
    slots: Sequence[Slot],
    in_turn: bool,
    driver: Driver,
    buffers: Sequence[Buffer],
) -> Fence:
    windows = [Window(slot.pick(buffers), 0, slot.shape, (), slot.dtype) for slot in slots]
    return driver.call(lambda *arrays: function(arrays), windows, in_turn=in_turn)


def _scalar(arguments: Arguments, declared: Parameter) -> object:
    if declared.dtype is None or type(arguments.values.get(declared.name)) is Late:
        return take_argument(arguments.lookup(declared.name))
    return _as_declared(
        arguments.scalar(declared.name, declared.dtype, declared.spelling), declared
    )


def _items(places: Sequence[int], arrays: Sequence[Any]) -> object:
    return [arrays[place] for place in places]


def _parts(build: Callable[..., object], places: dict[str, int], arrays: Sequence[Any]) -> object:
    return build({key: arrays[place] for key, place in places.items()})


def _scalar_in(place: int, declared: Parameter, arrays: Any) -> object:
    value = arrays[place][()]
    return value if declared.dtype is None else _as_declared(declared.dtype.type(value), declared)


def _as_declared(value: np.generic, declared: Parameter) -> object:
    return value.item() if declared.spelling in PYTHON_TYPES else value
