"""How each variant is run for a call, and for any other with the same shapes and scalars."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from workbench.clock import now
from workbench.codelets.c_variant import CVariant
from workbench.codelets.footprints import footprint
from workbench.codelets.functions import FunctionVariant
from workbench.codelets.launch import LaunchRules
from workbench.codelets.parameters import Parameter
from workbench.codelets.plan import Plan
from workbench.codelets.scalars import PYTHON_TYPES, by_value, convert
from workbench.core.model import HOST, Form
from workbench.core.models import Work
from workbench.data.handle import Handle
from workbench.dispatch.holds import read_only
from workbench.dispatch.jobs import Launcher
from workbench.dispatch.memory import dense_strides
from workbench.drivers.base import (
    Buffer,
    Driver,
    Ended,
    Fence,
    Geometry,
    Kernel,
    SharedMemory,
    Window,
)
from workbench.engine.records import WORD
from workbench.errors import NoWorkerError
from workbench.modes import Array, Mode, Reducer
from workbench.units import format_bytes

_Getter: TypeAlias = Callable[[Sequence[Any]], object]
"""Gives one argument of a Python function, from the task's arrays."""


class Recipe:
    """It keeps none of the handles that it was made from."""

    def __init__(self, plan: Plan, values: Sequence[Any], rules: LaunchRules) -> None:
        arguments = _Arguments(plan, values)
        self.plan = plan
        self.modes = [mode for _, mode in arguments.handles]
        # By the index of each access whose mode is `Reduce`.
        self.reducers = arguments.reducers
        # For each node whose variant wants other layouts, the form of each access there.
        self.forms: dict[int, Sequence[Form | None]] = {}
        self.scalars = arguments.packed_scalars()
        self.call: Callable[[Sequence[Array]], None] | None = None
        self.launchers: dict[int, Launcher] = {}
        self.choices: dict[int, Work] = {}
        shapes = footprint(*[(handle.dtype, handle.shape) for handle, _ in arguments.handles])
        sizes = [handle.nbytes for handle, _ in arguments.handles]
        largest = max(sizes, default=0)
        for node, variant in plan.variants.items():
            if node != HOST and largest > plan.executor.devices[node - 1].largest_buffer:
                continue
            launch = ""
            if isinstance(variant, CVariant):
                self.launchers[node], launch = arguments.c_launcher(variant, node, rules)
            elif isinstance(variant, FunctionVariant) and node != HOST:
                self.launchers[node] = arguments.cupy_launcher(variant)
            elif isinstance(variant, FunctionVariant) and plan.entry is None:
                self.call = partial(_call_on_host, variant, arguments.getters(variant))
            self.choices[node] = Work(variant.key, shapes + launch, sum(sizes))
        if not self.choices:
            limit = max(plan.executor.devices[node - 1].largest_buffer for node in plan.variants)
            raise NoWorkerError(
                f"{plan.name} has an argument of {format_bytes(largest)}, but its devices allow "
                f"{format_bytes(limit)} in one buffer. Call it on tiles."
            )


