"""What a dashboard's buttons do to a runtime."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from workbench.runs.trace import Trace
from workbench.units import plural

_TOO_LATE = "That click reached the kernel after its tasks had ended, and was ignored."


@runtime_checkable
class Steerable(Protocol):
    """A log whose runtime can be controlled. Any thread may call these."""

    def controls(self) -> dict[str, Any]:
        """Return how the controls stand. A click comes with those that the user saw."""

    def failures(self) -> dict[str, Any]:
        """Return their `count`, and the `message` and `traceback` of the `latest`."""

    def notices(self) -> Sequence[tuple[str, str]]:
        """Return a heading and a reason for each device that is left out or passed over."""

    def left_out(self) -> tuple[int, int]:
        """Count the finished and the pending tasks that the last `recent()` did not have."""

    def has_pending(self, up_to: int) -> bool: ...

    def is_open(self) -> bool: ...

    def is_closing(self) -> bool: ...

    def lifetime(self) -> tuple[float, float]:
        """Return when it opened and closed, on a clock that all runtimes share."""

    def attend(self, dashboard: object, *, present: bool) -> None:
        """Say whether a dashboard could resume the runtime while its program waits."""

    def pause(self, owner: object) -> None: ...

    def end_pause_of(self, owner: object) -> None: ...

    def resume(self) -> None: ...

    def step(self) -> None: ...

    def take_back_steps(self) -> bool:
        """Withdraw the steps that no task can take, and say whether there were any."""

    def switch(self, scheduler: str) -> None: ...

    def cancel(self, up_to: int) -> int: ...

    def start_recording(self) -> None: ...

    def stop_recording(self) -> Trace | None: ...


class Steering:
    """One dashboard's hold on one runtime. `keep` is given each recording."""

    def __init__(self, runtime: Steerable, keep: Callable[[Trace], None]) -> None:
        self.runtime, self._keep = runtime, keep
        self._is_recording = False
        # What to tell the user of the last click.
        self._note, self._recorded = "", ""

    @property
    def is_paused(self) -> bool:
        return self.runtime.is_open() and bool(self.runtime.controls()["paused"])

    def picture(self) -> dict[str, Any]:
        runtime = self.runtime
        told = {"note": self._note, "recorded": self._recorded, "failures": runtime.failures()}
        return runtime.controls() | told | {"open": runtime.is_open(), "notices": runtime.notices()}

    def obey(self, click: Mapping[str, Any], *, is_prompt: bool) -> None:
        """Unless `is_prompt`, the click may have waited in the kernel's queue for whole cells."""
        runtime, action, seen = self.runtime, click["action"], click["seen"]
        now, self._note = runtime.controls(), ""
        if action == "stop":
            self._stop_recording()
        elif seen["runtime"] != now["runtime"] or not runtime.is_open():
            self._note = _TOO_LATE
        elif action == "resume":
            runtime.resume()
        elif action == "switch":
            runtime.switch(click["scheduler"])
        elif not is_prompt and self._has_moved_on(seen, now):
            self._note = _TOO_LATE
        elif action == "pause":
            runtime.pause(self)
        elif action == "step":
            runtime.step()
        elif action == "cancel":
            count = runtime.cancel((now if is_prompt else seen)["submitted"])
            self._note = f"Cancelled {plural(count, 'task')}."
        elif action == "record":
            runtime.start_recording()
            self._is_recording, self._recorded = True, ""

    def _has_moved_on(self, seen: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
        was_idle_since = not seen["pending"] and seen["submitted"] == now["submitted"]
        return not was_idle_since and not self.runtime.has_pending(seen["submitted"])

    def attend(self, *, present: bool) -> None:
        self.runtime.attend(self, present=present)

    def take_back_steps(self) -> bool:
        """Keep clicks on Step from being saved up for tasks to come. Say if that is news."""
        if were_left := self.runtime.take_back_steps():
            self._note = "No task could run, so that step was not taken."
        return were_left

    def let_go(self) -> None:
        """With no buttons left to undo them, end this dashboard's pause and its recording."""
        self.runtime.end_pause_of(self)
        if self._is_recording:
            self._stop_recording()
        self.attend(present=False)

    def _stop_recording(self) -> None:
        self._is_recording = False
        if trace := self.runtime.stop_recording():
            self._keep(trace)
            self._recorded = plural(int((trace.tasks["codelet"] >= 0).sum()), "task")
