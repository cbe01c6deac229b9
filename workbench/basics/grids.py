"""Small tables as text and as HTML. Names come from files, so they are never trusted."""

import html
from collections.abc import Sequence
from typing import TypeAlias

Grid: TypeAlias = Sequence[Sequence[str]]
"""The headings, and then the rows. The first column names the rows."""


def printable(name: str) -> str:
    """Return a name on one line, with nothing in it that a terminal would obey."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)


def text(words: str) -> str:
    """Return them as HTML."""
    return html.escape(printable(words))


def format_rate(gflops: float | None) -> str:
    return "" if gflops is None else f"{gflops:,.0f}" if gflops >= 100 else f"{gflops:.3g}"


def as_text(grid: Grid) -> str:
    rows = [[printable(cell) for cell in row] for row in grid]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ([name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def as_html(grid: Grid) -> str:
    def line(row: Sequence[str], tag: str) -> str:
        name, *cells = (html.escape(printable(cell)) for cell in row)
        rest = "".join(f"<{tag}>{cell}</{tag}>" for cell in cells)
        return f'<tr><th style="text-align: left">{name}</th>{rest}</tr>'

    body = "".join(line(row, "td") for row in grid[1:])
    # The classes keep a notebook from reading dollar signs as mathematics.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<thead>{line(grid[0], 'th')}</thead><tbody>{body}</tbody></table>"
    )
