"""The timeline of a static picture: some runs under each other, on one axis."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from workbench.basics.units import format_seconds, plural
from workbench.runs.analysis.colours import CODELET_COLOURS
from workbench.traces.trace import Outcome, Table, Trace, ends_of, has_worker
from workbench.ui.views.bars import Bars, Floats, Indices, Intervals, sum_by
from workbench.ui.views.scene import Window
from workbench.ui.views.still.sheet import HATCHED, LINE, Sheet, clipped, width_of

TRANSFER_GREY = "#8b949e"
# These bound the picture's size. Each is for all its runs together.
_BARS, _LANES, _LEGEND = 4200, 120, 12
_NAME_WIDTH, _BUSY_WIDTH = 170, 70


class _Lanes:
    """What a run did in a window: a lane for each worker, and for each link that it used."""

    def __init__(self, trace: Trace, window: Window) -> None:
        tasks, transfers = trace.tasks, trace.transfers
        ran, *task_times = _within(tasks, has_worker(tasks), trace, window)
        moved, *transfer_times = _within(transfers, True, trace, window)
        links, link = trace.links_of(transfers[moved])
        self.workers, self.codelets = len(trace.workers), trace.codelets
        self.names = [worker.name for worker in trace.workers]
        self.names += [trace.link_name(*ends) for ends in links]
        self.start, self.end = map(np.concatenate, zip(task_times, transfer_times, strict=True))
        self.lane = np.concatenate([tasks["worker"][ran], self.workers + link]).astype(np.intp)
        # Transfers are the kind after the last codelet.
        self.kind = np.full(len(self.lane), len(trace.codelets), np.intp)
        self.kind[: len(ran)] = tasks["codelet"][ran]
        self.failed = np.zeros(len(self.lane), bool)
        self.failed[: len(ran)] = tasks["outcome"][ran] == Outcome.FAILED

    def by_codelet(self) -> list[tuple[str, int, float]]:
        counts = np.bincount(self.kind, minlength=len(self.codelets) + 1)
        seconds = sum_by(self.kind, self.end - self.start, len(counts))
        shown = np.flatnonzero(counts[:-1]).tolist()
        return [(self.codelets[kind], int(counts[kind]), float(seconds[kind])) for kind in shown]


def _within(
    table: Table, wanted: object, trace: Trace, window: Window
) -> tuple[Indices, Floats, Floats]:
    """Return the rows that overlap `window`, with their starts and ends cut to it."""
    start, end = np.ascontiguousarray(table["start"]), ends_of(table, trace)
    rows = np.flatnonzero((start <= window[1]) & (end >= window[0]) & np.asarray(wanted))
    return rows, np.maximum(start[rows], window[0]), np.minimum(end[rows], window[1])


def draw_timeline(
    sheet: Sheet, runs: Sequence[tuple[str, Trace]], window: Window, origin: float, *, small: bool
) -> None:
    """Draw each run under its title, if it has one. The axis counts from `origin`."""
    laid_out = [_Lanes(trace, window) for _, trace in runs]
    colours = _draw_legend(sheet, laid_out)
    most = _LANES // len(runs)
    names = [name for lanes in laid_out for name in lanes.names[:most]]
    left = sheet.left + min(max(map(width_of, names), default=0), _NAME_WIDTH) + 8
    plot = _Plot(sheet, left, window, origin, colours)
    pitch = 14 if small or len(names) > 30 else 18 if len(names) > 10 else 26
    for (title, _), lanes in zip(runs, laid_out, strict=True):
        if title:
            sheet.write(left, sheet.y + 2, [(clipped(title, plot.width, "bold"), "bold")])
            sheet.y += LINE + 4
        shown = min(len(lanes.names), most)
        plot.draw_lanes(lanes, shown, pitch, _BARS * shown // max(len(names), 1))
        if shown < len(lanes.names):
            sheet.note(f"and {plural(len(lanes.names) - shown, 'more lane')}")
    plot.draw_axis()


def _draw_legend(sheet: Sheet, runs: Sequence[_Lanes]) -> dict[str, str]:
    """Return the colour of each codelet. The figures are those of the first run."""
    totals = [lanes.by_codelet() for lanes in runs]
    names = list(dict.fromkeys(name for total in totals for name, _, _ in total))
    colours = dict(zip(names, CODELET_COLOURS.of(names), strict=True))
    counts, seconds = Counter[str](), defaultdict[str, float](float)
    for name, count, spent in totals[0]:
        counts[name] += count
        seconds[name] += spent
    longest = set(sorted(names, key=lambda name: -seconds[name])[:_LEGEND])
    entries = [
        (colours[name], name, f"  {counts[name]:,}× · {format_seconds(seconds[name])}")
        for name in names
        if name in longest
    ]
    if len(names) > _LEGEND:
        entries.append(("", "", f"and {len(names) - _LEGEND:,} more"))
    if any(len(lanes.names) > lanes.workers for lanes in runs):
        entries.append((TRANSFER_GREY, "transfer", ""))
    if any(lanes.failed.any() for lanes in runs):
        entries.append((HATCHED, "failed", ""))

    x = float(sheet.left)
    for colour, name, figures in entries:
        label = clipped(name, _NAME_WIDTH)
        width = 15 + width_of(label + figures)
        if x + width > sheet.right:
            x, sheet.y = sheet.left, sheet.y + LINE
        if colour:
            sheet.box(x, sheet.y + 4, 10, 10, colour, 2)
        sheet.write(x + 15, sheet.y, [(label, ""), (figures, "muted small")])
        x += width + 10
    sheet.y += LINE + 6 if entries else 0
    return colours


class _Plot:
    def __init__(
        self, sheet: Sheet, left: float, window: Window, origin: float, colours: dict[str, str]
    ) -> None:
        self._sheet, self._left, self._window, self._colours = sheet, left, window, colours
        self.width = sheet.right - _BUSY_WIDTH - left
        self._scale = self.width / (window[1] - window[0])
        self._ticks = [
            (left + (origin + time - window[0]) * self._scale, label)
            for time, label in ticks(window[0] - origin, window[1] - origin)
        ]

    def draw_lanes(self, lanes: _Lanes, shown: int, pitch: int, budget: int) -> None:
        sheet, left, top = self._sheet, self._left, round(self._sheet.y)
        busy = sum_by(lanes.lane, lanes.end - lanes.start, len(lanes.names)) * self._scale
        height = pitch - (3 if pitch < 20 else 6)
        for lane, name in enumerate(lanes.names[:shown]):
            y = top + lane * pitch
            line = y + (height - LINE) / 2
            sheet.box(left, y, self.width, height, "track")
            sheet.write(left - 8, line, [(clipped(name, _NAME_WIDTH), "muted small")], "end")
            if lane < lanes.workers:
                share = f"{min(busy[lane] / self.width, 1):.0%} busy"
                sheet.write(left + self.width + 8, line, [(share, "muted small")])
        for x, _ in self._ticks:
            sheet.box(x - 0.5, top, 1, shown * pitch, "rule")
        self._draw_bars(lanes, shown, top + height, pitch, height, budget)
        sheet.y = top + shown * pitch

    def _draw_bars(
        self, lanes: _Lanes, shown: int, floor: int, pitch: int, height: int, budget: int
    ) -> None:
        columns = int(self.width)
        if len(lanes.lane) > budget:
            columns = max(min(columns, int(0.8 * budget) // max(shown, 1)), 1)
        intervals = Intervals.of(lanes.lane, lanes.start, lanes.end)
        bars = Bars(intervals, self._window, columns)
        kind = bars.dominant(lanes.kind[intervals.row])
        failed = bars.total(lanes.failed[intervals.row]) > 0
        x = self._left + (bars.start - self._window[0]) * self._scale
        width = (bars.end - bars.start) * self._scale
        # A merged bar is as tall as its worker was busy, and a gap tells wide tasks apart.
        share = np.where(bars.count > 1, bars.busy * self._scale / np.maximum(width, 1e-9), 1)
        tall = np.where(failed, height, np.clip(np.round(share * height), 2, height))
        width = np.where((bars.count == 1) & (width > 4), width - 0.7, width + 0.2)
        width = np.maximum(width, np.where(failed, 4, 0.8))

        fills = [*(self._colours.get(name, "") for name in lanes.codelets), TRANSFER_GREY]
        outlines = defaultdict[str, list[str]](list)
        order = np.lexsort((-width, ~failed))
        for bar in order[bars.lane[order] < shown][:budget].tolist():
            outlines[HATCHED if failed[bar] else fills[kind[bar]]].append(
                f"M{x[bar]:.1f} {floor + int(bars.lane[bar]) * pitch}"
                f"h{width[bar]:.1f}v-{tall[bar]:.0f}h-{width[bar]:.1f}z"
            )
        for fill in sorted(outlines, key=lambda fill: fill == HATCHED):
            self._sheet.shape("".join(outlines[fill]), fill)

    def draw_axis(self) -> None:
        for x, label in self._ticks:
            self._sheet.write(x, self._sheet.y + 2, [(label, "muted small")], "middle")
        self._sheet.y += LINE + 6


def ticks(start: float, end: float) -> list[tuple[float, str]]:
    """Return a few round times between two, with their labels."""
    rough = (end - start) / 7
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    units = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
    unit, size = next((each for each in units if end >= each[1]), units[-1])
    decimals = max(math.ceil(-math.log10(step / size) - 1e-3), 0)
    times = (n * step for n in range(math.ceil(start / step), math.floor(end / step + 1e-9) + 1))
    return [(time, f"{time / size:.{decimals}f} {unit}") for time in times]
