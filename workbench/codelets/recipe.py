"""How each variant is run for a call, and for any other with the same shapes and scalars."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from workbench.codelets.argument_types import ArrayType
from workbench.codelets.arguments import Arguments, Slot
from workbench.codelets.c.variant import CVariant
from workbench.codelets.debugging import first_task
from workbench.codelets.debugging.guarded import guarded_call, guarded_launcher, python_call
from workbench.codelets.forms import Unconvertible, form_on
from workbench.codelets.functions import FunctionVariant
from workbench.codelets.launch import LaunchRules
from workbench.codelets.launchers import CLauncher, make_call
from workbench.codelets.plan import Plan
from workbench.codelets.remote_launchers import launcher_for
from workbench.codelets.scalars import convert
from workbench.codelets.values import is_on_gpu, with_own_streams
from workbench.codelets.variant import Verification
from workbench.core.footprints import footprint
from workbench.core.model import HOST, Form
from workbench.core.models import Work
from workbench.data.composite import CompositeHandle
from workbench.dispatch.express import Template
from workbench.dispatch.holds import read_only
from workbench.dispatch.jobs import Launcher
from workbench.engine.records import WORD
from workbench.errors import NoWorkerError
from workbench.modes import Array
from workbench.units import format_bytes


class Recipe:
    """It keeps none of the handles that it was made from."""

    awaits_shortcut = False

    def __init__(self, plan: Plan, values: Sequence[Any], rules: LaunchRules) -> None:
        if plan.parcels:
            values = list(map(with_own_streams, values))
        arguments = Arguments(plan, values)
        for handle, mode in arguments.handles:
            if mode.writes and not handle._store.writable:
                raise read_only(handle)
        self.plan = plan
        self.is_interpreted = any(v.target in ("python", "cupy") for v in plan.variants.values())
        # Whether a global or a scalar has an array on a GPU, which the runtime does not track.
        self.uses_gpu_objects = any(
            variant.watch.on_gpu or is_on_gpu(values)
            for variant in plan.variants.values()
            if isinstance(variant, FunctionVariant) and variant.kind == "cuda"
        )
        self.modes = [mode for _, mode in arguments.handles]
        # By the index of each access whose mode is `Reduce`.
        self.reducers = arguments.reducers
        # For each node whose variant wants other layouts, the form of each access there.
        self.forms: dict[int, Sequence[Form | None]] = {}
        self.scalars = arguments.packed_scalars()
        self.call: Callable[[Sequence[Array]], None] | None = None
        self.launchers: dict[int, Launcher] = {}
        self.choices: dict[int, Work] = {}
        shapes = footprint(*[_outline(array) for array, _ in arguments.arrays])
        sizes = [handle.nbytes for handle, _ in arguments.handles]
        obstacle = None
        for node, variant in plan.variants.items():
            launch = ""
            if node != HOST:
                if obstacle := self._prepare_buffers(arguments, node, sizes):
                    continue
                try:
                    self.launchers[node], launch = launcher_for(arguments, node, rules)
                except NoWorkerError as error:
                    obstacle = str(error)
                    continue
                if plan.executor.debug:
                    self.launchers[node] = guarded_launcher(arguments, node, self.launchers[node])
            elif plan.executor.debug:
                self.call = guarded_call(arguments)
            elif isinstance(variant, FunctionVariant) and plan.entry is None:
                self.call = make_call(arguments, variant)
            self.choices[node] = Work(variant.key, shapes + launch, sum(sizes))
        if not self.choices:
            raise NoWorkerError(obstacle)
        self.template = self._make_template()
        # For each node whose variant has yet to pass its first task: its state, and the call or
        # launcher that checks it. Debug mode checks more.
        self._checking: dict[int, tuple[Verification, Any]] = {}
        for node in () if plan.executor.debug or plan.executor.engine.state.dry else self.choices:
            variant = plan.variants[node]
            if check := first_task.check_of(arguments, variant):
                state = variant.verification
                way: Callable[..., object]
                if node == HOST:
                    way = partial(first_task.on_host, check, state, python_call(arguments))
                else:
                    way = partial(first_task.on_device, check, state, self.launchers[node])
                self._checking[node] = state, way

    def checking(self) -> dict[int, Any]:
        """Return what must stand for the call, or for a launcher, on the nodes where any must."""
        if self._checking:
            self._checking = {n: each for n, each in self._checking.items() if not each[0].passed}
        return {node: way for node, (_, way) in self._checking.items()} if self._checking else {}

    def is_worth_a_pause(self) -> bool:
        """Say whether to give a checked task a moment to end, before more are submitted."""
        return any(next(state.pauses, False) for state, _ in self._checking.values())

    def _make_template(self) -> Template | None:
        """Return how the express path launches it, if one device has it as one plain C call."""
        if len(self.launchers) != 1:
            return None
        ((node, launcher),) = self.launchers.items()
        express = self.plan.executor.expresses.get(node)
        if not express or not isinstance(launcher, CLauncher):
            return None
        if self.forms or self.reducers or self.plan.prints:
            return None
        args = [arg.access if type(arg) is Slot else arg for arg in launcher.args]
        return express.template(launcher.kernel, args, launcher.geometry, self.choices)

    def with_scalars(self, values: Sequence[Any]) -> Recipe | None:
        """Return the recipe of a call that differs only in scalars which no launch rule uses.

        That is far quicker than making one, but needs a template, and values that fit.
        """
        if self.template is None or self.call or self.checking():
            return None
        node, changes, packed = self.template.express.node, {}, bytearray(self.scalars)
        for index, dtype, place, offset in self._scalar_uses:
            if (scalar := convert(values[index], dtype)) is None:
                return None
            if place is not None:
                changes[place] = scalar
            if offset is not None:
                packed[offset : offset + dtype.itemsize] = scalar.tobytes()
        old = cast(CLauncher, self.launchers[node])
        for name, ceiling in old.ceilings.items():
            if values[list(self.plan.usage.parameters).index(name)] > ceiling:
                return None
        args = [changes.get(place, arg) for place, arg in enumerate(old.args)]
        recipe = Recipe.__new__(Recipe)
        recipe.__dict__.update(self.__dict__)
        recipe.launchers = {node: CLauncher(old.kernel, args, old.geometry, old.ceilings)}
        recipe.template, recipe.scalars = self.template.with_scalars(changes), bytes(packed)
        return recipe

    @cached_property
    def _scalar_uses(self) -> list[tuple[int, np.dtype[Any], int | None, int | None]]:
        """Each scalar's place in a call, a type it must fit, and its places for C and numba."""
        (node,), plan = self.launchers, self.plan
        declared = cast(CVariant, plan.variants[node]).kernel.parameters
        places = {(c.name, c.dtype): place for place, c in enumerate(declared)}
        on_host = plan.entry.scalars if plan.entry else []
        sizes = (max(dtype.itemsize, WORD) for _, dtype in on_host)
        offsets = dict(zip(on_host, itertools.accumulate(sizes, initial=0), strict=False))
        return [
            (index, dtype, places.get((name, dtype)), offsets.get((name, dtype)))
            for index, name in enumerate(plan.usage.parameters)
            if not isinstance(plan.usage.types[name], ArrayType)
            for dtype in {*plan.scalar_types.get(name, ()), *(d for n, d in on_host if n == name)}
        ]

    def _prepare_buffers(self, arguments: Arguments, node: int, sizes: list[int]) -> str | None:
        """Note the forms that a device wants, or return why it must be passed over."""
        plan, layouts = self.plan, self.plan.variants[node].layouts
        forms: list[Form | None] = [None] * len(sizes)
        for name, layout in layouts.items():
            try:
                form = form_on(plan.executor, node, layout, arguments.values[name])
            except Unconvertible as error:
                return str(error)
            forms[arguments.places[name]], sizes = form, [*sizes, *form.sizes]
        device, largest = plan.executor.devices[node - 1], max(sizes, default=0)
        if largest > device.largest_buffer:
            return (
                f"{plan.name} has an argument of {format_bytes(largest)}, but {device.name} allows "
                f"{format_bytes(device.largest_buffer)} in one buffer. Call it on tiles."
            )
        if layouts:
            self.forms[node] = forms
        return None


def _outline(array: Any) -> Any:
    return array._footprint if type(array) is CompositeHandle else (array.dtype, array.shape)
