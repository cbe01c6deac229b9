"""What overrides the scheduler: the run's own placement and order, and a `sched.rec`."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from workbench.errors import NoWorkerError
from workbench.models.descriptions import worker_numbers
from workbench.runs.simulation.measured import is_to_run
from workbench.runs.simulation.platform import Platform
from workbench.traces.directives import Directives
from workbench.traces.graph import CycleError, Graph, Rows, rows_of
from workbench.traces.trace import EDGE, Trace, has_run


@dataclass
class Orders:
    """Tasks are named by their rows, and workers and nodes by their indices on the platform."""

    workers: dict[int, tuple[int, ...]] = field(default_factory=dict)
    # The task whose turn on its worker comes next.
    followers: dict[int, int] = field(default_factory=dict)
    # The tasks that were given a turn, and so go before those that were not.
    urgent: set[int] = field(default_factory=set)
    # A region, the node to fetch it to, and the tasks to wait for.
    prefetches: list[tuple[int, int, list[int]]] = field(default_factory=list)


def directed(trace: Trace, directives: Directives) -> Trace:
    """Return the trace with the priorities and edges that `directives` give."""
    tasks, edges = trace.tasks, trace.edges
    if directives.priorities:
        tasks = tasks.copy()
        rows = rows_of(tasks["id"], np.array(list(directives.priorities)))
        tasks["priority"][rows] = list(directives.priorities.values())
    if directives.edges:
        edges = np.unique(np.concatenate([edges, np.array(directives.edges, EDGE)]))
    return replace(trace, tasks=tasks, edges=edges)


def orders_for(
    trace: Trace,
    graph: Graph,
    platform: Platform,
    fixed: bool | Literal["workers"],
    directives: Directives,
) -> Orders:
    orders = Orders()
    numbered = {n: i for i, n in enumerate(worker_numbers(platform.infos, platform.workers))}

    named = directives.workers or directives.turns or directives.prefetches
    rows = {task: row for row, task in enumerate(graph.ids.tolist())} if named else {}
    queues: dict[int, list[int]] = {}
    if directives.edges:
        _check_order(trace, graph, orders)
    if fixed:
        redirected = {*directives.workers, *directives.turns}
        order = _in_order_of_start(trace, graph)
        used = np.unique(trace.tasks["worker"][order]).tolist()
        same = {index: (_same_worker(trace, index, platform, numbered),) for index in used}
        for task, worker in zip(order.tolist(), trace.tasks["worker"][order].tolist(), strict=True):
            orders.workers[task] = same[worker]
            if fixed is True and int(graph.ids[task]) not in redirected:
                queues.setdefault(worker, []).append(task)
    for task, numbers in directives.workers.items():
        # A list of those that are allowed may name more than there are.
        present = [number for number in numbers if number in numbered] or numbers
        orders.workers[rows[task]] = tuple(_numbered(n, numbered, "sched.rec") for n in present)
    runs, only = is_to_run(trace), (0,) if len(platform.workers) == 1 else ()
    for task in sorted(directives.turns, key=directives.turns.__getitem__):
        if runs[rows[task]]:
            if not (workers := orders.workers.get(rows[task], only)):
                raise ValueError(
                    f"sched.rec gives a Workerorder to task {task}, which has no worker. Add a "
                    "SpecificWorker, or keep the recorded workers with --static-workerid."
                )
            queues.setdefault(-1 - workers[0], []).append(rows[task])
            orders.urgent.add(rows[task])
            orders.workers[rows[task]] = workers[:1]
    for queue in queues.values():
        orders.followers.update(itertools.pairwise(queue))
    for prefetch in directives.prefetches:
        if not 0 <= prefetch.node < len(platform.infos) or prefetch.node in platform.storage:
            names = ", ".join(f"{i} ({node.name})" for i, node in enumerate(platform.infos))
            raise ValueError(
                f"sched.rec prefetches to MemoryNode {prefetch.node}, and the machine has {names}. "
                "Change the file, or give the machine that it was written for."
            )
        region = trace.accesses["region"][trace.accesses["task"] == prefetch.task][prefetch.buffer]
        orders.prefetches.append((int(region), prefetch.node, [rows[t] for t in prefetch.after]))
    if directives.turns:
        _check_order(trace, graph, orders)
    return orders


def _in_order_of_start(trace: Trace, graph: Graph) -> Rows:
    """A device's clock can be a little off, so no task counts as earlier than its predecessors."""
    order, ran = graph.order(), is_to_run(trace)
    keys = np.where(has_run(trace.tasks), trace.tasks["start"], -np.inf)
    times, (starts, successors) = keys.data, (part.data for part in graph.successors)
    for row in order.data:
        for successor in successors[starts[row] : starts[row + 1]]:
            if times[successor] < times[row]:
                times[successor] = times[row]
    order = order[ran[order]]
    return order[np.argsort(keys[order], kind="stable")]


def _same_worker(trace: Trace, index: int, platform: Platform, numbered: dict[int, int]) -> int:
    worker, names = trace.workers[index], [worker.name for worker in platform.workers]
    if trace.from_starpu:
        return _numbered(worker_numbers(trace.nodes, trace.workers)[index], numbered, "The trace")
    if worker.name not in names:
        raise NoWorkerError(
            f"Tasks ran on {worker.name}, and the machine's workers are {', '.join(names)}. Give "
            "a machine that has it, or let the scheduler place the tasks."
        )
    return names.index(worker.name)


def _numbered(number: int, numbered: dict[int, int], who: str) -> int:
    if number not in numbered:
        raise NoWorkerError(
            f"{who} names worker {number}, and the machine's go from {min(numbered)} to "
            f"{max(numbered)}. Give a machine that has it, or let the scheduler place the tasks."
        )
    return numbered[number]


def _check_order(trace: Trace, graph: Graph, orders: Orders) -> None:
    turns = [(graph.ids[row], graph.ids[follower]) for row, follower in orders.followers.items()]
    try:
        Graph(trace.tasks, np.concatenate([trace.edges, np.array(turns, EDGE)])).order()
    except CycleError as error:
        raise ValueError(
            f"With these turns on the workers and these dependencies, {error} (by their ids). "
            "Change `Workerorder` or `DependsOn` in sched.rec."
        ) from None
