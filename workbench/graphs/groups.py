"""Sorting a graph's calls into groups, each of which could be one task."""

from collections.abc import Collection, Hashable, Sequence

from workbench.core.model import HOST, Area
from workbench.data.store import Region
from workbench.engine.records import Piece
from workbench.graphs.calls import Call, Entry, distinct_calls
from workbench.graphs.dependencies import Pieces, predecessors, width
from workbench.modes import Mode

# A bundle has all its data on its node at once. This leaves room for the next, and for others.
_SHARE_OF_LIMIT = 4


class Group:
    """Calls for one node, in program order, and what they need together."""

    def __init__(self, node: int, limit: int | None, pieces: Pieces) -> None:
        self.node = node
        self.calls: list[Call] = []
        self.accesses: dict[Area, tuple[Region, Mode]] = {}
        self.width = 1
        self._room = float("inf") if limit is None else limit / _SHARE_OF_LIMIT
        self._pieces = pieces
        # The buffer that has the latest value of each piece that a call has written.
        self._latest: dict[Piece, Area | None] = {}

    def _buffer(self, region: Region) -> Area | None:
        """Regions that the host uses where they lie all have one buffer."""
        in_place = self.node == HOST and not (region.area.packed or region.store.elsewhere)
        return None if in_place else region.area

    def take(self, call: Call, accesses: Sequence[tuple[Region, Mode]]) -> bool:
        """Add `call`, unless it needs more room or a copy between buffers, and say which."""
        new = {r.area: r.store.dtype.itemsize for r, _ in accesses if r.area not in self.accesses}
        nbytes = sum(area.elements * itemsize for area, itemsize in new.items()) if new else 0
        if self.calls and nbytes > max(self._room, 0):
            return False
        buffers = [(self._buffer(region), self._pieces[region]) for region, _ in accesses]
        for buffer, pieces in buffers:
            for piece in pieces:
                if self._latest.get(piece, buffer) is not buffer:
                    return False
        self._room -= nbytes
        self.calls.append(call)
        for (region, mode), (buffer, pieces) in zip(accesses, buffers, strict=True):
            first, before = self.accesses.get(region.area, (region, 0))
            # What an earlier call has written need not be fetched.
            reads = mode & Mode.R if region.area in new else 0
            if (united := before | reads | mode & Mode.W) != before:
                self.accesses[region.area] = (first, Mode(united))
            if mode.writes:
                for piece in pieces:
                    self._latest[piece] = buffer
        return True


def group(entries: Sequence[Entry], unbundled: Collection[Call]) -> list[Group | Entry]:
    """Return groups and lone entries, in an order that gives the result of the entries' own.

    A call joins the latest group of its worker, unless it depends on something after that.
    """
    before, pieces, calls = predecessors(entries), Pieces(), distinct_calls(entries)
    nodes = {call: call.node for call in calls if call not in unbundled}
    accesses = {call: call.accesses() for call in calls}
    parts: list[Group | Entry] = []
    members: dict[Group, list[int]] = {}
    latest: dict[Hashable, tuple[int, Group]] = {}
    places: list[int] = []
    for index, entry in enumerate(entries):
        if not isinstance(entry, Call) or (node := nodes.get(entry)) is None:
            places.append(len(parts))
            parts.append(entry)
            continue
        key = (node, entry.recipe.plan.worker)
        place, found = latest.get(key, (0, None))
        too_early = place < len(parts) - 1 and any(places[i] > place for i in before[index])
        if found is None or too_early or not found.take(entry, accesses[entry]):
            limit = entry.executor.machine.nodes[node].limit
            place, found = latest[key] = len(parts), Group(node, limit, pieces)
            found.take(entry, accesses[entry])
            parts.append(found)
        places.append(place)
        members.setdefault(found, []).append(index)
    for found, indices in members.items():
        found.width = width(indices, before) if found.node == HOST else 1
    return parts
