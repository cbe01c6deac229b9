"""The functions that run a variant, given a buffer or an array for each of a task's accesses."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.basics.clock import now
from workbench.codelets.c.variant import CVariant
from workbench.codelets.calling.arguments import Arguments, Slot
from workbench.codelets.calling.default_launch import DefaultLaunch
from workbench.codelets.compiled.numba_cuda import CudaEntry, NumbaCudaVariant
from workbench.codelets.indexing.symbolic import GLOBAL_ID
from workbench.codelets.launch import LaunchRules
from workbench.codelets.parameters import Parameter
from workbench.codelets.python.functions import FunctionVariant
from workbench.codelets.python.guards import Guard, guard_of
from workbench.codelets.python.values import ATOMS
from workbench.codelets.python.watching import take_argument
from workbench.codelets.scalars import PYTHON_TYPES
from workbench.data.composite import CompositeHandle
from workbench.devices.base import Buffer, Driver, Ended, Fence, Kernel, Rest, SharedMemory, Window
from workbench.devices.launch_limits import Geometry
from workbench.execution.tasks.jobs import Launcher
from workbench.modes import Array

_ZERO = np.int64(0)
_Getter: TypeAlias = Callable[[Sequence[Any]], object]
"""Gives one argument of a Python function, from the task's arrays."""


def make_call(arguments: Arguments, variant: FunctionVariant) -> Callable[[Sequence[Array]], Any]:
    return _caller(arguments, variant, lambda slot: slot.access)


def make_launcher(arguments: Arguments, node: int, options: LaunchRules) -> tuple[Launcher, str]:
    """Return the launcher for a device, and what its launch adds to the footprint."""
    plan = arguments.plan
    variant = plan.variants[node]
    if isinstance(variant, FunctionVariant) and variant.target == "cupy":
        return _cupy_launcher(arguments, variant), ""
    rules = options.overriding(variant.rules) if options else variant.rules
    assert isinstance(variant, CVariant | NumbaCudaVariant)
    if isinstance(variant, CVariant) and variant.kernel.block and rules.block is None:
        raise ValueError(
            f"The kernel {variant.name} requires groups of ({variant.kernel.block}). Give `block`."
        )
    limits = plan.limits(node)
    # A given block is taken as it is, and the check below names the limit that it may be beyond.
    default = DefaultLaunch(arguments, variant, limits.threads if rules.block is None else 2**62)
    geometry = rules.geometry(arguments.lookup, default)
    if math.prod(geometry.threads):
        suits_any_block = partial(_suits_any_block, variant)
        if rules.block is None and (block := limits.better_block(geometry, suits_any_block)):
            geometry = rules._replace(block=block).geometry(arguments.lookup, default)
        plan.check_launch(node, geometry)
    launcher: Launcher
    if isinstance(variant, CVariant):
        args = _c_arguments(arguments, variant, geometry)
        launcher = CLauncher(plan.kernels[node], args, geometry, default.ceilings)
    else:
        launcher = _numba_launcher(arguments, variant, plan.kernels[node], geometry)
    used = [(name, arguments.values.get(name)) for name in rules.names()] if rules else []
    words = "".join(f" {name}={n}" for name, n in used if isinstance(n, int | np.integer))
    if options:
        words += f" <{geometry.threads} {geometry.block} {geometry.shared}>".replace(", ", ",")
    return launcher if math.prod(geometry.threads) else launch_nothing, words


def _suits_any_block(variant: CVariant | NumbaCudaVariant) -> bool:
    """Say whether its threads work each alone, and go only by their place in the whole launch."""
    trace = variant.trace
    return trace.ids <= set(GLOBAL_ID) and not (trace.cooperates or trace.may_hide_ids or trace.gap)


def launch_nothing(driver: Driver, buffers: Sequence[Buffer]) -> Fence:
    return Ended(now(), now())


def _c_arguments(arguments: Arguments, variant: CVariant, geometry: Geometry) -> list[Any]:
    args, usage = list[Any](), arguments.plan.usage
    for c in variant.kernel.parameters:
        if c.local:
            if not geometry.shared:
                raise ValueError(f"The __local parameter {c.name!r} needs a size. Give `shared`.")
            args.append(SharedMemory())
        elif c.name in arguments.places and c.name not in variant.layouts:
            args.append(arguments.places[c.name])
        elif c.pointer:
            args.append(arguments.pointed_to(c.name, variant))
        elif c.dtype is not None:
            args.append(dense := arguments.scalar(c.name, c.dtype, c.type))
            named = None if c.name in arguments.values else arguments.plan.filled(c.name)
            if named and named.what == "stride" and variant.takes_strides(named.array, usage):
                args[-1] = Placing(arguments.places[named.array], named.axis, dense)
    for c in variant.shifted:
        takes_strides = c.name in arguments.places and variant.takes_strides(c.name, usage)
        args.append(Placing(arguments.places[c.name], None, _ZERO) if takes_strides else _ZERO)
    return [*args, variant.verdict] if variant.verdict else args


