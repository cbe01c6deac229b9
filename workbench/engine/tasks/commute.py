"""Commuting tasks run in any order, but one at a time on each piece.

A task takes all its pieces at once or none, and only when nothing else holds it back, so no two
can wait for each other.
"""

from __future__ import annotations

from workbench.engine.constants import ANY_COPY, COMMUTES
from workbench.engine.heaps import push
from workbench.engine.records import Piece, Region, Task
from workbench.engine.walks import mode_of, pieces, region_of, set_region


def _find(region: Region, is_owned: bool) -> Piece:
    for piece in pieces(region.runs):
        if bool(piece.owner) == is_owned:
            return piece
    return Piece(0)


def _must_wait(task: Task, region: Region, mode: int) -> bool:
    if mode & ANY_COPY:
        if _find(region, False):
            return False
        push(region.root.contenders, task)
        return True
    piece = _find(region, True)
    if piece:
        push(piece.contenders, task)
    return bool(piece)


def set_owner(task: Task, owner: Task) -> None:
    request = task.request
    for access in range(request.accesses):
        if mode_of(request, access) & COMMUTES:
            for piece in pieces(region_of(request, access).runs):
                piece.owner = owner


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
    task.has_turn = True
    return True
