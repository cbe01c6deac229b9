"""The display of a codelet: its variants, and what the current runtime knows of their speed."""

import contextlib
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from workbench.basics.grids import Grid
from workbench.basics.units import format_seconds
from workbench.codelets.codelet import Codelet
from workbench.codelets.parallel.translated import Translated, with_translations
from workbench.codelets.variant import Variant
from workbench.errors import CompileError
from workbench.execution.runtimes import open_runtimes
from workbench.models.models import Models
from workbench.models.nodes import Node
from workbench.models.tunings import Tunings
from workbench.traces.trace import Outcome, Trace
from workbench.ui.cards import markup


def codelet_card(codelet: Codelet) -> str:
    name, own = codelet.name, codelet._callee.variants
    variants, active = list(own.defined.values()), own.active
    parts = [
        markup.folded(
            variant.title + ("" if variant in active else " (set aside)"),
            variant.source or "Its source is not known.",
        )
        for variant in variants
    ]
    every = with_translations(codelet._callee.latest.variants.active)
    for each in (variant for variant in every if isinstance(variant, Translated)):
        with contextlib.suppress(CompileError):
            parts.append(markup.folded(each.title, each.listing()))
    obstacles = {v.origin.obstacle() for v in every if isinstance(v, Translated)} - {None}
    parts += [markup.failure(f"Only on CPUs: {why}") for why in obstacles]
    for runtime in open_runtimes[-1:]:
        executor = runtime._executor
        learned = executor.consult(partial(_learned, every, executor.machine.nodes))
        parts.append(markup.table(_recent(executor.log.recent(), name)))
        parts.append(markup.table(learned))
        parts.append(markup.table(_tuned(every, executor.machine.nodes, executor.tunings.load())))
        reasons = dict.fromkeys(executor.machine.passed_over.get(name, {}).values())
        parts.append(markup.notices([("Passed over", r) for r in reasons if r not in obstacles]))
    return markup.card("Codelet", name, f"({codelet._signature()})", *parts)


def _recent(trace: Trace, name: str) -> Grid:
    """The log also has the tasks that only a CPU could run, which no model times."""
    rows = [["Latest tasks on", "Tasks", "Median"]]
    if name in trace.codelets:
        tasks = trace.tasks[trace.tasks["codelet"] == trace.codelets.index(name)]
        tasks = tasks[(tasks["outcome"] == Outcome.DONE) & (tasks["worker"] >= 0)]
        nodes = trace.nodes_of(tasks["worker"])
        for node in np.unique(nodes).tolist():
            seconds = (tasks["end"] - tasks["start"])[nodes == node]
            median = format_seconds(float(np.median(seconds)))
            rows.append([trace.nodes[node].name, f"{len(seconds):,}", median])
    return rows


def _tuned(variants: Collection[Variant], nodes: Sequence[Node], tunings: Tunings) -> Grid:
    titles = {variant.tuning_key: variant.title for variant in variants}
    names = {node.make: node.name for node in reversed(nodes)}
    return [["Tuned for", "Node", "Lengths", "Setting"]] + [
        [titles[e.variant], names[e.device], ", ".join(map(str, e.lengths)), str(e.setting)]
        for e in tunings.entries
        if e.variant in titles and e.device in names
    ]


def _learned(variants: Collection[Variant], nodes: Sequence[Node], models: Models) -> Grid:
    titles = {variant.key: variant.title for variant in variants}
    names = {node.make: node.name for node in reversed(nodes)}
    known = models.known(names)
    for _, work in known:
        key, _, setting = work.variant.partition("+")
        if key in titles and setting:
            titles[work.variant] = f"{titles[key]}, {setting}"
    known = [(make, work) for make, work in known if work.variant in titles]
    return [["Learned for", "Node", "Arguments", "Expected"]] + [
        [titles[work.variant], names[make], work.footprint, format_seconds(seconds)]
        for make, work in sorted(known, key=lambda each: (-each[1].size, each[0]))
        if (seconds := models.duration(make, work)) is not None
    ]
