"""Compact HTML for one object. Its styles are inline, and of kinds that sanitisers keep."""

import re
from collections.abc import Sequence
from typing import TypeAlias

from workbench.basics.grids import Grid, text

Facts: TypeAlias = Sequence[tuple[str, str]]

# Greys and reds that show on both a light and a dark page.
_RULE, _FAILURE = "1px solid rgba(128, 128, 128, 0.35)", "#e5484d"
_MUTED = "opacity: 0.7"
_ROWS, _LETTERS = 20, 20_000


def card(kind: str, name: str, detail: str, *parts: str) -> str:
    """`parts` are HTML, from the functions below."""
    # The classes keep a notebook from reading dollar signs as mathematics.
    return (
        '<div class="wb-card tex2jax_ignore mathjax_ignore" style="display: inline-block; '
        f"box-sizing: border-box; max-width: 100%; padding: 8px 14px; border: {_RULE}; "
        'border-radius: 8px; font-size: 12px; line-height: 1.5">'
        f'<div><span style="{_MUTED}">{kind}</span> <b style="font-size: 15px">{text(name)}</b>'
        f'<span style="margin-left: 8px"> {text(detail)}</span></div>{"".join(parts)}</div>'
    )


def facts(pairs: Facts) -> str:
    """List labels with their values, leaving out those with none."""
    return "".join(
        f'<div><span style="display: inline-block; min-width: 84px; {_MUTED}">{text(label)}</span>'
        f" {text(value)}</div>"
        for label, value in pairs
        if value
    )


def paragraph(words: str) -> str:
    marked = re.sub("`([^`]+)`", r"<code>\1</code>", text(words))
    return f'<div style="max-width: 720px; margin: 4px 0">{marked}</div>'


def notices(pairs: Facts) -> str:
    return "".join(paragraph(f"{heading}: {reason}") for heading, reason in pairs[:_ROWS])


def table(grid: Grid) -> str:
    def line(row: Sequence[str], style: str) -> str:
        first, *rest = map(text, row)
        cells = [f'<td style="padding: 1px 0; text-align: left">{first}</td>']
        cells += [f'<td style="padding: 1px 0 1px 24px; text-align: right">{c}</td>' for c in rest]
        return f'<tr style="background-color: transparent; {style}">{"".join(cells)}</tr>'

    headings, *rows = grid
    if not rows:
        return ""
    body = "".join(line(row, f"border-top: {_RULE}") for row in rows[:_ROWS])
    more = paragraph(f"and {len(rows) - _ROWS:,} more") if rows[_ROWS:] else ""
    return (
        '<table style="margin: 6px 0 0; border-collapse: collapse; color: inherit; '
        'font-size: 12px">'
        f"{line(headings, _MUTED)}{body}</table>{more}"
    )


def _lines(source: str, style: str = "") -> str:
    cut = source[:_LETTERS] + "…" * (len(source) > _LETTERS)
    lines = "\n".join(map(text, cut.expandtabs(4).strip("\n").splitlines()))
    return (
        '<pre style="margin: 4px 0; padding: 0 10px; font-size: 12px; line-height: 1.4; '
        f'white-space: pre-wrap; background-color: transparent; {style}">{lines}</pre>'
    )


def folded(title: str, source: str) -> str:
    return f"<details><summary>{text(title)}</summary>{_lines(source)}</details>"


def failure(message: str) -> str:
    return _lines(message, f"border-left: 3px solid {_FAILURE}") if message else ""
