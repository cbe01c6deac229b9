"""Wall time per task for the stencil with empty kernels, as a graph that is launched again."""

import functools
import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

import workbench as wb
from benchmarks import on_starpu, on_workbench
from benchmarks.method import OURS, Settings, alternate
from benchmarks.peers import compare
from benchmarks.report import Row, at_most
from benchmarks.stencil import Stencil

_TASKS = 100_000
_TARGETS = {on_starpu.NAME: at_most(0.1)}


def run(settings: Settings) -> Iterator[Row]:
    stencil = Stencil.of(settings.workers, _TASKS)
    # A graph must end on the row that it began with.
    stencil = replace(stencil, steps=stencil.steps + stencil.steps % 2)
    peers = {on_starpu.NAME: lambda: on_starpu.trials(settings.starpu, stencil, "us_per_task")}
    whole, few = (functools.partial(microseconds_per_task, stencil, n) for n in (stencil.steps, 2))
    with wb.Runtime(cpus=settings.workers, devices=[]):
        rows = compare("captured", "µs per task", settings, whole, peers, targets=_TARGETS)
        samples = alternate({OURS: few}, settings.rounds)
    yield from rows.values()
    # The smallest graph shows what a launch itself costs.
    figure = f"µs per task, {2 * stencil.width} a launch"
    yield Row("captured", settings.workers, figure, median(samples[OURS]), samples=samples)


def microseconds_per_task(stencil: Stencil, steps: int, kind: str = "cpu") -> float:
    """Capture some steps and launch them once. Then time as many launches as make the stencil."""
    cells = on_workbench.Cells(replace(stencil, steps=steps + stencil.steps))
    with wb.capture() as graph:
        cells.submit(on_workbench.update_on(kind), steps)
    graph.launch().wait()
    start = time.perf_counter()
    for _ in range(stencil.steps // steps):
        graph.launch()
    wb.wait()
    seconds = time.perf_counter() - start
    cells.check()
    return seconds * 1e6 / stencil.tasks
