"""The user's program. It takes as long between two calls as it did, but its waits are redone."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from workbench.runs.graph import rows_of
from workbench.simulation.clock import Clock
from workbench.simulation.engine import Engine
from workbench.simulation.notes import Notes
from workbench.simulation.program import Program

# In a longer gap between two calls, the program probably slept or had lost the GIL.
_BUSY_GAP_SECONDS = 1e-3


class Submitter:
    def __init__(self, program: Program, engine: Engine, clock: Clock, notes: Notes) -> None:
        self._program, self._engine, self._clock, self._notes = program, engine, clock, notes
        trace = program.trace
        # StarPU's traces do not tell waiting from computing, so all their tasks come at once.
        times = np.zeros(program.shown) if trace.from_starpu else trace.tasks["submitted"]
        self._times = np.maximum.accumulate(np.nan_to_num(times))
        # How much later than in the run the program is.
        self._delay = 0.0
        self._awaited = (-1, 0)
        # The rows that begin a burst of calls, and the row that the program is about to submit.
        gaps = np.flatnonzero(np.diff(self._times) > _BUSY_GAP_SECONDS) + 1
        self._bursts = sorted({0, *gaps.tolist(), *trace.waits["rows"].tolist(), program.shown})
        self._row = 0
        self._steps = self._run()
        clock.at(0.0, self._go_on)

    def runs_until(self) -> float:
        """Return until when the program keeps the GIL, unless it is made to give it up."""
        burst = self._bursts[bisect_left(self._bursts, self._row)]
        return float(self._times[burst - 1]) + self._delay if burst > self._row else 0.0

    def _go_on(self, _: None) -> None:
        if (time := next(self._steps, None)) is not None:
            self._clock.at(time, self._go_on)

    def _pauses(self) -> list[tuple[int, float, int, tuple[float, int, int] | int]]:
        """Return the waits and the ends of holds in order, each after how many rows it came."""
        trace, ids = self._program.trace, np.ascontiguousarray(self._program.trace.tasks["id"])
        awaited = rows_of(ids, trace.waits["task"]).tolist()
        pauses: list[tuple[int, float, int, tuple[float, int, int] | int]] = [
            (min(rows, len(ids)), end, 0, (start, row, pending))
            for (start, end, rows, _, pending), row in zip(
                trace.waits.tolist(), awaited, strict=True
            )
        ]
        holds = trace.errands[np.isfinite(trace.errands["end"])]
        places = np.searchsorted(self._times, holds["end"], "right").tolist()
        for row, end, place in zip(
            rows_of(ids, holds["task"]).tolist(), holds["end"].tolist(), places, strict=True
        ):
            if self._engine.is_hold(row):
                self._engine.holding.add(row)
                pauses.append((max(place, row + 1), end, 1, row))
        return sorted(pauses, key=lambda pause: pause[:3])

    def _run(self) -> Iterator[float | None]:
        """Yield when to go on, or None if that is when a wait ends."""
        program, clock, submit = self._program, self._clock, self._engine.submit
        times, submitted, row = self._times.data, self._notes.submitted, 0
        pauses = self._pauses()
        for added in range(program.shown, len(program)):
            submit(added)
        for stop, end, _, pause in [*pauses, (program.shown, 0.0, 0, -1)]:
            while row < stop:
                if (time := times[row] + self._delay) > clock.now:
                    yield time
                submitted[row] = clock.now
                submit(row)
                self._row = row = row + 1
            if isinstance(pause, tuple):
                yield from self._wait(row, end, *pause)
            elif pause >= 0:
                yield end + self._delay
                self._notes.hold_ends[pause] = clock.now
                self._engine.let_go(pause)

    def _wait(
        self, rows: int, end: float, start: float, row: int, pending: int
    ) -> Iterator[float | None]:
        yield start + self._delay
        began, self._awaited = self._clock.now, (row, pending)
        if not self._is_over():
            self._engine.on_progress = self._check
            yield None
        self._delay = self._clock.now - end
        self._notes.waits.append((began, self._clock.now, rows, row, pending))
        self._notes.delays.append((end, self._delay))

    def _is_over(self) -> bool:
        row, pending = self._awaited
        return bool(self._engine.reached[row]) if row >= 0 else self._engine.pending <= pending

    def _check(self) -> None:
        if self._is_over():
            self.stop_waiting()

    def stop_waiting(self) -> bool:
        """End the wait if there is one, and say so."""
        if not self._engine.on_progress:
            return False
        self._engine.on_progress = None
        self._clock.at(self._clock.now + self._program.platform.costs.wake, self._go_on)
        return True
