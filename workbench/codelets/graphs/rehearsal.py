"""Asking the engine what it would do with some calls: their order, and the copies between them.

Each question goes to an engine of its own, with stand-ins for the arrays, so it leaves no trace.
"""

import ctypes
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np

from workbench.basics.boxes import Box, Partition, coalesce, volume, whole
from workbench.codelets.graphs.calls import Call, Entry, distinct_calls
from workbench.data.records import Records, new_region, runs_of
from workbench.data.store import Area, Region, Store
from workbench.engine import records, rehearsal
from workbench.execution.engines import Engine
from workbench.models.nodes import Node
from workbench.modes import Mode

_Accesses: TypeAlias = Sequence[tuple[Region, Mode]]


class Halo(NamedTuple):
    """A copy of `box`, from the buffer of one region to that of another."""

    source: Region
    target: Region
    box: Box


class _Rehearsal:
    def __init__(self, accesses: Mapping[Hashable, _Accesses]) -> None:
        self.engine = engine = Engine(clock=0)
        engine.add_node(engine.prepare_node([Node("host", 1, None, "")], []))
        self._arrays: dict[Store, tuple[Records, Partition[records.Piece]]] = {}
        self.stand_ins: dict[Area, records.Region] = {}
        self._requests = {step: self._request(each) for step, each in accesses.items()}

    def _request(self, accesses: _Accesses) -> records.Request:
        # Commuting calls keep their order here.
        uses = [(self._stand_in(r), mode & Mode.RW) for r, mode in accesses if volume(r.area.box)]
        return records.Request.new(*(word for use in uses for word in use), accesses=len(uses))

    def _stand_in(self, region: Region) -> records.Region:
        store, area = region.store, region.area
        if store not in self._arrays:
            made = Records(self.engine, store.id, whole(store.shape), 1, (0, 0, ()), written=True)
            self._arrays[store] = made, Partition(store.shape, made.first, made.cut)
        if area not in self.stand_ins:
            made, partition = self._arrays[store]
            runs = runs_of(piece.state for piece in partition.cover(area.box))
            self.stand_ins[area] = new_region(made.root, area.box, runs)
        return self.stand_ins[area]

    def ask(self, question: Callable[..., None], steps: Sequence[Hashable]) -> list[int]:
        """Return the words of the answer. Only one question can be asked."""
        addresses = np.array([self._requests[step].address for step in steps], np.int64)
        batch = records.Batch.new(requests=addresses.ctypes.data, count=len(steps))
        try:
            self.engine.bind(question)(batch)
            journal = self.engine.state.journal
            return (ctypes.c_int64 * journal.size).from_address(journal.data)[:]
        finally:
            self.engine.free_memory()


def predecessors(entries: Sequence[Entry]) -> list[list[int]]:
    """Return, for each entry, the indices of those that it directly follows."""
    accesses: dict[Hashable, _Accesses] = {e: e.accesses() for e in dict.fromkeys(entries)}
    words = _Rehearsal(accesses).ask(rehearsal.find_edges, entries)
    found: list[list[int]] = [[] for _ in entries]
    for earlier, later in zip(words[::2], words[1::2], strict=True):
        found[later].append(earlier)
    return found


def width(indices: Sequence[int], before: Sequence[Sequence[int]]) -> int:
    """Return how many of these entries could run at once, if all took the same time."""
    levels: dict[int, int] = {}
    sizes = [0] * len(indices)
    for index in indices:
        level = levels[index] = 1 + max([levels.get(i, -1) for i in before[index]], default=-1)
        sizes[level] += 1
    return max(sizes, default=1)


def with_halos(calls: Sequence[Call], united: _Accesses) -> list[Call | Halo]:
    """Return the calls, each after the copies that it needs if every area has its own buffer.

    `united` has each area once, with all that the calls do to it. The runtime may take any written
    one for valid, so all those are made so at the end.
    """
    accesses: dict[Hashable, _Accesses] = {call: call.accesses() for call in distinct_calls(calls)}
    accesses["end"] = [(region, Mode.R) for region, mode in united if mode.writes]
    trial, regions = _Rehearsal(accesses), dict[int, Region]()
    for region, _ in united:
        if stand_in := trial.stand_ins.get(region.area):
            regions[stand_in.id] = region
            trial.engine.bind(rehearsal.add_valid_copy)(stand_in)
    words, at = trial.ask(rehearsal.find_transfers, [*calls, "end"]), 0
    # Most steps of an iteration need the same copies as an earlier one.
    halos = functools.cache(lambda *answer: _halos(iter(answer), regions))
    steps: list[Call | Halo] = []
    for index in range(len(calls) + 1):
        start, at = at + 1, at + 1 + words[at]
        steps += [*halos(*words[start:at]), *calls[index : index + 1]]
    return steps


def _halos(words: Iterator[int], regions: Mapping[int, Region]) -> list[Halo]:
    boxes: dict[tuple[Region, Region], list[Box]] = {}
    pairs = zip(words, words, strict=True)
    for source, target in pairs:
        box = tuple(islice(pairs, len(regions[target].area.box)))
        boxes.setdefault((regions[source], regions[target]), []).append(box)
    return [Halo(*ends, box) for ends, each in boxes.items() for box in coalesce(each)]
