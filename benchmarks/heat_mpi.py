"""The heat equation as plain mpi4py: a band of rows for each rank, and two exchanges a step.

Run as `mpiexec -n RANKS python -m benchmarks.heat_mpi SIDE STEPS`, it prints its seconds and a sum.
"""

import importlib
import sys
import time
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

_WAVES = 7


def wave(side: int) -> NDArray[np.float64]:
    """The grid begins as its outer square. With 0 beyond the edge, a step multiplies by `decay`."""
    return np.sin(_WAVES * np.pi * np.arange(1, side + 1) / (side + 1))


def decay(side: int) -> float:
    return float(np.cos(_WAVES * np.pi / (side + 1)))


@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def step_within(u: Any, v: Any) -> None:
    """Both have a margin of one."""
    for i in range(1, len(u) - 1):
        north, row, south, new = u[i - 1], u[i], u[i + 1], v[i]
        for j in range(len(row) - 2):
            new[j + 1] = (north[j + 1] + south[j + 1] + row[j] + row[j + 2]) * 0.25


def main(side: int, steps: int) -> None:
    mpi: Any = importlib.import_module("mpi4py.MPI")
    world = mpi.COMM_WORLD
    start, stop = (side * rank // world.size for rank in (world.rank, world.rank + 1))
    above = world.rank - 1 if world.rank else mpi.PROC_NULL
    below = world.rank + 1 if world.rank + 1 < world.size else mpi.PROC_NULL
    u = np.pad(np.outer(wave(side)[start:stop], wave(side)), 1)
    step_within(u, v := u.copy())
    world.Barrier()
    began = time.perf_counter()
    for _ in range(steps):
        world.Sendrecv(u[1], above, recvbuf=u[-1], source=below)
        world.Sendrecv(u[-2], below, recvbuf=u[0], source=above)
        step_within(u, v)
        u, v = v, u
    world.Barrier()
    seconds, squares = time.perf_counter() - began, world.reduce(float((u[1:-1] ** 2).sum()))
    if not world.rank:
        print(f"Seconds: {seconds} Squares: {squares}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
