"""The panels of a view, and the pictures that they draw."""

from workbench.ui.views import (
    codelets,
    events,
    graph,
    inspector,
    links,
    machine,
    tile_history,
    tiles,
    timeline,
)

PANELS = ("machine", "timeline", "codelets", "links", "graph")
# In a whole view, one of these is open at a time.
TABS = ("codelets", "links", "graph")
# These show an instant, so a player that has one of them has its controls.
TIMED = ("machine", "timeline", "graph")
PICTURES = (
    *events.PICTURES,
    *machine.PICTURES,
    *tiles.PICTURES,
    *tile_history.PICTURES,
    *timeline.PICTURES,
    *inspector.PICTURES,
    *codelets.PICTURES,
    *links.PICTURES,
    *graph.PICTURES,
)
