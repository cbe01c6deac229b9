"""The stencil on the current runtime, through the public API."""

import contextlib
import functools
import time
from collections.abc import Iterator

import numpy as np

import workbench as wb
from benchmarks.method import OURS, Absent, check
from benchmarks.stencil import Stencil, average

_CELL_DOUBLES = 8

_C_SOURCE = """
{kernel} void update(long spins, {array} const double* left, {array} const double* centre,
                     {array} const double* right, {array} double* out) {{
    double value = (left[0] + centre[0] + right[0]) / 3;
    for (long i = 0; i < spins; i++) value = value * 0.999999 + 1e-6;
    out[0] = value;
    out[1] = fmin(fmin(left[1], centre[1]), right[1]) + 1;
    for (int i = 2; i < 8; i++) out[i] = 0;
}}
"""
_QUALIFIERS = {
    "cuda": {"kernel": "__global__", "array": ""},
    "opencl": {"kernel": "__kernel", "array": "__global"},
}


@wb.codelet
def update(spins: int, left: wb.R, centre: wb.R, right: wb.R, out: wb.W) -> None:
    out[0] = average(left[0], centre[0], right[0], spins)
    # The values soon converge, and would then hide a task that ran early or not at all. This
    # count of the steps behind a cell does not.
    out[1] = min(left[1], centre[1], right[1]) + 1
    out[2:] = 0


@functools.cache
def devices() -> dict[str, bool]:
    """Return the kinds of device that a runtime takes by default, and whether each is a GPU."""
    with wb.Runtime() as runtime:
        nodes = runtime.statistics().nodes
    return {name.partition(":")[0]: node.is_gpu for name, node in nodes.items() if ":" in name}


def device_kind() -> str:
    """Return "cuda" if there is such a device, and else "opencl"."""
    if not devices():
        raise Absent("there is no CUDA or OpenCL device; `workbench devices` says why")
    return min(devices())


@functools.cache
def update_on(kind: str) -> wb.Codelet:
    """Return the stencil's codelet with a variant for this kind of worker alone."""
    if kind == "cpu":
        return update
    source = _C_SOURCE.format(**_QUALIFIERS[kind])
    return wb.codelet(source, target=kind, modes={"out": wb.W}, threads=1, block=1)


class Cells:
    """The registered rows of one stencil, to be run once."""

    def __init__(self, stencil: Stencil) -> None:
        self._stencil = stencil
        self._rows = [[_cell(i) for i in range(stencil.width)] for _ in range(2)]

    def submit(self, codelet: wb.Codelet, steps: int | None = None) -> None:
        """Submit all the steps, or the next few."""
        width, spins = self._stencil.width, self._stencil.spins
        old, new = self._rows
        for _ in range(steps or self._stencil.steps):
            for i in range(width):
                codelet(spins, old[i - 1], old[i], old[(i + 1) % width], new[i])
            old, new = new, old
        self._rows = [old, new]

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep the tasks submitted in the block from starting before it ends."""
        with contextlib.ExitStack() as holds:
            for cell in self._rows[0]:
                holds.enter_context(cell.acquire(wb.RW))
            yield

    def check(self) -> None:
        stencil = self._stencil
        last_row = np.array([cell.read() for cell in self._rows[0]])
        stencil.check(OURS, last_row[:, 0])
        check(f"{OURS}'s count of steps", last_row[:, 1], [stencil.steps] * stencil.width)


def _cell(value: float) -> wb.Handle:
    array = np.zeros(_CELL_DOUBLES)
    array[0] = value
    return wb.register(array)


def wall_seconds(stencil: Stencil, kind: str = "cpu") -> float:
    """Return the time from the first submission to the end of the last task."""
    cells, codelet = Cells(stencil), update_on(kind)
    start = time.perf_counter()
    cells.submit(codelet)
    wb.wait()
    seconds = time.perf_counter() - start
    cells.check()
    return seconds
