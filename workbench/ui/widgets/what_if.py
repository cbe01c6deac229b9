"""What a player can predict, and the form in which a page asks for that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from workbench.basics.units import format_bytes, plural
from workbench.models.policies import DEFAULT, POLICIES, name_of
from workbench.runs.run import Run
from workbench.runs.simulation.request import predict
from workbench.traces.trace import Trace
from workbench.ui.views.scene import Scene
from workbench.ui.widgets.shown_runs import ShownRun, quick_explanation


@dataclass(frozen=True)
class Choice:
    """What is to be different. None leaves a thing as it was."""

    scheduler: Any = None
    cpus: int | None = None
    devices: Any = None
    memory_limit: Any = None

    def predict(self, run: Run, checkpoint: Callable[[], None] = lambda: None) -> ShownRun:
        """`checkpoint` is called now and then, and may raise to end the simulation."""
        machine = run.machine.edited(cpus=self.cpus, devices=self.devices)
        trace = predict(
            run._trace, self.scheduler, machine, self.memory_limit, False, None, checkpoint
        )
        name = self._name(trace.scheduler)
        return ShownRun(name, Scene(trace), Run(trace), explanation=quick_explanation(trace))

    def _name(self, scheduler: str) -> str:
        parts = [scheduler]
        if self.cpus is not None:
            parts.append(plural(self.cpus, "CPU worker"))
        if isinstance(self.devices, Mapping):
            parts += [plural(count, f"{kind} device") for kind, count in self.devices.items()]
        elif self.devices is not None:
            parts += list(self.devices) or ["no devices"]
        if isinstance(self.memory_limit, Mapping):
            parts += [f"{_limit(size)} on {node}" for node, size in self.memory_limit.items()]
        elif self.memory_limit is not None:
            parts.append(f"{_limit(self.memory_limit)} per device")
        return ", ".join(parts)


def _limit(size: Any) -> str:
    return "no limit" if size is None else size if isinstance(size, str) else format_bytes(size)


def fields_of(trace: Trace) -> dict[str, Any]:
    """Return the form's fields, as they are for the run itself."""
    return {
        "scheduler": trace.scheduler if trace.scheduler in POLICIES else name_of(DEFAULT()),
        "cpus": sum(worker.node == 0 for worker in trace.workers),
        "devices": dict(Counter(node.kind for node in trace.nodes[1:] if not node.is_storage)),
        "memory_limit": "",
    }


def choice_in(form: Mapping[str, Any], recorded: Mapping[str, Any]) -> Choice:
    """Read a form that the page has sent. The simulator checks the values."""
    devices = {
        kind: count
        for kind, count in form["devices"].items()
        if count != recorded["devices"].get(kind)
    }
    limit = form["memory_limit"].strip() or None
    return Choice(
        form["scheduler"],
        None if form["cpus"] == recorded["cpus"] else form["cpus"],
        devices or None,
        {"host": limit} if limit and not recorded["devices"] else limit,
    )
