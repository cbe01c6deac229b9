"""How everything is measured: check, warm up, alternate, and take the median."""

import gc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

OURS = "workbench"
FEWEST_ROUNDS = 5

# Does the work once, checks its result, and returns the figure.
Trial = Callable[[], float]


@dataclass(frozen=True)
class Settings:
    workers: int
    rounds: int
    starpu: Path
    quick: bool = False


class Absent(Exception):
    """A peer or a device that this machine does not have. The message says why."""


class WrongResult(Exception):
    """A result differs from its oracle, so its time does not count."""


def check(who: str, result: ArrayLike, expected: ArrayLike, *, tolerance: float = 0.0) -> None:
    """Raise `WrongResult` unless `result` is `expected`, to a relative `tolerance`."""
    same_shape = np.shape(result) == np.shape(expected)
    if not (same_shape and np.allclose(result, expected, rtol=tolerance, atol=0)):
        raise WrongResult(f"{who} gave {result!r}, and the oracle {expected!r}.")


def alternate(trials: Mapping[str, Trial], rounds: int) -> dict[str, list[float]]:
    """Run the trials in turn, `rounds` times after a warm-up, and return each one's figures."""
    samples: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(1 + rounds):
        for name, trial in trials.items():
            # No trial should pay for the garbage of the one before.
            gc.collect()
            samples[name].append(trial())
    return {name: figures[1:] for name, figures in samples.items()}
