"""What `Codelet.benchmark` returns: times, and a chart of them as text or as a picture."""

import math
import os
import string
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from workbench.basics import showing
from workbench.basics.grids import as_text
from workbench.basics.units import format_seconds

_COLUMNS, _ROWS = 56, 12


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


class Charted:
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the chart to an SVG file."""
        if Path(path).suffix.lower() != ".svg":
            raise ValueError(f"The chart is an SVG picture, so end {os.fspath(path)!r} in .svg.")
        Path(path).write_text(self._repr_svg_(), encoding="utf-8")

    def _repr_svg_(self) -> str:
        return showing.ui.chart(self)


@dataclass(frozen=True, repr=False)
class Benchmark(Charted):
    """`seconds[variant][size]` is a median. `notes` say why a variant lacks some or all times."""

    codelet: str
    seconds: Mapping[str, Mapping[int, float]]
    notes: Mapping[str, str]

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
