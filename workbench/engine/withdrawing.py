"""The entry points with which the dispatcher takes tasks back from a node that is lost."""

from workbench.engine.poison import find_cause, obstacle
from workbench.engine.records import NOT_YET, PENDING, Piece, State, Task
from workbench.engine.sync import lock, unlock
from workbench.engine.unsafe import load


def unissue(engine_at: int, task_at: int) -> int:
    """Undo `issue` and `mark_running`. Successors that were offered must be `reconsider`ed."""
    engine, task = State(engine_at), Task(task_at)
    lock(engine)
    for index in range(task.successors.size if task.issued else 0):
        edge = load(task.successors.data, index)
        if not edge & 1:
            Task(edge).unissued += 1
    task.issued = task.started = 0
    task.row.status, task.row.start, task.row.worker = PENDING, 0, -1
    engine.changes += 1
    unlock(engine)
    return 0


def reconsider(engine_at: int, task_at: int) -> int:
    """Return why an offered task is cancelled, or 0, or NOT_YET if it will be offered again."""
    engine, task = State(engine_at), Task(task_at)
    lock(engine)
    cause = obstacle(engine, task)
    if task.unissued or (task.unfinished > 1 and find_cause(engine, task)):
        task.offered, cause = 0, NOT_YET
        engine.active -= 1
    unlock(engine)
    return cause


def lose_piece(engine_at: int, piece_at: int, cause: int) -> int:
    """Poison a piece that no task is using. Say whether it had values until now."""
    engine, piece = State(engine_at), Piece(piece_at)
    lock(engine)
    was_sound = not piece.poison
    if was_sound:
        piece.poison = cause
    piece.spoiled_by_peer = 0
    engine.any_poison |= cause
    engine.changes += 1
    unlock(engine)
    return was_sound
