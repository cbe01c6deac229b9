"""The values of a call, and where each array is among the accesses of its task."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from workbench.codelets import records
from workbench.codelets.c.variant import CVariant
from workbench.codelets.calling.plan import Plan
from workbench.codelets.compiled.jit import Entry
from workbench.codelets.layouts import Layout
from workbench.codelets.parallel.translated import Translated
from workbench.codelets.parameters import Parameter
from workbench.codelets.scalars import convert
from workbench.codelets.variant import Variant
from workbench.data.composite import CompositeHandle
from workbench.data.handle import Handle
from workbench.engine.constants import HOST
from workbench.engine.language.primitives import WORD
from workbench.execution.tasks.jobs import Launcher
from workbench.modes import Mode, Reducer


class Outline(NamedTuple):
    """An array's dtype and shape. It may stand for a handle where no task is submitted."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Slot(NamedTuple):
    """One of the buffers that a launcher gets: that of an access, or one of its form's."""

    access: int
    part: int | None
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def pick(self, buffers: Sequence[Any]) -> Any:
        return buffers[self.access] if self.part is None else buffers[self.access][self.part]


def arrays_in(parameter: Parameter, value: Any) -> list[tuple[str, Any, Mode]]:
    """Return the name, the handle and the mode of each access that an argument stands for."""
    name, mode = parameter.name, parameter.mode or Mode.R
    if parameter.is_list:
        return [(f"{name}[{index}]", item, mode) for index, item in enumerate(value)]
    if isinstance(value, CompositeHandle):
        fixed, parts = value._value.read_only, value._handles.items()
        return [(f"{name}.{key}", part, Mode.R if key in fixed else mode) for key, part in parts]
    return [(name, value, mode)] if parameter.mode or isinstance(value, Handle) else []


class Arguments:
    """`values` has one for each parameter, with every array a handle."""

    def __init__(self, plan: Plan, values: Sequence[Any]) -> None:
        self.plan = plan
        self.values = dict(zip(plan.usage.parameters, values, strict=True))
        # One for each access.
        self.handles: list[tuple[Handle, Mode]] = []
        self.reducers: dict[int, Reducer] = {}
        # The first access of each parameter that has any.
        self.places: dict[str, int] = {}
        # The arguments that are handles, with lists spread out.
        self.arrays: list[tuple[Any, Mode]] = []
        # Made once for each variant, however many remote nodes there are.
        self.remote_launchers: dict[Variant, tuple[Launcher, str]] = {}
        for name, parameter in plan.usage.parameters.items():
            value, at, mode = self.values[name], len(self.handles), parameter.mode or Mode.R
            if parameter.mode is None and not isinstance(value, Handle):
                for dtype, spelling in plan.scalar_types.get(name, {}).items():
                    self.scalar(name, dtype, spelling)
                continue
            self.places[name] = at
            self.arrays += [(each, mode) for each in (value if parameter.is_list else [value])]
            self.handles += [(handle, own) for _, handle, own in arrays_in(parameter, value)]
            if parameter.reducer:
                self.reducers |= dict.fromkeys(range(at, len(self.handles)), parameter.reducer)

    def slots(self, name: str, variant: Variant) -> Slot | list[Slot] | dict[str, Slot]:
        """Return the buffers of an argument, as `variant` wants them."""
        value, at, layout = self.values[name], self.places[name], variant.layouts.get(name)
        if isinstance(value, CompositeHandle):
            parts = enumerate(value._handles.items(), start=at)
            return {key: Slot(index, None, h.dtype, h.shape) for index, (key, h) in parts}
        if self.plan.usage.parameters[name].is_list:
            return [Slot(index, None, h.dtype, h.shape) for index, h in enumerate(value, start=at)]
        if layout is None:
            return Slot(at, None, value.dtype, value.shape)
        if isinstance(layout, Layout):
            return Slot(at, 0, layout._dtype.base, value.shape + layout._dtype.shape)
        return {
            key: Slot(at, part, value.dtype[key].base, value.shape + value.dtype[key].shape)
            for part, key in enumerate(value.dtype.names)
        }

    def strided(self, node: int) -> int:
        """Return a bit for each access that the node's variant can use where it lies."""
        plan, variant, executor = self.plan, self.plan.variants[node], self.plan.executor
        if (
            isinstance(variant, CVariant | Translated)
            and node in executor.ports
            and not executor.debug
        ):
            names = [name for name in self.places if variant.takes_strides(name, plan.usage)]
        else:
            entry = plan.entry if node == HOST else plan.remote_entries.get(node)
            names = list(entry.strided) if entry else []
        return sum(1 << self.places[name] for name in names if self.places[name] < 63)

    def pointed_to(self, pointer: str, variant: CVariant) -> Slot:
        name, part = variant.owner(pointer, self.plan.usage)
        slots: Any = self.slots(name, variant)
        return cast(Slot, slots if part is None else slots[part])

    def lookup(self, name: str) -> Any:
        """Return the value of a scalar or a filled-in name."""
        if name in self.values:
            if name in self.places:
                raise ValueError(f"A launch's size cannot depend on {name!r}, which is a handle.")
            return self.values[name]
        if name in self.plan.assemblers:
            return self.plan.assemblers[name](self.values)
        automatic = self.plan.filled(name)
        if automatic is None:
            raise KeyError(name)
        return automatic.value(self.values[automatic.array])

    def scalar(self, name: str, dtype: np.dtype[Any], spelling: Any = None) -> np.generic:
        value = self.lookup(name)
        converted: np.generic | None = convert(value, dtype)
        if converted is None:
            declared = getattr(spelling, "__name__", spelling)
            known = f"the fields {records.describe(dtype)}" if dtype.names else dtype
            kind = f"`{declared}` ({known})" if declared else known
            raise TypeError(
                f"{name!r} of {self.plan.name} has the type {kind}, and {value!r} does not fit "
                "that. Give a value that does, or declare another type."
            )
        return converted

    def packed_scalars(self, entry: Entry | None = None) -> bytes:
        """Return the words that a compiled variant reads, or by default those of a request."""
        words = []
        for name, dtype in entry.scalars if entry else self.plan.scalars:
            is_list = name in self.places
            value = np.int64(len(self.values[name])) if is_list else self.scalar(name, dtype)
            words.append(value.tobytes() + bytes(-value.itemsize % WORD))
        return b"".join(words)
