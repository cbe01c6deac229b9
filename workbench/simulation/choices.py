"""Where each task may run."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from workbench.core.model import HOST, Form
from workbench.core.models import Work
from workbench.errors import NoWorkerError, TaskTooLargeError
from workbench.runs.descriptions import RecipeInfo
from workbench.runs.trace import Trace
from workbench.simulation.data import Data
from workbench.simulation.durations import Durations
from workbench.simulation.measured import c_variants, is_to_run, work_for
from workbench.simulation.platform import Platform
from workbench.units import format_bytes


class Choice(NamedTuple):
    nodes: Mapping[int, Work]
    forms: Mapping[int, Sequence[Form | None]] | None
    # The workers that it is bound to, or None for all of its nodes.
    workers: tuple[int, ...] | None
    # Whether its program left no other choice, so that it may take the direct path.
    host_only: bool
    # Whether it is a plain C kernel on its one device, and so may take the express path.
    express: bool


class Choices:
    def __init__(self, trace: Trace, platform: Platform, data: Data, durations: Durations) -> None:
        self._trace, self._platform, self._data, self._works = (
            trace,
            platform,
            data,
            durations.works,
        )
        self._forms = [data.form(info, durations.works) for info in trace.forms]
        self._c_variants = c_variants(trace)

    def of_tasks(self, bound: Mapping[int, tuple[int, ...]]) -> list[Choice | None]:
        """Return None for the rows that run no kernel. `bound` has the workers of some."""
        trace = self._trace
        recipes = np.where(is_to_run(trace), trace.tasks["recipe"], -1)
        used, examples = (part.tolist() for part in np.unique(recipes, return_index=True))
        known = {
            r: self._free(r, row) if r >= 0 else None for r, row in zip(used, examples, strict=True)
        }
        choices = [known[recipe] for recipe in recipes.data]
        narrowed: dict[tuple[int, tuple[int, ...]], Choice] = {}
        for row, workers in bound.items():
            if choice := choices[row]:
                if (key := (id(choice), workers)) not in narrowed:
                    narrowed[key] = self._bound(choice, workers, row)
                choices[row] = narrowed[key]
        least = min((node.limit for node in self._platform.nodes if node.limit), default=np.inf)
        large = [
            r.size > least or not r.size or any(w.forms for w in r.works) for r in trace.recipes
        ]
        for row in np.flatnonzero(np.array([*large, False])[recipes] & (least < np.inf)).tolist():
            choices[row] = self._with_room(choices[row], row)  # type: ignore[arg-type]
        return choices

    def _free(self, number: int, row: int) -> Choice:
        platform, recipe = self._platform, self._trace.recipes[number]
        on, names = recipe.on, [worker.name for worker in platform.workers]
        workers = (names.index(on),) if on in names else None
        nodes, forms = {}, {}
        for node, work in self._works[number].items():
            info, crew = platform.infos[node], [names[index] for index in platform.crews[node]]
            wanted = work_for(recipe, info.kind)
            assert wanted is not None
            own = [None if form < 0 else self._forms[form] for form in wanted.forms]
            convertible = all(form is None or node in form.converters for form in own)
            if convertible and (on in ("", *crew) or info.goes_by(on)):
                nodes[node] = work
                if own and len(own) == len(self._data.accesses(row)):
                    forms[node] = own
        if not nodes:
            raise self._nowhere(row, f"on {on!r}, to which it is bound" if on else "on any node")
        return Choice(
            nodes, forms or None, workers, list(nodes) == [HOST], self._is_plain_c(recipe)
        )

    def _is_plain_c(self, recipe: RecipeInfo) -> bool:
        # A node counts though no duration is known there, since the runtime would have tried it.
        works = [
            (work, info)
            for info, crew in zip(self._platform.infos, self._platform.crews, strict=True)
            if crew and info.kind != "cpu" and (not recipe.on or info.goes_by(recipe.on))
            if (work := work_for(recipe, info.kind))
        ]
        if len(works) != 1:
            return False
        ((work, info),) = works
        is_plain = not info.site and all(form < 0 for form in work.forms)
        return is_plain and work.model in self._c_variants

    def _bound(self, choice: Choice, workers: tuple[int, ...], row: int) -> Choice:
        crew = [self._platform.workers[index] for index in workers]
        nodes = {n: work for n, work in choice.nodes.items() if any(w.node == n for w in crew)}
        if not nodes:
            raise self._nowhere(row, f"on {' or '.join(w.name for w in crew)}, where it must run")
        express = choice.express and len(choice.nodes) == 1
        return choice._replace(nodes=nodes, workers=workers, express=express)

    def _with_room(self, choice: Choice, row: int) -> Choice:
        areas = [self._data.area(region) for region, _ in self._data.accesses(row)]
        needs, nodes = {}, self._platform.nodes
        for node in choice.nodes:
            forms = (choice.forms or {}).get(node, ())
            buffers: dict[object, int] = {
                (area.array, area.box): area.elements * area.array.itemsize
                for area in areas
                if area.packed or area.array.home != node
            }
            pairs = zip(areas, forms, strict=False)
            buffers.update({(a.array, a.box, form): sum(form.sizes) for a, form in pairs if form})
            needs[node] = sum(buffers.values())
        kept = {n: w for n, w in choice.nodes.items() if needs[n] <= (nodes[n].limit or np.inf)}
        if not kept:
            figures = ", or ".join(
                f"{format_bytes(nbytes)} on {nodes[node].name}, whose limit is "
                f"{format_bytes(nodes[node].limit or 0)}"
                for node, nbytes in needs.items()
            )
            raise TaskTooLargeError(
                f"{self._name(row)} needs at once {figures}. Raise `memory_limit`, or record the "
                "run with smaller tiles."
            )
        return choice if len(kept) == len(choice.nodes) else choice._replace(nodes=kept)

    def _name(self, row: int) -> str:
        return self._trace.codelets[int(self._trace.tasks["codelet"][row])]

    def _nowhere(self, row: int, where: str) -> NoWorkerError:
        trace = self._trace
        work = trace.recipes[trace.tasks["recipe"][row]].works[0]
        nodes = ", ".join(node.name for node in self._platform.infos)
        if trace.from_starpu:
            remedy = (
                f"The machine needs the model {work.model!r} with the footprint {work.footprint}. "
                "(A task with no Model goes by its Name.) Calibrate it there, or give no machine, "
                "to use the StartTime and EndTime of the trace."
            )
        else:
            remedy = (
                "Record a run in which it runs on such a node, and use that `run.machine`, or edit "
                "this run's."
            )
        return NoWorkerError(
            f"No duration is known for the codelet {self._name(row)!r} {where}. The machine has "
            f"{nodes}. {remedy}"
        )
