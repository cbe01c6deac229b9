"""Which copies of a piece are valid: by now, and once all that is planned has happened."""

from __future__ import annotations

from workbench.engine.constants import HOST, Validity
from workbench.engine.mail import note_state
from workbench.engine.memory.operations import is_pending, mention
from workbench.engine.records import Copy, Engine, Holder, Node, Operation, Piece, Region, Root
from workbench.engine.walks import pieces

# What a copy is worth to its array.
INVALID, SHARED, MODIFIED, STILL_NEEDED = range(4)
# More than any distance between two nodes.
_FARTHEST = 10


def spell_out(piece: Piece, root: Root) -> None:
    if not piece.holders.size:
        holder = piece.holders.add()
        holder.copy, holder.is_actual, holder.is_planned = root.home, True, True


def find(piece: Piece, copy: Copy) -> Holder:
    for holder in piece.holders:
        if holder.copy == copy:
            return holder
    return Holder(0)


def enter(piece: Piece, copy: Copy) -> Holder:
    spell_out(piece, copy.root)
    holder = find(piece, copy)
    if not holder:
        holder = piece.holders.add()
        holder.copy = copy
    return holder


def tidy(piece: Piece) -> None:
    holders, kept = piece.holders, 0
    for index in range(holders.size):
        if holders[index].is_actual or holders[index].is_planned:
            holders.move(kept, index)
            kept += 1
    holders.size = kept
    if kept == 1 and holders[0].copy.is_home and _is_settled(holders[0]):
        holders.size = 0


def is_valid(piece: Piece, copy: Copy) -> bool:
    if not piece.holders.size:
        return copy.is_home or not piece.nbytes
    holder = find(piece, copy)
    return bool(holder) and holder.is_planned


def known_copy(region: Region) -> Copy:
    """Return a copy that is valid all over a gathered region, if one is known with no search."""
    return region.valid_in if region.valid_at == region.root.changes else Copy(0)


def _is_settled(holder: Holder) -> bool:
    return holder.is_planned and holder.is_actual and not is_pending(holder.filler)


def is_safe_at_home(piece: Piece) -> bool:
    for holder in piece.holders:
        if holder.copy.is_home:
            return _is_settled(holder)
    return not piece.holders.size


def filler_of(holder: Holder) -> Operation:
    return holder.filler.operation if holder and is_pending(holder.filler) else Operation(0)


def plan_fill(piece: Piece, copy: Copy, filler: Operation) -> None:
    holder = enter(piece, copy)
    holder.is_planned, holder.turns = True, 0
    mention(holder.filler, filler)


def plan_write(piece: Piece, copy: Copy, writer: Operation) -> None:
    spell_out(piece, copy.root)
    piece.written_on = copy.node.index
    piece.is_logged, piece.kept_at = False, 0
    for holder in piece.holders:
        holder.is_planned = False
    plan_fill(piece, copy, writer)
    tidy(piece)


def _is_on(piece: Piece, node: Node) -> bool:
    for holder in piece.holders:  # noqa: SIM110
        if holder.is_actual and holder.copy.node == node:
            return True
    return False


def note_fill(piece: Piece, copy: Copy, start: int, end: int) -> None:
    holder = enter(piece, copy)
    if copy.root.recorder and not _is_on(piece, copy.node):
        note_state(copy.root, piece, copy.node, Validity.ARRIVING, start, 0)
        note_state(copy.root, piece, copy.node, Validity.VALID, end, 0)
    holder.is_actual = True


def note_write(piece: Piece, copy: Copy, task: int) -> None:
    enter(piece, copy)
    root, was_elsewhere = copy.root, False
    for holder in piece.holders:
        was_elsewhere |= holder.is_actual and holder.copy.node != copy.node
    if root.recorder and (was_elsewhere or not _is_on(piece, copy.node)):
        note_state(root, piece, copy.node, Validity.ALONE, root.recorder.now, task)
    for holder in piece.holders:
        holder.is_actual = holder.copy == copy
    tidy(piece)


def drop_contents(piece: Piece, root: Root) -> None:
    """Let its home count as valid, whatever that holds. Nothing may be under way for it."""
    plan_write(piece, root.home, Operation(0))
    note_write(piece, root.home, 0)


def forget(copy: Copy) -> None:
    root = copy.root
    for piece in pieces(copy.region.runs):
        # Recovery has struck out a lost node's copies already.
        holder, was_valid = find(piece, copy), copy.node.is_lost and piece.nbytes > 0
        if holder:
            was_valid |= holder.is_actual
            holder.is_actual = holder.is_planned = False
            tidy(piece)
        if root.recorder and was_valid and not piece.holders.size:
            note_state(root, piece, root.home.node, Validity.ALONE, root.recorder.now, 0)
        elif root.recorder and was_valid and not _is_on(piece, copy.node):
            note_state(root, piece, copy.node, Validity.ABSENT, root.recorder.now, 0)


def _distance(source: Node, target: Node) -> int:
    if source == target:
        return 0
    if source.is_retiring:  # So its copies come to rest.
        return 4
    if not source.workers:  # A write-back to the disk or a file may yet fail.
        return 5
    return 2 if source.index == HOST else 1 if target.links[source.index].is_direct else 3


def nearest(piece: Piece, node: Node) -> Holder:
    """Return the best source for `node`, in the usual layout if there is one.

    Of equals the newest is preferred, since it tends to hold the neighbouring pieces too. Of other
    remote nodes it is the first to be free, so that a piece which many need spreads as a tree.
    """
    best, least = Holder(0), 2 * _FARTHEST
    for holder in piece.holders:
        distance = _distance(holder.copy.node, node) + _FARTHEST * bool(holder.copy.form)
        is_later = distance == least == 1 and node.peer != 0 and holder.turns >= best.turns
        if holder.is_planned and distance <= least and not is_later:
            best, least = holder, distance
    return best


def depends_on(engine: Engine, piece: Piece, copy: Copy) -> bool:
    """Say whether `piece` would be lost with `copy`."""
    if not piece.holders.size or not is_valid(piece, copy):
        return False
    for other in piece.holders:
        # Another form may be less exact than what it was converted from.
        is_as_good = other.copy != copy and (bool(copy.form) or not other.copy.form)
        if is_as_good and _is_settled(other):
            return False
    return True


def worth(engine: Engine, copy: Copy) -> int:
    most = INVALID
    for piece in pieces(copy.region.runs):
        holder = find(piece, copy)
        if not holder:
            continue
        if holder.is_planned:
            most = max(most, MODIFIED if depends_on(engine, piece, copy) else SHARED)
        elif not copy.form:  # If the write that replaces it is lost, it serves again.
            return STILL_NEEDED
    return most