class Placing(NamedTuple):
    """Stands for a stride of an access in elements, or with no axis for its offset."""

    access: int
    axis: int | None
    # Its value if the region has a buffer of its own.
    dense: np.generic

    def pick(self, buffers: Sequence[Any]) -> np.generic:
        if not isinstance(view := buffers[self.access], Window):
            return self.dense
        nbytes = view.offset if self.axis is None else view.strides[self.axis]
        value: np.generic = np.int64(nbytes // view.dtype.itemsize).astype(self.dense.dtype)
        return value


@dataclass(slots=True)
class CLauncher:
    kernel: Kernel
    # An `int` is the index of a buffer, and anything but a slot or a placing is passed as it is.
    args: Sequence[Any]
    geometry: Geometry
    # How large some scalars may be for the geometry to suit.
    ceilings: Mapping[str, int]

    def __call__(self, driver: Driver, buffers: Sequence[Buffer]) -> Fence:
        values = [
            buffers[a] if type(a) is int else a.pick(buffers) if type(a) in (Slot, Placing) else a
            for a in self.args
        ]
        values = [value.buffer if type(value) is Window else value for value in values]
        return driver.launch(self.kernel, values, self.geometry)


def _cupy_launcher(arguments: Arguments, variant: FunctionVariant) -> Launcher:
    slots: list[Slot] = []

    def index(slot: Slot) -> int:
        slots.append(slot)
        return len(slots) - 1

    call = _caller(arguments, variant, index)
    return partial(_call_on_device, call, slots, not variant.concurrent)


def _numba_launcher(
    arguments: Arguments, variant: NumbaCudaVariant, entry: CudaEntry, geometry: Geometry
) -> Launcher:
    slots: list[Slot] = []
    for name in entry.arrays:
        found: Any = arguments.slots(name, variant)
        slots += found.values() if isinstance(found, dict) else [found]
    scalars = [arguments.scalar(name, dtype) for name, dtype in entry.scalars]
    launch = partial(entry.launch, geometry, [(s.shape, s.dtype) for s in slots], scalars)
    # Only their addresses are wanted, and CuPy can hold bytes whatever the dtype is.
    plain = [Slot(slot.access, slot.part, np.dtype(np.uint8), (1,)) for slot in slots]
    return partial(_call_on_device, launch, plain, False)


def _call_on_device(
    function: Callable[[Sequence[Any]], Rest],
    slots: Sequence[Slot],
    in_turn: bool,
    driver: Driver,
    buffers: Sequence[Buffer],
) -> Fence:
    windows = [Window(slot.pick(buffers), 0, slot.shape, (), slot.dtype) for slot in slots]
    return driver.call(lambda *arrays: function(arrays), windows, in_turn=in_turn)


def _call(
    variant: FunctionVariant, getters: Sequence[_Getter], guard: Guard, arrays: Sequence[Any]
) -> Rest:
    rest = variant.call(*[get(arrays) for get in getters])
    guard.check()
    return rest


def _caller(
    arguments: Arguments, variant: FunctionVariant, index: Callable[[Slot], int]
) -> Callable[[Sequence[Any]], Rest]:
    """`index` says where among the arrays a slot will be."""
    getters: list[_Getter] = []
    on_host, objects = variant.kind == "cpu", []
    for own in variant.parameters:
        agreed = arguments.plan.usage.parameters.get(own.name, own)
        declared = own if own.dtype is not None else agreed
        if own.name not in arguments.places:
            getters.append(partial(_constant, scalar := _python_scalar(arguments, declared)))
            objects += [scalar] * (type(scalar) not in ATOMS)
            continue
        value, slots = arguments.values[own.name], arguments.slots(own.name, variant)
        if isinstance(slots, dict):
            build: Any = dict
            if isinstance(value, CompositeHandle):
                build = value._hollow._on_host if on_host else value._hollow._on_cuda
            getters.append(partial(_parts, build, {key: index(s) for key, s in slots.items()}))
        elif isinstance(slots, list):
            getters.append(partial(_items, [index(slot) for slot in slots]))
        elif agreed.mode is None and on_host:
            getters.append(partial(_scalar_in, index(slots), declared))
        else:
            getters.append(partial(_item, index(slots)))
    codes = (member.code for member in variant.snapshot.family.values())
    return partial(_call, variant, getters, guard_of(objects, codes) if objects else Guard())


def _python_scalar(arguments: Arguments, declared: Parameter) -> object:
    if declared.dtype is None:
        return take_argument(arguments.lookup(declared.name))
    return _as_declared(
        arguments.scalar(declared.name, declared.dtype, declared.spelling), declared
    )


def _constant(value: object, arrays: Sequence[Any]) -> object:
    return value


def _item(place: int, arrays: Sequence[Any]) -> object:
    return arrays[place]


def _items(places: Sequence[int], arrays: Sequence[Any]) -> object:
    return [arrays[place] for place in places]


def _parts(build: Callable[..., object], places: dict[str, int], arrays: Sequence[Any]) -> object:
    return build({key: arrays[place] for key, place in places.items()})


def _scalar_in(place: int, declared: Parameter, arrays: Any) -> object:
    value = arrays[place][()]
    return value if declared.dtype is None else _as_declared(declared.dtype.type(value), declared)


def _as_declared(value: np.generic, declared: Parameter) -> object:
    return value.item() if declared.spelling in PYTHON_TYPES else value
