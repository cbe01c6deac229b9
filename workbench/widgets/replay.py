"""The player: a recorded run at any instant."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import traitlets

from workbench.runs.trace import Trace
from workbench.views.machine import counts_at
from workbench.views.scene import Scene
from workbench.views.timeline import whole
from workbench.widgets.view import View


class Player(View):
    """Shows a trace at `time`, in seconds. The slider sets it, and so can Python."""

    time = traitlets.Float(0.0).tag(sync=True)
    _predicted = traitlets.Bool(False).tag(sync=True)

    def __init__(self, trace: Trace, panels: str | Sequence[str] | None = None) -> None:
        self._trace, self._scene = trace, Scene(trace)
        super().__init__(panels)
        self._predicted = trace.predicted
        self._redraw(None)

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

    @traitlets.observe("time", "zoom", "selection", "options", "tab")
    def _follow(self, change: Any) -> None:
        self._redraw([change.name])

    def _redraw(self, changed: Collection[str] | None) -> None:
        self._publish(
            self._pictures(self._scene, self._focus(self.time, whole(self._trace)), changed)
        )


def player(trace: Trace, panels: str | Sequence[str] | None = None) -> Player:
    """Return a widget that plays `trace`."""
    if not isinstance(trace, Trace):
        raise TypeError(f"player needs a Trace, not {type(trace).__name__}")
    return Player(trace, panels)
