"""The progress of a long wait, and how much longer it should take."""

import contextlib
import math
import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.basics.clock import now
from workbench.basics.meters import Meter, open_meter
from workbench.basics.units import plural
from workbench.engine.constants import DONE, RUNNING
from workbench.engine.records import Row
from workbench.execution.engines import Engine
from workbench.execution.log import pages
from workbench.execution.log.log import Log
from workbench.traces.trace import Table

# The first look is shown to nobody. It is what the speed is measured from.
FIRST_LOOK_SECONDS, PERIOD_SECONDS = 1.0, 0.5


class Progress:
    """A wait for the tasks up to the row at an address, or with none for all."""

    def __init__(self, engine: Engine, log: Log, row_address: int) -> None:
        self._engine, self._log, self._row_address = engine, log, row_address
        self._began = now()
        self._due = self._began + FIRST_LOOK_SECONDS * 1e9
        self._meter: Meter | None = None
        self._first: tuple[int, float] | None = None
        self._total, self._shown = 0, False

    def tick(self) -> None:
        if now() < self._due:
            return
        self._due = math.inf  # For good, if there is nowhere to show it or showing it fails.
        with contextlib.suppress(Exception):
            if self._meter is None and threading.current_thread() is threading.main_thread():
                self._meter = open_meter()
            if self._meter:
                self._look(self._meter)
                self._due = now() + PERIOD_SECONDS * 1e9

    def close(self, *, reached: bool) -> None:
        if self._meter and self._shown:
            waited = _duration((now() - self._began) * 1e-9)
            tasks = f" for {plural(self._total, 'task')}" if self._total else ""
            with contextlib.suppress(Exception):
                self._meter.close(
                    f"Waited {waited}{tasks}." if reached else f"Stopped waiting after {waited}."
                )

    def _look(self, meter: Meter) -> None:
        rows, moment = pages.join(pages.ROW, self._log.kept_rows()), now()
        rows = rows[rows["label"] >= 0]
        last = Row(self._row_address).serial if self._row_address else math.inf
        awaited = rows["serial"] <= last
        left = rows[awaited & (rows["status"] < DONE)]
        running = rows[rows["status"] == RUNNING]
        work = sum(worker.busy for worker in self._engine.workers) + _so_far(running, moment).sum()
        if self._first is None:
            # Some of a batch end while the rest are being submitted.
            since = left["submitted"].min(initial=self._began)
            ended = awaited & (rows["status"] >= DONE) & (rows["end"] >= since)
            self._first, self._total = (moment, work), len(left) + int(ended.sum())
            return

        self._total = max(self._total, len(left))
        done, elapsed = self._total - len(left), (moment - self._began) * 1e-9
        words = [f"{done:,} of {plural(self._total, 'task')} done"] if self._total else []
        words.append(f"{_duration(elapsed)} so far")
        share = done / max(self._total, 1)
        # How many workers are busy, on average. A chain of tasks keeps it at one.
        width = max((work - self._first[1]) / (moment - self._first[0]), 1e-3)
        names = [label.name for label in self._log.labels]
        if self._engine.state.paused:
            words.append("paused")
        elif rest := seconds_left(left, rows[rows["status"] == DONE], names, width, moment):
            words.append(f"about {_duration(rest)} left")
            share = elapsed / (elapsed + rest)
        self._shown = True
        meter.show(f"Waiting: {', '.join(words)}", share)


def seconds_left(
    left: Table, done: Table, names: Sequence[str], width: float, moment: int
) -> float | None:
    """Estimate how long `width` workers need for the rows `left`, from those that are `done`.

    `names` has the codelet of each label. Return None if there is nothing to go by.
    """
    if not len(left) or not len(done):
        return None
    codelets = np.unique(names, return_inverse=True)[1]
    took, ours, theirs = done["end"] - done["start"], *(codelets[r["label"]] for r in (left, done))
    expected = np.full(len(left), took.mean())
    # Better evidence overrides: any task's flops, then its own codelet's tasks, then their flops.
    weighed, has_flops = done["flops"] > 0, left["flops"] > 0
    if weighed.any():
        pace = took[weighed].sum() / done["flops"][weighed].sum()
        expected = np.where(has_flops, left["flops"] * pace, expected)
    for amounts, wanted in ((np.ones(len(done)), 1.0), (done["flops"], left["flops"])):
        amount = np.bincount(theirs, amounts, len(names))[ours]
        time = np.bincount(theirs, took * (amounts > 0), len(names))[ours]
        known = (amount > 0) & (wanted > 0)
        expected = np.where(known, wanted * time / np.where(known, amount, 1), expected)
    rest = np.maximum(expected - _so_far(left, moment), 0)
    return float(max(rest.sum() / width, rest.max())) * 1e-9 or None


def _so_far(rows: Table, moment: int) -> NDArray[np.int64]:
    started = (rows["status"] == RUNNING) & (rows["start"] > 0)
    return np.where(started, np.maximum(moment - rows["start"], 0), 0)


def _duration(seconds: float) -> str:
    minutes, rest = divmod(max(round(seconds), 1), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
