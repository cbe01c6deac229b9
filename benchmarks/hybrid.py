"""All devices together against the best single kind, and the schedulers against each other."""

import contextlib
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from unittest import mock

from benchmarks import algorithms, likelihood
from benchmarks.method import OURS, Settings, Trial, alternate
from benchmarks.on_workbench import devices
from benchmarks.peers import Contest, compare
from benchmarks.report import Row, at_most
from workbench.models.policies import DEFAULT, POLICIES


@contextlib.contextmanager
def no_models() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, WORKBENCH_MODELS_DIR=folder),
    ):
        yield


def _uncalibrated(trial: Trial) -> float:
    with no_models():
        return trial()


def _measure(
    settings: Settings, seconds: Callable[..., float], bound: float, figure: str
) -> Iterator[Row]:
    """`seconds` takes the `on=` of the tasks, and the settings of their runtime."""
    together = partial(seconds, cpus=settings.workers)
    alone = {"cpu alone": partial(together, devices=[])}
    alone |= {f"{kind} alone": partial(together, kind, devices=[kind]) for kind in devices()}
    ours = {OURS: together, "no models": partial(_uncalibrated, together)}
    with no_models():
        samples = alternate(alone | ours, settings.rounds)
    median = {name: statistics.median(figures) for name, figures in samples.items()}
    best, *others = sorted(alone, key=median.__getitem__)
    note = ", ".join(f"{name} {median[name]:#.3g}" for name in others)
    row = Row("hybrid", settings.workers, figure, median[OURS], best, median[best], note, samples)
    yield row.with_target(at_most(bound))
    first = replace(row, figure=f"{figure}, no models", ours=median["no models"], note="")
    yield first.with_target(at_most(1.3))


def _algorithm(settings: Settings, name: str, size: int, figure: str) -> Iterator[Row]:
    problem = algorithms.ALGORITHMS[name].problem(size)
    return _measure(settings, partial(algorithms.seconds, problem), 1.1, figure)


def _tour(settings: Settings, figure: str) -> Iterator[Row]:
    return _measure(settings, partial(likelihood.seconds, likelihood.readings()), 1.05, figure)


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
