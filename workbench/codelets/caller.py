"""Calling one state of a codelet. Defining a variant makes a new one, with nothing remembered."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from workbench.codelets.argument_types import ArrayType, Parts, Usage
from workbench.codelets.binding import PlainArrays, bind
from workbench.codelets.call import submit
from workbench.codelets.layouts import Layout
from workbench.codelets.options import Options
from workbench.codelets.parameters import Parameter
from workbench.codelets.plan import Plan
from workbench.codelets.quick import Shortcut, make_shortcut
from workbench.codelets.recipe import Recipe
from workbench.codelets.variant import Variant
from workbench.data import observers
from workbench.data.composite import CompositeHandle
from workbench.data.handle import Handle, Tiles
from workbench.dispatch.executor import Executor
from workbench.dispatch.runtimes import runtime
from workbench.dispatch.task import Task
from workbench.dispatch.threads import refuse_in_kernel, this_thread
from workbench.errors import DataError
from workbench.modes import Mode

_serials = itertools.count()
_RECIPES_KEPT = 1024
_NUMBERS = frozenset({int, float, bool, *(np.dtype(code).type for code in "?bhilBHILfd")})


class Caller:
    """Its calls go to the current runtime, or to the one that it is `pinned` to."""

    def __init__(
        self,
        name: str,
        parameters: Sequence[Parameter],
        variants: Sequence[Variant],
        pinned: Executor | None = None,
    ) -> None:
        self._pinned = pinned
        self.name, self.parameters, self.variants = name, parameters, variants
        self.serial = next(_serials)
        texts = [p.name for variant in variants for p in variant.parameters]
        texts += [str(variant.rules) for variant in variants]
        self.uses_offsets = any("_offset" in text for text in texts)
        own = [way for v in variants for way in v.layouts.values() if isinstance(way, Layout)]
        self._converters = [codelet for way in own for codelet in (way._pack, way._unpack)]
        in_rules = {name for variant in variants for name in variant.launch_names()}
        self._free_scalars = [p.mode is None and p.name not in in_rules for p in parameters]
        # These are for the runtime of the last call.
        self._executor: Executor | None = None
        self._plans: dict[Hashable, Plan] = {}
        self._recipes: dict[Hashable, Recipe] = {}
        # Recipes for the express path, by their keys with 0 for each free scalar.
        self._patterns: dict[Hashable, Recipe] = {}
        self.shortcuts: dict[Hashable, Shortcut] = {}

    def submit(self, options: Options, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Task:
        if this_thread.is_ours:
            if capture := this_thread.capture:
                return cast(Task, capture.add_call(self, options, args, kwargs))
            refuse_in_kernel("submit tasks")
        executor = self._pinned or runtime()._executor
        values = bind(self.name, self.parameters, args, kwargs)
        key, handles = self._likeness(values, options)
        recipe = self._recipes.get(key)
        if recipe is None and self._patterns and key is not None:
            recipe = self._from_pattern(key, values, options)
        if recipe is not None and recipe.plan.executor is executor:
            if observers.observers:
                return self._submit_observed(recipe, handles, values, options)
            task = submit(recipe, handles, options)
            if recipe.awaits_shortcut:
                self._open_shortcut(recipe, values, options)
            return task
        plain = self._find_plain_arrays(values, executor)
        if plain is None:
            return self._submit_anew(values, options, executor)
        wait = True
        try:
            plain.replace_by_handles()
            task = self._submit_anew(values, options, executor)
            if plain.any_written:
                wait = False  # If this wait is interrupted, the arrays come back by themselves.
                executor.waiting.for_row(task._page.row_address(task._index))
                wait = True
                task.wait()
                plain.wait_for_results()
            return task
        finally:
            plain.give_back(wait=wait)

    def prepare(
        self, options: Options, args: Sequence[Any], kwargs: Mapping[str, Any], executor: Executor
    ) -> tuple[Recipe, list[Handle], list[Any]]:
        """Return a call's recipe, its handles and its values, and submit nothing."""
        values = bind(self.name, self.parameters, args, kwargs)
        key, handles = self._likeness(values, options)
        recipe = self._recipes.get(key)
        if recipe is None or recipe.plan.executor is not executor:
            if plain := self._find_plain_arrays(values, executor):
                plain.refuse_writes()
                plain.replace_by_handles()
            recipe, handles = self.recipe(values, options, executor), self._handles_in(values)
            self._remember(recipe, values, options)
        return recipe, handles, values

    def _likeness(self, values: Sequence[Any], options: Options) -> tuple[Hashable, list[Handle]]:
        """Return a key that is equal for calls with one recipe, or None, and the call's handles."""
        key: list[object] = [options.on]
        handles = []
        reusable = not options.rules
        for codelet in self._converters:
            key.append(codelet._caller.serial)
        for value in values:
            kind = type(value)
            if kind is Handle:
                handles.append(value)
                key += (
                    value._kind if value._used else value._keeper.kind(value._store, value.ndim),
                    value._box if self.uses_offsets else None,
                    value._axes,
                    value._shape,
                )
            elif kind in _NUMBERS:
                key += (kind, value or repr(value))  # 0.0 equals -0.0.
            elif kind is CompositeHandle:
                handles += value._handles.values()
                key.append(value._serial)
            else:
                reusable = False
        return tuple(key) if reusable else None, handles

    def recipe(self, values: Sequence[Any], options: Options, executor: Executor) -> Recipe:
        """Return how to run a call in which every array is a handle."""
        return Recipe(self._plan(values, options, executor), values, options.rules)

    def _submit_anew(self, values: Sequence[Any], options: Options, executor: Executor) -> Task:
        recipe, handles = self.recipe(values, options, executor), self._handles_in(values)
        if observers.observers:
            task = self._submit_observed(recipe, handles, values, options)
        else:
            task = submit(recipe, handles, options)
        self._remember(recipe, values, options)
        self._open_shortcut(recipe, values, options)
        return task

    def _open_shortcut(self, recipe: Recipe, values: Sequence[Any], options: Options) -> None:
        """The quick way checks nothing, so it opens once the variant has passed its first task."""
        recipe.awaits_shortcut = bool(recipe.plan.shortcut and recipe.checking())
        if recipe.plan.shortcut and not recipe.awaits_shortcut:
            self.shortcuts[(options.on, *self._kinds(values))] = recipe.plan.shortcut

    def _handles_in(self, values: Sequence[Any]) -> list[Handle]:
        return [h for v, p in zip(values, self.parameters, strict=True) for h in _handles(v, p)]

    def _remember(self, recipe: Recipe, values: Sequence[Any], options: Options) -> None:
        if (key := self._likeness(values, options)[0]) is not None:
            _keep(self._recipes, key, recipe)
            if recipe.template:
                _keep(self._patterns, self._pattern_key(values, options), recipe)

    def _pattern_key(self, values: Sequence[Any], options: Options) -> Hashable:
        pairs = zip(values, self._free_scalars, strict=True)
        zeroed = [type(v)() if is_free and type(v) in _NUMBERS else v for v, is_free in pairs]
        return self._likeness(zeroed, options)[0]

    def _from_pattern(self, key: Hashable, values: list[Any], options: Options) -> Recipe | None:
        pattern = self._patterns.get(self._pattern_key(values, options))
        if recipe := pattern and pattern.with_scalars(values):
            _keep(self._recipes, key, recipe)
        return recipe

    def _kinds(self, values: Sequence[Any]) -> list[object]:
        pairs = zip(values, self.parameters, strict=True)
        return [value._kind if parameter.mode else type(value) for value, parameter in pairs]

    def _submit_observed(
        self, recipe: Recipe, handles: Sequence[Handle], values: Sequence[Any], options: Options
    ) -> Task:
        """Submit while this runtime, or another, is being recorded."""
        keeper = recipe.plan.executor.custody
        notes = [
            each.calling(self, values, options) for each in observers.observers.get(keeper, ())
        ]
        task = submit(recipe, handles, options)
        for note in notes:
            note(task)
        if recipe.plan.shortcut and not recipe.checking():
            key = (self.serial, options.on, *self._kinds(values))
            with observers.changing:
                wanted = observers.observers and key not in observers.shortcuts
                if wanted and (shortcut := self._observed_shortcut(recipe.plan, values, options)):
                    observers.shortcuts[key] = shortcut
        return task

    def _observed_shortcut(
        self, plan: Plan, values: Sequence[Any], options: Options
    ) -> Shortcut | None:
        watching = observers.observers.get(plan.executor.custody, ())
        if not watching:
            return plan.shortcut
        notes = len(watching) == 1 and watching[0].quick_notes(self, values, options)
        return make_shortcut(plan, notes) if notes else None

    def _find_plain_arrays(self, values: list[Any], executor: Executor) -> PlainArrays | None:
        """Check the sort of each value, and put lists and 0-d arrays in their usual form."""
        plain = None
        for index, parameter in enumerate(self.parameters):
            value = values[index]
            if parameter.is_list:
                if not isinstance(value, list | tuple | Tiles):
                    raise TypeError(
                        f"{parameter.name!r} of {self.name} takes a list of handles, not "
                        f"{type(value).__name__}."
                    )
                values[index] = list(value)
                places = [(values[index], at) for at in range(len(value))]
            elif isinstance(value, CompositeHandle):
                self._check_composite(value, parameter, executor)
                continue
            elif parameter.mode:
                places = [(values, index)]
            elif isinstance(value, Handle | np.ndarray):
                if value.ndim:
                    raise TypeError(
                        f"{parameter.name!r} of {self.name} is a scalar, but got the shape "
                        f"{value.shape}. Check the order of the arguments, or give the parameter "
                        "a mode, such as wb.R."
                    )
                if isinstance(value, np.ndarray):
                    registered = executor.custody.find(value)
                    values[index] = value[()] if registered is None else registered
                places = [(values, index)] if isinstance(values[index], Handle) else []
            else:
                continue
            for holder, at in places:
                if not isinstance(holder[at], Handle):
                    plain = plain or PlainArrays(executor.custody)
                    plain.add(self.name, parameter, holder, at)
                elif holder[at]._keeper is not executor.custody:
                    raise _foreign(holder[at].name)
        return plain

    def _check_composite(
        self, value: CompositeHandle, parameter: Parameter, executor: Executor
    ) -> None:
        if parameter.mode in (None, Mode.Reduce):
            what = "a scalar" if parameter.mode is None else "reduced"
            raise TypeError(
                f"{parameter.name!r} of {self.name} is {what}, so it cannot be {value!r}. Check "
                "the order of the arguments, or give the parameter a mode such as wb.R or wb.RW."
            )
        if value._keeper is not executor.custody:
            raise _foreign(value.name)

    def forget_plans(self) -> None:
        """The runtime or its devices have changed. Any thread may call this."""
        self._plans.clear()
        self._recipes.clear()
        self._patterns.clear()
        self.shortcuts.clear()

    def _plan(self, values: Sequence[Any], options: Options, executor: Executor) -> Plan:
        if executor is not self._executor:
            self._executor = executor
            self.forget_plans()
            executor.planners[self.serial] = self
        types = [_type_of(value, p) for value, p in zip(values, self.parameters, strict=True)]
        key = (executor, options.on, *types)
        plan = self._plans.get(key)
        if plan is None:
            parameters = {parameter.name: parameter for parameter in self.parameters}
            usage = Usage(parameters, dict(zip(parameters, types, strict=True)))
            plan = self._plans[key] = Plan(self.name, self.variants, usage, options.on, executor)
            plan.shortcut = make_shortcut(plan, pinned=self._pinned is not None)
        return plan


def _keep(recipes: dict[Hashable, Recipe], key: Hashable, recipe: Recipe) -> None:
    if len(recipes) >= _RECIPES_KEPT:
        recipes.clear()
    recipes[key] = recipe


def _foreign(name: str) -> DataError:
    return DataError(
        f"{name!r} belongs to another runtime. Use it there, or register its array (or its "
        "`read()`) with the current one."
    )


def _handles(value: Any, parameter: Parameter) -> Iterable[Handle]:
    if isinstance(value, CompositeHandle):
        return value._handles.values()
    return value if parameter.is_list else [value] if isinstance(value, Handle) else []


def _type_of(value: Any, parameter: Parameter) -> object:
    if isinstance(value, CompositeHandle):
        return Parts.of(value)
    if parameter.is_list:
        return tuple(dict.fromkeys(ArrayType(item.dtype, item.ndim) for item in value))
    return ArrayType(value.dtype, value.ndim) if isinstance(value, Handle) else type(value)
