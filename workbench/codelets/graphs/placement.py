"""Choosing a node for each call of a graph.

The graph will run many times, so where its data lies now does not count. What counts is how often
data crosses between nodes within it, which a choice made call by call could not see. The
durations are the engine's own estimates.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from workbench.codelets.graphs.calls import Call, Entry, distinct_calls
from workbench.codelets.graphs.rehearsal import predecessors, width
from workbench.data.store import Store
from workbench.engine.constants import HOST
from workbench.engine.scheduling.rivals import is_in_doubt
from workbench.execution.executor import Executor
from workbench.execution.ways import Ways
from workbench.models.nodes import PYTHON_TASK_SECONDS

# Beside a kernel this long, the cost of a task is hidden. The scheduler then does better, since
# it overlaps copies with kernels and keeps all nodes busy. A call that has never been timed is
# judged by its data.
_LONG_SECONDS, _LARGE_BYTES = 200e-6, 16 * 2**20
# On as little data as this, a `cupy` variant's time is mostly Python's, which a graph saves.
_SMALL_BYTES = 2**20
# What a call costs in a device's bundle, and what it costs to go on with another node's result.
_BUNDLED_SECONDS, _CROSSING_SECONDS = {"cuda": 1e-6, "opencl": 30e-6}, 300e-6


class Placement:
    def __init__(self, executor: Executor, entries: Sequence[Entry]) -> None:
        self._executor, self._entries = executor, entries
        calls = [call for call in distinct_calls(entries) if list(call.choices) != [HOST]]
        calls = [call for call in calls if not call.recipe.rivals]
        # Assignments are never timed on all nodes. They go where the calls on their data do.
        self._followers = {c for c in calls if c.ways.record.follows_data and len(c.choices) > 1}
        self._calls = {call: call.ways for call in calls if call not in self._followers}
        # The seconds that a call takes on each node that is known to be worth a thought.
        self._seconds: dict[Ways, dict[int, float]] = {}
        # Calls with these ways are left to the scheduler, until it has timed them.
        self.untimed = {ways: list(call.choices) for call, ways in self._calls.items()}
        self.learn()
        self.untimed = {ways: nodes for ways, nodes in self.untimed.items() if nodes[1:]}
        # The devices that `place` may bind a call to, though it could run elsewhere.
        self._devices = {
            node
            for call in calls
            for node in call.choices
            if len(call.choices) > 1 and node != HOST and call.can_bundle_on(node)
        }

    def has_lost_a_device(self) -> bool:
        return any(node in self._executor.machine.gone for node in self._devices)

    def learn(self) -> bool:
        """Take in what the scheduler has timed meanwhile, and say whether there is any such."""
        count = len(self.untimed)
        for ways, nodes in list(self.untimed.items()):
            if known := self._estimates(ways, nodes):
                self._seconds[ways] = known
                del self.untimed[ways]
        return len(self.untimed) < count

    def _estimates(self, ways: Ways, nodes: Sequence[int]) -> dict[int, float]:
        executor = self._executor
        executor.consult(lambda _: executor.plans.publish(ways))
        found = {node: ways.record.ways[node] for node in nodes}
        if nodes[1:] and executor.policy.calibrates and any(map(is_in_doubt, found.values())):
            return {}
        return {node: way.expected * 1e-9 for node, way in found.items() if way.expected >= 0}

    def place(self) -> tuple[list[Entry], set[Call]]:
        """Return the entries, with calls bound to their nodes, and those to leave unbundled."""
        long = {call for call in self._calls if self._is_long(call)}
        costs = {
            call: {node: self._cost(call, node, seconds) for node, seconds in known.items()}
            for call in self._calls
            if len(call.choices) > 1 and call not in long
            if (known := self._seconds.get(self._calls[call]))
        }
        nodes = self._best(costs) if costs else {}
        bound: dict[Entry, Entry] = {
            call: call.bound_to(node) for call, node in nodes.items() if call.can_bundle_on(node)
        }
        placed = [bound.get(entry, entry) for entry in self._entries]
        bound = self._follow(placed, long) if self._followers else {}
        return [bound.get(entry, entry) for entry in placed], long

    def _follow(self, entries: Sequence[Entry], long: set[Call]) -> dict[Entry, Entry]:
        """Bind an assignment if all the other calls on its arrays are in bundles of one node."""
        nodes: dict[Store, set[int | None]] = defaultdict(set)
        for call in set(distinct_calls(entries)) - self._followers:
            for handle in call.handles:
                nodes[handle._store].add(None if call in long else call.node)
        bound: dict[Entry, Entry] = {}
        for call in self._followers:
            node, *others = set().union(*(nodes[h._store] for h in call.handles)) or [None]
            if (
                node is not None
                and not others
                and node in call.choices
                and call.can_bundle_on(node)
            ):
                bound[call] = call.bound_to(node)
        return bound

    def _is_long(self, call: Call) -> bool:
        size, variants = min(work.size for work in call.choices.values()), call.recipe.plan.variants
        if size <= _SMALL_BYTES and all(variants[node].target == "cupy" for node in call.choices):
            return False
        if known := self._seconds.get(self._calls[call]):
            return min(known.values()) > _LONG_SECONDS
        return size > _LARGE_BYTES

    def _cost(self, call: Call, node: int, seconds: float) -> float:
        if not call.can_bundle_on(node):
            return seconds + PYTHON_TASK_SECONDS
        return seconds + (node != HOST and _BUNDLED_SECONDS[self._executor.device_at(node).kind])

    def _best(self, costs: Mapping[Call, Mapping[int, float]]) -> dict[Call, int]:
        """Compare each call on its fastest node with all that can be on one node being there."""
        before = predecessors(self._entries)
        workers = min(self._executor.cpus, width(range(len(before)), before))
        fastest = {call: min(each, key=each.__getitem__) for call, each in costs.items()}
        favouring = [
            {call: node if node in costs[call] else fastest[call] for call in costs}
            for node in sorted({node for each in costs.values() for node in each})
        ]

        def total(nodes: Mapping[Call, int]) -> float:
            seconds, places = 0.0, list[int | None]()
            for entry in self._entries:
                place = None
                if isinstance(entry, Call) and entry in nodes:
                    place = nodes[entry]
                    seconds += costs[entry][place] / (workers if place == HOST else 1)
                elif isinstance(entry, Call) and len(entry.choices) == 1:
                    (place,) = entry.choices
                places.append(place)
            return seconds + _CROSSING_SECONDS * _crossings(places, before)

        return min([*favouring, fastest], key=total)


def _crossings(places: Sequence[int | None], before: Sequence[Sequence[int]]) -> int:
    """Count the calls that one on another node waits for."""
    awaited = {
        earlier
        for place, indices in zip(places, before, strict=True)
        for earlier in indices
        if place is not None and places[earlier] not in (None, place)
    }
    return len(awaited)
