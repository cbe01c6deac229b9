"""The timeline of a trace: which stretch of time to show, and the bars to draw in it."""

from itertools import zip_longest
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from workbench.runs.trace import Outcome, Table, Trace
from workbench.views.bars import Bars, Floats, Indices, merge, sum_by
from workbench.views.colours import CODELET_COLOURS
from workbench.views.machine import array_name, links_of
from workbench.views.scene import Focus, Picture, Scene, Window

COLUMNS = 1000
MAX_CELLS = 8000  # Many lanes get fewer columns each, which bounds a message.
QUIET_SECONDS = 2.0  # A longer gap ends a burst of activity.
SHORTEST_WINDOW = 1e-6


class Lane(TypedDict):
    """`busy` is the share of the window that a worker spent in tasks, and None for a link."""

    name: str
    busy: float | None


class Codelet(TypedDict):
    """The legend's entry for the bars whose `kind` is `index`."""

    index: int
    name: str
    colour: str
    count: int
    seconds: float


class Timeline(TypedDict):
    """`tasks` and `transfers` are columns with a row per bar, as `columns.js` reads them."""

    start: float
    end: float
    lanes: list[Lane]
    codelets: list[Codelet]
    arrays: dict[str, str]
    tasks: dict[str, bytes]
    transfers: dict[str, bytes]


def whole(trace: Trace) -> Window:
    """Return the window of all the trace."""
    return 0.0, max(trace.duration, SHORTEST_WINDOW)


def latest_burst(trace: Trace) -> Window:
    """Return the window of the last tasks that ran without a long gap, and their transfers."""
    tasks = trace.tasks
    ran = started(tasks)
    moved = ~np.isnan(trace.transfers["start"])
    if not ran.any() and not moved.any():
        return trace.duration, trace.duration + 1.0
    starts = np.concatenate([tasks["start"][ran], trace.transfers["start"][moved]])
    ends = np.concatenate([ends_of(tasks, trace)[ran], ends_of(trace.transfers, trace)[moved]])
    # Sorted apart, a start later than the end before it is a moment when nothing was going on.
    starts.sort()
    ends.sort()
    gaps = np.flatnonzero(starts[1:] - ends[:-1] > QUIET_SECONDS)
    firsts, lasts = starts[np.r_[0, gaps + 1]], ends[np.r_[gaps, -1]]
    # Reading a result much later is a burst of its own, which should not hide the computation.
    latest = tasks["start"][ran].max() if ran.any() else starts[-1]
    burst = np.searchsorted(firsts, latest, side="right") - 1
    return float(firsts[burst]), float(max(lasts[burst], firsts[burst] + SHORTEST_WINDOW))


