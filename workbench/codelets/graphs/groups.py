"""Sorting a graph's calls into groups, each of which could be one task."""

from collections.abc import Collection, Hashable, Sequence

from workbench.codelets.graphs.calls import Call, Entry, distinct_calls
from workbench.codelets.graphs.rehearsal import Halo, predecessors, width, with_halos
from workbench.data.store import Area, Region, Store
from workbench.engine.constants import HOST
from workbench.engine.memory.copies import lies_at_home
from workbench.modes import Mode

# A bundle has all its data on its node at once. This leaves room for the next, and for others.
_SHARE_OF_LIMIT = 4


class Group:
    """Calls for one node, in program order, and what they need together."""

    def __init__(self, first: Call, node: int) -> None:
        self.executor, self.node = first.executor, node
        self.kind = "cpu" if node == HOST else self.executor.device_at(node).kind
        self.calls: list[Call] = []
        self._taken: set[Call] = set()
        self.accesses: dict[Area, tuple[Region, Mode]] = {}
        # Those that some call needs dense, and those that it uses where they lie in their home.
        self.packed: set[Area] = set()
        self.at_home: set[Area] = set()
        limit = self.executor.machine.nodes[node].limit
        self._room = float("inf") if limit is None else limit / _SHARE_OF_LIMIT
        # Once it is complete: all that its bundle does, and how many calls could run at once.
        self.steps: Sequence[Call | Halo] = ()
        self.width = 1

    def take(self, call: Call) -> bool:
        """Add `call` if there is room for it, and say whether there was."""
        accesses = [] if call in self._taken else call.accesses()  # A repeat needs nothing more.
        new = {region.area for region, _ in accesses if region.area not in self.accesses}
        if new:
            nbytes = sum(area.base.nbytes for area in new)
            if self.calls and nbytes > self._room:
                return False
            self._room -= nbytes
        self.calls.append(call)
        self._taken.add(call)
        for access, (region, mode) in enumerate(accesses):
            first, before = self.accesses.get(region.area, (region, 0))
            if region is not first or not call.recipe.strided[self.node] >> access & 1:
                self.packed.add(region.area)
            # What an earlier call has written need not be fetched.
            united = before | mode & (Mode.RW if region.area in new else Mode.W)
            if united != before:
                self.accesses[region.area] = (first, Mode(united))
        return True

    def add_halos(self) -> None:
        record = self.executor.engine.nodes[self.node]
        buffers: set[tuple[Store, Area | None]] = set()
        for area, (region, _) in self.accesses.items():
            if lies_at_home(region.record, record, area not in self.packed):
                self.at_home.add(area)
            buffers.add((region.store, None if area in self.at_home else area))
        self.steps = self.calls
        if len(buffers) > len({store for store, _ in buffers}):
            steps = with_halos(self.calls, list(self.accesses.values()))
            self.steps = [step for step in steps if not self._is_within_home(step)]

    def _is_within_home(self, step: Call | Halo) -> bool:
        return isinstance(step, Halo) and {step.source.area, step.target.area} <= self.at_home


def group(entries: Sequence[Entry], unbundled: Collection[Call]) -> list[Group | Entry]:
    """Return groups and lone entries, in an order that gives the result of the entries' own.

    A call joins the latest group of its worker, unless it depends on something after that.
    """
    before = predecessors(entries)
    nodes = {call: call.node for call in distinct_calls(entries) if call not in unbundled}
    parts: list[Group | Entry] = []
    members: dict[Group, list[int]] = {}
    latest: dict[Hashable, tuple[int, Group]] = {}
    places: list[int] = []
    for index, entry in enumerate(entries):
        if not isinstance(entry, Call) or (node := nodes.get(entry)) is None:
            places.append(len(parts))
            parts.append(entry)
            continue
        key = (node, entry.worker)
        place, found = latest.get(key, (0, None))
        too_early = place < len(parts) - 1 and any(places[i] > place for i in before[index])
        if found is None or too_early or not found.take(entry):
            place, found = latest[key] = len(parts), Group(entry, node)
            found.take(entry)
            parts.append(found)
        places.append(place)
        members.setdefault(found, []).append(index)
    for found, indices in members.items():
        found.add_halos()
        found.width = width(indices, before) if found.node == HOST else 1
    return parts
