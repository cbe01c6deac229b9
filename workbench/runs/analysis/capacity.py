"""How much of the machine each worker is, for the tasks of one run."""

import numpy as np

from workbench.runs.analysis.intervals import Times
from workbench.runs.analysis.paths import Indices
from workbench.runs.analysis.schedule import Schedule
from workbench.traces.trace import Trace


def kinds_of(tasks: Schedule) -> Indices:
    """Number the tasks so that those which should take equally long on a node are alike."""
    keys = np.where(tasks.recipe >= 0, tasks.recipe, -1 - tasks.codelet)
    return np.unique(keys, return_inverse=True)[1]


def shares(trace: Trace, tasks: Schedule, kinds: Indices, seconds: Times) -> Times:
    """Return for each node the part of the machine's throughput that one of its workers gives.

    A worker counts by its speed, and only as far as the run has shown work that it can do. So a
    slow CPU that idles beside a GPU is little loss, and a device that ran nothing is none.
    """
    makes = np.unique([node.make for node in trace.nodes], return_inverse=True)[1]
    workers = np.bincount([worker.node for worker in trace.workers], minlength=len(makes))
    shape = (int(makes.max()) + 1, int(kinds.max()) + 1)
    cells = makes[tasks.node] * shape[1] + kinds
    counts, spent = (
        np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
        for weights in (None, seconds)
    )
    crews = np.bincount(makes, workers).clip(min=1)
    # The time that all the tasks which a make can run did take, and would take it.
    took = (counts > 0) @ spent.sum(axis=0)
    would_take = (spent / counts.clip(min=1)) @ counts.sum(axis=0)
    speeds = took / would_take.clip(min=1e-12)
    longest = (spent.sum(axis=1) / crews).max()
    usable = (took / crews / max(longest, 1e-12)).clip(max=1)
    weights = (speeds * usable)[makes] if longest else np.ones(len(makes))
    # A device on the host's cores adds only what it has over the workers that stand back for it.
    displaced = np.minimum([node.cores for node in trace.nodes], workers[0]) * weights[0]
    total = (weights * workers - displaced).clip(min=0).sum() or (weights * workers).sum()
    return np.asarray(weights / (total or 1))
