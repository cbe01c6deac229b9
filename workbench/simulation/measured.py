"""What a run shows of its machine: durations, the speed of links, and the runtime's own costs."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from workbench.core.leases import LONGEST_SECONDS
from workbench.core.links import DEFAULT_LATENCY, DEFAULT_SECONDS_PER_BYTE, TELLING_BYTES
from workbench.core.model import DEVICE_TASK_SECONDS, HOST
from workbench.machines.machine import Machine
from workbench.runs.descriptions import Costs, Duration, LinkInfo, NodeInfo, RecipeInfo, WorkInfo
from workbench.runs.graph import Graph, grouped
from workbench.runs.trace import Outcome, Trace
from workbench.simulation.measured_network import crosses_network, network_links

# A task this many times longer than its likes has compiled, or has been held up.
_STALL = 5
_GPU_BYTES_PER_SECOND = 200e9
# A longer gap before a task is a wait for something, and no cost of starting it.
_LONGEST_GAP = 300e-6
# With fewer first transfers than this, the models know better what one costs.
_FIRST_TRANSFERS = 10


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
    """Where a run had no such remote node, that would run the variant of its like here."""
    for kinds in ((kind, ""), ("cpu" if kind == "remote" else kind.removeprefix("remote/"),)):
        for work in recipe.works:
            if work.kind in kinds:
                return work
    return None


def is_to_run(trace: Trace) -> NDArray[np.bool_]:
    """A task of StarPU's may have a worker but no times, and then takes those of its likes."""
    tasks = trace.tasks
    ended = np.isin(tasks["outcome"], (Outcome.DONE, Outcome.FAILED))
    runs: NDArray[np.bool_] = (tasks["codelet"] >= 0) & (tasks["worker"] >= 0) & ended
    return runs


def has_run(trace: Trace) -> NDArray[np.bool_]:
    tasks = trace.tasks
    timed = np.isfinite(tasks["end"] - tasks["start"])
    ran: NDArray[np.bool_] = (tasks["codelet"] >= 0) & (tasks["worker"] >= 0) & timed
    return ran


def nodes_of_tasks(trace: Trace) -> NDArray[np.int16]:
    """Return the node on which each task ran, or -1."""
    nodes = np.array([*(worker.node for worker in trace.workers), -1], np.int16)
    return nodes.take(trace.tasks["worker"])


def machine_of(trace: Trace, in_run: Iterable[Duration] | None = None) -> Machine:
    """`in_run` is the trace's `durations_in`, for a caller that has them."""
    known = trace.calibration
    in_run = durations_in(with_recipes(trace)) if in_run is None else in_run
    durations = {(d.make, d.model, d.footprint): d for d in (*known.durations, *in_run)}
    measured = replace(known, durations=tuple(durations.values()))
    # A prediction knows nothing of its machine that it was not told.
    if not trace.predicted:
        links, first_transfer = _links(trace)
        measured = replace(measured, links=links, costs=_costs(trace, first_transfer))
    return Machine(trace.nodes, trace.workers, measured)


def own_seconds(trace: Trace) -> NDArray[np.float64]:
    """Return what each task would have taken undisturbed, on its node at a speed of 1."""
    share = undisturbed_share(trace)
    factors = [node.speed * (share if is_on_cores(node) else 1) for node in trace.nodes]
    seconds: NDArray[np.float64] = trace.tasks["end"] - trace.tasks["start"]
    seconds *= np.take(factors, nodes_of_tasks(trace))
    _even_out_overlaps(trace, seconds)
    return seconds


