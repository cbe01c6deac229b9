"""The panels of a view, and the pictures that they draw."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from workbench.ui.views.codelets import codelets
from workbench.ui.views.events import events_around
from workbench.ui.views.graph import task_graph
from workbench.ui.views.inspector import inspect
from workbench.ui.views.links import links
from workbench.ui.views.machine import machine, workers
from workbench.ui.views.scene import Focus, Scene
from workbench.ui.views.tile_history import tile_history
from workbench.ui.views.tiles import grids, tiles
from workbench.ui.views.timeline import detail, overview
from workbench.ui.views.timeline_marks import outline

PANELS = ("machine", "timeline", "codelets", "links", "graph")
# In a whole view, one of these is open at a time.
TABS = ("codelets", "links", "graph")
# These show an instant, so a player that has one of them has its controls.
TIMED = ("machine", "timeline", "graph")


class Picture(NamedTuple):
    """Part of a view's state. It is JSON and bytes, and of bounded size whatever the run's."""

    name: str
    # It is drawn only while this panel is on show.
    panel: str
    draw: Callable[[Scene, Focus], Mapping[str, Any] | None]
    # The fields of the focus that it depends on.
    follows: tuple[str, ...]


PICTURES = (
    Picture("events", "", events_around, ("time",)),
    # Every view's header has its counts and its time.
    Picture("machine", "", machine, ("time", "zoom")),
    Picture("workers", "machine", workers, ("time",)),
    Picture("grids", "machine", grids, ("options",)),
    Picture("tiles", "machine", tiles, ("time", "selection", "options")),
    Picture("tile_history", "machine", tile_history, ("selection", "time")),
    Picture("overview", "timeline", overview, ("whole", "name", "others", "options")),
    Picture("detail", "timeline", detail, ("zoom", "name", "others", "options")),
    Picture("outline", "timeline", outline, ("selection", "others")),
    Picture("inspector", "", inspect, ("selection",)),
    Picture("codelets", "codelets", codelets, ("zoom",)),
    Picture("links", "links", links, ("zoom",)),
    Picture("graph", "graph", task_graph, ("zoom", "selection")),
)
