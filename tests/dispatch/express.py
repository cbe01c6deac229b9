"""Steering and watching the express path, which a user can tell only by its speed."""

import workbench as wb
from workbench.core import leases, memory


def prefer_express(monkeypatch):
    """Send every kernel that way whenever its data allows, however slow a loaded machine is."""
    monkeypatch.setattr(leases, "is_short", lambda seconds, node, contested=False: True)
    monkeypatch.setattr(leases, "STREAK", 0)
    monkeypatch.setattr(memory, "_CROWDED_SECONDS", 0)


def express_tasks(runtime=None):
    expresses = (runtime or wb.runtime())._executor.expresses
    return sum(express.record.landed for express in expresses.values())
