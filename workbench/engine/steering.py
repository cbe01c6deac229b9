"""The entry points that act on submitted tasks: pausing, cancelling, callbacks and tags."""

from workbench.engine.containers import append
from workbench.engine.leases import wake_expresses
from workbench.engine.lifecycle import advance, end_settled, wake_all_workers, wake_workers
from workbench.engine.records import CANCELLED, PENDING, WITHDRAWN, Row, State, Task
from workbench.engine.sync import lock, unlock
from workbench.engine.unsafe import compiled, load


def set_paused(engine_at: int, paused: int) -> int:
    engine = State(engine_at)
    lock(engine)
    if not engine.closed:
        engine.paused, engine.steps = paused, 0
        engine.changes += 1
        wake_all_workers(engine)
        wake_expresses(engine)
    unlock(engine)
    return 0


def allow_step(engine_at: int) -> int:
    """Let one more task start during a pause, on whichever worker asks first."""
    engine = State(engine_at)
    lock(engine)
    if engine.paused and not engine.closed:
        engine.steps, engine.stepped = engine.steps + 1, 0
        wake_all_workers(engine)
        wake_expresses(engine)
    unlock(engine)
    return 0


def end_steps(engine_at: int) -> int:
    """Take back the steps that are left, and return the serial number of the last taken, or 0."""
    engine = State(engine_at)
    lock(engine)
    serial, engine.steps, engine.stepped = engine.stepped, 0, 0
    unlock(engine)
    return serial


def cancel(engine_at: int, row_at: int) -> int:
    """Keep a task from running unless it has started, and say whether it will not run."""
    engine, row = State(engine_at), Row(row_at)
    lock(engine)
    stopped = row.status == CANCELLED
    if row.status == PENDING and not engine.closed and not row.task.started:
        stopped = True
        if not row.task.cause:
            row.task.cause = WITHDRAWN
    unlock(engine)
    return stopped


def announce(engine_at: int, row_at: int) -> int:
    """Have the end of a task posted. Return 0 if it has ended already."""
    engine, row = State(engine_at), Row(row_at)
    lock(engine)
    pending = row.task.address != 0 and not engine.closed
    if pending:
        row.task.announced = 1
    unlock(engine)
    return pending


def is_awaited(engine_at: int, row_at: int) -> int:
    """Say whether a task that has yet to end holds back any that is still to run."""
    engine, found = State(engine_at), False
    lock(engine)
    task = Row(row_at).task
    for index in range(0 if engine.closed else task.successors.size):
        found |= Task(load(task.successors.data, index) & ~1).cause != WITHDRAWN
    unlock(engine)
    return found


@compiled
def _leads_to(engine: State, first: Task, goal: Task) -> bool:
    engine.visits += 1
    stack, first.next = first, Task(0)
    while stack:
        task, stack = stack, stack.next
        if task.address == goal.address:
            return True
        for index in range(task.successors.size):
            successor = Task(load(task.successors.data, index) & ~1)
            if successor.visit != engine.visits:
                successor.visit, successor.next = engine.visits, stack
                stack = successor
    return False


def open_gate(engine_at: int, gate_row_at: int, row_at: int, cause: int) -> int:
    """Let a gate end with the task of `row_at`, or with no row, at once and with `cause`.

    Return 0, and change nothing, if that task itself waits for the gate.
    """
    engine, gate, row = State(engine_at), Row(gate_row_at).task, Row(row_at)
    lock(engine)
    if engine.closed or (row and row.task and _leads_to(engine, gate, row.task)):
        unlock(engine)
        return engine.closed
    if row and row.task:
        append(row.task.successors, gate.address | 1)
    else:
        gate.cause, gate.unfinished = row.cause if row else cause, 0
        advance(engine, gate)
        end_settled(engine)
        wake_workers(engine)
    engine.changes += 1
    unlock(engine)
    return 1
