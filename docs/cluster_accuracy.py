"""Compare predictions with real local clusters. The kernels sleep, so few cores are needed."""

import os
import tempfile
import time
from statistics import median

import numpy as np

import workbench as wb

RECORDED, NODES, ROUNDS = 2, (2, 4, 8), 3
TILES, SIDE = 10, 128
KERNEL_SECONDS = 0.05, 0.005


@wb.codelet(target="python")
def step(seconds: float, inputs: list[wb.R], output: wb.RW):
    time.sleep(seconds)


def factorisation(seconds: float) -> wb.Run:
    """Record the graph of a tiled Cholesky factorisation."""
    tiles = wb.register(np.zeros((TILES * SIDE,) * 2)).tiles(SIDE)
    with wb.record() as run:
        for j in range(TILES):
            for i in range(j, TILES):
                for k in range(j):
                    step.options(priority=-j)(seconds, [tiles[i, k], tiles[j, k]], tiles[i, j])
                step.options(priority=1)(seconds, [tiles[j, j]] * (i > j), tiles[i, j])
    return run


def runs_on(nodes: int) -> dict[float, list[wb.Run]]:
    """The first run of each length teaches the scheduler, and is left out."""
    with wb.Runtime(cpus=0, devices=[], remote=nodes):
        return {s: [factorisation(s) for _ in range(1 + ROUNDS)][1:] for s in KERNEL_SECONDS}


def main() -> None:
    real = {nodes: runs_on(nodes) for nodes in NODES}
    print("kernel  nodes   real  predicted  from its own run")
    for seconds in KERNEL_SECONDS:
        for nodes in NODES:
            runs = real[nodes][seconds]
            predicted = [
                run.simulate(machine=run.machine.edited(devices={"remote": nodes}))
                for run in real[RECORDED][seconds]
            ]
            own = [run.simulate() for run in runs]
            a, b, c = (median(run.makespan for run in each) for each in (runs, predicted, own))
            print(f"{seconds * 1e3:3.0f} ms {nodes:6} {a:6.2f} s {b:8.2f} s {c:8.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["WORKBENCH_MODELS_DIR"]:
        main()
