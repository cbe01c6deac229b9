"""Whole programs from host arrays to a host array, beside peers that compute the same.

A trial may take a second of a GPU, so checks are cheap, and one form's failure spares the others.
"""

import gc
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.method import OURS, Settings, WrongResult
from benchmarks.report import Row
from workbench.modes import Array

# Comparing more elements than this would take longer than computing them.
_SAMPLE = 2**18
# After a trial, OpenMP's threads spin for some milliseconds, and would slow the next.
_REST_SECONDS = 0.02

Form = Callable[[], Any]


def _sample(result: Any) -> tuple[tuple[int, ...], Array]:
    """Return the shape, and all elements or else the same scattered ones each time."""
    flat = np.reshape(result, -1)
    if flat.size > _SAMPLE:
        flat = flat[np.sort(np.random.default_rng(0).integers(flat.size, size=_SAMPLE))]
    return np.shape(result), flat.astype(np.result_type(flat, np.float64))


@dataclass
class Race:
    """Forms of one program by name. One that fails is out of the race."""

    tolerance: float
    # Turns a result into what is compared.
    digest: Callable[[Any], Any] = np.asarray
    # Without this, the first form that succeeds is the oracle.
    expected: Any = None
    failures: dict[str, str] = field(default_factory=dict)

    def run(self, forms: Mapping[str, Form], rounds: int) -> dict[str, list[float]]:
        """Return the ms of each form's trials, or none if it has ever failed."""
        samples: dict[str, list[float]] = {name: [] for name in forms}
        expected = None if self.expected is None else _sample(self.expected)
        for name in [*forms] * rounds:
            if name in self.failures:
                continue
            gc.collect()
            time.sleep(_REST_SECONDS)
            try:
                start = time.perf_counter()
                result = forms[name]()
                samples[name].append(1e3 * (time.perf_counter() - start))
                result = _sample(self.digest(result))
                self._check(*result, *(expected := expected or result))
            except Exception as error:
                print(f"{name} failed:", file=sys.stderr)
                traceback.print_exc()
                self.failures[name] = f"{name} failed with {type(error).__name__}"
        # What compiling leaves behind would make each later collection take longer than a trial.
        gc.collect()
        gc.freeze()
        return {name: each for name, each in samples.items() if name not in self.failures}

    def _check(self, shape: object, values: Array, right_shape: object, right: Array) -> None:
        if shape != right_shape:
            raise WrongResult(f"Its shape is {shape}, and the oracle's {right_shape}.")
        if not (error := abs(values - right).sum() / abs(right).sum()) <= self.tolerance:
            raise WrongResult(f"It differs from the oracle by {error:.1e} of the values.")

    def row(
        self, benchmark: str, settings: Settings, figure: str, peer: str, ms: dict[str, list[float]]
    ) -> Row:
        kept = {name: ms[name] for name in (OURS, peer) if name in ms}
        ours, theirs = (statistics.median(kept[n]) if n in kept else None for n in (OURS, peer))
        note = "; ".join(self.failures[name] for name in (OURS, peer) if name in self.failures)
        return Row(benchmark, settings.workers, figure, ours, peer, theirs, note, kept)

    def raise_failures(self) -> None:
        if self.failures:
            raise RuntimeError("; ".join(self.failures.values()))
