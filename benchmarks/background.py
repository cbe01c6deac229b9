"""How much a main thread that is busy in Python slows the tasks already submitted."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator
from typing import cast

import workbench as wb
from benchmarks.method import Settings
from benchmarks.on_workbench import Cells, update_on, wall_seconds
from benchmarks.peers import compare
from benchmarks.report import Row, at_most
from benchmarks.stencil import Stencil, spins_for
from workbench.devices.cpu import usable_cores

_KERNEL_SECONDS = 100e-6
_TASKS_PER_CPU = 3_000
_DEVICE_TASKS = 5_000
# After these the cells lie on the device, and the models know the kernel.
_FIRST_STEPS = 4
_PEER = "idle main thread"
# At least 90% of the throughput.
_TARGET = at_most(1 / 0.9)


def run(settings: Settings) -> Iterator[Row]:
    # One core is left for the main thread.
    workers = max(1, min(settings.workers, usable_cores() - 1))
    settings = dataclasses.replace(settings, workers=workers)
    with wb.Runtime(cpus=workers, devices=[]):
        stencil = Stencil.of(workers, workers * _TASKS_PER_CPU, spins_for(_KERNEL_SECONDS))
        row = _compare(settings, stencil, "cpu")
    yield row
    yield from _on_a_device(settings)


def _on_a_device(settings: Settings) -> list[Row]:
    for kind in ("cuda", "opencl"):
        try:
            runtime = wb.Runtime(cpus=settings.workers, devices=[f"{kind}:0"])
        except wb.NoWorkerError:
            continue
        with runtime:
            stencil = Stencil.of(settings.workers, _DEVICE_TASKS, _device_spins(kind))
            return [_compare(settings, stencil, kind, resident=r) for r in (True, False)]
    note = "absent: there is no CUDA or OpenCL device; `workbench devices` says why"
    return [Row("background", settings.workers, "µs per task on a device", None, note=note)]


def _device_spins(kind: str) -> int:
    """Return the spins of a 100 µs kernel, from kernels so long that launching them is nothing."""
    long = Stencil(workers=1, steps=1, spins=4_000_000)
    wall_seconds(long, kind)
    before = _busy_seconds(kind)
    # One at a time, since a device that runs several at once shares its time among them.
    Cells(long).submit(cast(wb.Codelet, lambda *args: update_on(kind)(*args).wait()))
    spin_seconds = (_busy_seconds(kind) - before) / (long.tasks * long.spins)
    return round(_KERNEL_SECONDS / spin_seconds)


def _busy_seconds(kind: str) -> float:
    return wb.runtime().statistics().workers[f"{kind}:0"].busy_seconds


def _compare(settings: Settings, stencil: Stencil, kind: str, *, resident: bool = False) -> Row:
    trial = functools.partial(microseconds_per_task, stencil, kind, resident=resident)
    busy, idle = functools.partial(trial, spin=True), functools.partial(trial, spin=False)
    figure = f"µs per task on {kind}" + ", data resident" * resident
    row = compare("background", figure, settings, busy, {_PEER: lambda: {_PEER: idle}})[_PEER]
    return row.with_target(_TARGET)


def microseconds_per_task(
    stencil: Stencil, kind: str, *, spin: bool, resident: bool = False
) -> float:
    """Submit every task, let them start, and time them while this thread spins or sleeps."""
    cells, runtime = Cells(stencil), wb.runtime()
    total, steps = runtime.statistics().tasks + stencil.tasks, stencil.steps
    if resident:
        cells.submit(update_on(kind), _FIRST_STEPS)
        wb.wait()
        steps -= _FIRST_STEPS
    with paused(runtime) if resident else cells.held():
        cells.submit(update_on(kind), steps)
        start = time.perf_counter()
    while spin and runtime.statistics().tasks < total:
        hold_the_interpreter()
    wb.wait()
    seconds = time.perf_counter() - start
    cells.check()
    return seconds * 1e6 / (steps * stencil.width)


@contextlib.contextmanager
def paused(runtime: wb.Runtime) -> Iterator[None]:
    runtime.pause()
    try:
        yield
    finally:
        runtime.resume()


def hold_the_interpreter() -> None:
    """Run about half a millisecond of Python that never gives up the GIL by itself."""
    total = 0
    for i in range(20_000):
        total += i
