"""How each variant is run for a call, and for any other with the same shapes and scalars."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any

from workbench.basics.units import format_bytes
from workbench.codelets.calling.arguments import Arguments
from workbench.codelets.calling.cost_scalars import Costs
from workbench.codelets.calling.forms import Unconvertible, form_on
from workbench.codelets.calling.launchers import CLauncher
from workbench.codelets.calling.plan import Plan
from workbench.codelets.calling.python_calls import CupyLauncher, PythonCall
from workbench.codelets.calling.stage_launchers import StageLauncher
from workbench.codelets.calling.templates import template_of
from workbench.codelets.calling.tuned import tuned_plan
from workbench.codelets.debugging import first_task
from workbench.codelets.debugging.guarded import guarded_call, guarded_launcher, python_call
from workbench.codelets.launch import LaunchRules
from workbench.codelets.parallel.translated import Translated
from workbench.codelets.parallel.tree import Program
from workbench.codelets.parallel.variant import ParallelVariant, translation_of
from workbench.codelets.python.functions import FunctionVariant
from workbench.codelets.python.repeating import runs_once
from workbench.codelets.python.returned import call_for_value
from workbench.codelets.python.values import is_on_gpu, with_own_streams
from workbench.codelets.remote.launchers import launcher_for
from workbench.codelets.variant import INTERPRETED, Verification
from workbench.data.composite import CompositeHandle
from workbench.data.store import Region
from workbench.engine.constants import HOST
from workbench.engine.language.primitives import WORD
from workbench.errors import NoWorkerError
from workbench.execution.arrays.holds import read_only
from workbench.execution.tasks.jobs import Job, Launcher
from workbench.execution.ways import Ways
from workbench.models.footprints import footprint
from workbench.models.models import Work
from workbench.models.nodes import Form
from workbench.modes import Array, Mode


class Recipe:
    """It keeps none of the handles that it was made from."""

    awaits_shortcut = True
    # Where a node has several variants, a recipe for each. This one then only places the tasks.
    rivals: Sequence[Recipe] = ()

    def __init__(self, plan: Plan, values: Sequence[Any], rules: LaunchRules) -> None:
        if plan.parcels:
            values = list(map(with_own_streams, values))
        arguments = Arguments(plan, values)
        for handle, mode in arguments.handles:
            if mode.writes and mode is not Mode.Scratch and not handle._is_writable:
                raise read_only(handle)
        self.plan = plan
        self.is_interpreted = any(v.target in INTERPRETED for v in plan.variants.values())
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
        scalars = bytearray(arguments.packed_scalars())
        self.call: Callable[[Sequence[Array]], None] | None = None
        self.compiled: Callable[[int, int], None] | None = None
        self.launchers: dict[int, Launcher] = {}
        self.choices: dict[int, Work] = {}
        shapes = footprint(*[_outline(array) for array, _ in arguments.arrays])
        lengths = (handle.shape for handle, _ in arguments.handles if plan.cost_names)
        self.costs = Costs(plan.cost_names, arguments.values, lengths)
        sizes = [handle.nbytes for handle, _ in arguments.handles]
        self.size, obstacle = sum(sizes), None
        for node, variant in plan.variants.items():
            launch = ""
            if obstacle := self._prepare_buffers(arguments, node, sizes):
                continue
            if node != HOST:
                try:
                    self.launchers[node], launch = launcher_for(arguments, node, rules)
                except NoWorkerError as error:
                    obstacle = str(error)
                    continue
                if plan.executor.debug:
                    self.launchers[node] = guarded_launcher(arguments, node, self.launchers[node])
            elif plan.executor.debug:
                self.call = guarded_call(arguments)
            elif plan.entry is None:
                self.call = python_call(arguments)
            elif plan.entry.wrapper:
                self.compiled = partial(call_for_value, plan.entry.wrapper)
            self.choices[node] = Work(variant.key, shapes + launch + self.costs.words, self.size)
        if not self.choices:
            raise NoWorkerError(obstacle)
        # For each node, a bit for each access that its variant takes with strides.
        self.strided = {node: arguments.strided(node) for node in self.choices}
        made = (
            (node, template_of(plan, node, each, scalars)) for node, each in self.launchers.items()
        )
        self._templates = {node: template for node, template in made if template}
        self.scalars = bytes(scalars)
        nodes = plan.executor.machine.nodes
        perishable = {plan.variants[node] for node in self.choices if nodes[node].perishable}
        self.runs_once = any(map(runs_once, perishable))
        # Whether its tasks need a job: to run, to explain a verdict, or to keep a script alive.
        self.needs_python = bool(self.call or self.compiled or self.runs_once) or any(
            node not in self._templates or getattr(plan.variants[node], "yields", False)
            for node in self.launchers
        )
        may_return = self.needs_python and any(v.may_return for v in plan.variants.values())
        self.new_value = plan.new_value() if may_return else None
        self._ways: dict[Hashable, Ways] = {}
        self.ways = self.ways_among(self.choices)
        # For each node whose variant has yet to pass its first task: its state, and the call or
        # launcher that checks it.
        self._checking: dict[int, tuple[Verification, Any]] = {}
        for node in () if plan.executor.engine.state.dry else self.choices:
            variant = plan.variants[node]
            if check := first_task.check_of(arguments, node):
                # Data that is given twice may conflict, though other calls have passed.
                is_own = check.search and check.search.is_for_aliases
                state = Verification() if is_own else variant.verification
                way: Callable[..., object]
                if node == HOST:
                    call = (
                        self.call if self.call and plan.executor.debug else python_call(arguments)
                    )
                    way = partial(first_task.on_host, check, state, call)
                else:
                    way = partial(first_task.on_device, check, state, self.launchers[node])
                self._checking[node] = state, way
                self.ways.record.ways[node].awaits_check = True

    def checking(self) -> dict[int, Any]:
        """Return what must stand for the call, or for a launcher, on the nodes where any must."""
        if self._checking:
            self._checking = {n: each for n, each in self._checking.items() if not each[0].passed}
        return {node: way for node, (_, way) in self._checking.items()} if self._checking else {}

    def is_worth_a_pause(self) -> bool:
        """Say whether to give a checked task a moment to end, before more are submitted."""
        return any(next(state.pauses, False) for state, _ in self._checking.values())

    def ways_among(self, choices: Mapping[int, Work], contest: Hashable = None) -> Ways:
        if (key := (contest, *choices)) in self._ways:
            return self._ways[key]
        if self.rivals:
            own = [{n: w for n, w in each.choices.items() if n in choices} for each in self.rivals]
            pairs = list(zip(self.rivals, own, strict=True))
            contest = tuple(each.ways_among(works) for each, works in pairs)
            rivals = [each.ways_among(works, contest) for each, works in pairs]
            self._ways[key] = self.plan.executor.plans.front_for(rivals)
        else:
            forms = {node: each for node, each in self.forms.items() if node in choices}
            templates = {node: each for node, each in self._templates.items() if node in choices}
            self._ways[key] = self.plan.executor.plans.get(
                choices,
                forms,
                templates,
                self.strided,
                is_bound=self.plan.is_bound,
                is_shared=bool(self.plan.entry and self.plan.entry.is_shared),
                contest=contest,
            )
        self._ways[key].record.passes = self.costs.passes
        self._ways[key].record.runs_once |= self.runs_once
        return self._ways[key]

    def by_kind(self) -> Iterator[Recipe]:
        kinds = {node: self.plan.variants[node].kind for node in self.choices}
        for kind in dict.fromkeys(kinds.values()):
            part = copy.copy(self)
            part.choices = {n: work for n, work in self.choices.items() if kinds[n] == kind}
            part._checking = {n: each for n, each in self._checking.items() if kinds[n] == kind}
            part._ways = {}
            yield part

    def rival_records(self, front: Ways) -> tuple[int, list[tuple[int, ...]]]:
        """Return the words of a request's own scalars, and a `Rival` with no job for each.

        The rivals' scalars follow its own, and then these.
        """
        sizes = [len(each.scalars) // WORD for each in self.rivals]
        starts = itertools.accumulate(sizes, initial=max(sizes))
        return max(sizes), [
            (ways.address, each.plan.address, each.plan.label, 0, 0, start, size)
            for each, ways, start, size in zip(
                self.rivals, front.rivals, starts, sizes, strict=False
            )
        ]

    def job(self, regions: list[Region], ways: Ways, priority: int) -> Job:
        return Job(
            regions,
            self.modes,
            ways,
            label=self.plan.label,
            priority=priority,
            call=self.call,
            compiled=self.compiled,
            context=copy_context() if self.is_interpreted or self.new_value else None,
            value=self.new_value() if self.new_value else None,
            launchers=self.launchers,
            needs_python=self.needs_python,
            prints=self.plan.prints,
        )

    def _translations(self) -> dict[ParallelVariant, tuple[Program, list[Translated]]]:
        """Return each function that runs in translation, with its variants for devices."""
        found: dict[ParallelVariant, tuple[Program, list[Translated]]] = {}
        for variant in (self.plan.variants[node] for node in self.choices):
            if translation := translation_of(variant, self.plan.usage):
                _, others = found.setdefault(translation[0], (translation[1], []))
                others += [variant] if isinstance(variant, Translated) else []
        return found

    def scalar_limits(self, given: Mapping[str, Any]) -> Iterator[tuple[str, str, int]]:
        """Yield the comparisons by which a scalar would break what a translation relies on."""
        for origin, (_, variants) in self._translations().items():
            stages = [variant.stages for variant in variants[:1]]
            for name, (low, high) in origin.scalar_limits(self.plan.usage, given, stages):
                yield from ((name, "<", low), (name, ">", high))

    def kept_apart(self) -> Iterator[tuple[str, str]]:
        """Yield the arrays for which a translation must know if they are given the same data."""
        for program, variants in self._translations().values():
            is_restricted = any(variant.known.are_distinct for variant in variants)
            for a, b in itertools.combinations(program.arrays, 2):
                is_doubtful = {(a, b), (b, a)} & program.apart
                if is_doubtful or (is_restricted and (a.is_written or b.is_written)):
                    yield a.name, b.name

    def suits_any_scalars(self) -> bool:
        """Say whether its jobs could serve other calls, given `scalars` of their own.

        A template finds those in the request.
        """
        return isinstance(self.call, PythonCall | None) and all(
            isinstance(each, CupyLauncher)
            or (isinstance(each, CLauncher | StageLauncher) and node in self._templates)
            for node, each in self.launchers.items()
        )

    def _prepare_buffers(self, arguments: Arguments, node: int, sizes: list[int]) -> str | None:
        """Note the forms that a node wants, or return why it must be passed over."""
        plan, layouts = self.plan, self.plan.variants[node].layouts
        forms: list[Form | None] = [None] * len(sizes)
        for name, layout in layouts.items():
            try:
                form = form_on(plan.executor, node, layout, arguments.values[name])
            except Unconvertible as error:
                return str(error)
            forms[arguments.places[name]], sizes = form, [*sizes, *form.sizes]
        device = None if node == HOST else plan.executor.device_at(node)
        if device and (largest := max(sizes, default=0)) > device.largest_buffer:
            return (
                f"{plan.name} has an argument of {format_bytes(largest)}, but {device.name} allows "
                f"{format_bytes(device.largest_buffer)} in one buffer. Call it on tiles."
            )
        # A task is given a node only if that has room for whichever variant it takes.
        if layouts and plan.is_rival and not plan.executor.machine.nodes[node].fits(sum(sizes)):
            return f"The layouts of {plan.name} do not fit within the memory limit."
        if layouts:
            self.forms[node] = forms
        return None


def recipe_for(plan: Plan, values: Sequence[Any], rules: LaunchRules) -> Recipe:
    recipes, obstacles = [], []
    for each in (plan, *plan.rivals):
        try:
            recipes.append(Recipe(each if rules else tuned_plan(each, values), values, rules))
        except ValueError as error:
            # A rival whose launch cannot be worked out for this call does not suit it.
            if not (each.is_rival or isinstance(error, NoWorkerError)):
                raise
            obstacles.append(error)
    if not recipes:
        raise obstacles[0]
    if not recipes[1:]:
        return recipes[0]
    front = copy.copy(recipes[0])
    # A run then knows a task's variant by its plan, and may predict others for other kinds.
    front.rivals, front._ways = [part for each in recipes for part in each.by_kind()], {}
    front.uses_gpu_objects = any(each.uses_gpu_objects for each in recipes)
    front.new_value = next(filter(None, (each.new_value for each in recipes)), None)
    front.choices = {node: work for each in recipes[::-1] for node, work in each.choices.items()}
    front.forms = {node: forms for each in recipes for node, forms in each.forms.items()}
    front.strided = dict.fromkeys(front.choices, -1)
    for node, bits in (item for each in recipes for item in each.strided.items()):
        front.strided[node] &= bits
    front.ways = front.ways_among(front.choices)
    return front


def _outline(array: Any) -> Any:
    return array._footprint if type(array) is CompositeHandle else (array.dtype, array.shape)
