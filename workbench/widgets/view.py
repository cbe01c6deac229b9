"""What the dashboard and the player share: the state that the browser draws."""

import math
from typing import Any

import anywidget
import traitlets

from workbench.runs.trace import Trace
from workbench.views import assets
from workbench.views.timeline import Timeline, Window, timeline
from workbench.widgets.library import library_id


class View(anywidget.AnyWidget):
    """The machine at one instant, over a timeline.

    Pictures are state and not messages, so that a reloaded page finds them again.
    """

    _esm = assets.script("workbench.widgets", "bokeh", "plot", "widget")
    _css = assets.text("view.css")
    _library = traitlets.Unicode().tag(sync=True)

    machine: Any = traitlets.Dict(allow_none=True, default_value=None).tag(sync=True)
    overview: Any = traitlets.Dict(allow_none=True, default_value=None).tag(sync=True)
    # The browser zooms into the overview by itself, and sets `zoom` to ask for finer bars.
    zoom: Any = traitlets.Any(None).tag(sync=True)
    detail: Any = traitlets.Dict(allow_none=True, default_value=None).tag(sync=True)

    def __init__(self) -> None:
        super().__init__(_library=library_id())

    @traitlets.validate("zoom")
    def _check_zoom(self, proposal: Any) -> list[float] | None:
        if proposal.value is None:
            return None
        start, end = map(float, proposal.value)
        if not -math.inf < start < end < math.inf:
            raise ValueError(f"zoom needs a start before its end, in seconds, not {proposal.value}")
        return [start, end]

    def _zoomed(self, trace: Trace) -> Timeline | None:
        window: Window | None = self.zoom
        return None if window is None else timeline(trace, window)
