"""Reading the words that follow a request and a region."""

from workbench.engine.records import (
    REGION_BYTES,
    REQUEST_BYTES,
    WORD,
    Bundle,
    Piece,
    Region,
    Request,
    Row,
)
from workbench.engine.unsafe import compiled, load, store


@compiled
def region_of(request: Request, access: int) -> Region:
    return Region(load(request.address + REQUEST_BYTES, 2 * access))


@compiled
def set_region(request: Request, access: int, region: Region) -> None:
    store(request.address + REQUEST_BYTES, 2 * access, region.address)


@compiled
def mode_of(request: Request, access: int) -> int:
    return load(request.address + REQUEST_BYTES, 2 * access + 1)


@compiled
def scalars_of(request: Request) -> int:
    return request.address + REQUEST_BYTES + 2 * request.accesses * WORD


@compiled
def bundle_of(request: Request) -> Bundle:
    return Bundle(scalars_of(request))


@compiled
def after_row(request: Request, index: int) -> Row:
    return Row(load(scalars_of(request), request.scalars + index))


@compiled
def first_piece(region: Region) -> tuple[Piece, int]:
    """Start a walk over a region's pieces. The second value is the walk's position."""
    if region.runs == 0:
        return Piece(0), region.runs
    return Piece(load(region.address + REGION_BYTES, region.ndim)), 0


@compiled
def next_piece(region: Region, piece: Piece, run: int) -> tuple[Piece, int]:
    # A run reaches from a piece to the one that followed it when the region was made, so it takes
    # in all fragments cut from it since, and a region never needs updating.
    runs = region.address + REGION_BYTES + region.ndim * WORD
    if piece.next.address != load(runs, 2 * run + 1):
        return piece.next, run
    if run + 1 == region.runs:
        return Piece(0), run
    return Piece(load(runs, 2 * run + 2)), run + 1
