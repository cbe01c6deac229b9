"""The memory nodes and workers of a runtime, from what the user asked for."""

import os
from collections.abc import Sequence
from pathlib import Path

from workbench.core.model import DEVICE_TASK_SECONDS, HOST, Node
from workbench.drivers import cpu
from workbench.drivers.base import Device
from workbench.drivers.disk import Disk
from workbench.files import cache_folder
from workbench.limits import SHARE_OF_FREE, Limits, limits_by_node
from workbench.runs.descriptions import NodeInfo, WorkerInfo


class Topology:
    """The nodes are the host, the devices in their order, and with a limit on the host the disk."""

    def __init__(
        self,
        cpus: int,
        devices: Sequence[Device],
        memory_limit: Limits,
        spill_folder: str | os.PathLike[str] | None,
    ) -> None:
        self.cpus, self.devices = cpus, tuple(devices)
        limits = {n: v for n, v in limits_by_node(memory_limit, devices).items() if v is not None}
        processor = cpu.processor_name()
        self.infos = [NodeInfo("host", processor, cpu.memory_bytes(), limits.get("host"))]
        self.nodes = [Node("host", max(cpus, 1), limits.get("host"), self.infos[0].make)]
        self.workers = [WorkerInfo(f"cpu:{index}", HOST) for index in range(cpus)]
        self._first_workers = {HOST: 0}
        for device in devices:
            limit = limits.get(device.name) or int(SHARE_OF_FREE * device.free_bytes())
            self._add_device(device, min(limit, device.capacity))
        self.disk: Disk | None = None
        if "host" in limits:
            self.disk = disk = Disk(_spill_folder(spill_folder), limits.get("disk"))
            self.infos.append(NodeInfo("disk", disk.hardware, disk.capacity, limits.get("disk")))
            self.nodes.append(Node("disk", 0, None, self.infos[-1].make))
        elif spill_folder is not None or "disk" in limits:
            raise ValueError(
                "Data spills to the disk only under a limit on the host. Add one, as in "
                "`memory_limit={'host': '8GiB'}`."
            )
        # A task on no more bytes than this fits on every node.
        known = [node.limit for node in self.nodes if node.limit is not None]
        self.least_limit = min(known, default=float("inf"))

    def _add_device(self, device: Device, limit: int) -> None:
        numbered = enumerate(self.devices, start=1)
        peers = frozenset(node for node, other in numbered if device.reaches(other))
        info = NodeInfo(device.name, device.hardware, device.capacity, limit, device.cores)
        node, name, workers = len(self.nodes), device.name, device.workers
        self._first_workers[node] = len(self.workers)
        names = [name] if workers == 1 else [f"{name}.{index}" for index in range(workers)]
        self.workers += [WorkerInfo(each, node) for each in names]
        traits = (device.cores, DEVICE_TASK_SECONDS, peers, device.chains)
        self.nodes.append(Node(name, workers, limit, info.make, *traits))
        self.infos.append(info)

    def worker_of(self, node: int, index: int = 0) -> int:
        """Return where one of a device's workers is among all."""
        return self._first_workers[node] + index

    def find(self, name: str) -> int | None:
        """Return the host or the device of this name, or the first of this kind."""
        if name in ("host", "cpu"):
            return HOST
        numbered = enumerate(self.devices, start=1)
        return next((node for node, device in numbered if name in (device.name, device.kind)), None)


def _spill_folder(given: str | os.PathLike[str] | None) -> Path:
    if given is None:
        # Not the temporary folder, which is often in memory.
        return cache_folder() / "spill"
    folder = Path(given).expanduser()
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"spill_folder={str(folder)!r} is no folder that can be written. Make it.")
    return folder
