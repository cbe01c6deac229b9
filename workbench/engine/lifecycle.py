"""What happens to a task once it is in the graph. Callers hold the lock.

A direct task becomes ready when its predecessors have ended. A dispatched one is offered to the
dispatcher as soon as they have ended or been enqueued on a device, and goes on when the dispatcher
hands it back, unless it can take the express path. Tasks always end in the order of their
dependencies, and poison is judged then, so it follows program order even when a device reports a
fault late.
"""

from workbench.engine.containers import append, pop_ready, push_ready
from workbench.engine.leases import board, may_follow, may_launch
from workbench.engine.poison import close_groups, find_cause, is_bundle, obstacle, set_poison
from workbench.engine.records import (
    CANCELLED,
    COMMUTES,
    DONE,
    ENDED,
    FAILED,
    FINISHED,
    GATE,
    GRANTED,
    HELD,
    HOLD,
    JOIN,
    KERNEL,
    OFFERED,
    RELEASE,
    SWEEP,
    Piece,
    State,
    Task,
    Vector,
)
from workbench.engine.requests import bundle_of, first_piece, mode_of, next_piece, region_of
from workbench.engine.sync import notify_all, notify_one
from workbench.engine.turns import set_owner, take_turn
from workbench.engine.unsafe import compiled, load


@compiled
def post_quietly(engine: State, kind: int, token: int, task: int, value: int) -> None:
    for word in (kind, token, task, value):
        append(engine.mail, word)


@compiled
def wake_dispatcher(engine: State) -> None:
    engine.urgent, engine.parked = 1, 0
    notify_all(engine, engine.has_mail)


@compiled
def post(engine: State, kind: int, task: Task, value: int) -> None:
    post_quietly(engine, kind, task.request.token, task.address, value)
    wake_dispatcher(engine)


@compiled
def wake_workers(engine: State) -> None:
    """Wake as many workers as there are ready tasks that nobody is coming for."""
    while (
        engine.has_work.first
        and engine.waking < engine.ready.size + engine.local_tasks
        and engine.waking + engine.running < engine.budget
    ):
        notify_one(engine, engine.has_work)
        engine.waking += 1


@compiled
def share_cores(engine: State) -> None:
    """While a device on the host's cores is busy, as many CPU workers stand back."""
    engine.budget = min(engine.allowed, max(engine.workers.size - engine.lent_cores, 1))
    wake_workers(engine)


@compiled
def wake_all_workers(engine: State) -> None:
    while engine.has_work.first:
        notify_one(engine, engine.has_work)
        engine.waking += 1


@compiled
def may_start(engine: State, task: Task) -> bool:
    """Say whether a pause lets `task` through, which uses up a step."""
    if not engine.paused:
        return True
    if not engine.steps:
        return False
    engine.steps, engine.stepped = engine.steps - 1, task.serial
    return True


@compiled
def _report_progress(engine: State, task: Task) -> None:
    engine.pending -= 1
    engine.active -= 1
    engine.changes += 1
    if task.watched or engine.active == 0:
        notify_all(engine, engine.progress)
    if engine.pending <= engine.drain_level or engine.active == 0:
        engine.drain_level = 0
        notify_all(engine, engine.drained)


@compiled
def _may_go_ahead(engine: State, task: Task) -> bool:
    """Say whether the dispatcher may have `task` while its predecessors are still on a device."""
    if task.unissued or task.commutes or task.patient or is_bundle(task):
        return False
    return not find_cause(engine, task)  # One of them may yet clear the poison.


@compiled
def _offer(engine: State, task: Task) -> None:
    is_next = task.unfinished == 1 and take_turn(task)
    can_queue = is_next or (task.unfinished - task.behind == 1 and not task.commutes)
    if can_queue and may_launch(engine, task):
        board(engine, task)
    elif is_next or _may_go_ahead(engine, task):
        post(engine, OFFERED, task, obstacle(engine, task))
    else:
        return
    task.offered = 1
    engine.active += 1


