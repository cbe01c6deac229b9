"""What Python calls. Every argument and result is one word, and each call is atomic."""

from collections.abc import Callable

from workbench.engine.bundles import begin_bundle, end_call, submit_batch
from workbench.engine.containers import append, free_vector, new_vector
from workbench.engine.dispatching import (
    collect_mail,
    issue,
    mark_running,
    obstacle_of,
    park,
    poke,
    run_on_host,
    settle,
    wait_for_mail,
)
from workbench.engine.express_loop import add_express, drive, grant, revoke, send_express
from workbench.engine.leases import wake_expresses
from workbench.engine.lifecycle import (
    end_later,
    end_settled,
    share_cores,
    wake_all_workers,
    wake_workers,
)
from workbench.engine.records import (
    CONDITION_BYTES,
    HELD,
    RELEASE,
    Condition,
    Page,
    Piece,
    Request,
    Root,
    State,
    Task,
    Vector,
    Worker,
)
from workbench.engine.requests import region_of
from workbench.engine.steering import (
    allow_step,
    announce,
    cancel,
    end_steps,
    is_awaited,
    open_gate,
    set_paused,
)
from workbench.engine.submission import admit
from workbench.engine.sync import (
    free_bell,
    lock,
    notify_all,
    unlock,
)
from workbench.engine.unsafe import calloc, contents_of_bytes, free, load, new_int
from workbench.engine.waits import wait_for_level, wait_for_row
from workbench.engine.withdrawing import lose_piece, reconsider, unissue
from workbench.engine.worker_loop import add_worker, work


def start(engine_at: int) -> int:
    engine = State(engine_at)
    engine.ready, engine.mail, engine.workers = new_vector(), new_vector(), new_vector()
    engine.has_work = Condition(calloc(4, CONDITION_BYTES))
    engine.has_mail = Condition(engine.has_work.address + CONDITION_BYTES)
    engine.progress = Condition(engine.has_work.address + 2 * CONDITION_BYTES)
    engine.drained = Condition(engine.has_work.address + 3 * CONDITION_BYTES)
    return 0


def submit(_self: int, packed: int) -> int:
    """This is a built-in function of Python's: it takes a `bytes` object, and returns an `int`."""
    request = Request(contents_of_bytes(packed))
    if not request:
        return 0  # It is no `bytes`, and Python raises.
    lock(request.engine)
    result = admit(request.engine, request)
    unlock(request.engine)
    return new_int(result)


def cut_piece(engine_at: int, piece_at: int, fragment_at: int) -> int:
    """Give a new fragment the history of the piece that it was cut from."""
    engine, piece, fragment = State(engine_at), Piece(piece_at), Piece(fragment_at)
    lock(engine)
    fragment.writer, fragment.writer_serial = piece.writer, piece.writer_serial
    fragment.written, fragment.poison = piece.written, piece.poison
    fragment.place, fragment.shared = piece.place, piece.shared
    fragment.commuting, fragment.any_direct = piece.commuting, piece.any_direct
    fragment.owner, fragment.reducing = piece.owner, piece.reducing
    fragment.spoiled_by_peer, fragment.last_change = piece.spoiled_by_peer, piece.last_change
    fragment.used, fragment.changed = piece.used, piece.changed
    if piece.readers:
        fragment.readers = new_vector()
        for at in range(piece.readers.size):
            append(fragment.readers, load(piece.readers.data, at))
    fragment.next, piece.next = piece.next, fragment
    unlock(engine)
    return 0


def end_hold(engine_at: int, token: int, sets_poison: int, poison: int) -> int:
    """Let go of a hold, or give up waiting for it. Doing so twice is harmless.

    With `sets_poison`, `poison` becomes that of the data which the hold may write.
    """
    engine = State(engine_at)
    lock(engine)
    earlier, task = Task(0), engine.holds
    while task and task.request.token != token:
        earlier, task = task, task.next_hold
    if task and not engine.closed:
        if earlier:
            earlier.next_hold = task.next_hold
        else:
            engine.holds = task.next_hold
        task.settled, task.failed, task.cause = 1, sets_poison, poison
        if task.row.status == HELD:
            engine.pending += 1
            engine.active += 1
            end_later(engine, task)
            end_settled(engine)
            wake_workers(engine)
    unlock(engine)
    return 0


