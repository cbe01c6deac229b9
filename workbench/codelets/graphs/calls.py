"""What a graph is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from workbench.codelets.calling import call as general
from workbench.codelets.calling import reductions
from workbench.codelets.calling.caller import Caller
from workbench.codelets.calling.entrance import Entrance
from workbench.codelets.calling.recipe import Recipe
from workbench.codelets.graphs.host_state import may_vary
from workbench.codelets.options import Options
from workbench.codelets.python.functions import FunctionVariant
from workbench.data.handle import Handle
from workbench.data.store import Region
from workbench.engine.constants import HOST
from workbench.execution.executor import Executor
from workbench.execution.log.pages import Span
from workbench.execution.tasks.task import Task
from workbench.execution.ways import Ways
from workbench.models.models import Work
from workbench.modes import Mode

_LOCAL_KINDS = ("cuda", "opencl")


class Written(NamedTuple):
    """A call as the user wrote it, with every array a handle."""

    caller: Caller
    entrance: Entrance
    values: Sequence[Any]


@dataclass(eq=False, slots=True)
class Call:
    """A call with its arguments. A graph that repeats it has the same object several times."""

    recipe: Recipe
    handles: Sequence[Handle]
    options: Options
    # None if a reduction has made it, or changed it.
    written: Written | None = None
    # The calls of its own graph that its `after=` names, and whether any names this one.
    follows: Sequence[Call] = ()
    is_named: bool = False
    choices: Mapping[int, Work] = field(init=False)
    worker: int = field(init=False)

    def __post_init__(self) -> None:
        self.choices = general.with_room(self.recipe, self.handles)
        self.worker = self.recipe.plan.next_worker()

    @property
    def executor(self) -> Executor:
        return self.recipe.plan.executor

    @property
    def ways(self) -> Ways:
        return self.recipe.ways_among(self.choices)

    @property
    def node(self) -> int | None:
        """The node on which it can be part of a bundle, if it has no choice of another."""
        node, *others = self.choices
        return None if others or self.recipe.reducers or not self.can_bundle_on(node) else node

    def can_bundle_on(self, node: int) -> bool:
        plan, options = self.recipe.plan, self.options
        if plan.executor.debug or Mode.Scratch in self.recipe.modes or self.recipe.rivals:
            return False
        if self.is_named or self.follows or options.after or options.tag is not None:
            return False
        if node == HOST or not self.handles:
            return bool(plan.address and self.handles)
        variant = plan.variants[node]
        needs_host = variant.prints or variant.may_return or getattr(variant, "yields", False)
        if isinstance(variant, FunctionVariant) and variant.target == "cupy":
            values = self.written.values if self.written else ()
            pairs = zip(values, plan.usage.parameters.values(), strict=False)
            scalars = (v for v, p in pairs if not p.mode and not isinstance(v, Handle))
            needs_host = needs_host or may_vary(variant, scalars)
        is_local = plan.executor.device_at(node).kind in _LOCAL_KINDS
        return is_local and not needs_host and node not in self.recipe.forms

    def bound_to(self, node: int) -> Call:
        """Return the same call, with no other choice."""
        if len(self.choices) == 1:
            return self
        assert self.written
        name = "cpu" if node == HOST else self.executor.device_at(node).name
        options, (caller, _, values) = replace(self.options, on=name), self.written
        return Call(*caller.prepare(options, values, {}, self.executor)[:2], options, self.written)

    def accesses(self) -> list[tuple[Region, Mode]]:
        return [(h._region(), m) for h, m in zip(self.handles, self.recipe.modes, strict=True)]

    def launch(self, spans: list[Span], named: dict[Call, Task]) -> None:
        """Submit it as an ordinary task. `named` has this launch's tasks for `follows`."""
        options = self.options
        if self.follows:
            options = replace(options, after=(*options.after, *(named[c] for c in self.follows)))
        if not (written := self.written):
            task = reductions.submit(self.recipe, self.handles, options)
        elif options.after:
            task = written.caller.submit(options, written.values, {})
        else:
            task = written.entrance(options, *written.values)
        if options.tag is not None or options.iteration is not None:
            task._mark(options.tag, options.iteration)
        if self.is_named:
            named[self] = task
        spans.append((task._page, task._index, 1))


@dataclass(eq=False, slots=True)
class Hint:
    """A `prefetch` or a `wont_use`, or an `invalidate`, which `writes` and so keeps its place."""

    handles: Sequence[Handle]
    give: Callable[[], object]
    writes: bool

    def accesses(self) -> list[tuple[Region, Mode]]:
        return [(handle._region(), Mode.W) for handle in self.handles if self.writes]

    def launch(self, spans: list[Span], named: object) -> None:
        self.give()


Entry: TypeAlias = Call | Hint


def distinct_calls(entries: Sequence[Entry]) -> list[Call]:
    return [entry for entry in dict.fromkeys(entries) if isinstance(entry, Call)]
