"""What `Codelet.benchmark` returns: times, and a chart of them as text or as a picture."""

import math
import os
import string
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from workbench.analysis.display import as_text
from workbench.units import format_seconds
from workbench.views.colours import PALETTE
from workbench.views.still_sheet import LINE, Sheet, clipped, width_of

_COLUMNS, _ROWS = 56, 12
_WIDTH, _HEIGHT, _LEFT = 640, 260, 70


class _Axis:
    """A logarithmic scale, from 0 to 1."""

    def __init__(self, values: Iterable[float], *, whole_decades: bool) -> None:
        powers = [_power(value) for value in values]
        self.low, self.high = min(powers), max(powers)
        if whole_decades:
            self.low, self.high = math.floor(self.low), math.floor(self.high) + 1

    def __call__(self, value: float) -> float:
        span = self.high - self.low
        return (_power(value) - self.low) / span if span else 0.5

    def decades(self) -> list[float]:
        return [10.0**power for power in range(int(self.low), int(self.high) + 1)]


def _power(value: float) -> float:
    return math.log10(max(value, 1e-9))


@dataclass(frozen=True, repr=False)
class Benchmark:
    """`seconds[variant][size]` is a median. `notes` say why a variant lacks some or all times."""

    codelet: str
    seconds: Mapping[str, Mapping[int, float]]
    notes: Mapping[str, str]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the chart to an SVG file."""
        if Path(path).suffix.lower() != ".svg":
            raise ValueError(f"The chart is an SVG picture, so end {os.fspath(path)!r} in .svg.")
        Path(path).write_text(self._repr_svg_(), encoding="utf-8")

    def _sizes(self) -> list[int]:
        return sorted({size for times in self.seconds.values() for size in times})

    def _axes(self) -> tuple[_Axis, _Axis]:
        times = [taken for each in self.seconds.values() for taken in each.values()]
        return _Axis(self._sizes(), whole_decades=False), _Axis(times, whole_decades=True)

    def __repr__(self) -> str:
        lines = [f"{self.codelet}: time against size"]
        if self.seconds:
            marks = dict(zip(self.seconds, string.ascii_letters, strict=False))
            grid = [["size", *(f"{name} ({mark})" for name, mark in marks.items())]]
            for size in self._sizes():
                times = [self.seconds[name].get(size) for name in marks]
                grid.append([f"{size:,}", *("" if t is None else format_seconds(t) for t in times)])
            lines += [*self._text_chart(marks), "", as_text(grid)]
        for name, note in self.notes.items():
            lines += [f"{name}:", textwrap.indent(note, "  ")]
        return "\n".join(lines)

    def _text_chart(self, marks: Mapping[str, str]) -> list[str]:
        across, up = self._axes()
        cells = [[" "] * (_COLUMNS + 1) for _ in range(_ROWS + 1)]
        for name, mark in marks.items():
            for size, taken in self.seconds[name].items():
                row, column = cells[round(up(taken) * _ROWS)], round(across(size) * _COLUMNS)
                row[column] = mark if row[column] == " " else "*"
        labels = {round(up(taken) * _ROWS): format_seconds(taken) for taken in up.decades()}
        lines = [f"{labels.get(y, ''):>8} |{''.join(row)}".rstrip() for y, row in enumerate(cells)]
        first, last = (f"{self._sizes()[end]:,}" for end in (0, -1))
        ends = (
            first.center(_COLUMNS)
            if first == last
            else first.ljust(_COLUMNS + 1 - len(last)) + last
        )
        return [*reversed(lines), f"{'+':>10}{'-' * (_COLUMNS + 1)}", f"{'':10}{ends}".rstrip()]

    def _repr_svg_(self) -> str:
        sheet = Sheet(_WIDTH)
        title = [(clipped(self.codelet, 400, "bold large"), "bold large")]
        sheet.write(sheet.left, sheet.y, [*title, ("  time against size", "muted")])
        sheet.y += 2 * LINE
        if self.seconds:
            self._draw(sheet)
        for name, note in self.notes.items():
            sheet.note(clipped(f"{name}: {' '.join(note.split())}", sheet.right - sheet.left))
        return sheet.svg()

    def _draw(self, sheet: Sheet) -> None:
        (across, up), bottom = self._axes(), sheet.y + _HEIGHT
        width = sheet.right - _LEFT - 60

        def point(size: int, taken: float) -> tuple[float, float]:
            return _LEFT + 24 + across(size) * width, bottom - up(taken) * _HEIGHT

        for taken in up.decades():
            y = point(1, taken)[1]
            sheet.box(_LEFT, y, sheet.right - _LEFT, 1, "rule")
            sheet.write(_LEFT - 8, y - 9, [(format_seconds(taken), "muted")], "end")
        free = 0.0
        for size in self._sizes():
            x, half = point(size, 1)[0], width_of(f"{size:,}") / 2
            sheet.box(x, bottom, 1, 5, "muted")
            if x - half > free:
                sheet.write(x, bottom + 6, [(f"{size:,}", "muted")], "middle")
                free = x + half + 6
        sheet.y = bottom + 2 * LINE
        for index, (name, times) in enumerate(self.seconds.items()):
            colour, points = PALETTE[index % len(PALETTE)], [point(*each) for each in times.items()]
            sheet.line(points, colour)
            for x, y in [*points, (sheet.left + 4, sheet.y + 9)]:
                sheet.box(x - 3.5, y - 3.5, 7, 7, colour, radius=4)
            size, taken = max(times.items())
            words = [(clipped(name, 360), ""), (f"  {format_seconds(taken)} at {size:,}", "muted")]
            sheet.write(sheet.left + 14, sheet.y, words)
            sheet.y += LINE
