"""When an operation is issued: once those before it have landed, or its device can see to that."""

from __future__ import annotations

from workbench.engine.constants import HOST, NO_NODE, Action, Lane, Stage
from workbench.engine.language.primitives import ensure
from workbench.engine.language.records import create
from workbench.engine.mail import wake_python
from workbench.engine.memory.pins import pin
from workbench.engine.records import Awaited, Copy, Engine, Node, Operation, Piece, Queue, Task
from workbench.engine.sync import notify_all, notify_one, wake_network
from workbench.engine.tasks.states import (
    count_as_issued,
    count_as_unissued,
    lend_cores,
    wake_worker,
)


def new_operation(engine: Engine, action: Action, node: Node, lane: Lane) -> Operation:
    it = engine.spare_operation
    if it:
        engine.spare_operation = it.next
    else:
        it = create(Operation, 0)
    engine.operation_serial += 1
    it.serial, it.action, it.stage = engine.operation_serial, action, Stage.PLANNED
    it.node, it.lane, it.queue, it.task = node, lane, Queue(0), Task(0)
    it.source = it.target = it.saves = Copy(0)
    it.is_chained = it.follows = it.leads = it.in_python = it.is_spoiled = False
    it.is_measured = it.backs_up = it.is_first = it.is_direct = False
    it.after.size = it.followers.size = it.runs.size = it.box.size = 0
    it.blockers = it.unlanded = it.error = it.start = it.end = it.worker = it.nbytes = 0
    it.mark = it.staged_at = it.parts = it.entry = it.progress = it.earliest = 0
    it.planned, it.expected, it.expected_end = engine.now, 0.0, 0.0
    return it


def route(engine: Engine, it: Operation, in_python: bool) -> None:
    """Give it to its node's own loop, if that has one."""
    node = it.node
    it.in_python = in_python or not node.has_loop
    it.queue = node.queue if node.has_loop else engine.for_python
    if in_python and node.index == HOST:
        it.queue = engine.conversions if it.action == Action.CONVERT else engine.for_python
    # The host's own copies keep no order.
    it.is_chained, it.follows, it.leads = node.chains, node.index != HOST, node.index != HOST
    if node.peer:
        # Python can hand the network a kernel, but carries out its other operations itself.
        is_kernel = it.action in (Action.LAUNCH, Action.CONVERT)
        is_sent = node.has_loop and (is_kernel or not in_python)
        if is_sent or (it.action == Action.FREE and not in_python):
            it.queue = engine.network
        else:
            leave_to_python(engine, it)


def leave_to_python(engine: Engine, it: Operation) -> None:
    """It goes to a remote node by that one's driver, which keeps no order."""
    it.queue, it.follows, it.leads = engine.for_python, False, False


def route_apart(it: Operation, queue: Queue) -> None:
    """Give it to loops that keep no order with anything."""
    it.queue = queue
    it.is_chained = it.follows = it.leads = False


def is_pending(awaited: Awaited) -> bool:
    return awaited.serial != 0 and awaited.operation.serial == awaited.serial


def mention(awaited: Awaited, it: Operation) -> None:
    awaited.operation, awaited.serial = it, it.serial if it else 0


def add_user(piece: Piece, user: Operation) -> None:
    users = piece.users
    if users.size == users.capacity:
        kept = 0
        for index in range(users.size):
            if is_pending(users[index]):
                users.move(kept, index)
                kept += 1
        users.resize(2 * kept)
        users.size = kept
    mention(users.add(), user)


def _line_up(it: Operation, earlier: Operation) -> bool:
    """Leave it to the device to run `it` after one that is issued, and say if it can."""
    is_together = it.node == earlier.node or (it.node.peer != 0 and earlier.node.peer != 0)
    if not (it.follows and earlier.leads and is_together):
        return False
    if not it.is_chained and it.lane != earlier.lane:
        return False
    mention(it.after.add(), earlier)
    return True


