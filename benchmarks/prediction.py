"""The tour under each other scheduler: predicted from a run under the default one, and for real."""

from collections.abc import Iterator
from functools import partial
from statistics import median

from benchmarks import likelihood
from benchmarks.hybrid import no_models
from benchmarks.method import OURS, Settings, alternate
from benchmarks.report import Row, within
from workbench.models.policies import DEFAULT, POLICIES


def run(settings: Settings) -> Iterator[Row]:
    record = partial(likelihood.recorded, likelihood.readings(), cpus=settings.workers)
    others = [name for name, policy in POLICIES.items() if policy is not DEFAULT]
    predicted: dict[str, list[float]] = {name: [] for name in others}

    def predict() -> float:
        recorded = record()
        for name in others:
            predicted[name].append(recorded.simulate(scheduler=name).makespan)
        return recorded.makespan

    def really(name: str) -> float:
        return record(scheduler=name).makespan

    with no_models():
        real = alternate({OURS: predict} | {n: partial(really, n) for n in others}, settings.rounds)
    for name in others:
        # The first is the warm-up's.
        samples = {OURS: predicted[name][1:], name: real[name], "recorded": real[OURS]}
        ours, theirs = median(samples[OURS]), median(samples[name])
        row = Row("prediction", settings.workers, "seconds", ours, name, theirs, samples=samples)
        yield row.with_target(within(0.1))
