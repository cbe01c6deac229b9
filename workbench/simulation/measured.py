"""What a run shows of its machine: durations, the speed of links, and the runtime's own costs."""

import itertools
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from workbench.core.links import DEFAULT_LATENCY, DEFAULT_SECONDS_PER_BYTE
from workbench.core.model import DEVICE_TASK_SECONDS, HOST
from workbench.machines.machine import Machine
from workbench.runs.descriptions import Costs, Duration, LinkInfo, RecipeInfo, WorkInfo
from workbench.runs.graph import Graph, grouped
from workbench.runs.trace import Outcome, Trace

# A task this many times longer than its likes has compiled, or has been held up.
_STALL = 5


def with_recipes(trace: Trace) -> Trace:
    """Give tasks that have no recipe, as in older files, one for their codelet on any device."""
    lacking = (trace.tasks["recipe"] < 0) & (trace.tasks["codelet"] >= 0)
    if not lacking.any():
        return trace
    tasks = trace.tasks.copy()
    tasks["recipe"][lacking] = len(trace.recipes) + tasks["codelet"][lacking]
    added = (RecipeInfo((WorkInfo("", name, ""),), 0) for name in trace.codelets)
    return replace(trace, tasks=tasks, recipes=(*trace.recipes, *added))


def work_for(recipe: RecipeInfo, kind: str) -> WorkInfo | None:
    return next((work for work in recipe.works if work.kind in (kind, "")), None)


def has_run(trace: Trace) -> NDArray[np.bool_]:
    tasks = trace.tasks
    timed = np.isfinite(tasks["end"] - tasks["start"])
    ran: NDArray[np.bool_] = (tasks["codelet"] >= 0) & (tasks["worker"] >= 0) & timed
    return ran


def nodes_of_tasks(trace: Trace) -> NDArray[np.int16]:
    """Return the node on which each task ran, or -1."""
    nodes = np.array([*(worker.node for worker in trace.workers), -1], np.int16)
    return nodes.take(trace.tasks["worker"])


def machine_of(trace: Trace) -> Machine:
    trace, known = with_recipes(trace), trace.calibration
    durations = {
        (d.make, d.model, d.footprint): d for d in (*known.durations, *durations_in(trace))
    }
    measured = replace(known, durations=tuple(durations.values()))
    # A prediction knows nothing of its machine that it was not told.
    if not trace.predicted:
        measured = replace(measured, links=_links(trace), costs=_costs(trace))
    return Machine(trace.nodes, trace.workers, measured)


def durations_in(trace: Trace) -> list[Duration]:
    """Return the mean duration of each kind of task on each make of node that ran it."""
    tasks, nodes = trace.tasks, nodes_of_tasks(trace)
    rows = np.flatnonzero(has_run(trace))
    keys = tasks["recipe"][rows].astype(np.intp) * len(trace.nodes) + nodes[rows]
    found, kinds = np.unique(keys, return_inverse=True)
    starts, members = grouped(kinds, rows, len(found))
    alike: dict[tuple[str, str, str], tuple[int, list[NDArray[np.float64]]]] = {}
    for key, (first, stop) in zip(found.tolist(), itertools.pairwise(starts), strict=True):
        recipe, node = trace.recipes[key // len(trace.nodes)], trace.nodes[key % len(trace.nodes)]
        if work := work_for(recipe, node.kind):
            own = members[first:stop]
            done = own[tasks["outcome"][own] == Outcome.DONE]
            own = done if len(done) else own
            entry = alike.setdefault((node.make, work.model, work.footprint), (recipe.size, []))
            entry[1].append((tasks["end"][own] - tasks["start"][own]) * node.speed)
    return [
        Duration(*key, size, _usual(np.concatenate(parts))) for key, (size, parts) in alike.items()
    ]


def _usual(seconds: NDArray[np.float64]) -> float:
    """Return the mean, without the first if that was a stall."""
    if len(seconds) > 1 and seconds[0] > _STALL * np.median(seconds[1:]):
        seconds = seconds[1:]
    return float(seconds.mean())


def default_link(source: int, target: int) -> LinkInfo:
    return LinkInfo(source, target, DEFAULT_LATENCY, 1 / DEFAULT_SECONDS_PER_BYTE)


def _links(trace: Trace) -> tuple[LinkInfo, ...]:
    """Return the links of the models, each as fast on the whole as it was in this run."""
    links = {(link.source, link.target): link for link in trace.calibration.links}
    for node in range(len(trace.nodes)):
        for pair in ((HOST, node), (node, HOST)):
            links.setdefault(pair, default_link(*pair))
    moved = np.concatenate([trace.transfers, trace.packings])
    moved = moved[moved["end"] > moved["start"]]
    for (source, target), link in links.items():
        own = moved[(moved["source"] == source) & (moved["target"] == target)]
        seconds = own["end"] - own["start"]
        if not len(own):
            continue
        latency = min(link.latency, float(seconds.min()))
        flowing = float(seconds.sum()) - latency * len(own)
        if own["bytes"].sum() / link.bandwidth > latency * len(own) and flowing > 0:
            bandwidth = int(own["bytes"].sum()) / flowing
            links[source, target] = replace(link, latency=latency, bandwidth=bandwidth)
    return tuple(links.values())


def _costs(trace: Trace) -> Costs:
    """Those of StarPU's runtime are not ours, so its traces replay at no cost."""
    if trace.from_starpu:
        return Costs()
    tasks, graph = trace.tasks, Graph(trace.tasks, trace.edges)
    ready = tasks["submitted"].copy()
    # Where a row that only synchronises comes before, it is not known when a task was ready.
    with np.errstate(invalid="ignore"):
        np.maximum.at(ready, graph.after, tasks["end"][graph.before])
    rows = np.flatnonzero(has_run(trace) & (nodes_of_tasks(trace) == HOST))
    rows = rows[np.lexsort((tasks["start"][rows], tasks["worker"][rows]))]
    last, rows = rows[:-1], rows[1:]
    start, free, ready = tasks["start"][rows], tasks["end"][last], ready[rows]
    direct = (tasks["worker"][rows] == tasks["worker"][last]) & (start >= np.maximum(free, ready))
    placed = np.isin(tasks["id"][rows], trace.estimates["task"])
    return Costs(
        task=_median((start - free)[direct & (ready <= free) & ~(placed & (ready == free))]),
        wake=_median((start - ready)[direct & (ready > free) & ~placed]),
        dispatch=trace.calibration.costs.dispatch or DEVICE_TASK_SECONDS,
    )


def _median(seconds: NDArray[np.float64]) -> float:
    return float(np.median(seconds)) if len(seconds) else 0.0
