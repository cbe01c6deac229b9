"""The cost of simulating a task that has four GPUs to choose among. It needs no device."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import workbench as wb
from benchmarks.method import OURS, Settings, alternate, check
from benchmarks.report import Row, at_most

_RUN = Path(__file__).resolve().parents[1] / "notebooks/cholesky-on-gpu.wbrun"
_GPUS = 4


def run(settings: Settings) -> Iterator[Row]:
    recorded = wb.load(_RUN)
    machine, expected = recorded.machine.edited(devices={"cuda": _GPUS}), recorded.summary()

    def trial() -> float:
        start = time.perf_counter()
        predicted = recorded.simulate(machine=machine)
        seconds = time.perf_counter() - start
        check(f"{OURS}'s count of tasks", predicted.summary().tasks, expected.tasks)
        gpus = {worker for worker in predicted.tasks["worker"] if str(worker).startswith("cuda")}
        check(f"{OURS}'s count of GPUs at work", len(gpus), _GPUS)
        return seconds * 1e6 / expected.tasks

    samples = alternate({OURS: trial}, settings.rounds)
    figure, ours = "µs per task, four GPUs", median(samples[OURS])
    yield Row("simulation", settings.workers, figure, ours, samples=samples, target=at_most(15))
