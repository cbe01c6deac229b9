"""What a machine is made of."""

from typing import NamedTuple

from workbench.models.descriptions import Calibration, LinkInfo, NodeInfo, WorkerInfo
from workbench.models.links import DEFAULT_LATENCY, DEFAULT_SECONDS_PER_BYTE

# The bus that all devices share, however few there are. The name is StarPU's.
HOST_BUS = "Host"


class Parts(NamedTuple):
    nodes: tuple[NodeInfo, ...]
    workers: tuple[WorkerInfo, ...]
    calibration: Calibration

    def devices(self) -> list[int]:
        """Return the nodes that are neither the host nor storage."""
        return [index for index, node in enumerate(self.nodes) if index and not node.is_storage]

    def cpus(self) -> int:
        return sum(worker.node == 0 for worker in self.workers)

    def find(self, name: object, option: str) -> list[int]:
        """Return the node of this name, or all those of this kind."""
        found = [index for index, node in enumerate(self.nodes) if node.goes_by(name)]
        if not found:
            raise ValueError(
                f"{option}= names {name!r}, which this machine lacks. Use the name or the kind of "
                f"one of {[node.name for node in self.nodes]}."
            )
        return found


def assumed_link(source: int, target: int) -> LinkInfo:
    """Return one that is as fast as the models assume until they have timed it."""
    return LinkInfo(source, target, DEFAULT_LATENCY, 1 / DEFAULT_SECONDS_PER_BYTE)
