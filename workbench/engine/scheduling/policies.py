"""Which of the prospects of a task is the best."""

from __future__ import annotations

from workbench.engine.constants import HOST
from workbench.engine.records import Engine, Node, Prospect, Task
from workbench.engine.scheduling.estimates import width
from workbench.engine.scheduling.rivals import likely_way
from workbench.engine.walks import region_of

_DOUBTFUL_SLOWDOWN, _MOST_RELUCTANCE = 10.0, 4.0
# Trials may cost this share of their plan's work so far, and beyond that this much in all.
_TRIAL_SHARE, _FREE_TRIALS = 0.03, 500_000.0
# What a call costs more while it must be ready to check a variant.
_SLOW_CALL = 10_000.0
NEVER = 1e30
# How much of an array's lean is left after each task.
_MEMORY = 0.995


def node_of(engine: Engine, prospect: Prospect) -> Node:
    return engine.nodes[prospect.node]


def _lean(task: Task, gain: float) -> float:
    """Add what a task would gain on a device to what its arrays have, and return that.

    They share the sum, so an iteration's arrays soon lean the way that suits it as a whole.
    """
    request, total = task.request, gain
    for access in range(request.accesses):
        root = region_of(request, access).root
        total, root.lean = total + root.lean * _MEMORY, 0.0
    for access in range(request.accesses):
        region_of(request, access).root.lean += total / request.accesses
    return total


def best_in_the_long_run(engine: Engine, task: Task) -> Prospect:
    """Return the node that would get through all the tasks on this data soonest."""
    host, device, tasks = Prospect(0), Prospect(0), width(engine, task)
    for each in engine.prospects:
        node = node_of(engine, each)
        workers = min(engine.remote_workers if node.peer else node.workers, tasks)
        each.score = each.shared_transfer + (each.conversion + each.duration) / workers
        each.score += each.shared_lag / tasks
        if each.node == HOST:
            host = each
        elif not device or each.score < device.score:
            device = each
    if not host or not device:
        return host or device
    gain = host.score - device.score
    # A task leaves its iteration's side only if that pays for the whole way there and back.
    if engine.is_iterative:
        gain += device.round_trip if _lean(task, gain) > 0 else -device.round_trip
    return device if gain > 0 else host


def _reluctance(engine: Engine, each: Prospect, best: Prospect) -> float:
    """Return how much earlier than the best node another must finish a task, to be given it."""
    node, other = node_of(engine, each), node_of(engine, best)
    if node.make == other.make:
        return 0.0
    # That side was chosen for the whole iteration, which stays together if its tasks are short.
    round_trip = max(each.round_trip, best.round_trip)
    if engine.is_iterative and 2 * round_trip > max(each.duration, best.duration):
        return NEVER
    if each.duration <= best.duration:
        return 0.0
    # Taking the data away and bringing it back would keep the better node busier than the task.
    if 2 * (each.transfer - best.transfer) > best.duration:
        return NEVER
    # On a node that is r times slower, a task saves 1/r of its time, and yet all of that time may
    # hold up its successors.
    slowdown = each.duration / max(best.duration, 1.0)
    return each.duration * min((slowdown - 1) / _DOUBTFUL_SLOWDOWN, _MOST_RELUCTANCE)


def finish(prospect: Prospect) -> float:
    # A transfer overlaps the wait for a worker, but it is counted in full: it takes the link
    # from others.
    start = max(prospect.worker_free, prospect.inputs_exist)
    return start + prospect.transfer + prospect.conversion + prospect.duration


def _is_on_trial(engine: Engine, task: Task, prospect: Prospect) -> bool:
    """Say whether a node has all the tasks that it may have before it is known to suit them."""
    running = task.request.plan.ways[prospect.node].running
    return prospect.is_in_doubt and running >= node_of(engine, prospect).workers


def earliest_finish(engine: Engine, task: Task, best: Prospect) -> Prospect:
    """Return none if the trials under way may yet change the choice."""
    first, other = Prospect(0), Prospect(0)
    for each in engine.prospects:
        each.score = finish(each) + _reluctance(engine, each, best)
        if not first or each.score < first.score:
            first = each
        if not _is_on_trial(engine, task, each) and (not other or each.score < other.score):
            other = each
    if not other or other == first:
        return other
    # Another node takes it if it has time, and would not be much later.
    waited = engine.now - task.request.plan.ways[first.node].began
    node = node_of(engine, other)
    has_time = node.tasks < 2 * node.workers
    return other if has_time and finish(other) <= 2 * finish(first) + waited else Prospect(0)


def trial(engine: Engine, task: Task, best: Prospect) -> Prospect:
    """Return a node to time the task on, if that costs little beside the work submitted so far."""
    plan = task.request.plan
    workers = min(node_of(engine, best).workers, width(engine, task))
    # What earlier tasks were expected to take may have rested on a run that compiled.
    work = (plan.placed + plan.tasks) * best.duration / workers
    for each in engine.prospects:
        is_due = each.is_in_doubt or likely_way(task.request, each.node).is_wanted
        way = plan.ways[each.node]
        price = each.duration + (best.round_trip if each.node == HOST else each.round_trip)
        if each != best and way.awaits_check and price <= plan.placed * _SLOW_CALL:
            return each
        if each != best and is_due and not way.running:
            if plan.risked + price <= _TRIAL_SHARE * work:
                plan.risked += price
                return each
            if engine.risked + price <= _FREE_TRIALS:
                engine.risked += price
                return each
    return Prospect(0)


def nearest(engine: Engine) -> Prospect:
    best = engine.prospects[0]
    for each in engine.prospects:
        is_tie = each.missing_bytes == best.missing_bytes
        if each.missing_bytes < best.missing_bytes or (
            is_tie and each.worker_free < best.worker_free
        ):
            best = each
    return best


def idlest(engine: Engine) -> Prospect:
    """Return a node that lacks a task for each worker, or one to go on with, if there is such."""
    best, least = Prospect(0), 2
    for each in engine.prospects:
        node = node_of(engine, each)
        if node.tasks // node.workers < least:
            best, least = each, node.tasks // node.workers
    return best
