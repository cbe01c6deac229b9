"""The states of a task, and the work that a change of state leaves for `settle`."""

from __future__ import annotations

from workbench.engine.constants import Kind, State
from workbench.engine.heaps import push
from workbench.engine.language.primitives import ensure
from workbench.engine.records import Engine, Node, Task
from workbench.engine.sync import notify_all, notify_one
from workbench.engine.walks import is_bundle, region_of, way_of

TRANSITIONS = {
    State.ENDED: [State.WAITING],
    State.WAITING: [State.OFFERED, State.SETTLED],
    State.OFFERED: [State.QUEUED, State.WAITING, State.SETTLED],
    State.QUEUED: [State.ALLOCATING, State.PLANNED, State.OFFERED, State.WAITING, State.SETTLED],
    State.ALLOCATING: [State.QUEUED],
    State.PLANNED: [State.STAGED, State.SETTLED, State.WAITING],
    State.STAGED: [State.READY, State.RUNNING, State.SETTLED],
    State.READY: [State.RUNNING, State.SETTLED],
    State.RUNNING: [State.SETTLED],
    State.SETTLED: [State.ENDED, State.RUNNING],
}
_ALLOWED = tuple(sum(1 << state for state in TRANSITIONS[first]) for first in State)


def move(task: Task, state: State) -> None:
    ensure(_ALLOWED[task.state] >> state & 1 == 1)
    task.state = state


def advance_later(engine: Engine, task: Task) -> None:
    mention = engine.advancing.add()
    mention.task, mention.serial = task, task.serial


def pump_later(engine: Engine, node: Node) -> None:
    if not node.is_dirty:
        node.is_dirty, node.next_dirty = True, engine.dirty
        engine.dirty = node


def pump_all_later(engine: Engine) -> None:
    for node in engine.nodes:
        pump_later(engine, node)


def pump_the_starved(engine: Engine) -> None:
    if engine.is_starved:
        engine.is_starved = False
        pump_all_later(engine)


def end_later(engine: Engine, task: Task) -> None:
    task.next = engine.ending
    engine.ending = task


def finish(engine: Engine, task: Task) -> None:
    """Nothing is left to run. Tasks end in the order of their dependencies all the same."""
    move(task, State.SETTLED)
    if not task.unfinished:
        end_later(engine, task)


def send_back(engine: Engine, task: Task) -> None:
    """Have a task that has no node wait for its predecessors again."""
    move(task, State.WAITING)
    engine.active -= 1
    advance_later(engine, task)


def make_ready(engine: Engine, task: Task) -> None:
    move(task, State.READY)
    if task.request.worker:
        push(task.request.worker.ready, task)
        wake_all_workers(engine)
    elif engine.releaser:
        push(engine.releaser.local, task)
        engine.local_tasks += 1
    else:
        push(engine.ready, task)


def may_follow(engine: Engine, task: Task, earlier: Task) -> bool:
    """Say whether `task` may be queued behind one that is issued, and not wait for its end."""
    request = task.request
    is_errand = request.kind != Kind.KERNEL and request.accesses > 0
    if is_errand and region_of(request, 0).root.is_in_file:
        return False  # It may write the file, and so must know what is spoiled.
    if not is_bundle(task) and not is_bundle(earlier):
        return True
    # A bundle judges its own calls, so nothing next to it may fail but with the whole device.
    is_sure = is_bundle(earlier) and not earlier.launch.in_python and not engine.any_poison
    return is_sure and task.request.plan.only == earlier.node.index


def count_as_issued(engine: Engine, task: Task) -> None:
    task.issued = True
    for edge in task.successors:
        if not edge.is_explicit and may_follow(engine, edge.task, task):
            edge.is_counted = True
            edge.task.unissued -= 1
            if not edge.task.unissued:
                advance_later(engine, edge.task)


def count_as_unissued(task: Task) -> None:
    task.issued = False
    for edge in task.successors:
        edge.task.unissued += edge.is_counted
        edge.is_counted = False


def join_node(task: Task, node: Node) -> None:
    task.node, task.last_node = node, node.index
    node.tasks += 1
    node.backlog += task.estimate
    way_of(task).running += 1


def count_as_unblocked(task: Task) -> None:
    if task.is_blocked:
        task.is_blocked = False
        task.node.blocked -= 1


def leave_node(engine: Engine, task: Task) -> None:
    node = task.node
    count_as_unblocked(task)
    way_of(task).running -= 1
    if task.request.plan.front:
        task.request.plan.front.ways[node.index].running -= 1
    node.tasks -= 1
    node.backlog = node.backlog - task.estimate if node.tasks else 0.0
    if task.is_launched:
        node.launched -= 1
        node.launched_time = node.launched_time - task.estimate if node.launched else 0.0
        pump_the_starved(engine)
    task.node, task.is_launched = Node(0), False
    if engine.undecided.size:
        engine.rethinks = True
    if node.waiting.size or node.pool.size or node.is_retiring or engine.stealing:
        pump_later(engine, node)


def may_start(engine: Engine, task: Task) -> bool:
    """Say whether a pause lets `task` through, which uses up a step."""
    if not engine.paused:
        return True
    if not engine.steps:
        return False
    engine.steps, engine.stepped = engine.steps - 1, task.serial
    return True


def wake_frames(engine: Engine) -> None:
    engine.frame_events += 1
    notify_all(engine, engine.frame_changed)


def report_progress(engine: Engine, task: Task) -> None:
    engine.pending -= 1
    engine.active -= 1
    engine.changes += 1
    if task.is_in_frame:
        wake_frames(engine)
    if task.watched or engine.active == 0:
        notify_all(engine, engine.progress)
    if engine.pending <= engine.drain_level or engine.active == 0:
        engine.drain_level = 0
        notify_all(engine, engine.drained)


def wake_worker(engine: Engine) -> None:
    notify_one(engine, engine.has_work)
    engine.waking += 1


def wake_workers(engine: Engine) -> None:
    """Wake as many workers as there are ready tasks that nobody is coming for."""
    while (
        engine.has_work.first
        and engine.waking < engine.ready.size + engine.local_tasks
        and engine.waking + engine.running < engine.budget
    ):
        wake_worker(engine)


def wake_all_workers(engine: Engine) -> None:
    while engine.has_work.first:
        wake_worker(engine)


def lend_cores(engine: Engine, cores: int) -> None:
    """While a device on the host's cores is busy, as many CPU workers stand back."""
    engine.lent_cores += cores
    engine.budget = max(engine.host.workers - engine.lent_cores, 1)
