"""The dashboard: the current runtime, as it is now."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import traitlets

from workbench.runs.trace import Trace
from workbench.views.machine import machine_at
from workbench.views.scene import Live, Scene
from workbench.views.timeline import latest_burst
from workbench.widgets.sampler import SAMPLER
from workbench.widgets.view import View, chosen_panels


class Log(Live, Protocol):
    """What a dashboard needs of a runtime. Its methods are called from another thread."""

    def version(self) -> Hashable:
        """Return, cheaply, a value that changes whenever anything has happened."""

    def recent(self) -> Trace:
        """Return the latest tasks and the nodes' contents. Its `duration` is the present."""


Source = Callable[[], Log | None]


class Dashboard(View):
    """Follows whichever log its source returns."""

    status = traitlets.Enum(["waiting", "busy", "idle", "closed"], "waiting").tag(sync=True)
    forgotten = traitlets.Int(0).tag(sync=True)
    problem = traitlets.Unicode().tag(sync=True)
    _showing = traitlets.Int(0).tag(sync=True)

    def __init__(self, source: Source, panels: Sequence[str] | None = None) -> None:
        self._source = source
        self._log: Log | None = None
        self._drawn: object = None
        self._moving = False
        self._left_idle: deque[tuple[int, Hashable]] = deque(maxlen=8)
        self._lock = threading.Lock()
        super().__init__(panels)
        self.on_msg(self._on_message)

    def __repr__(self) -> str:
        counts = self.machine["counts"] if self.machine else {}
        tasks = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        return f"<Dashboard: {tasks or 'no tasks yet'}. Run this cell in Jupyter to watch it live.>"

    def show(self) -> None:
        """Draw the present, and keep doing so until the browser has no view of this left."""
        self._showing += 1
        self._left_idle.clear()
        self.zoom = None
        self.refresh()
        SAMPLER.add(self.refresh)

    def close(self) -> None:
        SAMPLER.discard(self.refresh)
        self._log = None
        super().close()

    def refresh(self) -> None:
        """Send a new picture if there is anything new in it."""
        with self._lock:
            try:
                self._follow(self._source())
            except Exception as error:  # On the sampler's thread there is no caller to tell.
                self.problem = f"{type(error).__name__}: {error}"
            else:
                self.problem = ""

    def _follow(self, log: Log | None) -> None:
        # Closing a runtime makes the one around it current again. Until that does something new,
        # the closed one's picture is the one that the user wants.
        if log is not None and (id(log), log.version()) in self._left_idle:
            log = None
        previous, self._log = self._log, log
        if previous is not None and log is not None and log is not previous and not self._moving:
            self._left_idle.append((id(previous), previous.version()))
        if log is not None:
            if log is not previous:
                self.zoom = None  # Each runtime has its own clock.
            state = (log.version(), self.zoom, self.selection, self.options, self.tab)
            if log is not previous or state != self._drawn or self._moving:
                self._drawn = None  # So that a failure is tried again.
                self._draw(log, closed=False)
                self._drawn = state
        elif previous is not None:
            # The runtime's last tasks ended after the last sample.
            self._draw(previous, closed=True)

    def _draw(self, log: Log, *, closed: bool) -> None:
        trace = log.recent()
        pictures = self._pictures(
            Scene(trace, log), self._focus(trace.duration, latest_burst(trace))
        )
        machine = pictures["machine"] or machine_at(trace, trace.duration, smoothing=1.0)
        counts, links = machine["counts"], machine["links"]
        if closed:
            for link in links:
                link["rate"] = 0.0
        # Time alone lengthens a running task's bar, and lets traffic fall back to nothing.
        self._moving = bool(counts["running"]) or any(
            link["moving"] or link["rate"] for link in links
        )
        busy = counts["running"] or counts["pending"]
        status = "closed" if closed else "busy" if busy else "idle"
        self._publish(pictures | {"status": status, "forgotten": _forgotten(trace)})

    def _on_message(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        if message.get("visible"):
            SAMPLER.add(self.refresh)
        # Running the cell again removes the old view, and word of that may come after `show`.
        elif message.get("showing") == self._showing:
            SAMPLER.discard(self.refresh)


def _forgotten(trace: Trace) -> int:
    """Estimate the finished tasks that the log has dropped: ids count from 1, reads included."""
    return max(int(trace.tasks["id"].max(initial=0)) - len(trace.tasks), 0)


_dashboards: dict[tuple[Source, tuple[str, ...]], Dashboard] = {}


def dashboard(source: Source, panels: str | Sequence[str] | None = None) -> Dashboard:
    """Return a widget that shows the log which `source` returns, a few times a second.

    ipywidgets keeps every widget until it is closed, so a source has one dashboard however often
    its cell runs.
    """
    if not callable(source):
        raise TypeError(f"dashboard needs a function that returns a log, not {source!r}")
    for closed in [key for key, widget in _dashboards.items() if widget.comm is None]:
        del _dashboards[closed]
    key = (source, chosen_panels(panels))
    if key not in _dashboards:
        _dashboards[key] = Dashboard(*key)
    _dashboards[key].show()
    return _dashboards[key]
