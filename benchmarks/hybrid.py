"""All devices together against the best single kind, and the schedulers against each other."""

import contextlib
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest import mock

import workbench as wb
from benchmarks import algorithms, likelihood
from benchmarks.method import OURS, Settings, Trial, alternate
from benchmarks.on_workbench import devices
from benchmarks.peers import Contest, compare
from benchmarks.report import Row, at_most
from workbench.models.policies import DEFAULT, POLICIES

# A kind that is so many times slower than another in one trial gets no more.
_HOPELESS = 3


@contextlib.contextmanager
def no_models() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, WORKBENCH_MODELS_DIR=folder),
    ):
        yield


@dataclass
class _Twice:
    """A trial in a new runtime. Its figure is the second run's, and it keeps the first's."""

    seconds: Callable[[], float]
    settings: dict[str, Any]
    first: list[float] = field(default_factory=list)

    def __call__(self) -> float:
        with wb.Runtime(**self.settings):
            self.first.append(self.seconds())
            return self.seconds()


def _uncalibrated(seconds: Trial, cpus: int) -> float:
    with no_models(), wb.Runtime(cpus=cpus):
        return seconds()


def _measure(
    settings: Settings, seconds: Callable[..., float], bound: float, figure: str
) -> Iterator[Row]:
    """`seconds` takes the `on=` of the tasks."""
    cpus, rounds = settings.workers, settings.rounds
    alone = {"cpu alone": _Twice(seconds, {"cpus": cpus, "devices": []})}
    for kind in devices():
        alone[f"{kind} alone"] = _Twice(partial(seconds, kind), {"cpus": cpus, "devices": [kind]})
    ours = _Twice(seconds, {"cpus": cpus})
    with no_models():
        median = {name: trial() for name, trial in alone.items()}
        rivals = {n: t for n, t in alone.items() if median[n] < _HOPELESS * min(median.values())}
        trials: dict[str, Trial] = {
            **rivals,
            OURS: ours,
            "no models": partial(_uncalibrated, seconds, cpus),
        }
        samples = alternate(trials, rounds)
    median |= {name: statistics.median(figures) for name, figures in samples.items()}
    best, *others = sorted(alone, key=median.__getitem__)
    note = ", ".join(f"{name} {median[name]:#.3g}" for name in others)
    row = Row("hybrid", cpus, figure, median[OURS], best, median[best], note, samples)
    yield row.with_target(at_most(bound))
    first = {name: statistics.median(trial.first[-rounds:]) for name, trial in rivals.items()}
    best = min(first, key=first.__getitem__)
    note = f"with models {statistics.median(ours.first[-rounds:]):#.3g}"
    row = Row("hybrid", cpus, f"{figure}, no models", median["no models"], best, first[best], note)
    yield row.with_target(at_most(1.3))


def _algorithm(settings: Settings, name: str, size: int, figure: str) -> Iterator[Row]:
    problem = algorithms.ALGORITHMS[name].problem(size)
    return _measure(settings, partial(algorithms.seconds, problem), 1.1, figure)


def _tour(settings: Settings, figure: str) -> Iterator[Row]:
    return _measure(settings, partial(likelihood.seconds_here, likelihood.readings()), 1.05, figure)


def run(settings: Settings) -> Iterator[Contest]:
    for name, algorithm in algorithms.ALGORITHMS.items():
        sizes = algorithm.with_gpu if any(devices().values()) else algorithm.without_gpu
        for size in sizes[:1] if settings.quick else sizes:
            yield Contest(f"seconds, {name} {size}", partial(_algorithm, settings, name, size))
    if not settings.quick:
        yield Contest("seconds, the tour", partial(_tour, settings))


def _under(scheduler: str, trial: Callable[..., float]) -> dict[str, Trial]:
    return {scheduler: partial(trial, scheduler=scheduler)}


def run_schedulers(settings: Settings) -> Iterator[Row]:
    count = likelihood.readings()
    others = [name for name, policy in POLICIES.items() if policy is not DEFAULT]
    for figure, limit in (("seconds", None), ("seconds, 1/4 of the memory", 2 * count**2)):
        trial = partial(likelihood.seconds, count, cpus=settings.workers, memory_limit=limit)
        peers = {name: partial(_under, name, trial) for name in others}
        with no_models():
            rows = compare("schedulers", figure, settings, trial, peers)
        yield from rows.values()
