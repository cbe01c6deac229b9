"""The memory nodes and workers of a runtime, from what the user asked for."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from workbench.basics.files import writable_cache_folder
from workbench.basics.limits import SHARE_OF_FREE, Limits, limits_by_node
from workbench.devices import cpu
from workbench.devices.base import Device, Problem
from workbench.devices.detection import has_no_gpu
from workbench.devices.disk import Disk
from workbench.devices.remote.device import RemoteDevice
from workbench.devices.sources.source import ChunkCache
from workbench.engine.constants import HOST
from workbench.errors import WorkbenchError
from workbench.models.descriptions import DISK, EMULATED, FILES, NodeInfo, WorkerInfo, worker_names
from workbench.models.machine_checks import MOST_NODES
from workbench.models.nodes import PYTHON_TASK_SECONDS, REMOTE_TASK_SECONDS, Node

_CACHE_BYTES = 64 * 2**20


class Topology:
    """The nodes are the host, the devices, with a limit on the host the disk, and all that join."""

    def __init__(
        self,
        cpus: int,
        devices: Sequence[Device],
        memory_limit: Limits,
        spill_folder: str | os.PathLike[str] | None,
        problems: Sequence[Problem] = (),
        standby: Device | None = None,
    ) -> None:
        """`problems` say why there are not more devices. Workers that join may add to them.

        `standby` is `cuda:cpu`, which joins only when it is needed, and so costs nothing before.
        """
        self._problems = problems
        self.emulated = next((each for each in devices if each.name == EMULATED), standby)
        self._names_emulated = self.emulated in devices
        # Its executor's, which has the device join.
        self.emulated_node: Callable[[], int]
        # By a codelet's name and then by node: why its latest calls cannot run there.
        self.passed_over: dict[str, dict[int, str]] = {}
        self.cpus, self._given = cpus, memory_limit
        # By node. Other threads may be reading it, so it is replaced and never changed.
        self.devices: Mapping[int, Device] = dict(enumerate(devices, start=1))
        # The nodes that take no more tasks, each with the reason; and those that soon will not.
        self.gone: dict[int, str] = {}
        self.leaving: set[int] = set()
        limits = {n: v for n, v in limits_by_node(memory_limit, devices).items() if v is not None}
        processor = cpu.processor_name()
        self.infos = [NodeInfo("host", processor, cpu.memory_bytes(), limits.get("host"))]
        self.nodes = [Node("host", max(cpus, 1), limits.get("host"), self.infos[0].make)]
        self.workers = [WorkerInfo(f"cpu:{index}", HOST) for index in range(cpus)]
        for device in devices:
            self._add_device(device, _limit(device, limits.get(device.name)), self.devices)
        self.disk: Disk | None = None
        self.disk_node = len(self.nodes)
        # The node of all that `wb.open` opens, which joins at the first call.
        self.files_node: int | None = None
        self.chunk_cache: ChunkCache | None = None
        given = None if spill_folder is None else _checked(spill_folder)
        # Not the temporary folder, which is often in memory.
        self.spill_folder: Callable[[], Path] = lambda: given or writable_cache_folder() / "spill"
        if "host" in limits:
            self.disk = disk = Disk(self.spill_folder(), limits.get("disk"))
            self.infos.append(NodeInfo(DISK, disk.hardware, disk.capacity, limits.get("disk")))
            self.nodes.append(Node(DISK, 0, None, self.infos[-1].make))
        elif "disk" in limits or (given and not any(device.perishable for device in devices)):
            raise ValueError(
                "Data spills to the disk only under a limit on the host. Add one, as in "
                "`memory_limit={'host': '8GiB'}`."
            )
        # A task on no more bytes than this fits on every node.
        known = [node.limit for node in self.nodes if node.limit is not None]
        self.least_limit = min(known, default=float("inf"))

    def limit_for(self, device: Device) -> int:
        """Return the limit of a device that is to join. Raise if it cannot."""
        if len(self.nodes) >= MOST_NODES or any(device.name == n.name for n in self.nodes):
            raise WorkbenchError(
                f"{device.name} cannot join: a runtime has each name once, and {MOST_NODES:,} "
                "nodes at most, counting those that have left. Start a new runtime."
            )
        limits = limits_by_node(self._given, [*self.devices.values(), device])
        return _limit(device, limits.get(device.name))

    def join(self, device: Device, limit: int) -> None:
        """Add a device as the last node. The caller puts it among `devices` once it can be used."""
        index, nodes = len(self.nodes), list(self.nodes)
        for node, other in self.devices.items():
            if other.reaches(device):
                nodes[node] = replace(nodes[node], peers=nodes[node].peers | {index})
        self.nodes = nodes
        self._add_device(device, limit, {**self.devices, index: device})
        self.least_limit = min(self.least_limit, limit)

    def join_files(self) -> int:
        """Add the files as the last node, and return the host's limit.

        A file may be larger than the memory, so from now on the host needs one.
        """
        host, info = self.nodes[HOST], NodeInfo(FILES, "wb.open", 0)
        limit = host.limit or max(cpu.available_bytes() // 2, _CACHE_BYTES)
        self.chunk_cache = ChunkCache(max(0 if host.limit else limit // 4, _CACHE_BYTES))
        self.infos.append(info)
        self.nodes = [replace(host, limit=limit), *self.nodes[1:], Node(FILES, 0, None, info.make)]
        self.least_limit = min(self.least_limit, limit)
        return limit

    def lacks_gpu(self) -> bool:
        """Say whether "cuda" means `cuda:cpu`, which never hides a GPU that is out of order."""
        if any(d.kind.endswith("cuda") and d.name != EMULATED for d in self.devices.values()):
            return False
        return self._names_emulated or has_no_gpu()

    def present(self) -> list[tuple[int, Device]]:
        """Return the devices that take new calls, each after its node."""
        numbered = self.devices.items()
        return [
            (n, device) for n, device in numbered if n not in self.gone and n not in self.leaving
        ]

    def absent(self) -> list[tuple[Device, str]]:
        """Return the other devices, each with a sentence that says why."""
        leaving = {node: f"{self.nodes[node].name} is retiring." for node in self.leaving.copy()}
        return [(self.devices[node], why) for node, why in (self.gone | leaving).items()]

    def notices(self) -> list[tuple[str, str]]:
        """Return a heading and a reason for each device that is left out or passed over."""
        codelets: dict[str, dict[str, None]] = {}
        for name, reasons in self.passed_over.copy().items():
            for reason in reasons.values():
                codelets.setdefault(reason, {})[name] = None
        left_out = [("Left out", reason) for reason in dict.fromkeys(map(str, self._problems))]
        return left_out + [(f"Passed over by {', '.join(n)}", why) for why, n in codelets.items()]

    def _add_device(self, device: Device, limit: int, devices: Mapping[int, Device]) -> None:
        peers = frozenset(node for node, other in devices.items() if device.reaches(other))
        info = NodeInfo(device.name, device.hardware, device.capacity, limit, device.cores)
        node, name, workers = len(self.nodes), device.name, device.workers
        self.workers += [WorkerInfo(each, node) for each in worker_names(name, workers)]
        place = (device.connection.peer, device.node) if isinstance(device, RemoteDevice) else ()
        overhead = REMOTE_TASK_SECONDS if place else PYTHON_TASK_SECONDS
        traits = (device.cores, overhead, peers, device.chains, device.perishable)
        is_gpu = getattr(device, "is_gpu", not device.cores)
        self.nodes.append(
            Node(name, workers, limit, info.make, *traits, is_gpu, device.largest_buffer, *place)
        )
        self.infos.append(info)

    def workers_of(self, node: int) -> list[int]:
        """Return where a node's workers are among all."""
        return [index for index, worker in enumerate(self.workers) if worker.node == node]

    def find(self, name: str) -> int | None:
        """Return the host or the device of this name, or the first of this kind."""
        if name in ("host", "cpu"):
            return HOST
        if self.emulated and (name == EMULATED or (name == "cuda" and self.lacks_gpu())):
            return self.emulated_node()
        return next((n for n, device in self.present() if name in (device.name, device.kind)), None)


def _limit(device: Device, given: int | None) -> int:
    return min(given or int(SHARE_OF_FREE * device.free_bytes()), device.capacity)


def _checked(given: str | os.PathLike[str]) -> Path:
    folder = Path(given).expanduser()
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"spill_folder={str(folder)!r} is no folder that can be written. Make it.")
    return folder