def _even_out_overlaps(trace: Trace, seconds: NDArray[np.float64]) -> None:
    """Kernels that shared a GPU have bars that touch, and of those only the sum is telling."""
    tasks = trace.tasks
    for worker, info in enumerate(trace.workers):
        if trace.nodes[info.node].kind == "cuda" and not (trace.predicted or trace.from_starpu):
            rows = np.flatnonzero((tasks["worker"] == worker) & has_run(trace))
            rows = rows[np.argsort(tasks["end"][rows], kind="stable")]
            touches = tasks["start"][rows[1:]] == tasks["end"][rows[:-1]]
            rows = np.union1d(rows[1:][touches], rows[:-1][touches])
            likes = np.unique(tasks["recipe"][rows], return_inverse=True)[1]
            seconds[rows] = (np.bincount(likes, seconds[rows]) / np.bincount(likes))[likes]


def durations_in(trace: Trace) -> list[Duration]:
    """Return the mean duration of each kind of task on each make of node that ran it."""
    tasks, nodes, seconds = trace.tasks, nodes_of_tasks(trace), own_seconds(trace)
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
            entry[1].append(seconds[own])
    return [
        Duration(*key, size, _usual(np.concatenate(parts))) for key, (size, parts) in alike.items()
    ]


def _usual(seconds: NDArray[np.float64]) -> float:
    """Return the mean, without the first if that was a stall."""
    if len(seconds) > 1 and seconds[0] > _STALL * np.median(seconds[1:]):
        seconds = seconds[1:]
    return float(seconds.mean())


def with_usual_links(
    nodes: Sequence[NodeInfo], known: Iterable[LinkInfo]
) -> dict[tuple[int, int], LinkInfo]:
    """Add the links that every machine has, at the speed that the models assume at first."""
    links = {(link.source, link.target): link for link in known}
    for index, node in enumerate(nodes):
        for pair in ((HOST, index), (index, HOST), (index, index)):
            within_a_gpu = (
                pair == (index, index) and not is_on_cores(node) and node.kind != "remote"
            )
            bandwidth = _GPU_BYTES_PER_SECOND if within_a_gpu else 1 / DEFAULT_SECONDS_PER_BYTE
            links.setdefault(pair, LinkInfo(*pair, DEFAULT_LATENCY, bandwidth))
    return {pair: link for pair, link in links.items() if max(pair) < len(nodes)}


def _links(trace: Trace) -> tuple[tuple[LinkInfo, ...], float]:
    """Return the links, and the seconds more for each byte of a region's first transfer.

    They are those of the models, each as fast on the whole as it was in this run.
    """
    links = with_usual_links(trace.nodes, trace.calibration.links)
    moved = np.concatenate([trace.transfers, trace.packings])
    moved = moved[(moved["end"] > moved["start"]) & ~crosses_network(trace, moved)]
    moved, afar = np.sort(moved, order="start"), network_links(trace, links)
    first = np.zeros(len(moved), bool)
    first[np.unique(moved["region"], return_index=True)[1]] = True
    first &= (moved["region"] >= 0) & (moved["bytes"] >= TELLING_BYTES)
    seconds, lost = moved["end"] - moved["start"], 0.0
    links |= afar
    for (source, target), link in links.items():
        if (source, target) in afar:
            continue
        here = (moved["source"] == source) & (moved["target"] == target)
        link = links[source, target] = _fitted(
            link, moved["bytes"][here & ~first], seconds[here & ~first]
        )
        usual = link.latency + moved["bytes"][here & first] / link.bandwidth
        lost += float((seconds[here & first] - usual).sum())
    if first.sum() < _FIRST_TRANSFERS and trace.calibration.costs.first_transfer:
        return tuple(links.values()), trace.calibration.costs.first_transfer
    return tuple(links.values()), max(lost, 0.0) / max(int(moved["bytes"][first].sum()), 1)


def _fitted(link: LinkInfo, nbytes: NDArray[np.int64], seconds: NDArray[np.float64]) -> LinkInfo:
    large = nbytes >= TELLING_BYTES
    if not large.any():
        return link
    latency = min(link.latency, float(seconds.min()) / 2)
    bandwidth = int(nbytes[large].sum()) / float((seconds[large] - latency).sum())
    return replace(link, latency=latency, bandwidth=bandwidth)