class _Arguments:
    """The values of a call, with every array a handle."""

    def __init__(self, plan: Plan, values: Sequence[Any]) -> None:
        self._plan = plan
        self._values = dict(zip(plan.usage.parameters, values, strict=True))
        self.handles: list[tuple[Handle, Mode]] = []
        self.reducers: dict[int, Reducer] = {}
        # Where each parameter's handles are among those: an index, or for a list a slice.
        self._places: dict[str, int | slice] = {}
        for name, parameter in plan.usage.parameters.items():
            value, at = self._values[name], len(self.handles)
            if parameter.is_list:
                self._places[name] = slice(at, at + len(value))
                self.handles += [(handle, parameter.mode or Mode.R) for handle in value]
            elif isinstance(value, Handle):
                self._places[name] = at
                self.handles.append((value, parameter.mode or Mode.R))
            else:
                for dtype, spelling in plan.scalar_types.get(name, {}).items():
                    self._scalar(name, dtype, spelling)
            if parameter.reducer:
                self.reducers |= dict.fromkeys(range(at, len(self.handles)), parameter.reducer)
        for handle, mode in self.handles:
            if mode.writes and not handle._store.writable:
                raise read_only(handle)

    def _lookup(self, name: str) -> Any:
        """Return the value of a scalar or a filled-in name."""
        if name in self._values:
            if name in self._places:
                raise ValueError(f"A launch's size cannot depend on {name!r}, which is a handle.")
            return self._values[name]
        automatic = self._plan.filled(name)
        if automatic is None:
            raise KeyError(name)
        return automatic.value(self._values[automatic.array])

    def _scalar(self, name: str, dtype: np.dtype[Any], spelling: Any = None) -> np.generic:
        value = self._lookup(name)
        converted: np.generic | None = convert(value, dtype)
        if converted is None:
            declared = getattr(spelling, "__name__", spelling)
            kind = f"`{declared}` ({dtype})" if declared else dtype
            raise TypeError(
                f"{name!r} of {self._plan.name} has the type {kind}, and {value!r} does not fit "
                "that. Give a value that does, or declare another type."
            )
        return converted

    def packed_scalars(self) -> bytes:
        """Return the words that a compiled variant reads."""
        words = []
        for name, dtype in self._plan.entry.scalars if self._plan.entry else ():
            is_list = name in self._places
            value = np.int64(len(self._values[name])) if is_list else self._scalar(name, dtype)
            words.append(value.tobytes().ljust(WORD, b"\0"))
        return b"".join(words)

    def getters(self, variant: FunctionVariant) -> list[_Getter]:
        getters: list[_Getter] = []
        for own in variant.parameters:
            agreed = self._plan.usage.parameters.get(own.name, own)
            declared = own if own.dtype is not None else agreed
            place = self._places.get(own.name)
            if place is None:
                getters.append(partial(_constant, self._python_scalar(declared)))
            elif agreed.mode is None and variant.target == "python":
                getters.append(partial(_scalar_in, place, declared))
            else:
                getters.append(partial(_item, place))
        return getters

    def _python_scalar(self, declared: Parameter) -> object:
        if declared.dtype is None:
            return by_value(self._lookup(declared.name))
        value = self._scalar(declared.name, declared.dtype, declared.spelling)
        return _as_declared(value, declared)

    def cupy_launcher(self, variant: FunctionVariant) -> Launcher:
        layouts = [
            (h.shape, dense_strides(h.shape, h.dtype.itemsize), h.dtype) for h, _ in self.handles
        ]
        return partial(_call_on_device, variant, self.getters(variant), layouts)

    def c_launcher(
        self, variant: CVariant, node: int, options: LaunchRules
    ) -> tuple[Launcher, str]:
        """Return the launcher, and what its launch adds to the footprint."""
        largest_block = self._plan.executor.devices[node - 1].largest_block
        rules = options.overriding(variant.rules) if options else variant.rules
        geometry = rules.geometry(self._lookup, self._elements(), largest_block)
        used = [(name, self._values.get(name)) for name in rules.names()] if rules else []
        words = "".join(f" {name}={n}" for name, n in used if isinstance(n, int | np.integer))
        if options:
            words += f" <{geometry.threads} {geometry.block} {geometry.shared}>".replace(", ", ",")
        args: list[Any] = []
        for c in variant.kernel.parameters:
            if c.local:
                if not geometry.shared:
                    raise ValueError(
                        f"The __local parameter {c.name!r} needs a size. Give `shared`."
                    )
                args.append(SharedMemory())
            elif c.name in self._places:
                args.append(self._places[c.name])
            elif c.dtype is not None:
                args.append(self._scalar(c.name, c.dtype, c.type))
        if not math.prod(geometry.threads):
            return _launch_nothing, words
        return partial(_launch, self._plan.kernels[node], args, geometry), words

    def _elements(self) -> int:
        """Return the default number of threads."""
        for handle, mode in self.handles:
            if mode.writes and mode is not Mode.Reduce:
                return handle.size
        return max((handle.size for handle, mode in self.handles if mode is Mode.R), default=1)


def _launch(
    kernel: Kernel,
    args: Sequence[Any],
    geometry: Geometry,
    driver: Driver,
    buffers: Sequence[Buffer],
) -> Fence:
    # An `int` is the index of a buffer, and anything else is passed as it is.
    return driver.launch(kernel, [buffers[a] if type(a) is int else a for a in args], geometry)


def _launch_nothing(driver: Driver, buffers: Sequence[Buffer]) -> Fence:
    return Ended(now(), now())


def _call_on_device(
    variant: FunctionVariant,
    getters: Sequence[_Getter],
    layouts: Sequence[Any],
    driver: Driver,
    buffers: Sequence[Buffer],
) -> Fence:
    windows = [Window(buffer, 0, *layout) for buffer, layout in zip(buffers, layouts, strict=True)]
    return driver.call(variant.call, [get(windows) for get in getters])


def _call_on_host(
    variant: FunctionVariant, getters: Sequence[_Getter], arrays: Sequence[Array]
) -> None:
    variant.call(*[get(arrays) for get in getters])


def _constant(value: object, arrays: Sequence[Any]) -> object:
    return value


def _item(place: int | slice, arrays: Sequence[Any]) -> object:
    return arrays[place]


def _scalar_in(place: int | slice, declared: Parameter, arrays: Any) -> object:
    value = arrays[place][()]
    return value if declared.dtype is None else _as_declared(declared.dtype.type(value), declared)


def _as_declared(value: np.generic, declared: Parameter) -> object:
    return value.item() if declared.spelling in PYTHON_TYPES else value
