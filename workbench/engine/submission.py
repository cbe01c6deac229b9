"""Turning a request into a task, with the dependencies that its accesses imply."""

from workbench.engine.containers import append, new_vector, reserve
from workbench.engine.examining import examine, stays_in_place
from workbench.engine.leases import may_follow
from workbench.engine.lifecycle import advance, end_settled, wake_workers
from workbench.engine.records import (
    AWAY,
    BUNDLED,
    CLOSED,
    COMMUTES,
    GATE,
    HOLD,
    JOIN,
    MERGING,
    NOTE_ROW_SHIFT,
    NOTE_VALUE_SHIFT,
    RELEASE,
    ROW_BYTES,
    TASK_BYTES,
    WORD,
    WRITES,
    Page,
    Piece,
    Region,
    Request,
    Row,
    State,
    Task,
    Vector,
)
from workbench.engine.requests import (
    after_row,
    first_piece,
    mode_of,
    next_piece,
    region_of,
    scalars_of,
)
from workbench.engine.unsafe import calloc, compiled, load, read_clock, store

# Readers that have ended matter only to the log, which keeps the edges of about this many.
_READERS_KEPT = 8192


@compiled
def _new_task(engine: State, request: Request) -> Task:
    task = engine.spare
    if task:
        engine.spare = task.next
    else:
        task = Task(calloc(1, TASK_BYTES))
        task.storage, task.successors = new_vector(), new_vector()
    words = (scalars_of(request) - request.address) // WORD + request.scalars
    reserve(task.storage, words)
    for index in range(words):
        store(task.storage.data, index, load(request.address, index))
    task.request = Request(task.storage.data)
    engine.serial += 1
    task.serial, task.priority = engine.serial, request.priority * engine.by_priority
    task.successors.size = 0
    task.unissued = task.offered = task.started = task.issued = task.watched = task.announced = 0
    task.commutes = task.has_turn = task.failed = task.cause = 0
    task.launched = task.behind = task.patient = 0
    task.settled = request.kind >= JOIN

    page = request.page
    row = task.row = Row(page.rows + page.size * ROW_BYTES)
    row.task, row.serial, row.label, row.worker = task, task.serial, request.label, -1
    row.priority, row.flops = request.priority, request.flops
    row.submitted = read_clock(engine.clock)
    return task


@compiled
def _note(page: Page, value: int, mode: int) -> None:
    note = value << NOTE_VALUE_SHIFT | page.size << NOTE_ROW_SHIFT | mode
    store(page.notes, page.notes_size, note)
    page.notes_size += 1


@compiled
def _depend(task: Task, earlier: Task, serial: int, explicit: int) -> None:
    if serial == 0 or serial == task.serial:
        return
    if earlier and earlier.serial == serial:
        if earlier.newest_successor == task.serial:
            return
        earlier.newest_successor = task.serial
        append(earlier.successors, task.address | explicit)
        task.unfinished += 1
        if explicit or not earlier.issued:
            task.unissued += 1
        if not explicit and may_follow(task, earlier):
            task.behind += 1
    _note(task.request.page, serial, 0)


@compiled
def _forget_ended(readers: Vector) -> None:
    kept = 0
    for at in range(0, readers.size, 2):
        reader, serial = load(readers.data, at), load(readers.data, at + 1)
        if Task(reader).serial == serial or at >= readers.size - 2 * _READERS_KEPT:
            store(readers.data, kept, reader)
            store(readers.data, kept + 1, serial)
            kept += 2
    readers.size = kept
    reserve(readers, kept + kept // 2)


@compiled
def _join_group(task: Task, piece: Piece) -> None:
    if not piece.readers:
        piece.readers = new_vector()
    readers = piece.readers
    if readers.size + 2 > readers.capacity and readers.size > 2 * _READERS_KEPT:
        _forget_ended(readers)
    append(readers, task.address)
    append(readers, task.serial)


@compiled
def _follow_group(task: Task, piece: Piece) -> None:
    readers = piece.readers
    if readers:
        for at in range(0, readers.size, 2):
            _depend(task, Task(load(readers.data, at)), load(readers.data, at + 1), 0)
        readers.size = 0
    piece.writer, piece.writer_serial = task, task.serial
    piece.commuting = piece.any_direct = 0


@compiled
def _use(task: Task, region: Region, mode: int, piece: Piece) -> None:
    request = task.request
    _depend(task, piece.writer, piece.writer_serial, 0)
    if mode & (WRITES | MERGING) == WRITES and request.kind <= HOLD:
        piece.last_change = task.serial
    if request.kind == JOIN:
        if (piece.commuting == 0) == (mode & COMMUTES != 0):
            _follow_group(task, piece)
    elif mode & COMMUTES:
        _join_group(task, piece)
        task.commutes = piece.commuting = 1
        piece.any_direct |= 1 - task.dispatched
        if not stays_in_place(request, region, piece):
            piece.place = AWAY
        piece.shared = 0
    elif mode & WRITES:
        _follow_group(task, piece)
        piece.place, piece.shared = region.copy if request.host_only else AWAY, 0
        if request.kind <= HOLD and not piece.written:
            piece.written = task.serial
    elif piece.writer_serial != task.serial:
        _join_group(task, piece)
        piece.shared |= task.dispatched


@compiled
def admit(engine: State, request: Request) -> int:
    """Add `request` to the graph and return its row on its page, or refuse it whole."""
    if engine.closed:
        return CLOSED
    path = examine(engine, request)
    if path < 0:
        return path
    task, page = _new_task(engine, request), request.page
    task.dispatched, task.unfinished = path, path + (request.kind == GATE)
    for index in range(request.afters):
        row = after_row(request, index)
        _depend(task, row.task, row.serial, 1)
        if row.cause and (not task.cause or row.cause < task.cause):
            task.cause = row.cause
    for access in range(request.accesses):
        region, mode = region_of(request, access), mode_of(request, access)
        if request.kind <= RELEASE:
            _note(page, region.id, mode & ~(MERGING | BUNDLED))
        piece, run = first_piece(region)
        while piece:
            _use(task, region, mode, piece)
            piece, run = next_piece(region, piece, run)
    if request.kind == HOLD:
        task.next_hold, engine.holds = engine.holds, task
    elif request.kind == RELEASE:
        region_of(request, 0).root.given_back = 1
    page.size += 1
    page.unfinished += 1
    engine.pending += 1
    engine.changes += 1
    advance(engine, task)
    end_settled(engine)
    wake_workers(engine)
    return page.size - 1
