import pytest

from workbench.codelets.debugging import first_task
from workbench.codelets.graphs import graph, on_host, placement


@pytest.fixture
def bundled(monkeypatch):
    """All calls count as tiny from the first launch on, however slow the machine is."""
    monkeypatch.setattr(first_task, "check_of", lambda arguments, variant: None)
    monkeypatch.setattr(on_host.OnHost, "_is_tiny", True)
    monkeypatch.setattr(on_host, "_TASK_NS", 10**12)
    monkeypatch.setattr(on_host, "_LONG_NS", 10**12)
    monkeypatch.setitem(graph._FEWEST, "opencl", 3)
    monkeypatch.setattr(placement, "_LONG_SECONDS", 1e3)