def _costs(trace: Trace, first_transfer: float) -> Costs:
    """Those of StarPU's runtime are not ours, so its traces replay at no cost."""
    if trace.from_starpu:
        return Costs()
    tasks, graph = trace.tasks, Graph(trace.tasks, trace.edges)
    ready = tasks["submitted"].copy()
    # Where a row that only synchronises comes before, it is not known when a task was ready.
    with np.errstate(invalid="ignore"):
        np.maximum.at(ready, graph.after, tasks["end"][graph.before])
    rows = np.flatnonzero(has_run(trace))
    rows = rows[np.lexsort((tasks["start"][rows], tasks["worker"][rows]))]
    last, rows = rows[:-1], rows[1:]
    start, free, ready = tasks["start"][rows], tasks["end"][last], ready[rows]
    follows = (tasks["worker"][rows] == tasks["worker"][last]) & (start >= free)
    on_host = nodes_of_tasks(trace)[rows] == HOST
    # Any other task may have waited for the dispatcher, or for its data.
    direct = follows & on_host & ~np.isin(tasks["id"][rows], trace.estimates["task"])
    return Costs(
        task=_usual_gap((start - free)[direct & (ready <= free)]),
        wake=_usual_gap((start - ready)[direct & (ready > free) & (start >= ready)]),
        dispatch=trace.calibration.costs.dispatch or DEVICE_TASK_SECONDS,
        launch=_usual_gap((start - free)[follows & ~on_host]),
        first_transfer=first_transfer,
    )


def _usual_gap(seconds: NDArray[np.float64]) -> float:
    short = seconds[seconds < _LONGEST_GAP]
    return float(np.median(short)) if len(short) else 0.0


def is_on_cores(node: NodeInfo) -> bool:
    return node.kind == "cpu" or node.cores > 0


def c_variants(trace: Trace) -> set[str]:
    return {variant.model for variant in trace.variants if variant.target in ("cuda", "opencl")}


def _is_short_c(trace: Trace) -> NDArray[np.bool_]:
    """Say which tasks, if they ran on a device with no choice, probably took the express path."""
    models, tasks = c_variants(trace), trace.tasks
    in_c = [any(work.model in models for work in recipe.works) for recipe in trace.recipes]
    is_short: NDArray[np.bool_] = tasks["end"] - tasks["start"] <= LONGEST_SECONDS
    return is_short & np.isin(tasks["recipe"], np.flatnonzero(in_c))


def undisturbed_share(trace: Trace) -> float:
    """Return how much of the time of the tasks on the host's cores was their own.

    While every core was busy, they paid for the dispatcher and for the copies.
    """
    tasks, nodes, known = trace.tasks, nodes_of_tasks(trace), trace.calibration
    widths = np.array([*(node.cores or node.kind == "cpu" for node in trace.nodes), 0], int)
    moved = np.concatenate([trace.transfers, trace.packings])
    copies = moved[(widths[moved["source"]] > 0) & (widths[moved["target"]] > 0)]
    placed = np.isin(tasks["id"], trace.estimates["task"])
    dispatched = has_run(trace) & (placed | ((nodes != HOST) & ~_is_short_c(trace)))
    times = np.concatenate([copies["end"], moved["start"], tasks["start"][dispatched]])
    on_cores = has_run(trace) & (widths[nodes] > 0)
    if not (len(times) and on_cores.any() and known.costs.dispatch):
        return 1.0
    taken = np.full(len(times), known.costs.dispatch)
    taken[: len(copies)] = copies["end"] - copies["start"]
    starts, ends = (
        np.repeat(tasks[c][on_cores], widths[nodes][on_cores]) for c in ("start", "end")
    )
    running = np.searchsorted(np.sort(starts), times) - np.searchsorted(np.sort(ends), times)
    cores = sum(worker.node == HOST for worker in trace.workers) + known.spare_cores
    lost, busy = float(taken[running >= cores].sum()), float((ends - starts).sum())
    return max(1 - lost / busy, 0.5) if busy else 1.0
