"""What the core talks about: nodes, tasks and copies, and the events and commands on them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any, TypeAlias

from workbench.boxes import Box
from workbench.modes import Mode

HOST = 0
"""The index of the host among the nodes."""


@dataclass(frozen=True)
class Node:
    name: str
    workers: int
    capacity: int
    # Whether its worker runs on the host's cores, as a CPU OpenCL device does.
    shares_cores: bool = False


@dataclass(frozen=True, eq=False)
class Layout:
    """A registered array."""

    id: int
    shape: tuple[int, ...]
    itemsize: int


@dataclass(frozen=True, eq=False)
class Area:
    """A box of an array. `packed` means that on the host it needs a dense copy of its own."""

    array: Layout
    box: Box
    packed: bool


@dataclass(frozen=True)
class Converter:
    """A codelet that changes a layout on one node."""

    work: Any
    # For whoever runs it: the label of its rows in the log, and its launcher. That gets two
    # buffers: the usual layout's, and a tuple of the form's.
    label: int
    launcher: Any


@dataclass(frozen=True, eq=False)
class Form:
    """Another layout for areas of one shape and dtype. It takes a buffer for each of `sizes`."""

    name: str
    sizes: tuple[int, ...]
    # For each node that may hold it, the conversions into this form and out of it.
    converters: dict[int, tuple[Converter, Converter]]


@dataclass(eq=False, slots=True)
class Task:
    """A task whose predecessors have ended or are enqueued."""

    id: int
    accesses: Sequence[tuple[Area, Mode]]
    # The nodes that can run it, each with the key under which its durations are learned there,
    # or None if it runs no kernel.
    choices: dict[int, Hashable]
    priority: int = 0
    # A cancelled task runs no kernel and needs no input, but still takes over what it writes.
    cancelled: bool = False


@dataclass(eq=False, slots=True)
class Copy:
    """A buffer for one box on one node. The array itself is the `home` copy."""

    array: Layout
    node: int
    box: Box
    nbytes: int
    # What it was made for, or None for the array itself.
    area: Area | None = None

    @property
    def home(self) -> bool:
        return self.area is None


class Lane(IntEnum):
    """A node's queues. Each runs its operations in order, and independently of the others."""

    KERNELS = auto()
    COPIES_IN = auto()
    COPIES_OUT = auto()


Queue: TypeAlias = tuple[int, Lane]


@dataclass(eq=False, slots=True, kw_only=True)
class Operation:
    """A command that takes time. Whoever carries it out answers with `Finished`."""

    # None for a task on the host, where the engine chooses the order.
    queue: Queue | None
    # The operations that produce what this one reads. If one failed, so does this.
    inputs: list[Operation] = field(default_factory=list)
    error: BaseException | None = None
    issued: bool = False
    done: bool = False
    blockers: int = 0
    followers: list[Operation] = field(default_factory=list)
    expected_end: float = 0.0

    def inherited_error(self) -> BaseException | None:
        for source in self.inputs:
            if source.error:
                return source.error
        return None


@dataclass(eq=False, slots=True, kw_only=True)
class Transfer(Operation):
    source: Copy
    target: Copy
    box: Box
    nbytes: int


@dataclass(eq=False, slots=True, kw_only=True)
class Launch(Operation):
    """Run `task` on `node`, with one copy for each of its accesses."""

    task: Task
    node: int
    copies: list[Copy]
    estimate: float


@dataclass(slots=True)
class Allocate:
    copy: Copy


@dataclass(slots=True)
class Free:
    copy: Copy


@dataclass(slots=True)
class Offered:
    task: Task


@dataclass(slots=True)
class Finished:
    """`seconds` is None when the operation did no real work."""

    operation: Operation
    seconds: float | None


@dataclass(slots=True)
class Dropped:
    """No operation on this array is left, and no copy is needed but the array itself."""

    array: Layout


Event: TypeAlias = Offered | Finished | Dropped
Command: TypeAlias = Allocate | Free | Operation