def timeline(trace: Trace, window: Window) -> Timeline:
    """Lay out what overlaps `window`, in a lane per worker and then a lane per link."""
    links = links_of(trace)
    workers = len(trace.workers)
    columns = min(COLUMNS, MAX_CELLS // max(workers + len(links), 1))

    tasks = trace.tasks
    rows, start, end = _within(window, tasks, trace, started(tasks))
    worker, codelet = (tasks[name][rows].astype(np.intp) for name in ("worker", "codelet"))
    outcome = tasks["outcome"][rows]
    bars = merge(worker, start, end, codelet, window=window, columns=columns)
    seconds = np.minimum(end, window[1]) - np.maximum(start, window[0])
    busy = sum_by(worker, seconds, workers) / (window[1] - window[0])

    shares = [min(share, 1.0) for share in busy.tolist()]
    lanes = [
        Lane(name=name, busy=share) for name, share in zip_longest(lane_names(trace, links), shares)
    ]
    transfers, arrays = _transfers(trace, links, window, columns)
    return Timeline(
        start=window[0],
        end=window[1],
        lanes=lanes,
        codelets=_legend(trace, codelet, seconds),
        arrays=arrays,
        tasks=_pack(bars, window)
        | {
            "id": _bytes(tasks["id"][rows[bars.member]], "<f8"),
            "failed": _bytes(bars.total(outcome == Outcome.FAILED), "<u4"),
            "running": _bytes(bars.total(outcome == Outcome.RUNNING) > 0, "u1"),
        },
        transfers=transfers,
    )


def lane_names(trace: Trace, links: list[tuple[int, int]]) -> list[str]:
    nodes = [node.name for node in trace.nodes]
    between = (f"{nodes[source]} → {nodes[target]}" for source, target in links)
    return [*(worker.name for worker in trace.workers), *between]


def link_lanes(trace: Trace, links: list[tuple[int, int]]) -> Indices:
    """Return the lane of each transfer."""
    lane_of = np.zeros((len(trace.nodes),) * 2, np.intp)
    for lane, link in enumerate(links, len(trace.workers)):
        lane_of[link] = lane
    lanes: Indices = lane_of[trace.transfers["source"], trace.transfers["target"]]
    return lanes


def _transfers(
    trace: Trace, links: list[tuple[int, int]], window: Window, columns: int
) -> tuple[dict[str, bytes], dict[str, str]]:
    """Return the bars of the links' lanes, and the names of the arrays in them."""
    table = trace.transfers
    rows, start, end = _within(window, table, trace, ~np.isnan(table["start"]))
    lanes = link_lanes(trace, links)[rows]
    bars = merge(lanes, start, end, np.zeros_like(lanes), window=window, columns=columns)
    array = table["array"][rows[bars.member]]
    packed = _pack(bars, window) | {
        "array": _bytes(array, "<f8"),
        "bytes": _bytes(bars.total(table["bytes"][rows]), "<f8"),
    }
    return packed, {str(each): array_name(trace, each) for each in np.unique(array).tolist()}


def _legend(trace: Trace, codelet: Indices, seconds: Floats) -> list[Codelet]:
    counts = np.bincount(codelet)
    totals = sum_by(codelet, seconds, len(counts))
    shown = np.flatnonzero(counts).tolist()
    names = [trace.codelets[index] for index in shown]
    return [
        Codelet(index=i, name=name, colour=colour, count=int(counts[i]), seconds=float(totals[i]))
        for i, name, colour in zip(shown, names, CODELET_COLOURS.of(names), strict=True)
    ]


def started(tasks: Table) -> NDArray[np.bool_]:
    ran: NDArray[np.bool_] = ~np.isnan(tasks["start"])
    ran &= (tasks["codelet"] >= 0) & (tasks["worker"] >= 0)
    return ran


def ends_of(table: Table, trace: Trace) -> Floats:
    """Return each row's end, which is the present for one still going on."""
    ends: Floats = np.where(np.isnan(table["end"]), trace.duration, table["end"])
    np.fmax(ends, table["start"], out=ends)
    return ends


def _within(
    window: Window, table: Table, trace: Trace, begun: NDArray[np.bool_]
) -> tuple[Indices, Floats, Floats]:
    """Return the indices, starts and ends of the rows that overlap `window`."""
    start, end = table["start"], ends_of(table, trace)
    rows = np.flatnonzero(begun & (start <= window[1]) & (end >= window[0]))
    return rows, start[rows], end[rows]


def _pack(bars: Bars, window: Window) -> dict[str, bytes]:
    return {
        "lane": _bytes(bars.lane, "<u2"),
        # Measured from the window's start, single precision is far finer than a pixel.
        "start": _bytes(bars.start - window[0], "<f4"),
        "end": _bytes(bars.end - window[0], "<f4"),
        "kind": _bytes(bars.kind, "<u4"),
        "count": _bytes(bars.count, "<u4"),
        "busy": _bytes(bars.busy, "<f4"),
    }


def _bytes(column: NDArray[np.generic], dtype: str) -> bytes:
    return column.astype(dtype).tobytes()


def _overview(scene: Scene, focus: Focus) -> Timeline:
    return timeline(scene.trace, focus.whole)


def _detail(scene: Scene, focus: Focus) -> Timeline | None:
    return timeline(scene.trace, focus.zoom) if focus.zoom else None


PICTURES = (
    Picture("overview", "timeline", _overview),
    Picture("detail", "timeline", _detail, ("zoom",)),
)
