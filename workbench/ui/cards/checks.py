"""The card of `Codelet.check`."""

import base64

import numpy as np

from workbench.basics.grids import text
from workbench.codelets.tools.check_report import Check, Outcome
from workbench.modes import Array
from workbench.ui.cards import markup

_COLOURS = {"agrees": "#009e73", "differs": "#e5484d", "failed": "#e5484d"}
_MAP_CELLS, _MAP_PIXELS = 96, 192


def check_card(check: Check) -> str:
    return markup.card("Check", check.codelet, check._headline(), *map(_row, check.outcomes))


def _row(outcome: Outcome) -> str:
    colour = _COLOURS.get(outcome.verdict)
    style = f"color: {colour}; font-weight: 600" if colour else "opacity: 0.7"
    show = markup.failure if outcome.verdict == "failed" else markup.paragraph
    details = [show(outcome.message)] if outcome.message else []
    details += [markup.paragraph(str(each)) + _map(each.where) for each in outcome.differences]
    return (
        f'<div style="margin-top: 6px"><span style="display: inline-block; width: 72px; {style}">'
        f"{outcome.verdict}</span><b>{text(outcome.variant)}</b>"
        f'<div style="margin-left: 72px">{"".join(details)}</div></div>'
    )


def _map(where: Array) -> str:
    """Draw the array with its last axis across. A cell is red if any element in it differs."""
    if where.size == 1:
        return ""
    cells = where.reshape(-1, where.shape[-1])
    for axis, length in enumerate(cells.shape):
        starts = np.linspace(0, length, min(length, _MAP_CELLS), endpoint=False).astype(int)
        cells = np.logical_or.reduceat(cells, starts, axis)
    rows, columns = cells.shape
    marks = "".join(f"M{x} {y}h1v1h-1z" for y, x in np.argwhere(cells))
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {columns} {rows}" '
        'preserveAspectRatio="none" shape-rendering="crispEdges">'
        f'<path fill="#888" opacity=".25" d="M0 0h{columns}v{rows}H0z"/>'
        f'<path fill="{_COLOURS["differs"]}" d="{marks}"/></svg>'
    )
    scale = _MAP_PIXELS * (2 if rows == 1 else 1) / max(rows, columns)
    width, height = (
        max(round(columns * scale), 14),
        14 if rows == 1 else max(round(rows * scale), 14),
    )
    return (
        f'<img alt="Where it differs" width="{width}" height="{height}" style="height: {height}px" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}">'
    )
