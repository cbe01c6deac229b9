"""A million tasks against a tenth of them: running, saving, loading, summarising, simulating."""

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import workbench as wb
from benchmarks.method import OURS, Settings, check
from benchmarks.on_workbench import Cells, update
from benchmarks.report import Row
from benchmarks.stencil import Stencil

_TASKS = 1_000_000
_Figures = dict[str, float]


class _ThroughTheCore(wb.Policy):
    """Under a policy of the user's, no task takes the direct path."""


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


def _simulate_the_core(stencil: Stencil, file: Path) -> _Figures:
    """This is ten times slower, so it gets a tenth of the tasks."""
    shorter = Stencil.of(stencil.workers, stencil.tasks / 10)
    _record(shorter, file)
    return _predict("simulate the core", _ThroughTheCore(), shorter, file)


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
    "simulate the core": _simulate_the_core,
}


def _with_memory(stage: str, stencil: Stencil, file: Path) -> _Figures:
    figures = _STAGES[stage](stencil, file)
    # `getrusage` would count the parent's peak too.
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return figures | {f"{stage}, peak MiB": int(kibibytes) / 2**10}


def run(settings: Settings) -> Iterator[Row]:
    large, small = (Stencil.of(settings.workers, tasks) for tasks in (_TASKS, _TASKS // 10))
    samples: dict[str, dict[Stencil, list[float]]] = {}
    # A process for each stage, so that each has a peak of its own.
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        for stencil in [large, small] * settings.rounds:
            for stage in _STAGES:
                figures = pool.apply(_with_memory, (stage, stencil, Path(folder, "run.wbrun")))
                for name, figure in figures.items():
                    samples.setdefault(name, {large: [], small: []})[stencil].append(figure)
    for name, figures_of in samples.items():
        ours, theirs = map(statistics.median, figures_of.values())
        kept = {f"{stencil.tasks} tasks": figures for stencil, figures in figures_of.items()}
        yield Row("growth", settings.workers, name, ours, "a tenth", theirs, samples=kept)
