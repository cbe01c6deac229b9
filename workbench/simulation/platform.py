"""A machine with its limits set, as the core and the links see it."""

from collections.abc import Iterator
from dataclasses import astuple, replace

from workbench.core.model import DEVICE_TASK_SECONDS, HOST, Node
from workbench.limits import SHARE_OF_FREE, Limits, limits_by_node
from workbench.machines.machine import Machine
from workbench.runs.descriptions import Costs, NodeInfo, dispatch_factor
from workbench.simulation.measured import with_usual_links

_NO_LIMIT = 2**62


class Platform:
    """`costs` serve where the machine has none of its own."""

    def __init__(self, machine: Machine, memory_limit: Limits, costs: Costs) -> None:
        self.infos, self.workers = _limited(machine._nodes, memory_limit), machine._workers
        count, known = len(self.infos), machine._calibration
        self.disk = count - 1 if self.infos[HOST].limit is not None else None
        # The CPU workers, and those of each device, by their indices.
        self.crews: list[list[int]] = [[] for _ in self.infos]
        for index, worker in enumerate(self.workers):
            self.crews[worker.node].append(index)
        self.links = with_usual_links(self.infos, known.links)
        self.costs = Costs(
            *(a or b for a, b in zip(astuple(known.costs), astuple(costs), strict=True))
        )
        self.calibration = replace(known, links=tuple(self.links.values()), costs=self.costs)
        self.dispatch_seconds = self.costs.dispatch * dispatch_factor(n.name for n in self.infos)
        self.nodes = [self._node(index, make) for index, make in enumerate(self._makes())]

    def _makes(self) -> Iterator[str]:
        """A node's speed and links may be edited, so it is a make of its own, under its name.

        Only remote nodes that are alike in all of that share one, which lets the core skip most.
        """
        firsts: dict[object, str] = {}
        for index, info in enumerate(self.infos):
            ways = frozenset(
                (link.source == index, other.make, link.latency, link.bandwidth)
                for at, other in enumerate(self.infos)
                for link in (self.links.get((index, at)), self.links.get((at, index)))
                if link and info.site != other.site
            )
            yield firsts.setdefault(
                (info.make, info.speed, ways) if info.site else index, info.name
            )

    def _node(self, index: int, make: str) -> Node:
        info, workers = self.infos[index], len(self.crews[index])
        if index == HOST:
            return Node(info.name, max(workers, 1), info.limit, info.name)
        if index == self.disk:
            return Node(info.name, 0, None, info.name)
        others = {at for at in range(len(self.infos)) if (index, at) in self.links}
        peers = frozenset(others - {HOST, self.disk})
        overhead = DEVICE_TASK_SECONDS if self.costs.dispatch else 0.0
        limit = info.limit or _NO_LIMIT
        chains = bool(info.site) or (info.kind == "cuda" and self.costs.dispatch > 0)
        traits = (info.cores, overhead, peers, chains, bool(info.site))
        return Node(info.name, workers, limit, make, *traits)

    def hand_over_at_once(self) -> None:
        """With every task bound to a worker, none may wait in the core behind another worker's."""
        self.nodes = [replace(n, workers=_NO_LIMIT) if n.workers > 1 else n for n in self.nodes]

    def find(self, name: str) -> int | None:
        return next((index for index, info in enumerate(self.infos) if info.name == name), None)


def _limited(nodes: tuple[NodeInfo, ...], given: Limits) -> tuple[NodeInfo, ...]:
    """Return the nodes under these limits, with a disk if and only if the host has one."""
    host, *devices = (node for node in nodes if node.name != "disk")
    limits = limits_by_node(given, devices)
    host = replace(host, limit=limits.get("host", host.limit))
    for index, device in enumerate(devices):
        limit = limits.get(device.name, device.limit) or int(SHARE_OF_FREE * device.capacity)
        devices[index] = replace(device, limit=min(limit, device.capacity or limit) or None)
    if host.limit is None:
        return (host, *devices)
    return (host, *devices, nodes[-1] if nodes[-1].name == "disk" else NodeInfo("disk", "", 0))
