"""All devices together against the best single kind, and the schedulers against each other."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

from benchmarks import likelihood
from benchmarks.method import Settings, Trial
from benchmarks.peers import compare
from benchmarks.report import Row, at_most
from workbench.core.policies import DEFAULT, POLICIES
from workbench.drivers.detection import choose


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


def run(settings: Settings) -> Iterator[Row]:
    together = partial(likelihood.seconds, likelihood.readings(), cpus=settings.workers)
    alone = {"cpu alone": partial(together, devices=[])}
    for kind in {device.kind for device in choose(None, settings.workers)}:
        alone[f"{kind} alone"] = partial(together, kind, devices=[kind])
    first = {"no models": partial(_uncalibrated, together)}
    with no_models():
        peers = {"alone": lambda: alone, "first": lambda: first}
        targets = {"alone": at_most(1.05)}
        rows = compare("hybrid", "seconds", settings, together, peers, targets=targets)
    yield from rows.values()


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
