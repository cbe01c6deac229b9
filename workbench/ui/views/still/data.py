"""The last frame of a watched handle, as a static picture."""

import base64
import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.ui.views.data import LEVELS
from workbench.ui.views.still.sheet import HATCHED, LINE, Sheet, clipped

_LEFT, _RIGHT, _LEAST_WIDTH = 84, 100, 560
_CURVE = "#2b8cbe"


def still_of(picture: Mapping[str, Any], palette: Sequence[str]) -> str:
    """Return an SVG. `palette` has a colour for each byte that an image can have."""
    width, height = picture["size"]
    sheet = Sheet(max(_LEFT + width + _RIGHT, _LEAST_WIDTH))
    title, facts = clipped(picture["title"], 240, "bold large"), picture["facts"]
    facts = " · ".join(filter(None, [facts, picture["note"]]))
    sheet.write(sheet.left, sheet.y + 3, [(title, "bold large"), (f"  {facts}", "muted")])
    top = sheet.y + LINE + 14
    sheet.box(_LEFT, top, width, height, "box")
    if picture["kind"] == "image":
        rows, columns = (len(range(*axis)) for axis in picture["axes"])
        levels = np.frombuffer(picture["levels"], np.uint8).reshape(rows, columns)
        sheet.image(_LEFT, top, width, height, _png(levels, palette))
        bar = np.arange(LEVELS, dtype=np.uint8)[::-1, None]
        sheet.image(_LEFT + width + 12, top, 12, height, _png(bar, palette))
        ends = [picture["high"], picture["low"]]
        _label_upright(sheet, _LEFT + width + 30, top, height, ends, "start")
        across, down = (axis[:2] for axis in picture["axes"][::-1])
    else:
        across, down = picture["across"], [picture["high"], picture["low"]]
        _draw_curve(sheet, picture, top)
    x, y = _scale(across, _LEFT, width), _scale(down, top, height)
    for *rows_, (start, stop) in picture["spoiled"]:
        ((upper, lower),) = rows_ or [down]
        sheet.box(x(start), y(upper), x(stop) - x(start), y(lower) - y(upper), HATCHED)
    _label_upright(sheet, _LEFT - 6, top, height, down, "end")
    unit = " s" * (picture["kind"] == "history")
    for end, anchor in zip(across, ("start", "end"), strict=True):
        sheet.write(x(end), top + height + 2, [(_number(end) + unit, "muted small")], anchor)
    sheet.y = top + height + LINE + 4
    for line in picture["problem"].splitlines()[:6]:
        sheet.write(sheet.left, sheet.y, [(clipped(line, sheet.right - sheet.left), "bad")])
        sheet.y += LINE
    return sheet.svg()


def _scale(ends: Sequence[float], first: float, length: float) -> Callable[[Any], Any]:
    return lambda value: first + length * (value - ends[0]) / (ends[1] - ends[0])


def _draw_curve(sheet: Sheet, picture: Mapping[str, Any], top: float) -> None:
    (width, height), ends = picture["size"], np.array([picture["high"], picture["low"]])
    xs, ys = np.frombuffer(picture["xs"]), np.frombuffer(picture["ys"]).clip(*ends[::-1])
    ends, ys = (np.log(ends), np.log(ys)) if picture.get("is_log") else (ends, ys)
    xs, ys = _scale(picture["across"], _LEFT, width)(xs), _scale(list(ends), top, height)(ys)
    for part in np.split(np.column_stack([xs, ys]), np.flatnonzero(np.isnan(ys))):
        if points := [(x, y) for x, y in part.tolist() if y == y]:
            sheet.line(
                points if points[1:] else [*points, (points[0][0] + 3, points[0][1])], _CURVE
            )


def _label_upright(
    sheet: Sheet, x: float, top: float, height: float, ends: Sequence[float], anchor: str
) -> None:
    for end, y in zip(ends, (top - 4, top + height - 14), strict=True):
        sheet.write(x, y, [(_number(end), "muted small")], anchor)


def _number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def _png(levels: np.ndarray[Any, Any], palette: Sequence[str]) -> str:
    colours = np.array([list(bytes.fromhex(f"{each[1:]}ff"[:8])) for each in palette], np.uint8)
    chunks = {
        b"IHDR": struct.pack(">2I5B", *levels.shape[::-1], 8, 3, 0, 0, 0),
        b"PLTE": colours[:, :3].tobytes(),
        b"tRNS": colours[:, 3].tobytes(),
        b"IDAT": zlib.compress(np.pad(levels, ((0, 0), (1, 0))).tobytes()),
        b"IEND": b"",
    }
    data = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks.items()
    )
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"
