"""The engine's notes of transfers, allocations and states, and how they become a run's tables.

A task may have several, so Python touches none by itself: they are kept as the words that the
engine wrote, and read in bulk when they are needed.
"""

from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from workbench.basics.boxes import Box
from workbench.engine.binding import native
from workbench.engine.constants import Note
from workbench.engine.mail import tabulate_notes
from workbench.models.descriptions import RegionInfo
from workbench.traces import trace
from workbench.traces.trace import Table, distinct, table_of

Words: TypeAlias = "array[int]"
Notes: TypeAlias = NDArray[np.int64]
"""A row for each note of one kind, with the words that `Note` lists, and then -1."""

# The words before the box.
_FIELDS = {Note.TRANSFER: 6, Note.ALLOCATION: 6, Note.STATE: 5}
_MOST_FIELDS = 6


def no_words() -> Words:
    return array("q")


def as_box(words: Sequence[int]) -> Box:
    ends = iter(words)
    return tuple(zip(ends, ends))  # noqa: B905  A keyword would double the cost.


def with_kinds(words: tuple[int, int], first: Note, last: Note, axes: int = 0) -> Notes:
    """Return the notes of several kinds, each after its kind. `words` are an address and a size."""
    tabulate, width = native(tabulate_notes), 1 + _MOST_FIELDS + 2 * axes
    rows = np.empty((tabulate(*words, first, last, 0, 0), width), np.int64)
    if len(rows):
        tabulate(*words, first, last, rows.ctypes.data, width)
    return rows


def notes_of(words: tuple[int, int], kind: Note, axes: int = 0) -> Notes:
    """No array has more than `axes`."""
    return with_kinds(words, kind, kind, axes)[:, 1:]


def seconds_since(began: int, times: Any) -> Any:
    return np.maximum(times - began, 0) * 1e-9


def transfer_table(notes: Notes, began: int, regions: Any = -1) -> Table:
    times = seconds_since(began, notes[:, 4:6])
    return table_of(trace.TRANSFER, *notes.T[:4], *times.T, regions)


def help_table(notes: Notes, began: int, tasks: Table) -> Table:
    """Return the rows for those of `tasks`."""
    notes = notes[np.isin(notes[:, 0], tasks["id"])] if len(notes) else notes
    return table_of(trace.HELP, *notes.T[:2], *seconds_since(began, notes[:, 2:4]).T)


class NoteTables:
    """Times are counted from `began`. `regions` gains the boxes that only notes name."""

    def __init__(
        self,
        began: int,
        regions: Mapping[int, RegionInfo],
        is_packed: Callable[[int, Box], bool] = lambda array, box: False,
    ) -> None:
        self._began, self.regions, self._is_packed = began, dict(regions), is_packed
        self._ids = {(region.array, region.box): key for key, region in regions.items()}
        self._last_id = max(regions, default=0)

    def region(self, array: int, box: Box) -> int:
        if (array, box) not in self._ids:
            self._ids[array, box] = self._last_id = self._last_id + 1
            self.regions[self._last_id] = RegionInfo(array, box, self._is_packed(array, box))
        return self._ids[array, box]

    def _regions_of(self, notes: Notes, kind: Note) -> NDArray[np.int64]:
        arrays, boxes = notes[:, 0], notes[:, _FIELDS[kind] :]
        which, examples = distinct(arrays, *boxes.T)
        lengths = np.count_nonzero(boxes[examples] >= 0, axis=1).tolist()
        found = zip(arrays[examples].tolist(), boxes[examples].tolist(), lengths, strict=True)
        ids = [self.region(array, as_box(words[:length])) for array, words, length in found]
        return np.array(ids, np.int64)[which]

    def transfers_and_packings(self, notes: Notes) -> tuple[Table, Table]:
        table = transfer_table(notes, self._began, self._regions_of(notes, Note.TRANSFER))
        within = table["source"] == table["target"]
        return table.compress(~within), table.compress(within)

    def allocations(self, notes: Notes, earlier: Table) -> Table:
        """At one instant, the rows that are `earlier` come first."""
        notes = notes[(notes[:, 2] != 0) | (notes[:, 4] != 0)]
        arrays, nodes, changes, times, evicted, is_home = notes.T[:6]
        regions = np.full(len(notes), -1)
        regions[is_home == 0] = self._regions_of(notes[is_home == 0], Note.ALLOCATION)
        times = seconds_since(self._began, times)
        table = table_of(trace.ALLOCATION, times, nodes, arrays, changes, regions, evicted)
        table = np.concatenate([earlier, table])
        return table.take(np.argsort(table["time"], kind="stable"))

    def states(self, notes: Notes, first: int, starts: NDArray[np.float64]) -> Table:
        """A write counts from its task's start. `starts` begin with the serial number `first`."""
        _, nodes, states, times, tasks = notes.T[:5]
        times, known = (
            seconds_since(self._began, times),
            (tasks >= first) & (tasks < first + len(starts)),
        )
        began = starts[tasks[known] - first]
        times[known] = np.where(np.isnan(began), times[known], began)
        return table_of(trace.STATE, times, self._regions_of(notes, Note.STATE), nodes, states)
