"""Efficiency by the length of the kernel, and the shortest kernel that reaches 50% (METG)."""

import math
from collections.abc import Iterator, Mapping

import workbench as wb
from benchmarks import on_dask, on_starpu, on_workbench
from benchmarks.method import Settings, Trial
from benchmarks.peers import Peer, compare
from benchmarks.report import Row, at_least, at_most
from benchmarks.stencil import Stencil, spin_seconds, spins_for

_KERNELS_US = (3, 10, 30, 100, 300, 1000)
# A run has this much work for each worker, unless that is too many tasks to wait for.
_WORK_SECONDS = 0.2
_MOST_TASKS = 20_000
_MOST_DASK_TASKS = 2_000
# From this many workers on, StarPU is no peer, and efficiency has a target of its own.
_MANY_WORKERS, _TARGET_KERNEL_US, _TARGET = 5, 100, at_least(0.9)


def run(settings: Settings) -> Iterator[Row]:
    curves: dict[str, dict[float, Row]] = {}
    for kernel_us in _KERNELS_US:
        for peer, row in _efficiencies(settings, kernel_us).items():
            curves.setdefault(peer, {})[kernel_us] = row
            yield row
    for peer, curve in curves.items():
        yield _metg_row(settings, peer, curve)
    if settings.workers >= _MANY_WORKERS:
        row = curves[on_starpu.NAME][_TARGET_KERNEL_US]
        yield Row(row.benchmark, row.workers, row.figure, row.ours, target=_TARGET)


def _efficiencies(settings: Settings, kernel_us: float) -> dict[str, Row]:
    workers, spins = settings.workers, spins_for(kernel_us * 1e-6)
    kernel_seconds = spins * spin_seconds()
    tasks = workers * _WORK_SECONDS / kernel_seconds
    stencil = Stencil.of(workers, min(tasks, _MOST_TASKS), spins)
    shorter = Stencil.of(workers, min(tasks, _MOST_DASK_TASKS), spins)

    def ours() -> float:
        return stencil.efficiency(kernel_seconds, on_workbench.wall_seconds(stencil))

    def dask() -> dict[str, Trial]:
        on_dask.scheduler()
        return {
            on_dask.NAME: lambda: shorter.efficiency(kernel_seconds, on_dask.wall_seconds(shorter))
        }

    peers: dict[str, Peer] = {
        on_starpu.NAME: lambda: on_starpu.trials(settings.starpu, stencil, "efficiency"),
        on_dask.NAME: dask,
    }
    figure = f"efficiency at {kernel_us} µs"
    with wb.Runtime(cpus=workers, devices=[]):
        return compare("granularity", figure, settings, ours, peers, higher_is_better=True)


def _metg_row(settings: Settings, peer: str, curve: Mapping[float, Row]) -> Row:
    ours = metg({us: row.ours for us, row in curve.items() if row.ours is not None})
    theirs = metg({us: row.theirs for us, row in curve.items() if row.theirs is not None})
    absence = next(iter(curve.values())).note
    notes = [absence] if absence else []
    if min(curve) in (ours, theirs):
        notes.append(f"{min(curve)} µs means that or less")
    if ours is None or (theirs is None and not absence):
        notes.append(f"50% is not reached by {max(curve)} µs")
    note = "; ".join(notes)
    row = Row("granularity", settings.workers, "µs for 50% (METG)", ours, peer, theirs, note)
    return row.with_target(at_most(1) if peer == on_starpu.NAME else None)


def metg(efficiencies: Mapping[float, float]) -> float | None:
    """Return the length of kernel from which efficiency stays at 50% or more, if there is one.

    Between two measured lengths, efficiency is taken to be linear in the length's logarithm.
    """
    reached = None
    for length in sorted(efficiencies, reverse=True):
        if efficiencies[length] >= 0.5:
            reached = length
        elif reached is None:
            return None
        else:
            share = (0.5 - efficiencies[length]) / (efficiencies[reached] - efficiencies[length])
            return length * math.pow(reached / length, share)
    return reached
