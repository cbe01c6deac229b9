"""A million tasks against a tenth of them: running, saving, loading, summarising, simulating.

Also ten million tasks in one loop, whose end is compared with its start.
"""

import functools
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing.pool import Pool
from pathlib import Path

import workbench as wb
from benchmarks.method import OURS, Settings, check
from benchmarks.on_workbench import Cells, update
from benchmarks.report import Row, at_most
from benchmarks.stencil import Stencil, spins_for

_TASKS = 1_000_000
_LAPS = 10
# Ten times the tasks may take twelve times as long.
_FLAT, _CONSTANT = at_most(1.2), at_most(1.05)
# For each worker. With kernels this long, the workers fall behind until submission is slowed.
_SLOW_KERNEL_SECONDS = 3e-6
_Figures = dict[str, float]


class _UsersPolicy(wb.Policy):
    """Under a policy of the user's, the simulator steps out to Python for each task."""


def _timed(figures: _Figures, name: str, stencil: Stencil, began: float) -> None:
    figures[f"{name}, µs per task"] = (time.perf_counter() - began) / stencil.tasks * 1e6


def _record(stencil: Stencil, file: Path) -> _Figures:
    figures: _Figures = {}
    with wb.Runtime(cpus=stencil.workers, devices=[]):
        Cells(Stencil(stencil.workers, 2, 0)).submit(update)
        cells, began = Cells(stencil), time.perf_counter()
        with wb.record() as run:
            cells.submit(update)
        _timed(figures, "record", stencil, began)
        cells.check()
    run.save(file)
    return figures | {"file, bytes per task": file.stat().st_size / stencil.tasks}


def _open(stencil: Stencil, file: Path) -> _Figures:
    figures, began = _Figures(), time.perf_counter()
    run = wb.load(file)
    _timed(figures, "load", stencil, began)
    began = time.perf_counter()
    summary = run.summary()
    _timed(figures, "summarise", stencil, began)
    began = time.perf_counter()
    run.save(file)
    _timed(figures, "save", stencil, began)
    check(f"{OURS}'s count of tasks", summary.tasks, stencil.tasks)
    return figures


def _simulate(stencil: Stencil, file: Path) -> _Figures:
    return _predict("simulate", "lws", stencil, file)


def _simulate_a_policy(stencil: Stencil, file: Path) -> _Figures:
    """This is much slower, so it gets a tenth of the tasks."""
    shorter = Stencil.of(stencil.workers, stencil.tasks / 10)
    _record(shorter, file)
    return _predict("simulate a user's policy", _UsersPolicy(), shorter, file)


def _predict(name: str, scheduler: str | wb.Policy, stencil: Stencil, file: Path) -> _Figures:
    figures, run, began = _Figures(), wb.load(file), time.perf_counter()
    predicted = run.simulate(scheduler=scheduler)
    _timed(figures, name, stencil, began)
    check(f"{OURS}'s count of tasks", predicted.summary().tasks, stencil.tasks)
    return figures


_STAGES: dict[str, Callable[[Stencil, Path], _Figures]] = {
    "record": _record,
    "load to save": _open,
    "simulate": _simulate,
    "simulate a user's policy": _simulate_a_policy,
}


def _with_memory(stage: str, stencil: Stencil, file: Path) -> _Figures:
    return _STAGES[stage](stencil, file) | {f"{stage}, peak MiB": _peak_mebibytes()}


def _peak_mebibytes() -> float:
    # `getrusage` would count the parent's peak too.
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(kibibytes) / 2**10


def _loop(lap: Stencil) -> tuple[list[float], list[float]]:
    """Submit lap after lap with no wait. Return each one's µs per task, and the peak after it."""
    times, peaks = [], []
    with wb.Runtime(cpus=lap.workers, devices=[]):
        Cells(Stencil(lap.workers, 2, 0)).submit(update)
        cells = Cells(replace(lap, steps=_LAPS * lap.steps))
        for _ in range(_LAPS):
            began = time.perf_counter()
            cells.submit(update, lap.steps)
            times.append((time.perf_counter() - began) / lap.tasks * 1e6)
            peaks.append(_peak_mebibytes())
        cells.check()
    return times, peaks


def _processes() -> Pool:
    """Return a pool with a new process for each call, so that each has a peak of its own."""
    return multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)


def run_loops(settings: Settings) -> Iterator[Row]:
    workers, half = settings.workers, _LAPS // 2
    for name, seconds in {"loop": 0, "backlog": workers * _SLOW_KERNEL_SECONDS}.items():
        with _processes() as pool:
            times, peaks = pool.apply(_loop, [Stencil.of(workers, _TASKS, spins_for(seconds))])
        row = functools.partial(Row, "ten-million", workers)
        late, early = statistics.median(times[half:]), statistics.median(times[:half])
        figure, kept = f"{name}, µs per task", {OURS: times}
        yield row(figure, late, "the first half", early, samples=kept, target=_FLAT)
        figure, kept = f"{name}, peak MiB", {OURS: peaks}
        # Without a backlog, the peak is that of the workers' worst moment, whenever it comes.
        target = _CONSTANT if seconds else None
        yield row(figure, peaks[-1], "the first million", peaks[0], samples=kept, target=target)


def run(settings: Settings) -> Iterator[Row]:
    large, small = (Stencil.of(settings.workers, tasks) for tasks in (_TASKS, _TASKS // 10))
    samples: dict[str, dict[Stencil, list[float]]] = {}
    with tempfile.TemporaryDirectory() as folder, _processes() as pool:
        for stencil in [large, small] * settings.rounds:
            for stage in _STAGES:
                figures = pool.apply(_with_memory, (stage, stencil, Path(folder, "run.wbrun")))
                for name, figure in figures.items():
                    samples.setdefault(name, {large: [], small: []})[stencil].append(figure)
    for name, figures_of in samples.items():
        ours, theirs = map(statistics.median, figures_of.values())
        kept = {f"{stencil.tasks} tasks": figures for stencil, figures in figures_of.items()}
        row = Row("growth", settings.workers, name, ours, "a tenth", theirs, samples=kept)
        yield row.with_target(_FLAT if name.endswith("µs per task") else None)
