"""Wall time per task, submission included, for the stencil with empty kernels."""

from collections.abc import Iterator

import workbench as wb
from benchmarks import on_dask, on_starpu, on_workbench
from benchmarks.method import Settings, Trial
from benchmarks.peers import Peer, compare
from benchmarks.report import Row, at_most
from benchmarks.stencil import Stencil

_TASKS = 100_000
# Dask would take minutes over as many, and costs no less per task in a larger graph.
_MOST_DASK_TASKS = 10_000
_TARGETS = {on_starpu.NAME: at_most(1), on_dask.NAME: at_most(1 / 25)}


def run(settings: Settings) -> Iterator[Row]:
    stencil = Stencil.of(settings.workers, _TASKS)
    shorter = Stencil.of(settings.workers, min(_TASKS, _MOST_DASK_TASKS))

    def ours() -> float:
        return on_workbench.wall_seconds(stencil) * 1e6 / stencil.tasks

    def dask() -> dict[str, Trial]:
        on_dask.scheduler()
        return {on_dask.NAME: lambda: on_dask.wall_seconds(shorter) * 1e6 / shorter.tasks}

    peers: dict[str, Peer] = {
        on_starpu.NAME: lambda: on_starpu.trials(settings.starpu, stencil, "us_per_task"),
        on_dask.NAME: dask,
    }
    with wb.Runtime(cpus=settings.workers, devices=[]):
        rows = compare("overhead", "µs per task", settings, ours, peers, targets=_TARGETS)
    yield from rows.values()
