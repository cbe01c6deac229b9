"""`wb.Machine`."""

from dataclasses import dataclass

from workbench.runs.descriptions import Calibration, NodeInfo, WorkerInfo


@dataclass(frozen=True)
class Machine:
    """Memory nodes, workers and links, and how long codelets take on them."""

    _nodes: tuple[NodeInfo, ...]
    _workers: tuple[WorkerInfo, ...]
    _calibration: Calibration
