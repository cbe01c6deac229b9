"""The state of the machine at one instant: its tasks, its memory nodes and their links."""

from typing import TypedDict

import numpy as np

from workbench.runs.trace import Outcome, Trace
from workbench.views.bars import sum_by
from workbench.views.scene import Focus, Picture, Scene

LISTED_ARRAYS = 5
# Traffic is averaged over this share of the time on show, or live over the last second.
SMOOTHING, LIVE_SMOOTHING_SECONDS = 0.02, 1.0


class Content(TypedDict):
    """What a node holds of one array, or of all the arrays too small to be listed."""

    name: str
    detail: str
    bytes: int


class Node(TypedDict):
    name: str
    hardware: str
    capacity: int
    used: int
    contents: list[Content]


class Link(TypedDict):
    """`count` and `bytes` are of finished transfers, and `rate` is in bytes per second."""

    source: int
    target: int
    count: int
    bytes: int
    moving: int
    rate: float


class Machine(TypedDict):
    time: float
    counts: dict[str, int]
    nodes: list[Node]
    links: list[Link]


def machine_at(trace: Trace, time: float, *, smoothing: float) -> Machine:
    """Describe the machine at `time`, with traffic averaged over the last `smoothing` seconds."""
    return Machine(
        time=time,
        counts=counts_at(trace, time),
        nodes=nodes_at(trace, time) if records_memory(trace) else [],
        links=links_at(trace, time, smoothing),
    )


def records_memory(trace: Trace) -> bool:
    """Whether no rows mean that nothing was held or moved. StarPU's traces just do not say."""
    return not trace.from_starpu or bool(len(trace.allocations) or len(trace.transfers))


def capacity_of(trace: Trace, node: int) -> int:
    info = trace.nodes[node]
    # The host's limit leaves out the registered arrays, so it is no bound on its use.
    return info.limit if node and info.limit else info.capacity


def counts_at(trace: Trace, time: float) -> dict[str, int]:
    """Count the tasks submitted by `time`, by what had become of them then."""
    tasks = trace.tasks
    outcome, known = tasks["outcome"], tasks["codelet"] >= 0
    if time < trace.duration:
        # A comparison with NaN is false, so what never happened is neither before nor after.
        outcome = np.where(tasks["end"] > time, Outcome.RUNNING, outcome)
        unstarted = (outcome == Outcome.RUNNING) & ~(tasks["start"] <= time)
        outcome = np.where(unstarted, Outcome.PENDING, outcome)
        known &= ~(tasks["submitted"] > time)
    counts = np.bincount(outcome[known], minlength=len(Outcome))
    return {each.name.lower(): int(counts[each]) for each in Outcome}


def nodes_at(trace: Trace, time: float) -> list[Node]:
    """List what each node held at `time`, largest first."""
    rows = trace.allocations
    rows = rows[: np.searchsorted(rows["time"], time, side="right")]
    nodes = []
    for index, info in enumerate(trace.nodes):
        here = rows["node"] == index
        arrays, which = np.unique(rows["array"][here], return_inverse=True)
        held = sum_by(which, rows["bytes"][here], len(arrays)).astype(np.int64)
        order = np.argsort(-held, kind="stable")[: np.count_nonzero(held > 0)]
        listed = len(order) if len(order) <= LISTED_ARRAYS else LISTED_ARRAYS - 1
        contents = [_content(trace, int(arrays[i]), int(held[i])) for i in order[:listed]]
        if len(rest := order[listed:]):
            name = f"{len(rest):,} more arrays"
            contents.append(Content(name=name, detail="", bytes=int(held[rest].sum())))
        nodes.append(
            Node(
                name=info.name,
                hardware=info.hardware,
                capacity=capacity_of(trace, index),
                used=int(held.sum()),
                contents=contents,
            )
        )
    return nodes


def links_at(trace: Trace, time: float, smoothing: float) -> list[Link]:
    """Sum the transfers on each link up to `time`."""
    rows = trace.transfers
    start, end, size = rows["start"], rows["end"], rows["bytes"]
    finished = end <= time
    moving = (start <= time) & ~finished
    # A transfer's bytes are spread evenly over its length, and one of no length is a step.
    length = np.maximum(end - start, 1e-12)
    recent = np.clip((end - (time - smoothing)) / length, 0, 1)
    recent -= np.clip((end - time) / length, 0, 1)
    recent_bytes = np.nan_to_num(recent) * size

    links = []
    for source, target in links_of(trace):
        here = (rows["source"] == source) & (rows["target"] == target)
        links.append(
            Link(
                source=source,
                target=target,
                count=int(np.count_nonzero(here & finished)),
                bytes=int(size[here & finished].sum()),
                moving=int(np.count_nonzero(here & moving)),
                rate=float(recent_bytes[here].sum() / smoothing),
            )
        )
    return links


def links_of(trace: Trace) -> list[tuple[int, int]]:
    """List each device's links with the host, used or not, and then any other that was used."""
    if not records_memory(trace):
        return []
    nodes = len(trace.nodes)
    links = [link for device in range(1, nodes) for link in ((0, device), (device, 0))]
    codes = trace.transfers["source"].astype(np.intp) * nodes + trace.transfers["target"]
    used = [divmod(int(code), nodes) for code in np.flatnonzero(np.bincount(codes))]
    return links + [link for link in used if link not in links]


def array_name(trace: Trace, array: int) -> str:
    info = trace.arrays.get(array)
    return info.name if info and info.name else f"array {array}"


def array_detail(trace: Trace, array: int) -> str:
    info = trace.arrays.get(array)
    if info is None or trace.from_starpu:  # StarPU's handles have a size, but no shape or type.
        return ""
    return f"{' × '.join(map(str, info.shape))} {info.dtype}".strip()


def _content(trace: Trace, array: int, held: int) -> Content:
    return Content(name=array_name(trace, array), detail=array_detail(trace, array), bytes=held)


def _picture(scene: Scene, focus: Focus) -> Machine:
    start, end = focus.window
    smoothing = LIVE_SMOOTHING_SECONDS if scene.live else SMOOTHING * (end - start)
    return machine_at(scene.trace, focus.time, smoothing=smoothing)


PICTURES = (Picture("machine", "machine", _picture, ("time", "zoom")),)
