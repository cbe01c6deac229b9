"""A runtime as the dashboard sees and steers it."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.boxes import Box
from workbench.core.policies import POLICIES, as_policy, name_of
from workbench.dispatch.calibration import calibration, works_of
from workbench.dispatch.executor import Executor
from workbench.dispatch.recording import Excerpt
from workbench.dispatch.tiles import tiles_now, written_by
from workbench.runs.descriptions import Calibration, Costs
from workbench.runs.trace import Trace

_FAILURES_SHOWN = 3
_PATIENCE_SECONDS = 0.1


class Watched:
    """Every method is called from another thread than the user's."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._state = executor, executor.engine.state
        self._lock = threading.RLock()
        self._detailed: tuple[Hashable, Trace] | None = None
        self._excerpt: Excerpt | None = None

    def version(self) -> Hashable:
        executor = self._executor
        settings = (id(executor.policy), self._excerpt is None, self._state.closed)
        devices = (len(executor.machine.gone), *self.notices())
        return (executor.log.version(), executor.failures.count, settings, devices)

    def recent(self) -> Trace:
        return self._executor.log.recent()

    def detailed(self) -> Trace:
        with self._lock:
            version = self.version()
            if self._detailed is None or self._detailed[0] != version or self._state.active:
                self._detailed = (version, self._with_models(self._executor.log.detailed()))
            return self._detailed[1]

    def _with_models(self, trace: Trace) -> Trace:
        executor, core = self._executor, self._executor.core
        works = works_of(trace.recipes, trace.nodes)
        ask = partial(calibration, core.nodes[: len(trace.nodes)], core.models, works, Costs())
        # A runtime that goes step by step has no thread on which the core could safely be asked.
        measured = None if executor.stepper else executor.consult(ask, _PATIENCE_SECONDS)
        scheduler = name_of(executor.policy)
        return replace(trace, calibration=measured or Calibration(), scheduler=scheduler)

    def tiles(self) -> Mapping[int, Sequence[tuple[Box, Sequence[int]]]]:
        return tiles_now(self._executor)

    def written_by(self, tasks: Sequence[int]) -> Sequence[tuple[int, int, Box]]:
        return written_by(self._executor, tasks)

    def memory(self) -> Mapping[int, NDArray[np.float64]]:
        return self._executor.log.memory()

    def departures(self) -> Mapping[int, str]:
        return self._executor.machine.gone.copy()

    def ready(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return self._executor.log.ready()

    def is_open(self) -> bool:
        return not self._state.closed

    def is_closing(self) -> bool:
        return self._executor.closing and not self._state.closed

    def lifetime(self) -> tuple[float, float]:
        return self._executor.began, self._executor.ended or float("inf")

    def left_out(self) -> tuple[int, int]:
        return self._executor.log.left_out

    def controls(self) -> dict[str, Any]:
        executor, state = self._executor, self._state
        return {
            "runtime": str(executor.began),
            "submitted": state.serial,
            "pending": state.pending > 0,
            "paused": bool(state.paused),
            "pausable": not executor.stepper,
            "scheduler": name_of(executor.policy),
            "schedulers": list(POLICIES),
            "recording": self._excerpt is not None,
        }

    def failures(self) -> dict[str, Any]:
        failures = self._executor.failures
        return {"count": failures.count, "latest": failures.latest(_FAILURES_SHOWN)}

    def notices(self) -> Sequence[tuple[str, str]]:
        return self._executor.machine.notices()

    def has_pending(self, up_to: int) -> bool:
        return self._executor.log.has_pending(up_to=up_to)

    def attend(self, dashboard: object, *, present: bool) -> None:
        attendants = self._executor.pausing.attendants
        (attendants.add if present else attendants.discard)(dashboard)

    def pause(self, owner: object) -> None:
        if not self._executor.stepper:
            self._executor.pausing.pause_for(owner)

    def end_pause_of(self, owner: object) -> None:
        self._executor.pausing.end_pause_of(owner)

    def resume(self) -> None:
        self._executor.pausing.resume()

    def step(self) -> None:
        self._executor.pausing.offer_step()

    def take_back_steps(self) -> bool:
        return self._executor.pausing.take_back_steps()

    def switch(self, scheduler: str) -> None:
        self._executor.switch(as_policy(scheduler))

    def cancel(self, up_to: int) -> int:
        return self._executor.pausing.cancel_pending(up_to)

    def start_recording(self) -> None:
        with self._lock:
            self._excerpt = self._excerpt or Excerpt(self._executor)

    def stop_recording(self) -> Trace | None:
        with self._lock:
            excerpt, self._excerpt = self._excerpt, None
        return excerpt.finish() if excerpt else None
