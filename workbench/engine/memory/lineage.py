"""The lineage: how each value on a perishable node came to be, so that it can be made again.

A second copy of every result would cost more than most kernels. So the kernels are logged instead,
in the order in which they are planned, with the values that they get from elsewhere. Such a value
is *borrowed* where it lies at home, and is copied only if that is about to be overwritten. A
checkpoint logs a value for all that is on those nodes, after which the earlier entries can go.

An entry has its number of words, an `Origin`, a detail, its number of accesses, and then those:
an array, a mode, a bit for each axis that the kernel sees, the number of axes and a box. A kernel's
detail is its node, and there follow its plan, entry, label, token, `in_python` and scalars.
"""

from __future__ import annotations

from workbench.engine.constants import PACKED, READS, WRITES, Kind, Origin
from workbench.engine.language.primitives import load
from workbench.engine.memory.coherence import unpack
from workbench.engine.memory.holders import is_safe_at_home, is_valid, nearest
from workbench.engine.memory.keeping import (
    add_access,
    add_to_keep,
    begin_entry,
    end_entry,
    keep_home,
    log_value,
    new_keep,
)
from workbench.engine.memory.operations import release
from workbench.engine.records import Copy, Engine, Node, Piece, Region, Root, Task
from workbench.engine.walks import axis_of, mode_of, pieces, region_of, scalars_of


def is_logging(engine: Engine, node: Node) -> bool:
    return node.is_perishable and engine.keeps_lineage


def _keep_one(engine: Engine, piece: Piece, node: Node, origin: Origin) -> None:
    unpack(engine, piece, node, Copy(0))
    it = new_keep(engine, nearest(piece, node).copy, piece.box, origin)
    add_to_keep(it, piece)
    piece.kept_at = it.entry
    release(engine, it)


def log_inputs(engine: Engine, region: Region, node: Node) -> None:
    """Give an entry to each part of what `node` is about to get that has none."""
    root, is_all_at_home = region.root, region.nbytes > 0
    for piece in pieces(region.runs):
        is_all_at_home &= not piece.nbytes or (not piece.is_logged and is_safe_at_home(piece))
    whole = log_value(engine, Origin.AT_HOME, 0, root, region.box) if is_all_at_home else 0
    for piece in pieces(region.runs):
        if piece.nbytes and not piece.is_logged:
            piece.is_logged = True
            if is_safe_at_home(piece):
                piece.borrowed_at = whole or log_value(engine, Origin.AT_HOME, 0, root, piece.box)
            else:
                _keep_one(engine, piece, node, Origin.GIVEN)


def log_kernel(engine: Engine, task: Task) -> None:
    request, launch = task.request, task.launch
    origin = Origin.RAN_ONCE if launch.backs_up else Origin.RAN
    position = begin_entry(engine, origin, launch.node.index, request.accesses)
    for access in range(request.accesses):
        region, mode, axes = region_of(request, access), mode_of(request, access), 0
        for index in range(region.ndim):
            axes |= 1 << axis_of(region, index)
        add_access(engine, region.root, region.box, mode & (READS | WRITES | PACKED), axes)
    plan, in_python = request.plan, int(request.in_python)
    for word in (plan.id, request.entry, request.label, request.token, in_python):
        engine.lineage.append(word)
    for index in range(request.scalars):
        engine.lineage.append(load(scalars_of(request), index))
    end_entry(engine, position)
    launch.entry = task.logged_at = plan.logged_at = position


def spare_home(engine: Engine, task: Task, access: int) -> None:
    """The user's array is sure to get what is written, so its old values go aside meanwhile."""
    region = region_of(task.request, access)
    root = region.root
    is_due = task.uses[access].copy.is_home or (root.is_lent and not root.is_in_file)
    # A sweep changes no value, and for a release Python finds the cheapest way.
    if is_due and task.request.kind not in (Kind.SWEEP, Kind.RELEASE):
        keep_home(engine, root, region.runs, region.box)


def _is_abroad(piece: Piece) -> bool:
    for holder in piece.holders:
        if holder.is_planned and holder.copy.node.is_perishable:
            return not piece.poison
    return False


def is_exposed(piece: Piece) -> bool:
    """Say whether a checkpoint would have to copy it."""
    return not piece.kept_at and _is_abroad(piece) and not is_safe_at_home(piece)


def _keep_all_of(engine: Engine, copy: Copy) -> None:
    """Halos cut a tile into many pieces, which are cheaper to copy together."""
    exposed = 0
    for piece in pieces(copy.region.runs):
        if not is_valid(piece, copy):
            return
        exposed += piece.nbytes * is_exposed(piece)
    if 2 * exposed > copy.region.nbytes:
        it = new_keep(engine, copy, copy.region.box, Origin.KEPT)
        for piece in pieces(copy.region.runs):
            if piece.nbytes:
                add_to_keep(it, piece)
                piece.kept_at = it.entry
        release(engine, it)


def checkpoint(engine: Engine, root: Root, copies: bool) -> None:
    """It is of the plan as a whole, since values of different moments would each need the past."""
    for piece in pieces(root.whole.runs):
        piece.is_logged = _is_abroad(piece)
        if not piece.is_logged:
            piece.kept_at = 0
        elif is_safe_at_home(piece):
            piece.borrowed_at = log_value(engine, Origin.AT_HOME, 0, root, piece.box)
            piece.kept_at = 0
        elif piece.kept_at:
            log_value(engine, Origin.KEPT, piece.kept_at, root, piece.box)
    if copies:
        for copy in root.copies:
            if copy.node.is_perishable and not copy.form:
                _keep_all_of(engine, copy)
        for piece in pieces(root.whole.runs):
            if is_exposed(piece):
                _keep_one(engine, piece, engine.host, Origin.KEPT)
