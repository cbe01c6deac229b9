"""The views: a live dashboard, and a player for recorded runs."""

from workbench.widgets.following import Log, Source
from workbench.widgets.live import Dashboard, dashboard
from workbench.widgets.replay import Player, comparison, player
from workbench.widgets.what_if import Choice, Predictor

__all__ = [
    "Choice",
    "Dashboard",
    "Log",
    "Player",
    "Predictor",
    "Source",
    "comparison",
    "dashboard",
    "player",
]
