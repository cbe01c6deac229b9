"""Timing every variant of a codelet at several sizes."""

import numbers
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from workbench.codelets.calling.callee import Callee
from workbench.codelets.tools.benchmark_report import Benchmark
from workbench.codelets.tools.trials import UNTIMED, Inputs, idle_executor, trials
from workbench.errors import CompileError, TaskError


def benchmark(
    callee: Callee,
    arguments: Callable[[int], Sequence[Any]],
    sizes: Iterable[int],
    repeats: int,
) -> Benchmark:
    ordered = _checked_sizes(arguments, sizes, repeats)
    executor = idle_executor("benchmark")
    notes: dict[str, str] = {}
    seconds: dict[str, dict[int, float]] = {}
    errors: list[Exception] = []
    for size in ordered:
        given = arguments(size)
        if not isinstance(given, tuple | list):
            raise TypeError(
                f"The function must return the arguments of {callee.name} as a tuple, not "
                f"{type(given).__name__}. For one argument, write `(x,)`."
            )
        taker, values = callee.specialised(given, {})
        inputs = Inputs(caller := taker.constant(), values, {}, executor)
        variants = [v for v in taker.variants.defined.values() if v in caller.variants]
        wanted = list(trials(variants, executor.machine))
        is_emulating = executor.machine.emulated in executor.devices
        for trial in [trial for trial in wanted if not trial.on]:
            is_emulated = trial.variant.target == "cuda" and is_emulating
            notes[trial.name] = UNTIMED if is_emulated else trial.absence()
        for trial in [trial for trial in wanted if trial.on]:
            try:  # The first run may compile.
                runs = [inputs.time(trial, executor) for _ in range(1 + repeats)]
            except (TaskError, CompileError, TypeError, ValueError) as error:
                notes.setdefault(trial.name, f"At size {size:,}: {error}")
                errors.append(error)
            else:
                seconds.setdefault(trial.name, {})[size] = statistics.median(runs[1:])
    if errors and not seconds:
        raise errors[0]
    return Benchmark(callee.name, seconds, notes)


def _checked_sizes(arguments: object, sizes: Iterable[int], repeats: int) -> list[int]:
    if not callable(arguments):
        raise TypeError(
            "benchmark takes a function from a size to the call's arguments, and then the sizes: "
            "`benchmark(lambda n: (2.0, np.ones(n)), [10**3, 10**6])`."
        )
    given = list(sizes) if isinstance(sizes, Iterable) else []
    if not given or not all(isinstance(size, numbers.Integral) and size > 0 for size in given):
        raise ValueError(f"sizes is a list of positive integers, not {sizes!r}.")
    if not isinstance(repeats, numbers.Integral) or repeats < 1:
        raise ValueError(f"repeats= is a whole number from 1 up, not {repeats!r}.")
    return sorted(set(map(int, given)))
