"""Commuting tasks run in any order, but one at a time on each piece. Callers hold the lock.

A task takes all its pieces at once or none, and only when nothing else holds it back, so no two
can wait for each other.
"""

from workbench.engine.containers import new_vector, push_ready
from workbench.engine.records import ANY_COPY, COMMUTES, Piece, Region, Task
from workbench.engine.requests import first_piece, mode_of, next_piece, region_of, set_region
from workbench.engine.unsafe import compiled


@compiled
def _find(region: Region, owned: bool) -> Piece:
    piece, run = first_piece(region)
    while piece and (piece.owner.address != 0) != owned:
        piece, run = next_piece(region, piece, run)
    return piece


@compiled
def _must_wait(task: Task, region: Region, mode: int) -> bool:
    if mode & ANY_COPY:
        if _find(region, False):
            return False
        if not region.root.contenders:
            region.root.contenders = new_vector()
        push_ready(region.root.contenders, task)
        return True
    piece = _find(region, True)
    if not piece:
        return False
    if not piece.contenders:
        piece.contenders = new_vector()
    push_ready(piece.contenders, task)
    return True


@compiled
def set_owner(task: Task, owner: Task) -> None:
    request = task.request
    for access in range(request.accesses):
        if mode_of(request, access) & COMMUTES:
            region = region_of(request, access)
            piece, run = first_piece(region)
            while piece:
                piece.owner = owner
                piece, run = next_piece(region, piece, run)


@compiled
def take_turn(task: Task) -> bool:
    """Say whether `task` may go on. If not, it is queued for a piece that another task has."""
    if not task.commutes or task.has_turn:
        return True
    request = task.request
    for access in range(request.accesses):
        mode = mode_of(request, access)
        if mode & COMMUTES and _must_wait(task, region_of(request, access), mode):
            return False
    for access in range(request.accesses):
        if mode_of(request, access) & ANY_COPY:
            set_region(request, access, _find(region_of(request, access), False).private_copy)
    set_owner(task, task)
    task.has_turn = 1
    return True
