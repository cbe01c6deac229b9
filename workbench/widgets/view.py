"""What the dashboard and the player share: the state that the browser draws."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import anywidget
import traitlets

from workbench.views import assets
from workbench.views.panels import PANELS, PICTURES, TABS
from workbench.views.scene import Focus, Scene, Window
from workbench.widgets.library import library_id

_Pictures: Any = type(
    "_Pictures",
    (anywidget.AnyWidget,),
    {
        picture.name: traitlets.Dict(allow_none=True, default_value=None).tag(sync=True)
        for picture in PICTURES
    },
)


class View(_Pictures):  # type: ignore[misc]
    """Some panels on one scene.

    Pictures are state and not messages, so that a reloaded page finds them again.
    """

    _esm = assets.script("widgets/widget.js")
    _css = assets.styles()
    _library = traitlets.Unicode().tag(sync=True)

    panels: Any = traitlets.List(read_only=True).tag(sync=True)
    tab = traitlets.Enum(["", *TABS], "").tag(sync=True)
    # The browser zooms into the overview by itself, and sets `zoom` to ask for finer bars.
    zoom: Any = traitlets.Any(None).tag(sync=True)
    selection: Any = traitlets.Dict().tag(sync=True)
    options: Any = traitlets.Dict().tag(sync=True)

    def __init__(self, panels: str | Sequence[str] | None = None) -> None:
        self.set_trait("panels", list(chosen_panels(panels)))
        super().__init__(_library=library_id())

    @traitlets.validate("zoom")
    def _check_zoom(self, proposal: Any) -> list[float] | None:
        if proposal.value is None:
            return None
        start, end = map(float, proposal.value)
        if not -math.inf < start < end < math.inf:
            raise ValueError(f"zoom needs a start before its end, in seconds, not {proposal.value}")
        return [start, end]

    def _focus(self, time: float, whole: Window, **more: Any) -> Focus:
        zoom = self.zoom and tuple(self.zoom)
        return Focus(time, whole, zoom, self.selection, self.options, **more)

    def _is_on_show(self, panel: str) -> bool:
        """A picture of no panel, such as that of the selected task, is part of every view."""
        has_tabs = not set(self.panels) <= set(TABS)
        is_closed = has_tabs and panel in TABS and panel != self.tab
        return not panel or (panel in self.panels and not is_closed)

    def _pictures(
        self, scene: Scene, focus: Focus, changed: Collection[str] | None = None
    ) -> dict[str, Any]:
        """Draw all that is on show, or just what follows the `changed` fields of the focus."""
        return {
            picture.name: picture.draw(scene, focus) if self._is_on_show(picture.panel) else None
            for picture in PICTURES
            if changed is None
            or not set(picture.follows).isdisjoint(changed)
            or ("tab" in changed and picture.panel in TABS)
        }

    def _publish(self, state: dict[str, Any]) -> None:
        with self.hold_sync():
            for name, value in state.items():
                setattr(self, name, value)


def chosen_panels(given: str | Sequence[str] | None) -> tuple[str, ...]:
    names = PANELS if given is None else [given] if isinstance(given, str) else list(given)
    if not names or any(name not in PANELS for name in names):
        raise ValueError(f"panels= takes one or more of {list(PANELS)}, not {given!r}.")
    return tuple(name for name in PANELS if name in names)
