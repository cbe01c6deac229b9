"""The views: a live dashboard, and a player for recorded runs."""

from workbench.ui.widgets.live import dashboard
from workbench.ui.widgets.replay import comparison, player

__all__ = ["comparison", "dashboard", "player"]
