"""The display of a codelet: its variants, and what the current runtime knows of their speed."""

from collections.abc import Collection, Sequence

import numpy as np

from workbench.analysis.display import Grid
from workbench.codelets.variant import Variant
from workbench.dispatch.executor import Executor
from workbench.dispatch.runtimes import open_runtimes
from workbench.displays import cards
from workbench.runs.trace import Outcome
from workbench.units import format_seconds

_PATIENCE_SECONDS = 0.1


def codelet_card(
    name: str, signature: str, variants: Sequence[Variant], active: Collection[Variant]
) -> str:
    parts = [
        cards.folded(
            variant.title + ("" if variant in active else " (set aside)"),
            variant.source or "Its source is not known.",
        )
        for variant in variants
    ]
    for runtime in open_runtimes[-1:]:
        parts.append(cards.table(_recent(runtime._executor, name)))
        parts.append(cards.table(_learned(runtime._executor, active)))
        reasons = runtime._executor.machine.passed_over.get(name, {}).values()
        parts.append(cards.notices([("Passed over", why) for why in dict.fromkeys(reasons)]))
    return cards.card("Codelet", name, f"({signature})", *parts)


def _recent(executor: Executor, name: str) -> Grid:
    """The log also has the tasks that only a CPU could run, which no model times."""
    trace = executor.log.recent()
    rows = [["Latest tasks on", "Tasks", "Median"]]
    if name in trace.codelets:
        tasks = trace.tasks[trace.tasks["codelet"] == trace.codelets.index(name)]
        tasks = tasks[(tasks["outcome"] == Outcome.DONE) & (tasks["worker"] >= 0)]
        nodes = np.array([worker.node for worker in trace.workers])[tasks["worker"]]
        for node in np.unique(nodes).tolist():
            seconds = (tasks["end"] - tasks["start"])[nodes == node]
            median = format_seconds(float(np.median(seconds)))
            rows.append([trace.nodes[node].name, f"{len(seconds):,}", median])
    return rows


def _learned(executor: Executor, variants: Collection[Variant]) -> Grid:
    titles = {variant.key: variant.title for variant in variants}
    models, names = executor.core.models, {n.make: n.name for n in reversed(executor.core.nodes)}

    def ask() -> list[list[str]]:
        known = [(make, work) for make, work in models.known(names) if work.variant in titles]
        return [
            [titles[work.variant], names[make], work.footprint, format_seconds(seconds)]
            for make, work in sorted(known, key=lambda each: (-each[1].size, each[0]))
            if (seconds := models.duration(make, work)) is not None
        ]

    rows = executor.consult(ask, _PATIENCE_SECONDS) or []
    return [["Learned for", "Node", "Arguments", "Expected"], *rows]
