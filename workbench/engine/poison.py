"""What a failure spoils, and which tasks that keeps from running. Callers hold the lock.

Commuting tasks have no order, so one that fails spoils the data only for what follows their whole
group. Anything else would make cancellation depend on timing.
"""

from workbench.engine.records import (
    ABANDONED,
    BUNDLED,
    COMMUTES,
    READS,
    WRITES,
    Request,
    State,
    Task,
)
from workbench.engine.requests import bundle_of, first_piece, mode_of, next_piece, region_of
from workbench.engine.unsafe import compiled


@compiled
def is_bundle(task: Task) -> bool:
    return task.request.accesses > 0 and mode_of(task.request, 0) & BUNDLED != 0


@compiled
def calls_run(task: Task) -> int:
    """Return how many calls a task that has run counts as."""
    return bundle_of(task.request).calls if is_bundle(task) else 1


@compiled
def poison_in(request: Request) -> int:
    """Return the failure that has spoiled what `request` reads, or 0."""
    for access in range(request.accesses):
        region, mode = region_of(request, access), mode_of(request, access)
        piece, run = first_piece(region)
        while piece and mode & READS:
            if piece.poison and not (mode & COMMUTES and piece.spoiled_by_peer):
                return piece.poison
            piece, run = next_piece(region, piece, run)
    return 0


@compiled
def is_spoiled(request: Request) -> bool:
    """Say whether there is poison in anything that `request` reads or writes."""
    for access in range(request.accesses):
        region = region_of(request, access)
        piece, run = first_piece(region)
        while piece:
            if piece.poison:
                return True
            piece, run = next_piece(region, piece, run)
    return False


@compiled
def find_cause(engine: State, task: Task) -> int:
    """Return the failure that keeps `task` from running, or 0."""
    if task.cause or not engine.any_poison or is_bundle(task):
        return task.cause
    return poison_in(task.request)


@compiled
def obstacle(engine: State, task: Task) -> int:
    """Return why `task` must not start, or 0."""
    cause = find_cause(engine, task)
    return ABANDONED if engine.abandoning and not cause else cause


@compiled
def set_poison(engine: State, task: Task, cause: int) -> None:
    engine.any_poison |= cause
    if engine.any_poison:
        spoil(task.request, task.serial, cause)


@compiled
def spoil(request: Request, serial: int, cause: int) -> None:
    """Make `cause`, which may be 0, the poison of what the task with this serial number wrote."""
    for access in range(request.accesses):
        region, mode = region_of(request, access), mode_of(request, access)
        piece, run = first_piece(region)
        while piece:
            if not mode & WRITES:  # A reader ends a group, and in a bundle no join has said so.
                piece.spoiled_by_peer = 0
            elif not mode & COMMUTES:
                piece.poison, piece.spoiled_by_peer = cause, 0
            elif cause and (not piece.poison or serial < piece.spoiled_by_peer):
                piece.poison, piece.spoiled_by_peer = cause, serial
            piece, run = next_piece(region, piece, run)


@compiled
def close_groups(join: Task) -> None:
    """Make the poison left by commuting tasks before `join` count for all that follow it."""
    region = region_of(join.request, 0)
    piece, run = first_piece(region)
    while piece:
        if piece.spoiled_by_peer < join.serial:
            piece.spoiled_by_peer = 0
        piece, run = next_piece(region, piece, run)
