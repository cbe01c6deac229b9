"""The player: a recorded run at any instant."""

import math
from typing import Any

import traitlets

from workbench.runs.trace import Trace
from workbench.views.machine import counts_at, machine_at
from workbench.views.timeline import timeline, whole
from workbench.widgets.view import View

# Traffic is averaged over this share of the time on show.
SMOOTHING = 0.02


class Player(View):
    """Shows a trace at `time`, in seconds. The slider sets it, and so can Python."""

    time = traitlets.Float(0.0).tag(sync=True)
    _predicted = traitlets.Bool(False).tag(sync=True)

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        super().__init__()
        self._predicted = trace.predicted
        self.overview = timeline(trace, whole(trace))
        self._show_instant()

    def __repr__(self) -> str:
        tasks = sum(counts_at(self._trace, math.inf).values())
        return (
            f"<Player{' (predicted)' * self._predicted}: {tasks:,} tasks on "
            f"{len(self._trace.workers)} workers in {self._trace.duration:.3g} s. "
            "Run this cell in Jupyter to play it.>"
        )

    @traitlets.validate("time")
    def _clamp_time(self, proposal: Any) -> float:
        if math.isnan(proposal.value):
            raise ValueError("time must be a number of seconds, not NaN")
        return min(max(float(proposal.value), 0.0), self._trace.duration)

    @traitlets.observe("time")
    def _show_instant(self, _change: object = None) -> None:
        start, end = self.zoom or whole(self._trace)
        self.machine = machine_at(self._trace, self.time, smoothing=SMOOTHING * (end - start))

    @traitlets.observe("zoom")
    def _show_detail(self, _change: object) -> None:
        self.detail = self._zoomed(self._trace)
        self._show_instant()


def player(trace: Trace) -> Player:
    """Return a widget that plays `trace`."""
    if not isinstance(trace, Trace):
        raise TypeError(f"player needs a Trace, not {type(trace).__name__}")
    return Player(trace)
