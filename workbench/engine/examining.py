"""Whether a request can be taken, and whether it may go directly to a CPU worker."""

from workbench.engine.records import (
    BUNDLED,
    COMMUTES,
    GIVEN_BACK,
    HOLD,
    JOIN,
    JOIN_COMMUTERS,
    JOIN_READERS,
    MERGING,
    MIXED_MODES,
    NEEDS_DISPATCHER,
    NEEDS_MERGE,
    OVERLAP,
    PAGE_FULL,
    PAGE_ROWS,
    READS,
    REFUSALS,
    UNWRITTEN,
    WRITES,
    Piece,
    Region,
    Request,
    State,
)
from workbench.engine.requests import (
    first_piece,
    mode_of,
    next_piece,
    region_of,
)
from workbench.engine.unsafe import compiled

_DIRECT, _DISPATCHED = 0, 1


@compiled
def stays_in_place(request: Request, region: Region, piece: Piece) -> bool:
    return request.host_only != 0 and piece.place == region.copy


@compiled
def _join_needed(request: Request, region: Region, mode: int, piece: Piece) -> int:
    if not piece.commuting:
        return JOIN_READERS if mode & COMMUTES and piece.readers and piece.readers.size else 0
    if mode & COMMUTES:
        # A task that moves the data must not overtake one that expects it where it is.
        moves = not stays_in_place(request, region, piece)
        return JOIN_COMMUTERS if piece.any_direct and moves else 0
    return 0 if mode & WRITES else JOIN_COMMUTERS


@compiled
def _check(engine: State, request: Request, region: Region, mode: int, piece: Piece) -> int:
    """Return why `request` cannot use `piece` now, or 0."""
    if piece.reducing and not mode & MERGING:
        return NEEDS_MERGE
    if mode & READS and not piece.written and request.kind <= HOLD:
        return UNWRITTEN
    if piece.visit != engine.visits:
        piece.visit, piece.visit_box, piece.visit_mode = engine.visits, region.box, mode
    elif piece.visit_box != region.box:
        piece.visit_box = -1
    if piece.visit_box < 0 and (piece.visit_mode | mode) & WRITES and not mode & BUNDLED:
        return OVERLAP
    if (piece.visit_mode ^ mode) & COMMUTES:
        return MIXED_MODES
    piece.visit_mode |= mode
    return _join_needed(request, region, mode, piece)


@compiled
def examine(engine: State, request: Request) -> int:
    """Return the path that `request` takes, or why it is refused. No history is changed."""
    engine.visits += 1
    may_go_directly = engine.direct and request.host_only and request.kind <= HOLD
    path = _DIRECT if may_go_directly or request.kind >= JOIN else _DISPATCHED
    notes = request.accesses + request.afters
    for access in range(request.accesses):
        region, mode = region_of(request, access), mode_of(request, access)
        if region.root.given_back:
            return GIVEN_BACK - REFUSALS * access
        piece, run = first_piece(region)
        while piece:
            if request.kind != JOIN:
                refusal = _check(engine, request, region, mode, piece)
                if refusal:
                    return refusal - REFUSALS * access
                if piece.place != region.copy or (mode & WRITES and piece.shared):
                    path = _DISPATCHED
            notes += 1
            if piece.readers and (request.kind == JOIN or mode & (WRITES | COMMUTES) == WRITES):
                notes += piece.readers.size >> 1
            piece, run = next_piece(region, piece, run)
    if path == _DISPATCHED and not request.token:
        return NEEDS_DISPATCHER
    page = request.page
    if (
        page.address != engine.page.address
        or page.size == PAGE_ROWS
        or page.notes_size + notes > page.notes_capacity
    ):
        engine.notes_needed = notes
        return PAGE_FULL
    return path
