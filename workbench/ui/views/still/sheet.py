"""An SVG picture that is written from the top down, in the look of `view.css`."""

import html
import unicodedata
from collections.abc import Sequence

from workbench.basics.grids import printable

MARGIN, LINE = 14, 18
Words = Sequence[tuple[str, str]]
"""Texts in a row, each with its classes."""

# It brings its own paper, so it is legible even where it guesses the theme wrong.
_STYLE = (
    "svg{color:#1f2328;fill:currentColor;font:12px system-ui,sans-serif}"
    ".paper{fill:#fff}.bad{fill:#d32f2f}.accent{fill:#1976d2}"
    "@media(prefers-color-scheme:dark){"
    "svg{color:#eee}.paper{fill:#111}.bad{fill:#f44336}.accent{fill:#2196f3}}"
    ".paper,.box{stroke:currentColor;stroke-opacity:.18}.box,.track{fill-opacity:.05}"
    ".rule{fill-opacity:.15}.muted{fill-opacity:.7}.bold{font-weight:600}.large{font-size:15px}"
    ".small{font-size:11px}text{white-space:pre}"
)
_HATCHING = (
    '<pattern id="failed" width="5" height="5" patternUnits="userSpaceOnUse" '
    'patternTransform="rotate(45)"><path class="bad" d="M0 0h5v5H0z"/>'
    '<path fill="#fff" d="M2 0h1v5H2z"/></pattern>'
)
HATCHED = "url(#failed)"


def width_of(text: str, classes: str = "") -> float:
    """Estimate generously, since the font is the reader's."""
    ems = sum(map(_ems, printable(text)))
    return ems * (15 if "large" in classes else 12) * (1.12 if "bold" in classes else 1)


def _ems(letter: str) -> float:
    if letter in "mwMW%@…→" or unicodedata.east_asian_width(letter) in "WF":
        return 1.0
    return 0.36 if letter in " .,:·iljtfr()[]" else 0.76 if letter.isupper() else 0.64


def clipped(text: str, width: float, classes: str = "") -> str:
    """Return `text` with an ellipsis for what does not fit, and with nothing that XML forbids."""
    text = printable(text[:200])
    if width_of(text, classes) <= width:
        return text
    room = width - width_of("…", classes)
    for end, letter in enumerate(text):
        if (room := room - width_of(letter, classes)) < 0:
            return text[:end] + "…"
    return text


class Sheet:
    """`y` is the top of what is still blank."""

    def __init__(self, width: int) -> None:
        self.width, self.y = width, 10.0
        self.left, self.right = MARGIN, width - MARGIN
        self._parts: list[str] = []

    def write(self, x: float, top: float, words: Words, anchor: str = "start") -> None:
        spans = "".join(
            f'<tspan class="{classes}">{html.escape(printable(text))}</tspan>'
            for text, classes in words
        )
        self._parts.append(
            f'<text x="{x:.0f}" y="{top + 13:.0f}" text-anchor="{anchor}">{spans}</text>'
        )

    def note(self, text: str) -> None:
        self.write(self.left, self.y, [(text, "muted")])
        self.y += LINE + 4

    def box(
        self, x: float, y: float, width: float, height: float, paint: str, radius: int = 0
    ) -> None:
        """`paint` is a class, or a colour such as `#0072b2`."""
        self._parts.append(
            f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" '
            f'rx="{radius}" {"fill" if "#" in paint else "class"}="{paint}"/>'
        )

    def shape(self, outline: str, fill: str) -> None:
        self._parts.append(f'<path class="bars" fill="{fill}" d="{outline}"/>')

    def line(self, points: Sequence[tuple[float, float]], colour: str) -> None:
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self._parts.append(
            f'<polyline fill="none" stroke="{colour}" stroke-width="2" points="{path}"/>'
        )

    def image(self, x: float, y: float, width: float, height: float, address: str) -> None:
        self._parts.append(
            f'<image x="{x}" y="{y}" width="{width}" height="{height}" preserveAspectRatio="none" '
            f'style="image-rendering:pixelated" href="{address}"/>'
        )

    def svg(self) -> str:
        width, height = self.width, round(self.y) + 6
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}"><style>{_STYLE}</style><defs>{_HATCHING}</defs>'
            f'<rect class="paper" x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="8"/>'
            f"{''.join(self._parts)}</svg>"
        )