@compiled
def advance(engine: State, task: Task) -> None:
    """Move `task` on if it can, after one of its counters fell. Follow with `end_settled`."""
    if task.dispatched and not task.offered:
        _offer(engine, task)
        return
    if task.unfinished or not take_turn(task):
        return
    engine.active += 1 - task.dispatched
    request = task.request
    if request.kind == SWEEP or request.kind == RELEASE:
        post(engine, GRANTED, task, 0)
    elif task.settled:
        end_later(engine, task)
    elif request.kind == HOLD:
        task.row.cause = find_cause(engine, task)
        task.row.status = HELD
        _report_progress(engine, task)
    elif request.worker:
        push_ready(request.worker.ready, task)
        wake_all_workers(engine)
    elif engine.releaser:
        push_ready(engine.releaser.local, task)
        engine.local_tasks += 1
    else:
        push_ready(engine.ready, task)


@compiled
def end_later(engine: State, task: Task) -> None:
    task.next = engine.ending
    engine.ending = task


@compiled
def end_settled(engine: State) -> None:
    """End the tasks given to `end_later`, and those that this lets end, with no recursion."""
    while engine.ending:
        task = engine.ending
        engine.ending = task.next
        _end(engine, task)


@compiled
def _judge(engine: State, task: Task) -> None:
    row = task.row
    if is_bundle(task) and task.started and not task.failed:
        bundle = bundle_of(task.request)
        row.cause = bundle.cause
        row.status = FAILED if bundle.failed else CANCELLED if bundle.cause else DONE
        engine.ended += 1
        return
    row.cause = find_cause(engine, task)
    # One that is its own cause has destroyed its inputs, with their device.
    if row.cause and task.cause != task.serial:
        row.status = CANCELLED
        engine.cancelled += 1
    elif task.failed:
        row.cause = task.serial
        row.status = FAILED
    else:
        row.status = DONE
    engine.ended += 1
    set_poison(engine, task, row.cause)


@compiled
def _hand_on(engine: State, piece: Piece, contenders: Vector) -> None:
    while not piece.owner and contenders and contenders.size:
        advance(engine, pop_ready(contenders))


@compiled
def _end_turn(engine: State, task: Task) -> None:
    set_owner(task, Task(0))
    request = task.request
    for access in range(request.accesses):
        if mode_of(request, access) & COMMUTES:
            region = region_of(request, access)
            piece, run = first_piece(region)
            while piece:
                _hand_on(engine, piece, piece.contenders)
                _hand_on(engine, piece, region.root.contenders)
                piece, run = next_piece(region, piece, run)


@compiled
def _end(engine: State, task: Task) -> None:
    row, request = task.row, task.request
    if request.kind == KERNEL:
        _judge(engine, task)
    else:
        row.status = DONE
        if task.failed:
            set_poison(engine, task, task.cause)
        elif request.kind == JOIN and not mode_of(request, 0) & COMMUTES:
            close_groups(task)
        elif request.kind == GATE:
            row.cause = task.cause
    if task.commutes:
        _end_turn(engine, task)
    if task.announced:
        post(engine, ENDED, task, task.serial)
    # A worker drops the job of a direct task that it runs. The dispatcher drops all others.
    ran_directly = request.kind == KERNEL and not task.dispatched and row.status != CANCELLED
    if request.token and not ran_directly and not task.issued:
        post(engine, FINISHED, task, row.end - row.start if row.status == DONE else -1)
    for index in range(task.successors.size):
        edge = load(task.successors.data, index)
        successor = Task(edge & ~1)
        if edge & 1 and row.cause and (not successor.cause or row.cause < successor.cause):
            successor.cause = row.cause
        if edge & 1 or not task.issued:
            successor.unissued -= 1
        if not edge & 1 and may_follow(successor, task):
            successor.behind -= 1
        successor.unfinished -= 1
        advance(engine, successor)
    _report_progress(engine, task)
    row.task = Task(0)
    request.page.unfinished -= 1
    task.serial = 0
    task.next = engine.spare
    engine.spare = task
