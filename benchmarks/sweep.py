"""A sweep of `python` tasks that each return a number, from the first call to the last result."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import workbench as wb
from benchmarks import on_dask
from benchmarks.method import OURS, Settings, Trial, check
from benchmarks.peers import compare
from benchmarks.report import Row, at_most

_POINTS = 10_000


def model(x: float, k: int) -> float:
    return x * x + k


def from_settings(settings: Any) -> float:
    return float(settings["x"] * settings["x"] + settings["k"])


def halve(value: Any) -> Any:
    return value / 2


def _in_order(tasks: Sequence[wb.Task]) -> list[float]:
    return [task.result() for task in tasks]


def _as_completed(tasks: Sequence[wb.Task]) -> list[float]:
    found = {task: task.result() for task in wb.as_completed(tasks)}
    return [found[task] for task in tasks]


def _gathered(tasks: Sequence[wb.Task]) -> list[float]:
    async def gather() -> list[float]:
        return await asyncio.gather(*tasks)

    return asyncio.run(gather())


def run(settings: Settings) -> Iterator[Row]:
    points = [(i / 8, i % 7) for i in range(_POINTS // 10 if settings.quick else _POINTS)]
    dicts = [({"x": x, "k": k},) for x, k in points]
    expected = [x * x + k for x, k in points]
    # Each has the stages of a point, the arguments of the first, and how the results are collected.
    cases: dict[str, tuple[Any, Any, Any]] = {
        "result()": ([model], points, _in_order),
        "as_completed": ([model], points, _as_completed),
        "asyncio.gather": ([model], points, _gathered),
        "of dicts": ([from_settings], dicts, _in_order),
        "task to task": ([model, halve], points, _in_order),
    }
    with wb.Runtime(cpus=settings.workers, devices=[]):
        for name, (stages, arguments, collect) in cases.items():
            codelets = [wb.codelet(stage, target="python") for stage in stages]
            wanted = [value / len(stages) for value in expected]
            ours = partial(_time, OURS, partial(_ours, codelets, arguments, collect), wanted)
            theirs = partial(_dask, stages, arguments, settings.workers)
            peers = {on_dask.NAME: partial(_dasks_trials, theirs, wanted)}
            figure = f"µs per point, {name}"
            targets = {on_dask.NAME: at_most(0.5)} if name in ("result()", "as_completed") else {}
            yield from compare("sweep", figure, settings, ours, peers, targets=targets).values()


def _ours(codelets: Sequence[wb.Codelet], arguments: Any, collect: Any) -> Any:
    tasks = [codelets[0](*each) for each in arguments]
    for codelet in codelets[1:]:
        tasks = list(map(codelet, tasks))
    return collect(tasks)


def _dask(stages: Sequence[Any], arguments: Any, workers: int) -> Any:
    """A bare graph is its cheapest form: `dask.delayed` takes longer to build."""
    graph = {("stage0", i): (stages[0], *each) for i, each in enumerate(arguments)}
    for at, stage in enumerate(stages[1:], start=1):
        graph |= {(f"stage{at}", i): (stage, (f"stage{at - 1}", i)) for i in range(len(arguments))}
    last = [(f"stage{len(stages) - 1}", i) for i in range(len(arguments))]
    return on_dask.scheduler()(graph, last, num_workers=workers)


def _dasks_trials(work: Callable[[], Any], expected: Sequence[float]) -> dict[str, Trial]:
    on_dask.scheduler()
    return {on_dask.NAME: partial(_time, on_dask.NAME, work, expected)}


def _time(who: str, work: Callable[[], Any], expected: Sequence[float]) -> float:
    start = time.perf_counter()
    results = work()
    seconds = time.perf_counter() - start
    check(who, results, expected)
    return seconds * 1e6 / len(expected)
