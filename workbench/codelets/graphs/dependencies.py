"""Which of a graph's calls must come before which. Commuting calls keep their order here."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.basics.boxes import Box
from workbench.codelets.graphs.calls import Call, Entry, distinct_calls
from workbench.data.handle import Handle
from workbench.data.store import Region
from workbench.engine.records import Piece


class Pieces(dict[Region, dict[Piece, Box]]):
    """Those of each region of some calls."""

    def __init__(self, calls: Sequence[Call]) -> None:
        regions = dict.fromkeys(region for call in calls for region, _ in call.accesses())
        for region in regions:  # One that was made before a join cuts the others' pieces only now.
            region.store.pieces_of(region)
        super().__init__((region, region.store.pieces_of(region)) for region in regions)


class _Uses(NamedTuple):
    only_read: set[Piece]
    written: set[Piece]


def _uses(call: Call, pieces: Pieces) -> _Uses:
    read, written = set[Piece](), set[Piece]()
    for region, mode in call.accesses():
        (written if mode.writes else read).update(pieces[region])
    return _Uses(read - written, written)


def predecessors(entries: Sequence[Entry]) -> list[set[int]]:
    """Return, for each entry, the indices of those that it directly follows."""
    pieces = Pieces(calls := distinct_calls(entries))
    uses: dict[Entry, _Uses] = {call: _uses(call, pieces) for call in calls}
    writers: dict[Piece, int] = {}
    readers: dict[Piece, list[int]] = {}
    found: list[set[int]] = []
    for index, entry in enumerate(entries):
        found.append(before := set())
        only_read, written = uses.get(entry, ((), ()))
        for piece in only_read:
            before.add(writers.get(piece, -1))
            readers.setdefault(piece, []).append(index)
        for piece in written:
            before.add(writers.get(piece, -1))
            before.update(readers.pop(piece, ()))
            writers[piece] = index
        before.discard(-1)
    return found


def width(indices: Sequence[int], before: Sequence[set[int]]) -> int:
    """Return how many of these entries could run at once, if all took the same time."""
    levels: dict[int, int] = {}
    sizes = [0] * len(indices)
    for index in indices:
        level = levels[index] = 1 + max([levels.get(i, -1) for i in before[index]], default=-1)
        sizes[level] += 1
    return max(sizes, default=1)


def first_unwritten(entries: Sequence[Entry]) -> Handle | None:
    """Return a handle that would be read before anything has written it."""
    pieces, written = Pieces(distinct_calls(entries)), set[Piece]()
    for call in distinct_calls(entries):
        accesses = call.accesses()
        for handle, (region, mode) in zip(call.handles, accesses, strict=True):
            needed = pieces[region] if mode.reads and region.store.began_blank else ()
            if not all(piece.written or piece in written for piece in needed):
                return handle
        for region, mode in accesses:
            written.update(pieces[region] if mode.writes and region.store.began_blank else ())
    return None
