"""The views: a live dashboard, and a player for recorded runs."""

from workbench.widgets.live import dashboard
from workbench.widgets.replay import comparison, player

__all__ = ["comparison", "dashboard", "player"]
