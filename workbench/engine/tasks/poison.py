"""What a failure spoils, and which tasks that keeps from running.

Commuting tasks have no order, so one that fails spoils the data only for what follows their whole
group. Anything else would make cancellation depend on timing.
"""

from __future__ import annotations

from workbench.engine.constants import ABANDONED, COMMUTES, READS, RESTORES, WRITES, Kind
from workbench.engine.records import Engine, Request, Task
from workbench.engine.walks import is_bundle, mode_of, pieces, region_of


def poison_in(request: Request) -> int:
    """Return the failure that has spoiled what `request` reads, or 0."""
    for access in range(request.accesses):
        region, mode = region_of(request, access), mode_of(request, access)
        if mode & READS and region.root.has_had_poison:
            for piece in pieces(region.runs):
                if piece.poison and not (mode & COMMUTES and piece.spoiled_by_peer):
                    return piece.poison
    return 0


def is_spoiled(request: Request) -> bool:
    """Say whether there is poison in anything that `request` reads or writes."""
    for access in range(request.accesses):
        for piece in pieces(region_of(request, access).runs):
            if piece.poison:
                return True
    return False


def find_cause(engine: Engine, task: Task) -> int:
    """Return the failure that keeps `task` from running, or 0."""
    if task.cause or not engine.any_poison or is_bundle(task):
        return task.cause
    return poison_in(task.request)


def awaits_repair(engine: Engine, task: Task) -> bool:
    """Say whether any of its data is lost, and may yet be made again."""
    request = task.request
    for access in range(request.accesses if engine.repairs and request.kind < Kind.JOIN else 0):
        if not mode_of(request, access) & RESTORES:
            for piece in pieces(region_of(request, access).runs):
                if piece.repair:
                    return True
    return False


def obstacle(engine: Engine, task: Task) -> int:
    """Return why `task` must not start, or 0."""
    cause = find_cause(engine, task)
    return ABANDONED if engine.abandoning and not cause else cause


def spoil(engine: Engine, request: Request, serial: int, cause: int) -> None:
    """Make `cause`, which may be 0, the poison of what the task with this serial number wrote."""
    if cause:
        engine.any_poison = True
    for access in range(request.accesses if engine.any_poison else 0):
        region, mode = region_of(request, access), mode_of(request, access)
        region.root.has_had_poison |= cause != 0 and mode & WRITES != 0
        if not region.root.has_had_poison or mode & RESTORES:
            continue
        for piece in pieces(region.runs):
            if not mode & WRITES:  # A reader ends a group, and in a bundle no join has said so.
                piece.spoiled_by_peer = 0
            elif not mode & COMMUTES:
                piece.poison, piece.spoiled_by_peer = cause, 0
            elif cause and (not piece.poison or serial < piece.spoiled_by_peer):
                piece.poison, piece.spoiled_by_peer = cause, serial


def close_groups(join: Task) -> None:
    """Make the poison left by commuting tasks before `join` count for all that follow it."""
    for piece in pieces(region_of(join.request, 0).runs):
        if piece.spoiled_by_peer < join.serial:
            piece.spoiled_by_peer = 0
