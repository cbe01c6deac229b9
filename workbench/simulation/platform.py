"""A machine with its limits set, as the core and the links see it."""

from dataclasses import astuple, replace

from workbench.core.model import DEVICE_TASK_SECONDS, HOST, Node
from workbench.limits import SHARE_OF_FREE, Limits, limits_by_node
from workbench.machines.machine import Machine
from workbench.runs.descriptions import Costs, NodeInfo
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
        self.nodes = [self._node(index) for index in range(count)]

    def _node(self, index: int) -> Node:
        """Each node is a make of its own here, since its speed or its links may be edited."""
        info, workers = self.infos[index], len(self.crews[index])
        if index == HOST:
            return Node(info.name, max(workers, 1), info.limit, info.name)
        if index == self.disk:
            return Node(info.name, 0, None, info.name)
        peers = frozenset(b for a, b in self.links if a == index and b not in (HOST, a, self.disk))
        overhead = DEVICE_TASK_SECONDS if self.costs.dispatch else 0.0
        limit = info.limit or _NO_LIMIT
        return Node(info.name, workers, limit, info.name, info.cores, overhead, peers)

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
