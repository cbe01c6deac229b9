"""The picture of `Codelet.benchmark`."""

from workbench.basics.units import format_seconds
from workbench.codelets.tools.benchmark_report import Benchmark
from workbench.runs.analysis.colours import PALETTE
from workbench.ui.views.still.sheet import LINE, Sheet, clipped, width_of

_WIDTH, _HEIGHT, _LEFT = 640, 260, 70


def chart(report: Benchmark) -> str:
    sheet = Sheet(_WIDTH)
    title = [(clipped(report.codelet, 400, "bold large"), "bold large")]
    sheet.write(sheet.left, sheet.y, [*title, ("  time against size", "muted")])
    sheet.y += 2 * LINE
    if report.seconds:
        _draw(report, sheet)
    for name, note in report.notes.items():
        sheet.note(clipped(f"{name}: {' '.join(note.split())}", sheet.right - sheet.left))
    return sheet.svg()


def _draw(report: Benchmark, sheet: Sheet) -> None:
    (across, up), bottom = report._axes(), sheet.y + _HEIGHT
    width = sheet.right - _LEFT - 60

    def point(size: int, taken: float) -> tuple[float, float]:
        return _LEFT + 24 + across(size) * width, bottom - up(taken) * _HEIGHT

    for taken in up.decades():
        y = point(1, taken)[1]
        sheet.box(_LEFT, y, sheet.right - _LEFT, 1, "rule")
        sheet.write(_LEFT - 8, y - 9, [(format_seconds(taken), "muted")], "end")
    free = 0.0
    for size in report._sizes():
        x, half = point(size, 1)[0], width_of(f"{size:,}") / 2
        sheet.box(x, bottom, 1, 5, "muted")
        if x - half > free:
            sheet.write(x, bottom + 6, [(f"{size:,}", "muted")], "middle")
            free = x + half + 6
    sheet.y = bottom + 2 * LINE
    for index, (name, times) in enumerate(report.seconds.items()):
        colour, points = PALETTE[index % len(PALETTE)], [point(*each) for each in times.items()]
        sheet.line(points, colour)
        for x, y in [*points, (sheet.left + 4, sheet.y + 9)]:
            sheet.box(x - 3.5, y - 3.5, 7, 7, colour, radius=4)
        size, taken = max(times.items())
        words = [(clipped(name, 360), ""), (f"  {format_seconds(taken)} at {size:,}", "muted")]
        sheet.write(sheet.left + 14, sheet.y, words)
        sheet.y += LINE
