"""The entries of the lineage, and the operations that put values aside for it. See `lineage`."""

from __future__ import annotations

from workbench.engine.constants import WRITES, Action, Lane, Origin
from workbench.engine.language.containers import Vector
from workbench.engine.language.primitives import load
from workbench.engine.memory.copies import bare_copy
from workbench.engine.memory.holders import filler_of, find
from workbench.engine.memory.operations import (
    add_user,
    is_pending,
    mention,
    new_operation,
    release,
    route_apart,
    wait_for,
)
from workbench.engine.records import Copy, Engine, Operation, Piece, Root, Run
from workbench.engine.walks import pieces


def end_of_lineage(engine: Engine) -> int:
    return engine.lineage_start + engine.lineage.size


def begin_entry(engine: Engine, origin: Origin, detail: int, accesses: int) -> int:
    """Return its position. The caller adds the accesses, and then any words that follow them."""
    position = end_of_lineage(engine)
    for word in (0, int(origin), detail, accesses):
        engine.lineage.append(word)
    return position


def add_access(engine: Engine, root: Root, box: int, mode: int, axes: int) -> None:
    root.logged_at = end_of_lineage(engine)
    for word in (root.id, mode, axes, root.ndim):
        engine.lineage.append(word)
    for index in range(2 * root.ndim):
        engine.lineage.append(load(box, index))


def end_entry(engine: Engine, position: int) -> None:
    engine.lineage[position - engine.lineage_start] = end_of_lineage(engine) - position


def log_value(engine: Engine, origin: Origin, detail: int, root: Root, box: int) -> int:
    position = begin_entry(engine, origin, detail, 1)
    add_access(engine, root, box, WRITES, 0)
    end_entry(engine, position)
    return position


def amend(engine: Engine, it: Operation, origin: Origin) -> None:
    """Say that an operation did not do what its entry says."""
    if it.entry and it.entry >= engine.lineage_start:
        engine.lineage[it.entry - engine.lineage_start + 1] = origin


def new_keep(engine: Engine, source: Copy, box: int, origin: Origin) -> Operation:
    """Python reads the box of `source`, and keeps it under the position of the new entry."""
    root = source.root
    it = new_operation(engine, Action.KEEP, source.node, Lane.COPIES_OUT)
    it.source, it.target = source, bare_copy(root.whole, engine.host)
    it.target.is_stray = it.in_python = True
    it.entry = log_value(engine, origin, end_of_lineage(engine), root, box)
    it.origin = origin
    for index in range(2 * root.ndim):
        it.box.append(load(box, index))
    route_apart(it, engine.for_python)
    return it


def add_to_keep(it: Operation, piece: Piece) -> None:
    run = it.runs.add()
    run.first, run.stop = piece, piece.next
    it.nbytes += piece.nbytes
    add_user(piece, it)
    filler = filler_of(find(piece, it.source))
    if filler:
        wait_for(it, filler, True)


def is_borrowed(engine: Engine, piece: Piece) -> bool:
    return piece.borrowed_at != 0 and piece.borrowed_at >= engine.lineage_start


def _keep_piece(it: Operation, piece: Piece) -> None:
    add_to_keep(it, piece)
    piece.borrowed_at = 0
    mention(piece.keeper, it)


def keep_home(engine: Engine, root: Root, runs: Vector[Run], box: int) -> None:
    """Put aside what the lineage needs of a part of the home, which is going to be overwritten."""
    is_any, is_all = False, True
    for piece in pieces(runs):
        piece.borrowed_at *= is_borrowed(engine, piece)
        is_any |= is_borrowed(engine, piece)
        is_all &= is_borrowed(engine, piece) or not piece.nbytes
    if is_any and is_all:
        it = new_keep(engine, root.home, box, Origin.REPLACED)
        for piece in pieces(runs):
            if piece.nbytes:
                _keep_piece(it, piece)
        release(engine, it)
    elif is_any:
        for piece in pieces(runs):
            if is_borrowed(engine, piece):
                it = new_keep(engine, root.home, piece.box, Origin.REPLACED)
                _keep_piece(it, piece)
                release(engine, it)


def overwrite_home(engine: Engine, transfer: Operation) -> None:
    keep_home(engine, transfer.target.root, transfer.runs, transfer.box.data)
    for piece in pieces(transfer.runs):
        if is_pending(piece.keeper):
            wait_for(transfer, piece.keeper.operation, False)
