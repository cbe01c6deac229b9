"""The tables of a run. The live view, a recording and a loaded file all come as a `Trace`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

Table = NDArray[np.void]


class Outcome(IntEnum):
    """What has become of a task."""

    PENDING = 0
    RUNNING = 1
    DONE = 2
    FAILED = 3
    CANCELLED = 4


class Reason(IntEnum):
    """Why a task went to a node."""

    CHOSEN = 1  # By the policy.
    TRIAL = 2  # To be timed there.
    IDLE = 3  # The node was the first to have nothing to do.
    STOLEN = 4
    REPEATED = 5  # It has its data where a like task just went. The estimates are that task's.


# Times are seconds since the trace began, and NaN for what has not happened. `worker` is -1 for a
# task that never started. `codelet` is -1 for a row that only synchronises, such as a `read()`:
# it is no task, but its edges hold.
TASK = np.dtype(
    [
        ("id", "<i8"),
        ("codelet", "<i4"),
        ("worker", "<i2"),
        ("outcome", "<i2"),
        ("priority", "<i8"),
        ("submitted", "<f8"),
        ("start", "<f8"),
        ("end", "<f8"),
        ("flops", "<f8"),
    ]
)
EDGE = np.dtype([("before", "<i8"), ("after", "<i8")])
# `mode` is a `modes.Mode`.
ACCESS = np.dtype([("task", "<i8"), ("region", "<i8"), ("mode", "<i1")])
ITERATION = np.dtype([("task", "<i8"), ("iteration", "<i8")])
TRANSFER = np.dtype(
    [
        ("array", "<i8"),
        ("source", "<i2"),
        ("target", "<i2"),
        ("bytes", "<i8"),
        ("start", "<f8"),
        ("end", "<f8"),
    ]
)
# In order of time. `bytes` is negative for a free. What a node held when the trace began comes
# first, at time 0, so a running sum gives its contents at any instant.
ALLOCATION = np.dtype([("time", "<f8"), ("node", "<i2"), ("array", "<i8"), ("bytes", "<i8")])
# A row for each node that was compared for a task, as in `wb.Option`. `reason` is a `Reason` for
# the node that got it, and 0 for the others.
ESTIMATE = np.dtype(
    [
        ("task", "<i8"),
        ("node", "<i2"),
        ("reason", "<i1"),
        ("worker_free", "<f4"),
        ("inputs_exist", "<f4"),
        ("transfer", "<f4"),
        ("conversion", "<f4"),
        ("duration", "<f4"),
        ("missing_bytes", "<i8"),
    ]
)

TABLES = {
    "tasks": TASK,
    "edges": EDGE,
    "accesses": ACCESS,
    "iterations": ITERATION,
    "transfers": TRANSFER,
    "allocations": ALLOCATION,
    "estimates": ESTIMATE,
}


@dataclass(frozen=True)
class NodeInfo:
    """A memory node, such as `cuda:0`, with its hardware's name and its size and limit in bytes."""

    name: str
    hardware: str
    capacity: int
    limit: int | None = None


@dataclass(frozen=True)
class WorkerInfo:
    """A worker, such as `cpu:1`, and the index of its node."""

    name: str
    node: int


@dataclass(frozen=True)
class ArrayInfo:
    """Registered data."""

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class RegionInfo:
    """The part of an array that a task used: a start and a stop on each axis."""

    array: int
    box: tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Trace:
    """Tasks, transfers and allocations over `duration` seconds. Node 0 is the host."""

    duration: float
    nodes: tuple[NodeInfo, ...]
    workers: tuple[WorkerInfo, ...]
    codelets: tuple[str, ...]
    arrays: Mapping[int, ArrayInfo]
    regions: Mapping[int, RegionInfo]
    tasks: Table
    edges: Table
    accesses: Table
    transfers: Table
    allocations: Table
    tags: Mapping[int, str | int] = field(default_factory=dict)
    iterations: Table = field(default_factory=lambda: np.empty(0, ITERATION))
    estimates: Table = field(default_factory=lambda: np.empty(0, ESTIMATE))
