"""What all code assumes of a machine's description. One from a file is checked first."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from workbench.models.descriptions import Calibration, NodeInfo, WorkerInfo

# Tables keep a node or a worker in 16 bits.
MOST_WORKERS = 2**15 - 1
# Some figures are kept for each pair of nodes.
MOST_NODES = 1024
# Far beyond any real time, rate or speed, yet no sum, product or ratio of a few overflows.
HUGE, TINY = 1e24, 1e-12


def require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def check_distinct(what: str, keys: Iterable[Hashable]) -> None:
    repeated = [key for key, count in Counter(keys).items() if count > 1]
    if repeated:
        raise ValueError(f"it has the {what} {repeated[0]!r:.80} twice")


def check_machine(
    nodes: Sequence[NodeInfo], workers: Sequence[WorkerInfo], calibration: Calibration
) -> None:
    """Raise a `ValueError` that says what is wrong, if anything is."""
    require(len(nodes) <= MOST_NODES, f"it has over {MOST_NODES:,} nodes")
    require(len(workers) <= MOST_WORKERS, f"it has over {MOST_WORKERS:,} workers")
    require(nodes and nodes[0].name == "host", "its first node is not the host")
    check_distinct("node", (node.name for node in nodes))
    for node in nodes:
        what = f"the node {node.name!r:.80}"
        require(node.capacity >= 0, f"{what} has a negative capacity")
        require(node.limit is None or node.limit >= 0, f"{what} has a negative limit")
        require(0 <= node.cores <= MOST_WORKERS, f"{what} takes {node.cores} cores")
        _check_rate(f"the speed of {what}", node.speed)
    check_distinct("worker", (worker.name for worker in workers))
    check_distinct("worker number", (w.number for w in workers if w.number is not None))
    for worker in workers:
        what = f"the worker {worker.name!r:.80}"
        require(0 <= worker.node < len(nodes), f"{what} is on node {worker.node}, which it lacks")
        require(not nodes[worker.node].is_storage, f"{what} is on the disk")
        require((worker.number or 0) >= 0, f"{what} has a negative number")
    _check_calibration(calibration, len(nodes))


def _check_calibration(calibration: Calibration, nodes: int) -> None:
    check_distinct("link", ((link.source, link.target) for link in calibration.links))
    for link in calibration.links:
        what = f"the link from node {link.source} to node {link.target}"
        require(0 <= link.source < nodes and 0 <= link.target < nodes, f"{what} leads nowhere")
        _check_seconds(f"the latency of {what}", link.latency)
        _check_rate(f"the bandwidth of {what}", link.bandwidth)
        check_distinct(f"bus, on {what},", link.buses)
        for index in link.buses:
            require(0 <= index < len(calibration.buses), f"{what} uses bus {index}, which it lacks")
    check_distinct("bus", (bus.name for bus in calibration.buses))
    for bus in calibration.buses:
        _check_rate(f"the bandwidth of the bus {bus.name!r:.80}", bus.bandwidth)
    for duration in calibration.durations:
        _check_seconds(f"a duration of {duration.model!r:.80}", duration.seconds)
        require(duration.size >= 0, f"a duration of {duration.model!r:.80} has a negative size")
    for name, cost in vars(calibration.costs).items():
        _check_seconds(f"the cost {name!r}", cost)


def _check_seconds(what: str, seconds: float) -> None:
    require(0 <= seconds <= HUGE, f"{what} is {seconds:g}, and must be from 0 to {HUGE:g}")


def _check_rate(what: str, rate: float) -> None:
    require(TINY <= rate <= HUGE, f"{what} is {rate:g}, and must be from {TINY:g} to {HUGE:g}")