def end_sweep(engine_at: int, task_at: int, poison: int) -> int:
    """End a sweep or a release. If its data did not come home, `poison` says why."""
    engine, task = State(engine_at), Task(task_at)
    lock(engine)
    root = region_of(task.request, 0).root
    if task.request.kind == RELEASE:
        free_vector(root.contenders)
        piece, root.contenders = root.first, Vector(0)
        while piece:
            free_vector(piece.readers)
            free_vector(piece.contenders)
            piece.readers, piece.contenders, piece.writer = Vector(0), Vector(0), Task(0)
            piece = piece.next
    task.failed, task.cause = poison, poison
    end_later(engine, task)
    end_settled(engine)
    wake_workers(engine)
    unlock(engine)
    return 0


def is_in_use(engine_at: int, root_at: int) -> int:
    """Say whether any task that uses an array has yet to end."""
    engine = State(engine_at)
    lock(engine)
    piece, found = Root(root_at).first, engine.closed != 0
    while piece and not found:
        found = piece.writer.address != 0 and piece.writer.serial == piece.writer_serial
        for at in range(0, piece.readers.size if piece.readers else 0, 2):
            found |= Task(load(piece.readers.data, at)).serial == load(piece.readers.data, at + 1)
        piece = piece.next
    unlock(engine)
    return found


def turn_page(engine_at: int, page_at: int) -> int:
    engine = State(engine_at)
    lock(engine)
    engine.page = Page(page_at)
    unlock(engine)
    return 0


def set_budget(engine_at: int, workers: int) -> int:
    """Set how many CPU workers may run at once."""
    engine = State(engine_at)
    lock(engine)
    engine.allowed = workers
    share_cores(engine)
    unlock(engine)
    return 0


def close(engine_at: int) -> int:
    engine = State(engine_at)
    lock(engine)
    engine.closed = engine.poked = 1
    wake_all_workers(engine)
    wake_expresses(engine)
    for condition in (engine.has_mail, engine.progress, engine.drained):
        notify_all(engine, condition)
    unlock(engine)
    return 0


def free_memory(engine_at: int) -> int:
    """Free what a closed engine allocated, once its threads have stopped."""
    engine = State(engine_at)
    lock(engine)
    while engine.spare:
        task = engine.spare
        engine.spare = task.next
        free_vector(task.storage)
        free_vector(task.successors)
        free(task.address)
    engine.holds = Task(0)
    for index in range(engine.workers.size):
        worker = Worker(load(engine.workers.data, index))
        free_bell(worker.bell)
        free_vector(worker.ready)
        free_vector(worker.local)
    while engine.expresses:
        express, engine.expresses = engine.expresses, engine.expresses.next
        free_bell(express.bell)
        free_vector(express.ready)
        free(express.has_work.address)
    free_vector(engine.workers)
    free_vector(engine.ready)
    free_vector(engine.mail)
    free(engine.has_work.address)
    unlock(engine)
    return 0


ENTRY_POINTS: tuple[Callable[..., int], ...] = (
    start,
    submit,
    submit_batch,
    begin_bundle,
    end_call,
    cut_piece,
    work,
    add_worker,
    collect_mail,
    wait_for_mail,
    poke,
    obstacle_of,
    issue,
    unissue,
    reconsider,
    lose_piece,
    park,
    mark_running,
    run_on_host,
    settle,
    add_express,
    drive,
    grant,
    revoke,
    send_express,
    set_paused,
    allow_step,
    end_steps,
    cancel,
    announce,
    is_awaited,
    open_gate,
    end_hold,
    end_sweep,
    is_in_use,
    wait_for_row,
    wait_for_level,
    turn_page,
    set_budget,
    close,
    free_memory,
)
