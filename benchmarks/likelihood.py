"""The tour's likelihood, in a runtime of its own for each trial."""

import functools
import importlib
import time
from typing import Any

import workbench as wb
from benchmarks.method import OURS, check
from workbench.devices.detection import choose

# Its folder is apart from the package's, so a type checker cannot follow this import.
demo: Any = importlib.import_module("workbench.kernels.demo")


def readings() -> int:
    """Return as many as the tour takes on this machine."""
    has_gpu = any(not device.cores for device in choose(None))
    return len(demo.temperatures()[0]) if has_gpu else int(demo._READINGS_WITHOUT_GPU)


@functools.cache
def _problem(count: int) -> tuple[Any, Any, float]:
    days, celsius = (column[:count] for column in demo.temperatures())
    values = celsius - celsius.mean()
    return days, values, demo._with_scipy(days, values)


def seconds_here(count: int, on: str | None = None) -> float:
    days, values, expected = _problem(count)
    start = time.perf_counter()
    result = demo._with_tasks(days, values, on)
    elapsed = time.perf_counter() - start
    check(OURS, result, expected, tolerance=1e-9)
    return elapsed


def seconds(count: int, **settings: Any) -> float:
    """`settings` are those of the runtime, whose start and end are not timed."""
    with wb.Runtime(**settings):
        return seconds_here(count)


def recorded(count: int, **settings: Any) -> wb.Run:
    days, values, expected = _problem(count)
    with wb.Runtime(**settings), wb.record() as run:
        result = demo._with_tasks(days, values)
    check(OURS, result, expected, tolerance=1e-9)
    return run