def wait_for(it: Operation, earlier: Operation, is_input: bool) -> None:
    if earlier == it:
        return
    if is_input:
        _inherit(it, earlier)
        it.expected_end = max(it.expected_end, earlier.expected_end)
    followers = earlier.followers
    if followers.size and followers[followers.size - 1].operation == it:
        followers[followers.size - 1].is_input |= is_input
        return
    follower = followers.add()
    follower.operation, follower.is_input = it, is_input
    follower.is_lined_up = earlier.stage != Stage.PLANNED and _line_up(it, earlier)
    it.blockers += not follower.is_lined_up
    it.unlanded += 1


def _inherit(it: Operation, source: Operation) -> None:
    """A kernel's failure becomes poison, and only a transfer's is that of its readers too."""
    if source.action == Action.LAUNCH:
        it.is_spoiled |= (source.is_spoiled or source.error != 0) and not source.task.commutes
    else:
        it.is_spoiled |= source.is_spoiled
        it.error = it.error or source.error


def spread_failure(failed: Operation) -> None:
    """Keep all that reads the result of `failed` from running, as far as it has yet to."""
    if failed.action == Action.LAUNCH:
        count_as_unissued(failed.task)
    for follower in failed.followers:
        it = follower.operation
        was_spoiled, error = it.is_spoiled, it.error
        if follower.is_input:
            _inherit(it, failed)
        if it.is_spoiled != was_spoiled or it.error != error:
            spread_failure(it)


def release(engine: Engine, it: Operation) -> None:
    """Finish planning it, and issue it if nothing holds it back."""
    engine.operations.append(it)
    if it.source:
        pin(it.source)
    if it.target:
        pin(it.target)
    if it.saves:
        pin(it.saves)
    if not it.blockers:
        issue(engine, it)


def issue(engine: Engine, it: Operation) -> None:
    ensure(it.stage == Stage.PLANNED)
    if engine.has_changed and it.queue and it.action != Action.FREE:
        giver = it.source.node if it.source else it.node
        taker = it.target.node if it.target else it.node
        if giver.is_sinking or taker.is_sinking:
            return  # It is about to be taken back.
        if giver.is_lost or taker.is_lost:
            it.queue, it.error = Queue(0), NO_NODE
    if not it.queue:
        it.stage = Stage.ENDED
        land_later(engine, it)
        return
    it.stage = Stage.ISSUED
    _enqueue(engine, it.queue, it)
    if it.action == Action.LAUNCH:
        it.node.kernels += 1
        if it.node.cores and it.node.kernels == 1:
            lend_cores(engine, it.node.cores)
        if it.leads and not (it.task.commutes or it.error or it.is_spoiled):
            count_as_issued(engine, it.task)
    for follower in it.followers:
        if _line_up(follower.operation, it):
            follower.is_lined_up = True
            unblock(engine, follower.operation)


def unblock(engine: Engine, it: Operation) -> None:
    it.blockers -= 1
    if not it.blockers:
        issue(engine, it)


def append(queue: Queue, it: Operation) -> None:
    it.next_queued = Operation(0)
    if queue.first:
        queue.last.next_queued = it
    else:
        queue.first = it
    queue.last = it


def _enqueue(engine: Engine, queue: Queue, it: Operation) -> None:
    append(queue, it)
    if queue == engine.for_python:
        wake_python(engine)
    elif queue == engine.network:
        wake_network(engine)
    elif it.node.index != HOST:
        notify_all(engine, queue.has_work)
    elif engine.has_work.first:
        wake_worker(engine)
    else:
        notify_one(engine, queue.has_work)


def take(queue: Queue) -> Operation:
    """Return the next operation of a queue that has one. Its loop must complete it."""
    it = queue.first
    queue.first, it.stage = it.next_queued, Stage.TAKEN
    it.node.flying += 1
    return it


def land_later(engine: Engine, it: Operation) -> None:
    it.next_queued = engine.landing
    engine.landing = it
