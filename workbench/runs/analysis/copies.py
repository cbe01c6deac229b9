"""The state of every copy at every instant, worked out from what a run did."""

import math
import numbers
from array import array
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.basics.boxes import Box, Partition, alike, volume
from workbench.basics.units import format_bytes, plural
from workbench.runs.analysis.copy_events import copy_events
from workbench.runs.analysis.holders import Holders
from workbench.runs.analysis.parts import Parts
from workbench.runs.analysis.rows import Rows, make_rows
from workbench.runs.analysis.tables import format_box, pick
from workbench.traces.trace import ABSENT, STATES, Table, Trace, table_of

_CHANGE = np.dtype([("time", "f8"), ("piece", "i8"), ("node", "i2"), ("state", "i1")])


class Copy(NamedTuple):
    """A piece of an array on a node: "modified" (valid only there), "shared" or "arriving"."""

    data: str
    box: Box
    state: str


@dataclass(frozen=True, repr=False)
class Memory:
    """What a node held at an instant. `bytes_used` includes buffers whose contents are stale."""

    bytes_used: int
    limit: int | None
    copies: tuple[Copy, ...]

    def __repr__(self) -> str:
        limit = "" if self.limit is None else f" (limit {format_bytes(self.limit)})"
        return (
            f"<Memory: {format_bytes(self.bytes_used)}{limit}, {plural(len(self.copies), 'piece')}>"
        )


class CopyHistory:
    """`pieces` has the array's id and the box of each piece. No region in the run divides one."""

    def __init__(self, trace: Trace) -> None:
        self._trace, parts = trace, Parts(trace)
        events = copy_events(trace, parts)
        self.pieces, covers = _cut(trace, parts, np.unique(events["part"]).tolist())
        self._names = [trace.arrays[key].name for key, _ in self.pieces]
        wholes = {key: part for part, key in enumerate(trace.arrays)}
        holders = [Holders(trace.arrays[key].home, wholes[key]) for key, _ in self.pieces]
        self._changes = changes = _replay(events, covers, holders)
        self._times = np.ascontiguousarray(changes["time"])
        # A track is the changes of one piece on one node. A key is a track and a place in time.
        tracks = changes["node"].astype(np.int64) * len(self.pieces) + changes["piece"]
        self._tracks = np.unique(tracks)
        self._keys = np.append(-1, np.sort(tracks * len(changes) + np.arange(len(changes))))
        allocations = trace.allocations
        self._usage = [
            (np.ascontiguousarray(own["time"]), np.append(0, own["bytes"].cumsum()))
            for own in (allocations[allocations["node"] == n] for n in range(len(trace.nodes)))
        ]
        sizes = [volume(box) * trace.arrays[key].itemsize for key, box in self.pieces]
        self._sizes = np.array(sizes, float)

    def changes(self) -> Rows:
        changes = self._changes
        return make_rows(
            {
                "time": changes["time"],
                "node": pick((node.name for node in self._trace.nodes), changes["node"]),
                "data": pick(self._names, changes["piece"]),
                "region": pick((format_box(box) for _, box in self.pieces), changes["piece"]),
                "state": pick(STATES, changes["state"]),
            }
        )

    def states_at(self, time: float) -> NDArray[np.int8]:
        """Return an index into `STATES` for each node and piece, after all changes up to `time`."""
        if not isinstance(time, numbers.Real):
            raise TypeError(f"A time is a number of seconds, not {time!r:.80}.")
        if math.isnan(time):
            raise ValueError("A time is a number of seconds since the run began, not NaN.")
        firsts, done = self._tracks * len(self._changes), self._times.searchsorted(time, "right")
        places = self._keys[self._keys.searchsorted(firsts + done) - 1] - firsts
        states = np.full((len(self._trace.nodes), len(self.pieces)), ABSENT, np.int8)
        states.flat[self._tracks[places >= 0]] = self._changes["state"][places[places >= 0]]
        return states

    def at(self, time: float) -> dict[str, Memory]:
        memories = {}
        for node, states, (times, totals) in zip(
            self._trace.nodes, self.states_at(time), self._usage, strict=True
        ):
            held = np.flatnonzero(states)
            copies = tuple(
                Copy(self._names[piece], self.pieces[piece][1], STATES[state])
                for piece, state in zip(held.tolist(), states[held].tolist(), strict=True)
            )
            # With no allocations, as in StarPU's traces, the copies are all that is known.
            listed = len(self._trace.allocations)
            used = totals[times.searchsorted(time, "right")] if listed else self._sizes[held].sum()
            memories[node.name] = Memory(int(used), node.limit, copies)
        return memories


def _cut(
    trace: Trace, parts: Parts, used: list[int]
) -> tuple[list[tuple[int, Box]], dict[int, list[int]]]:
    """Return the pieces, and those that make up each of the parts that are `used`."""
    by_array: dict[int, list[int]] = {}
    for part, index in zip(used, parts.array[used].tolist(), strict=True):
        by_array.setdefault(index, []).append(part)
    keys, pieces, covers = list(trace.arrays), list[tuple[int, Box]](), {}
    for index, own in sorted(by_array.items()):
        partition = Partition(trace.arrays[keys[index]].shape, -1, alike)
        for part in own:
            partition.cover(parts.boxes[part])
        for piece in sorted(partition, key=lambda piece: piece.box):
            piece.state = len(pieces)
            pieces.append((keys[index], piece.box))
        for part in own:
            covers[part] = sorted(piece.state for piece in partition.cover(parts.boxes[part]))
    return pieces, covers


def _replay(events: Table, covers: dict[int, list[int]], holders: list[Holders]) -> Table:
    # A piece goes round the same few states, so most steps have been taken before.
    @lru_cache(maxsize=2**16)
    def step(before: Holders, *event: int) -> tuple[Holders, list[tuple[int, int]]]:
        after = before.after(*event)
        old, new = before.states(), after.states()
        nodes = sorted(node for node in old | new if old.get(node) != new.get(node))
        return after, [(node, new.get(node, ABSENT)) for node in nodes]

    found = array("q")
    columns = (events[name].copy().data for name in ("event", "part", "node", "buffer"))
    for index, (event, part, node, buffer) in enumerate(zip(*columns, strict=True)):
        for piece in covers[part]:
            holders[piece], changed = step(holders[piece], event, node, buffer)
            for change in changed:
                found.extend((index, piece, *change))
    indices, *rest = np.array(found).reshape(-1, 4).T
    return table_of(_CHANGE, events["time"][indices], *rest)
