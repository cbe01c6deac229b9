"""The transfers that make a copy valid, and what a write must wait for.

An operation waits for those that were planned before it on the same pieces, which makes the plan
come true. A copy in another form is valid as a whole or not at all.
"""

from __future__ import annotations

from workbench.engine.constants import HOST, Action, Lane
from workbench.engine.language.primitives import load
from workbench.engine.memory.holders import (
    depends_on,
    filler_of,
    find,
    is_valid,
    nearest,
    plan_fill,
    spell_out,
)
from workbench.engine.memory.keeping import overwrite_home
from workbench.engine.memory.operations import (
    add_user,
    new_operation,
    release,
    route,
    route_apart,
    wait_for,
)
from workbench.engine.records import Copy, Engine, Node, Operation, Piece, Region
from workbench.engine.walks import contains, pieces, start, stop


def is_in_pinned_memory(copy: Copy) -> bool:
    return copy.is_home and copy.root.is_pinned


def _new_transfer(engine: Engine, source: Copy, target: Copy, saves: Copy) -> Operation:
    giver, taker = source.node, target.node
    node, lane = giver, Lane.COPIES_OUT
    if giver == taker:
        lane = Lane.KERNELS
    elif giver.index == HOST or (taker.index != HOST and not giver.workers):
        node, lane = taker, Lane.COPIES_IN
    action = Action.TRANSFER if source.form == target.form else Action.CONVERT
    it = new_operation(engine, action, node, lane)
    it.source, it.target, it.saves = source, target, saves
    if saves:
        saves.saving += 1
        saves.root.saving += 1
    return it


def _send(engine: Engine, it: Operation) -> None:
    """Route a transfer whose pieces are all known, and make it wait for their sources."""
    source, target, node = it.source, it.target, it.node
    link, ends = target.node.links[source.node.index], Copy(0)
    route(engine, it, bool(source.form) or bool(target.form))
    if (source.node.index == HOST) != (target.node.index == HOST):
        ends = source if source.node.index == HOST else target
    if link.in_python:
        it.in_python = True
        route_apart(it, engine.for_python)
    elif ends and it.nbytes >= node.staged_from and not is_in_pinned_memory(ends):
        route_apart(it, node.staging)
    elif ends == target:
        # The host's memory may be written only as it lands.
        it.follows, it.leads = not node.is_perishable, False
    if target.is_home and target.root.logged_at:
        overwrite_home(engine, it)
    for piece in pieces(it.runs):
        filler = filler_of(find(piece, source))
        if filler:
            wait_for(it, filler, True)
        plan_fill(piece, target, it)
        if source.node.peer and find(piece, source):
            find(piece, source).turns += source.node != target.node
            find(piece, target).turns = find(piece, source).turns
        add_user(piece, it)
        it.is_first |= not piece.has_moved
        piece.has_moved = True
    it.expected = link.latency + it.nbytes * link.per_byte
    it.expected_end = max(it.expected_end, engine.now) + it.expected
    release(engine, it)


def _set_box(it: Operation, box: int) -> None:
    for index in range(2 * it.source.root.ndim):
        it.box.append(load(box, index))


def _grow(it: Operation, piece: Piece) -> bool:
    """Take in a piece if the box stays a box."""
    box, differing = it.box.data, -1
    for axis in range(it.source.root.ndim):
        if start(box, axis) != start(piece.box, axis) or stop(box, axis) != stop(piece.box, axis):
            if differing >= 0 or stop(box, axis) != start(piece.box, axis):
                return False
            differing = axis
    it.box[2 * differing + 1] = stop(piece.box, differing)
    return True


def _add_piece(it: Operation, piece: Piece) -> None:
    run = it.runs.add()
    run.first, run.stop = piece, piece.next
    it.nbytes += piece.nbytes


def _move_all(engine: Engine, source: Copy, target: Copy, region: Region, saves: Copy) -> None:
    it = _new_transfer(engine, source, target, saves)
    _set_box(it, region.box)
    for piece in pieces(region.runs):
        if piece.nbytes:
            _add_piece(it, piece)
    if target.form:
        it.nbytes = target.nbytes
    _send(engine, it)


def unpack(engine: Engine, piece: Piece, node: Node, saves: Copy) -> None:
    """See that a piece is valid somewhere in the usual layout."""
    source = nearest(piece, node).copy
    if source.form:
        _move_all(engine, source, source.twin, source.region, saves)


def _is_wanted(engine: Engine, piece: Piece, target: Copy, saves: Copy) -> bool:
    return not is_valid(piece, target) and (not saves or depends_on(engine, piece, saves))


def fetch(engine: Engine, region: Region, target: Copy, saves: Copy) -> None:
    """Make `target` valid over `region`, or only where that would be lost with `saves`."""
    node, home = target.node, target.root.home
    source, filler, is_uniform, is_far = Copy(0), Operation(0), True, False
    for piece in pieces(region.runs):
        if _is_wanted(engine, piece, target, saves):
            spell_out(piece, target.root)
            unpack(engine, piece, node, saves)
        if not _is_wanted(engine, piece, target, saves):
            is_uniform &= not piece.nbytes
            continue
        holder = nearest(piece, node)
        is_far |= not node.links[holder.copy.node.index].is_direct
        is_uniform &= not source or (holder.copy == source and filler_of(holder) == filler)
        source, filler = holder.copy, filler_of(holder)
    if not source:
        return
    if is_far and home.node.index == HOST:
        _fetch_in_parts(engine, region, home, saves, target)
    if is_uniform and not (is_far and home.node.index == HOST):
        _move_all(engine, source, target, region, saves)
    else:
        _fetch_in_parts(engine, region, target, saves, target)


def _fetch_in_parts(engine: Engine, region: Region, target: Copy, saves: Copy, goal: Copy) -> None:
    """If `goal` is not the target, bring only what cannot go there directly."""
    it, filler = Operation(0), Operation(0)
    for piece in pieces(region.runs):
        if not _is_wanted(engine, piece, goal, saves):
            continue
        if goal != target and goal.node.links[nearest(piece, goal.node).copy.node.index].is_direct:
            continue
        holder = nearest(piece, target.node)
        source, pending = holder.copy, filler_of(holder)
        if not (it and it.source == source and pending == filler and _grow(it, piece)):
            if it:
                _send(engine, it)
            it, filler = _new_transfer(engine, source, target, saves), pending
            _set_box(it, piece.box)
        _add_piece(it, piece)
    if it:
        _send(engine, it)


def make_valid(engine: Engine, region: Region, copy: Copy) -> None:
    if not copy.form:
        fetch(engine, region, copy, Copy(0))
        return
    first = region.runs[0].first
    if is_valid(first, copy):
        return
    source = Copy(0)
    for holder in first.holders:
        is_alike = holder.copy.form == copy.form and holder.copy.region == copy.region
        if is_alike and holder.is_planned:
            source = holder.copy
    if not source:
        source = copy.twin
        fetch(engine, region, source, Copy(0))
    _move_all(engine, source, copy, region, Copy(0))


def give_up_forms(engine: Engine, region: Region, written: Piece) -> None:
    """Withdraw each copy in another form of which only a part is to be written."""
    index = 0
    while index < written.holders.size:
        holder, index = written.holders[index], index + 1
        other = holder.copy
        if (
            holder.is_planned
            and other.form
            and not contains(region.box, other.box, other.root.ndim)
        ):
            for piece in pieces(other.region.runs):
                if piece.nbytes:
                    unpack(engine, piece, other.node, Copy(0))
            for piece in pieces(other.region.runs):
                if piece.nbytes:
                    find(piece, other).is_planned = False
