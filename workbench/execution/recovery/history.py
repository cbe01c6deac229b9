"""Reading the lineage, and finding the steps in it that lead to some lost values."""

import functools
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from workbench.basics.boxes import Box, Partition, Piece, alike, coalesce
from workbench.engine.constants import READS, WRITES, Origin
from workbench.execution.log.notes import as_box

_HEADER = _ACCESS_HEADER = 4
_SILENT = (Origin.VOID, Origin.REPLACED)
_NO_VALUES = (Origin.RAN, Origin.SPOILED)

_Cells: TypeAlias = frozenset[Piece[int]]
"""Parts of arrays, each of which has its array as its state."""


class Access(NamedTuple):
    array: int
    mode: int
    axes: tuple[int, ...]
    box: Box


class Entry(NamedTuple):
    position: int
    origin: int
    detail: int
    accesses: tuple[Access, ...]
    rest: "array[int]"


class Load(NamedTuple):
    """Values that an entry has put aside, or found at home."""

    entry: Entry
    array: int
    box: Box


class _Link(NamedTuple):
    """With no steps, what it writes is beyond repair."""

    steps: Sequence[Entry | Load]
    reads: Sequence[_Cells]
    writes: Sequence[_Cells]


def entries(words: "array[int]", first: int) -> Iterator[Entry]:
    @functools.cache
    def access(array_id: int, mode: int, bits: int, ndim: int, *box: int) -> Access:
        return Access(array_id, mode, tuple(a for a in range(ndim) if bits >> a & 1), as_box(box))

    start = 0
    while start < len(words):
        size, origin, detail, count = words[start : (at := start + _HEADER)]
        accesses = []
        for _ in range(count):
            stop = at + _ACCESS_HEADER + 2 * words[at + _ACCESS_HEADER - 1]
            accesses.append(access(*words[at:stop]))
            at = stop
        if origin not in _SILENT:
            yield Entry(first + start, origin, detail, tuple(accesses), words[at : start + size])
        start += size


class History:
    def __init__(
        self,
        logged: Sequence[Entry],
        missing: Sequence[tuple[int, Box]],
        shape_of: Callable[[int], tuple[int, ...]],
    ) -> None:
        self._logged = logged
        used = {each for entry in logged for each in entry.accesses}
        places = {*missing, *((each.array, each.box) for each in used)}
        partitions = {key: Partition(shape_of(key), key, alike) for key in dict(places)}
        for key, box in places:
            partitions[key].cover(box)
        cells = {(key, box): frozenset(partitions[key].cover(box)) for key, box in places}
        self._cells: Mapping[tuple[int, Box], _Cells] = cells
        self._missing = {cell for place in missing for cell in cells[place]}

    def _of(self, entry: Entry, mode: int) -> list[_Cells]:
        return [self._cells[each.array, each.box] for each in entry.accesses if each.mode & mode]

    def way_back(
        self, can_run: Callable[[Entry], bool], can_load: Callable[[Load], bool]
    ) -> tuple[list[Entry | Load], list[tuple[int, Box]]]:
        """Return the steps in their order, and the missing boxes that they end with."""
        needed, unseen = set(self._missing), set(self._missing)
        found: list[_Link] = []
        # What one entry has written is put back together, since it is likely to be used so.
        groups: list[set[Piece[int]]] = []
        for entry in reversed(self._logged):
            if not needed:
                break
            if all(map(needed.isdisjoint, written := self._of(entry, WRITES))):
                continue
            if entry.origin == Origin.RAN and can_run(entry):
                found.append(link := _Link([entry], self._of(entry, READS), written))
            else:
                wanted = [cells & needed for cells in written]
                loads = [Load(entry, *place) for cells in wanted for place in _boxes(cells)]
                is_there = entry.origin not in _NO_VALUES and all(map(can_load, loads))
                if entry.origin == Origin.KEPT and not is_there:
                    continue
                found.append(link := _Link(loads if is_there else [], [], wanted))
            for cells in written:
                groups += filter(None, [unseen & cells])
                unseen -= cells
                needed -= cells
            needed.update(*link.reads)
        steps, sound = list[Entry | Load](), set[Piece[int]]()
        for link in reversed(found):
            if link.steps and all(map(sound.issuperset, link.reads)):
                steps += link.steps
                sound.update(*link.writes)
            else:
                sound.difference_update(*link.writes)
        return steps, [place for group in groups for place in _boxes(group & sound)]


def _boxes(cells: Collection[Piece[int]]) -> list[tuple[int, Box]]:
    """They are of one array."""
    key = next((cell.state for cell in cells), 0)
    return [(key, box) for box in coalesce(cell.box for cell in cells)]
