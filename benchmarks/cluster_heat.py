"""The heat equation on a cluster, in milliseconds a step. The data is there before and after."""

import importlib
import importlib.util
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

import workbench as wb
from benchmarks.heat_mpi import decay, step_within, wave
from benchmarks.method import OURS, Absent, Trial, check

# `dask.array` is as fast in each step as in the next, and would take minutes for all.
_DASK_STEPS = 5


@wb.codelet
def relax(u: wb.R, v: wb.W) -> None:
    for i, j in wb.parallel(v.shape):
        v[i, j] = (u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]) * 0.25


@wb.codelet
def _begin(down: wb.R, across: wb.R, u: wb.W) -> None:
    for i, j in wb.parallel(u.shape):
        u[i, j] = down[i] * across[j]


@wb.codelet
def _add_squares(u: wb.R, total: wb.Reduce) -> None:
    for i, j in wb.parallel(u.shape):
        total[()] += u[i, j] ** 2


def _step(block: Any) -> Any:
    step_within(block, new := np.empty_like(block))
    return new[1:-1, 1:-1]


@dataclass(frozen=True)
class Heat:
    side: int
    steps: int
    workers: int

    def _check(self, who: str, squares: float, steps: int) -> None:
        wanted = ((self.side + 1) / 2 * decay(self.side) ** steps) ** 2
        check(who, squares, wanted, tolerance=1e-10)

    def prepared(self) -> Trial:
        """The grid has a margin of zeros, and two bands of rows for each worker."""
        side, rows = self.side, -(-self.side // (2 * self.workers))
        across = wb.register(np.pad(wave(side), 1))
        grids = [wb.empty((side + 2, side + 2)) for _ in range(2)]
        bands = [(start, min(start + rows, side + 1)) for start in range(1, side + 1, rows)]
        for grid in grids:
            for start, stop in bands:
                own = slice(start - (start == 1), stop + (stop == side + 1))
                _begin(across[own], across, grid[own])
        olds = [[grid[start - 1 : stop + 1] for start, stop in bands] for grid in grids]
        news = [[grid[start:stop, 1:-1] for start, stop in bands] for grid in grids]
        done = 0

        def run() -> float:
            nonlocal done
            wb.wait()
            began = time.perf_counter()
            for step in range(done, done := done + self.steps):
                for old, new in zip(olds[step % 2], news[1 - step % 2], strict=True):
                    relax(old, new)
            wb.wait()
            seconds, total = time.perf_counter() - began, wb.zeros(())
            for band in news[done % 2]:
                _add_squares(band, total)
            self._check(OURS, float(total.read()), done)
            return 1e3 * seconds / self.steps

        return run

    def with_dask(self, client: Any) -> float:
        array: Any = importlib.import_module("dask.array")
        distributed: Any = importlib.import_module("distributed")

        def computed(grid: Any) -> Any:
            with client.as_current():
                distributed.wait(grid := client.persist(grid))
            return grid

        down = array.from_array(wave(self.side), -(-self.side // (2 * self.workers)))
        u = computed(down[:, None] * wave(self.side))
        began, steps = time.perf_counter(), min(self.steps, _DASK_STEPS)
        for _ in range(steps):
            grown = array.overlap.overlap(u, depth=1, boundary=0)
            u = grown.map_blocks(_step, chunks=u.chunks, meta=np.empty((0, 0)))
        u = computed(u)
        seconds = time.perf_counter() - began
        self._check("dask.array", client.compute((u**2).sum()).result(), steps)
        return 1e3 * seconds / steps

    def with_mpi(self) -> dict[str, Trial]:
        if not (importlib.util.find_spec("mpi4py") and shutil.which("mpiexec")):
            raise Absent("it needs mpi4py and mpiexec")

        start = ["mpiexec", "-n", str(self.workers), sys.executable, "-m", "benchmarks.heat_mpi"]
        if (tried := subprocess.run([*start, "64", "1"], capture_output=True)).returncode:
            said = tried.stderr.decode(errors="replace").replace("-" * 4, "").split()
            raise Absent(f"mpiexec fails: {' '.join(said[:12])}")

        def run() -> float:
            printed = subprocess.check_output([*start, str(self.side), str(self.steps)])
            seconds, squares = map(float, re.findall(rb"(?:Seconds|Squares): (\S+)", printed))
            self._check("mpi4py", squares, self.steps)
            return 1e3 * seconds / self.steps

        return {"mpi4py": run}
