"""What a player can predict, and the thread on which it does."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from workbench.basics.units import format_bytes, plural
from workbench.models.policies import DEFAULT, POLICIES, name_of
from workbench.runs.run import Run
from workbench.runs.simulation.request import predict
from workbench.traces.trace import Trace
from workbench.ui.views.scene import Scene
from workbench.ui.widgets.shown_runs import ShownRun, quick_explanation, unused_name

MOST_KEPT = 6


@dataclass(frozen=True)
class Choice:
    """What is to be different. None leaves a thing as it was."""

    scheduler: Any = None
    cpus: int | None = None
    devices: Any = None
    memory_limit: Any = None

    def name(self, scheduler: str) -> str:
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


def _form_of(trace: Trace) -> dict[str, Any]:
    """Return the form's fields, as they are for the run itself."""
    return {
        "scheduler": trace.scheduler if trace.scheduler in POLICIES else name_of(DEFAULT()),
        "cpus": sum(worker.node == 0 for worker in trace.workers),
        "devices": dict(Counter(node.kind for node in trace.nodes[1:] if node.kind != "disk")),
        "memory_limit": "",
    }


def _choice_in(form: Mapping[str, Any], recorded: Mapping[str, Any]) -> Choice:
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


class _Superseded(Exception):
    """Nobody wants this prediction any more."""


class _Player(Protocol):
    _trace: Trace
    _form: Any
    _runs: list[ShownRun]
    _lock: threading.RLock

    def _show(self, runs: Sequence[ShownRun]) -> None: ...

    def _list_runs(self) -> None: ...

    def hold_sync(self) -> Any: ...


class WhatIf:
    """Answers a player's form. A choice is predicted on a thread, until a newer one comes."""

    def __init__(self, player: _Player) -> None:
        self._player, self._run = player, Run(player._trace)
        self._recorded = _form_of(player._trace)
        self._wanted: object = None

    def offer(self) -> None:
        self._player._form = {
            "schedulers": list(POLICIES),
            "fields": self._recorded,
            "working": False,
            "problem": "",
            # Lets the page see that the kernel has heard it, even if nothing else changed.
            "heard": 0,
        }

    def keep(self, choice: Choice) -> Any:
        self._check_room([each for each in self._player._runs if each.kept])
        prediction = self._predict(choice, lambda: None)
        with self._player._lock:
            self._add(prediction, self._player._runs)
        return prediction.run

    def cancel(self) -> None:
        self._wanted = None

    def obey(self, message: Any) -> None:
        player = self._player
        with player._lock:
            match message:
                case {"predict": {"devices": dict(), "memory_limit": str()} as fields}:
                    self._wanted = ticket = object()
                    fields = {name: fields.get(name) for name in self._recorded}
                    self._report(fields=fields, working=True, problem="")
                    threading.Thread(
                        target=self._answer,
                        args=(fields, ticket),
                        name="workbench-what-if",
                        daemon=True,
                    ).start()
                case {"cancel": True}:
                    self.cancel()
                    self._report(working=False)
                case {"keep": key}:
                    for each in player._runs:
                        each.kept |= each.key == key
                    player._list_runs()
                case {"remove": key}:
                    player._show([r for r in player._runs if r.key != key or r.run is None])

    def _answer(self, fields: Mapping[str, Any], ticket: object) -> None:
        player = self._player

        def checkpoint() -> None:
            if self._wanted is not ticket:
                raise _Superseded

        try:
            self._check_room([each for each in player._runs if each.kept])
            prediction = self._predict(_choice_in(fields, self._recorded), checkpoint)
            prediction.kept = False
            with player._lock, player.hold_sync():
                checkpoint()
                self._add(prediction, [each for each in player._runs if each.kept])
                self._report(working=False)
        except Exception as error:  # On this thread there is no caller to tell.
            with player._lock:
                if self._wanted is ticket:
                    self._report(working=False, problem=str(error) or type(error).__name__)

    def _predict(self, choice: Choice, checkpoint: Callable[[], None]) -> ShownRun:
        recorded = self._player._trace
        machine = self._run.machine.edited(cpus=choice.cpus, devices=choice.devices)
        trace = predict(
            recorded, choice.scheduler, machine, choice.memory_limit, False, None, checkpoint
        )
        name = choice.name(trace.scheduler)
        return ShownRun(name, Scene(trace), Run(trace), explanation=quick_explanation(trace))

    def _add(self, prediction: ShownRun, runs: Sequence[ShownRun]) -> None:
        prediction.name = unused_name(prediction.name, [each.name for each in runs])
        self._player._show([*runs, prediction])

    def _check_room(self, runs: Sequence[ShownRun]) -> None:
        if len(runs) > MOST_KEPT:
            raise ValueError(f"A player keeps at most {MOST_KEPT} predictions. Remove one first.")

    def _report(self, **changes: Any) -> None:
        if form := self._player._form:
            self._player._form = form | changes | {"heard": form["heard"] + 1}
