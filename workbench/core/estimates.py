"""What a task would cost on each node."""

from collections.abc import Sequence
from typing import TypeAlias

from workbench.core.loads import Load
from workbench.core.memory import Memory, size
from workbench.core.model import HOST, Area, Task
from workbench.core.models import Models, Work
from workbench.core.policies import Option
from workbench.core.shortfall import Shortfall

Sites: TypeAlias = Sequence[set[int]]

_UNKNOWN_SECONDS = 1e-3
# What a copy to or from a remote node costs this process. All the remote workers wait for it
# meanwhile, so short tasks are better queued where their data is than spread evenly.
_RELAY_SECONDS = 400e-6


class Estimates:
    def __init__(self, loads: Sequence[Load], memory: Memory, models: Models) -> None:
        self._loads, self._memory, self._models = loads, memory, models
        # It holds for the tasks that are offered together.
        self.promised: dict[Area, set[int]] = {}
        self.survey()

    def survey(self) -> None:
        """Take note of the nodes, again whenever one has joined."""
        self._nodes = [load.node for load in self._loads]
        self._on_cores = [load for load in self._loads if load.node.cores]
        self._remote = {i for i, node in enumerate(self._nodes) if node.name.startswith("remote:")}
        self._toll = _RELAY_SECONDS * sum(self._nodes[node].workers for node in self._remote)

    def promise(self, task: Task, node: int) -> None:
        """Note that `node` will fetch what `task` reads, before that is planned."""
        if node in self._remote:
            for area, mode in task.accesses:
                if mode.reads:
                    self.promised.setdefault(area, set()).add(node)

    def sites(self, task: Task) -> Sites:
        """Return, for each input, the nodes that have some of it or soon will."""
        return [
            {copy.node for copy in self._memory.of(area.array).holders(area.box)}.union(
                self.promised.get(area, ())
            )
            for area, mode in task.accesses
            if mode.reads
        ]

    def measured(self, node: int, work: Work | None) -> float | None:
        return 0.0 if work is None else self._models.duration(self._nodes[node].make, work)

    def duration(self, node: int, work: Work | None) -> float:
        seconds = self.measured(node, work)
        return self._nodes[node].overhead + (_UNKNOWN_SECONDS if seconds is None else seconds)

    def shortfalls(self, task: Task, nodes: Sequence[int]) -> list[Shortfall]:
        totals = [Shortfall(node) for node in nodes]
        for alike in [[total] for total in totals] if task.forms else [totals]:
            for area, mode, form in task.uses_on(alike[0].node):
                if mode.reads:
                    self._memory.of(area.array).add_shortfalls(area, alike, form)
        return totals

    def is_resident(self, task: Task, node: int) -> bool:
        """Say whether all that `task` reads is on `node`, in the layout that it wants."""
        for area, mode, form in task.uses_on(node):
            if mode.reads and not self._memory.of(area.array).is_valid(area, node, form):
                return False
        return True

    def contenders(self, task: Task, sites: Sites) -> list[int]:
        """Return the task's nodes, less those that a like one beats by its queue alone.

        Nodes are alike if they have one make and the same routes, none of the inputs, and room.
        """
        holders = set[int]().union(*sites)
        best: dict[object, tuple[float, int]] = {}
        for node in task.choices:
            load, traits = self._loads[node], self._nodes[node]
            is_plain = not (node in holders or traits.cores or self._is_crowded(node))
            likeness = (traits.make, traits.peers) if is_plain else node
            entry = (load.backlog(traits.workers), node)
            if likeness not in best or entry < best[likeness]:
                best[likeness] = entry
        return sorted(node for _, node in best.values())

    def _is_crowded(self, node: int) -> bool:
        room = self._memory.rooms[node]
        return room.limit is not None and node != HOST and 2 * room.used > room.limit

    def options(
        self, task: Task, nodes: Sequence[int], now: float, sites: Sites | None = None
    ) -> list[Option]:
        if sites is None or not self._remote:
            sites = self.sites(task) if self._remote else ()
        return [self._option(task, lack, sites, now) for lack in self.shortfalls(task, nodes)]

    def _option(self, task: Task, lack: Shortfall, sites: Sites, now: float) -> Option:
        node, transfer, conversion, missing = lack.node, 0.0, 0.0, 0
        duration, room = self.duration(node, task.choices[node]), self._memory.rooms[node]
        for source, nbytes in lack.missing.items():
            transfer += self._moving(source, node, nbytes)
            missing += nbytes
        for place, converter in lack.conversions:
            conversion += self.duration(place, converter.work)
        if room.limit is not None and self._is_crowded(node):
            needed = size(self._memory.working_set(task, node)[1])
            if room.used + needed > room.limit:  # About half of what is evicted must be saved.
                transfer += self._moving(node, HOST, needed // 2)
        free, exists = self._worker_free(task, node, duration), max(lack.exists - now, 0.0)
        relayed = 0
        for holders in sites:
            relayed += node not in holders and (node in self._remote or holders <= self._remote)
        if relayed:
            free = max(free, exists) + relayed * self._toll
        return Option(self._nodes[node].name, free, exists, transfer, conversion, duration, missing)

    def _moving(self, source: int, target: int, nbytes: int) -> float:
        seconds = self._nodes[source].overhead + self._nodes[target].overhead
        for first, second in self._memory.routes.legs[source][target]:
            seconds += self._models.transfer(first, second, nbytes)
        return seconds

    def _worker_free(self, task: Task, node: int, duration: float) -> float:
        load, host = self._loads[node], self._loads[HOST]
        if not (self._on_cores if node == HOST else load.node.cores):
            return load.backlog(load.node.workers)
        taken = sum(other.node.cores for other in self._on_cores if other.tasks)
        on_host = host.backlog(max(host.node.workers - taken, 1))
        if node == HOST:
            return on_host
        # A device on the host's cores is no way around the host's queue. Nor is it any gain to a
        # busy host, unless it beats all the workers that must stand back for it.
        if on_host and HOST in task.choices:
            there = self.duration(HOST, task.choices[HOST])
            on_host += there if duration * load.node.cores > there else 0.0
        return max(load.backlog(load.node.workers), on_host)
