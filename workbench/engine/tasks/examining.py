"""Whether a request can be taken as it is. No history is changed here."""

from __future__ import annotations

from workbench.engine.constants import (
    BUNDLED,
    COMMUTES,
    GIVEN_BACK,
    JOIN_COMMUTERS,
    JOIN_READERS,
    MERGING,
    MIXED_MODES,
    NEEDS_DISPERSE,
    NEEDS_GATHER,
    NEEDS_JOB,
    NEEDS_MERGE,
    NEEDS_SINGLE_CALLS,
    OUTDATED,
    OVERLAP,
    PAGE_FULL,
    PAGE_ROWS,
    READS,
    REFUSALS,
    RESTORES,
    UNWRITTEN,
    WRITES,
    Kind,
)
from workbench.engine.records import Engine, Piece, Region, Request
from workbench.engine.tasks.crowds import changes_order, is_gathered, wants_gathering
from workbench.engine.walks import mode_of, pieces, region_of


def _join_needed(mode: int, piece: Piece) -> int:
    if not piece.commuting:
        return JOIN_READERS if mode & COMMUTES and piece.readers.size else 0
    return 0 if mode & WRITES else JOIN_COMMUTERS


def _check(engine: Engine, request: Request, region: Region, mode: int, piece: Piece) -> int:
    """Return why `request` cannot use `piece` now, or 0."""
    if piece.reducing and not mode & MERGING:
        return NEEDS_MERGE
    if mode & READS and not piece.written and request.kind <= Kind.READ:
        return UNWRITTEN
    if piece.visit != engine.visits:
        piece.visit, piece.visit_region, piece.visit_mode = engine.visits, region.base, mode
    elif piece.visit_region != region.base:
        piece.visit_region = Region(0)
    if not piece.visit_region and (piece.visit_mode | mode) & WRITES and not mode & BUNDLED:
        return OVERLAP
    if (piece.visit_mode ^ mode) & COMMUTES:
        return MIXED_MODES
    piece.visit_mode |= mode
    return _join_needed(mode, piece)


def _check_region(request: Request, region: Region, mode: int) -> int:
    if region.root.given_back and not mode & RESTORES:
        return GIVEN_BACK
    if min(region.joins, region.base.joins) < region.root.joins:
        return OUTDATED
    if mode & RESTORES:
        return 0
    if region.root.is_gathered and changes_order(request, mode):
        return NEEDS_DISPERSE
    return NEEDS_GATHER if wants_gathering(request, region, mode) else 0


def examine(engine: Engine, request: Request) -> int:
    """Return why `request` is refused, or 0."""
    is_watched = engine.paused or engine.stepping or engine.dry or engine.asks_python
    if is_watched and request.accesses and mode_of(request, 0) & BUNDLED:
        return NEEDS_SINGLE_CALLS
    engine.visits += 1
    notes = request.accesses + request.afters
    for access in range(request.accesses):
        region, mode = region_of(request, access), mode_of(request, access)
        refusal = _check_region(request, region, mode)
        if refusal:  # The runs of an outdated region lead nowhere.
            return refusal - REFUSALS * access
        if mode & RESTORES:
            continue
        if request.kind in (Kind.GATHER, Kind.DISPERSE) and region.root.crowded:
            region = region.root.crowded
            notes += region.root.stand_in.readers.size + 1
        elif is_gathered(request, region, mode):
            notes += 1
            continue
        for piece in pieces(region.runs):
            if request.kind < Kind.JOIN and not refusal:
                refusal = _check(engine, request, region, mode, piece)
            notes += 1
            if request.kind in (Kind.JOIN, Kind.FUNNEL) or mode & (WRITES | COMMUTES) == WRITES:
                notes += piece.readers.size
        if refusal:
            return refusal - REFUSALS * access
    if engine.asks_python and request.kind == Kind.KERNEL and not request.token:
        return NEEDS_JOB
    page = request.page
    if (
        page != engine.page
        or page.size == PAGE_ROWS
        or page.notes.size + notes > page.notes.capacity
    ):
        engine.notes_needed = notes
        return PAGE_FULL
    return 0
