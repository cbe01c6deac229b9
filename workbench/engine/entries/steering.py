"""Acting on submitted tasks: pausing, cancelling, callbacks, tags and holds."""

from __future__ import annotations

from workbench.engine.constants import CANCELLED, HELD, PENDING, WITHDRAWN, State
from workbench.engine.memory.eviction import unstick
from workbench.engine.records import Engine, Row, Task
from workbench.engine.scheduling.recovery import reconsider
from workbench.engine.settling import transition
from workbench.engine.tasks.lifecycle import advance
from workbench.engine.tasks.states import finish, pump_all_later, pump_later, wake_all_workers
from workbench.engine.walks import region_of


def _wake_everything(engine: Engine) -> None:
    wake_all_workers(engine)
    pump_all_later(engine)


@transition
def set_paused(engine: Engine, paused: bool) -> None:
    if not engine.closed:
        engine.paused, engine.steps = paused, 0
        engine.changes += 1
        _wake_everything(engine)


@transition
def allow_step(engine: Engine) -> None:
    """Let one more task start during a pause, on whichever worker asks first."""
    if engine.paused and not engine.closed:
        engine.steps, engine.stepped = engine.steps + 1, 0
        _wake_everything(engine)


@transition
def end_steps(engine: Engine) -> int:
    """Take back the steps that are left, and return the serial number of the last taken, or 0."""
    serial, engine.steps, engine.stepped = engine.stepped, 0, 0
    return serial


@transition
def cancel(engine: Engine, row: Row) -> bool:
    """Keep a task from running unless it has started, and say whether it will not run."""
    if row.status != PENDING or engine.closed or row.task.started:
        return row.status == CANCELLED
    if row.task.request.accesses and region_of(row.task.request, 0).root.is_shadow:
        return False  # It makes up for one that had ended.
    row.task.cause = row.task.cause or WITHDRAWN
    if row.task.node:
        pump_later(engine, row.task.node)
    return True


@transition
def retry(engine: Engine) -> None:
    """Let the tasks that have no room try again, or end if they have been cancelled."""
    if not engine.closed:
        for node in engine.nodes:
            unstick(node)
        reconsider(engine, True)
        engine.changes += 1


@transition
def announce(engine: Engine, row: Row) -> bool:
    """Have the end of a task posted. Say no if it has ended already."""
    if not row.task or engine.closed:
        return False
    row.task.announced = True
    return True


@transition
def is_awaited(engine: Engine, row: Row) -> bool:
    """Say whether a task that has yet to end holds back any that is still to run."""
    for index in range(0 if engine.closed else row.task.successors.size):
        if row.task.successors[index].task.cause != WITHDRAWN:
            return True
    return False


def _leads_to(engine: Engine, first: Task, goal: Task) -> bool:
    engine.visits += 1
    stack, first.next = first, Task(0)
    while stack:
        task, stack = stack, stack.next
        if task == goal:
            return True
        for edge in task.successors:
            if edge.task.visit != engine.visits:
                edge.task.visit, edge.task.next = engine.visits, stack
                stack = edge.task
    return False


@transition
def open_gate(engine: Engine, gate_row: Row, row: Row, cause: int) -> bool:
    """Let a gate end with the task of `row`, or with no row, at once and with `cause`.

    Say no, and change nothing, if that task itself waits for the gate.
    """
    gate = gate_row.task
    if engine.closed or (row and row.task and _leads_to(engine, gate, row.task)):
        return engine.closed
    if row and row.task:
        edge = row.task.successors.add()
        edge.task, edge.is_explicit = gate, True
    else:
        gate.cause, gate.unfinished, gate.unissued = row.cause if row else cause, 0, 0
        advance(engine, gate)
    engine.changes += 1
    return True


@transition
def end_hold(engine: Engine, token: int, sets_poison: bool, poison: int) -> None:
    """Let go of a hold, or give up waiting for it. Doing so twice is harmless.

    With `sets_poison`, `poison` becomes that of the data which the hold may write.
    """
    earlier, task = Task(0), Task(0) if engine.closed else engine.holds
    while task and task.request.token != token:
        earlier, task = task, task.next_hold
    if not task:
        return
    if earlier:
        earlier.next_hold = task.next_hold
    else:
        engine.holds = task.next_hold
    let_go_of(engine, task, sets_poison, poison)


def let_go_of(engine: Engine, task: Task, sets_poison: bool, poison: int) -> None:
    task.started, task.failed, task.cause = True, sets_poison, poison
    if task.row.status == HELD:
        engine.pending += 1
        engine.active += 1
        finish(engine, task)
    elif task.state == State.QUEUED:
        pump_later(engine, task.node)
