"""Workers that are killed at random moments, and what it costs to be ready for that."""

import logging
import os
import random
import signal
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import workbench as wb
from benchmarks.cholesky_cpu import Problem, with_tasks
from benchmarks.cluster import processes
from benchmarks.method import OURS, Settings, Trial, WrongResult, check
from benchmarks.peers import Contest, beside
from benchmarks.report import Row, at_least, at_most

_PRIME, _PATIENCE_SECONDS = 1_000_003, 120


@wb.codelet
def _mix(u: wb.R, v: wb.W, total: wb.Reduce) -> None:
    """With integers, a step that ran twice or on other values shows in every later one."""
    for i, j in wb.parallel(v.shape):
        v[i, j] = (u[i, j + 1] + 2 * u[i + 2, j + 1] + 3 * u[i + 1, j] + u[i + 1, j + 2]) % _PRIME
        total[()] += v[i, j]


class Mixing:
    """A stencil with halos and a reduction, from an array of the user's and back."""

    def __init__(self, side: int, tile: int, steps: int) -> None:
        self._tile, self._steps = tile, steps + steps % 2
        self._first = np.random.default_rng(0).integers(0, _PRIME, (side, side))
        self._wanted: tuple[Any, int] | None = None

    def _run(self) -> tuple[Any, int]:
        u, v = wb.register(array := self._first.copy()), wb.empty_like(array)
        total = wb.zeros((), np.int64)
        for _ in range(self._steps):
            for old, new in zip(u.tiles(self._tile, 1, "wrap"), v.tiles(self._tile), strict=True):
                _mix(old, new, total)
            u, v = v, u
        return u.unregister(), int(total.read())

    def in_order(self) -> tuple[Any, int]:
        """The oracle, in NumPy."""
        if self._wanted is None:
            u, total = self._first, 0
            for _ in range(self._steps):
                sides = (k * np.roll(u, by, a) for k, by, a in [(2, -1, 0), (3, 1, 1), (1, -1, 1)])
                total += int((u := (np.roll(u, 1, 0) + sum(sides)) % _PRIME).sum())
            self._wanted = u, total
        return self._wanted

    def seconds(self) -> float:
        wanted, start = self.in_order(), time.perf_counter()
        result, seconds = self._run(), time.perf_counter() - start
        check(OURS, [np.array_equal(result[0], wanted[0]), result[1] == wanted[1]], [True] * 2)
        return seconds


def _cholesky_seconds(problem: Problem, side: int, tile: int | None = None) -> float:
    return side**3 / 3e9 / with_tasks(problem, tile)


@wb.codelet
def _count(cell: wb.RW) -> None:
    cell[0] += 1


def _empty_seconds(chains: int, length: int) -> float:
    tiles, start = list((cells := wb.register(np.zeros(chains))).tiles(1)), time.perf_counter()
    for tile in tiles * length:
        _count(tile)
    check(OURS, cells.unregister(), [length] * chains)
    return time.perf_counter() - start


def _unprotected(runtime: wb.Runtime, trial: Trial) -> float:
    """No option does this, since nobody should want it."""
    runtime._executor.engine.state.keeps_lineage = False
    try:
        return trial()
    finally:
        wb.wait()
        runtime._executor.engine.state.keeps_lineage = True


def cost(client: Any, settings: Settings, make: Callable[[], Trial], figure: str) -> list[Row]:
    trial = make()
    with wb.Runtime(cpus=0, devices=[], remote=client) as runtime:
        theirs = partial(_unprotected, runtime, trial)
        return [beside("faults", figure, settings, trial, "with no lineage", theirs, at_most(1.15))]


def _living(runtime: wb.Runtime, fewest: int) -> list[str]:
    """Wait until the nannies have started enough workers again."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        nodes = runtime.statistics().nodes.values()
        found = sorted({node.address for node in nodes if node.address and not node.gone})
        if len(found) >= fewest or time.monotonic() > deadline:
            return found
        time.sleep(0.02)


def kills(client: Any, settings: Settings, runs: int, figure: str) -> list[Row]:
    """The notebook runs no kernel, so one worker at least must survive."""
    chance, right, problem = random.Random(0), 0, Problem(2048)
    trials: list[Trial] = [
        Mixing(1024, 128, 20).seconds,
        partial(_cholesky_seconds, problem, 2048, 256),
    ]
    fewest = max(settings.workers // 2, min(settings.workers, 3))
    for name in ("workbench", "distributed.nanny", "distributed.scheduler", "distributed.batched"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with wb.Runtime(cpus=0, devices=[], remote=client) as runtime:
        usual = [min(trial() for _ in range(3)) for trial in trials]
        for number in range(runs):
            living = _living(runtime, fewest)
            victims = chance.sample(living, min(chance.choice([1, 2]), len(living) - 1))
            # A Cholesky begins with a pause.
            pause, seconds = 0.2 * (number % 2), usual[number % 2]
            timers = [
                threading.Timer(pause + chance.random() * seconds, os.kill, (pid, signal.SIGKILL))
                for pid in client.run(os.getpid, workers=victims).values()
            ]
            for timer in timers:
                timer.start()
            try:
                trials[number % 2]()
                right += 1
            except (wb.TaskError, WrongResult) as error:
                print(f"Run {number}: {error}")
            for timer in timers:
                timer.join()
            while not set(victims).isdisjoint(_living(runtime, 0)):
                time.sleep(0.02)
    return [Row("faults", settings.workers, figure, right).with_target(at_least(runs))]


def run(settings: Settings) -> Iterator[Contest]:
    runs, side = (20, 4096) if settings.quick else (100, 8192)
    works: dict[str, Callable[[], Trial]] = {
        "stencil": lambda: Mixing(side // 2, 512, 100).seconds,
        "Cholesky": lambda: partial(_cholesky_seconds, Problem(side), side),
        "empty tasks": lambda: partial(_empty_seconds, 4 * settings.workers, 1000),
    }
    with processes(settings.workers) as client:
        for name, make in works.items():
            yield Contest(f"cost of safety: {name}, s", partial(cost, client, settings, make))
        yield Contest(f"right of {runs} runs with kills", partial(kills, client, settings, runs))
