"""The gallery's rows. Each figure is a rate, so a ratio above 1 means that we are faster."""

import importlib
import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numba
import numpy as np

import workbench as wb
from benchmarks import on_cuda
from benchmarks.gallery.program import Program
from benchmarks.method import OURS, Settings
from benchmarks.peers import Contest
from benchmarks.races import Form, Race
from benchmarks.report import Row, at_least

NAMES = (
    *("jacobi", "heat", "fdtd", "diffusion", "cavity"),
    *("boltzmann", "mandelbrot", "softmax", "kmeans", "histogram"),
)
NUMPY, CUPY, KERNELS, NUMBA = "NumPy", "CuPy", "RawKernel", "numba parallel"
# By peer: the least ratio in the geometric mean, and in any row.
_TARGETS = {CUPY: (2, 0.9), KERNELS: (0.85, None), NUMBA: (1, 0.8)}


def program(name: str) -> Program:
    found: Program = importlib.import_module(f"benchmarks.gallery.{name}").PROGRAM
    return found


def forms(of: Program, names: list[str], size: tuple[int, ...]) -> dict[str, Form]:
    functions: dict[str, Any] = {
        OURS: of.ours,
        NUMPY: partial(of.with_arrays, np),
        CUPY: lambda *inputs: of.with_arrays(on_cuda.cupy(), *inputs),
        KERNELS: lambda *inputs: of.with_kernels(on_cuda.cupy(), *inputs),
        NUMBA: of.with_numba,
    }
    inputs = of.inputs(*size)
    return {name: partial(functions[name], *inputs) for name in names}


def _per_second(row: Row) -> Row:
    ours, theirs = (ms and 1e3 / ms for ms in (row.ours, row.theirs))
    samples = {name: [1e3 / ms for ms in each] for name, each in row.samples.items()}
    note = row.note or f"{row.ours:.1f} and {row.theirs:.1f} ms"
    return replace(row, ours=ours, theirs=theirs, samples=samples, note=note)


def _measure(
    settings: Settings, name: str, peers: list[str], is_large: bool, rows: list[Row], figure: str
) -> Iterator[Row]:
    it = program(name)
    large, race = it.sizes.large_on_cpus if NUMBA in peers else it.sizes.large, Race(it.tolerance)
    race.run(forms(it, [NUMPY, *peers, OURS], it.sizes.to_check), 1)
    timed = forms(it, [*peers, OURS], large if is_large else it.sizes.small)
    # Ours may compile again for a size. To CuPy's array code a new size costs only allocations,
    # which the median leaves out.
    race.run({OURS: timed[OURS]} if is_large and CUPY in peers else timed, 1)
    samples = race.run(timed, settings.rounds)
    for peer in peers:
        row, least = race.row("gallery", settings, figure, peer, samples), _TARGETS[peer][1]
        rows.append(_per_second(row).with_target(at_least(least) if least else None))
        yield rows[-1]
    if CUPY in peers:
        on_cuda.cupy().get_default_memory_pool().free_all_blocks()
    race.raise_failures()


def _means(settings: Settings, where: str, rows: list[Row]) -> Iterator[Row]:
    for peer, (least, _) in _TARGETS.items():
        if ratios := [row.ratio for row in rows if row.peer == peer and row.ratio]:
            mean, note = statistics.geometric_mean(ratios), f"of {len(ratios)} rows"
            row = Row("gallery", settings.workers, f"geometric mean, {where}", mean, peer, 1, note)
            yield row.with_target(at_least(least))


def _contests(settings: Settings, where: str, peers: list[str]) -> Iterator[Contest | Row]:
    rows: list[Row] = []
    sizes = ["small"] if settings.quick else ["small", "large"]
    with wb.Runtime(cpus=settings.workers, devices=[] if where == "cpu" else None):
        for name in NAMES:
            for size in sizes:
                measure = partial(_measure, settings, name, peers, size == "large", rows)
                yield Contest(f"runs/s, {where}, {name}, {size}", measure)
        yield from _means(settings, where, rows)


def run(settings: Settings) -> Iterator[Contest | Row]:
    if on_cuda.is_present():
        yield from _contests(settings, "gpu", [CUPY, KERNELS])
    numba.set_num_threads(min(settings.workers, numba.config.NUMBA_NUM_THREADS))
    yield from _contests(settings, "cpu", [NUMBA])
