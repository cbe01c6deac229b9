"""What the core talks about: nodes, tasks and copies, and the operations on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from functools import cached_property
from typing import Any, TypeAlias

from workbench.boxes import Box, volume
from workbench.core.models import Work
from workbench.core.policies import Option
from workbench.modes import Mode
from workbench.runs.trace import Reason

HOST = 0
"""The index of the host among the nodes."""

DEVICE_TASK_SECONDS = 50e-6
"""What the dispatcher and a driver spend on a task, beyond what one on a CPU costs them."""


@dataclass(frozen=True)
class Node:
    """A memory node. The disk is the one with no workers."""

    name: str
    workers: int
    # The most that its copies may take, or None. An array's home is not among them.
    limit: int | None
    # What its kernels and links are timed under. Nodes of the same make share their timings.
    make: str
    # The host's cores that its worker takes, as a CPU OpenCL device does.
    cores: int = 0
    # The seconds that a task there costs beside its kernel.
    overhead: float = 0.0
    # The devices that it copies to without the host.
    peers: frozenset[int] = frozenset()
    # Whether its driver can make one operation wait for others, and keeps no other order.
    chains: bool = False
    # Whether it is likely enough to be lost that a copy to the host should wait until the kernel
    # before it is known to have ended. The host's old values then survive to run the kernel again.
    perishable: bool = False


@dataclass(frozen=True, eq=False)
class ArraySpec:
    """A registered array, and the node on which it lies as a whole."""

    id: int
    shape: tuple[int, ...]
    itemsize: int
    home: int = HOST


@dataclass(frozen=True, eq=False)
class Area:
    """A box of an array. `packed` means that even on its home node it needs a copy of its own."""

    array: ArraySpec
    box: Box
    packed: bool

    @cached_property
    def elements(self) -> int:
        return volume(self.box)


@dataclass(frozen=True)
class Converter:
    """A codelet that changes a layout on one node."""

    work: Work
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


class Purpose(Enum):
    KERNEL = auto()
    # The user has the host's copy for a while.
    HOLD = auto()
    # The user gets a copy to keep. It takes no room, so data can be read whatever else is full.
    READ = auto()
    # The array goes to its home.
    HOMING = auto()
    PREFETCH = auto()
    # The data will not be used soon: it is written back, and is the first to be evicted.
    RETIRE = auto()


@dataclass(eq=False, slots=True)
class Task:
    """A task whose predecessors have ended or are enqueued."""

    id: int
    accesses: Sequence[tuple[Area, Mode]]
    # The nodes that can run it, each with what it is timed as there, or None if it runs no kernel.
    choices: Mapping[int, Work | None]
    priority: int = 0
    # A cancelled task runs no kernel and needs no input.
    cancelled: bool = False
    purpose: Purpose = Purpose.KERNEL
    name: str = ""
    # For the nodes whose variant wants other layouts, the form of each access there.
    forms: Mapping[int, Sequence[Form | None]] | None = None
    _uses: list[tuple[Area, Mode, Form | None]] = field(init=False)

    def __post_init__(self) -> None:
        self._uses = [(area, mode, None) for area, mode in self.accesses]

    @property
    def commutes(self) -> bool:
        """The failure of such a task does not spoil its data for the others of its group."""
        return any(mode.commutes for _, mode in self.accesses)

    def uses_on(self, node: int) -> list[tuple[Area, Mode, Form | None]]:
        if self.forms and node in self.forms:
            pairs = zip(self.accesses, self.forms[node], strict=True)
            return [(area, mode, form) for (area, mode), form in pairs]
        return self._uses


@dataclass(eq=False, slots=True, weakref_slot=True)
class Copy:
    """A buffer for one box on one node. The array itself is the `home` copy."""

    array: ArraySpec
    node: int
    box: Box
    nbytes: int
    # What it was made for, or None for the array itself.
    area: Area | None = None
    # A copy in another form is converted from and to its twin on the same node. The twin stays for
    # as long as it does, so that evicting it never needs more memory.
    form: Form | None = None
    twin: Copy | None = None
    twins: int = 0
    # The operations that use it and have not finished.
    pins: int = 0
    # Whether it is a temporary buffer on the host, in which a result waits on its way home.
    passing: bool = False

    @property
    def home(self) -> bool:
        return self.area is None


class Lane(IntEnum):
    """A node's queues. Each is independent of the others, and in order unless the node chains."""

    KERNELS = auto()
    COPIES_IN = auto()
    COPIES_OUT = auto()


Queue: TypeAlias = tuple[int, Lane]


@dataclass(eq=False, slots=True, kw_only=True)
class Operation:
    """A command that takes time. Whoever carries it out answers with `Finished`."""

    # None for a task on the host, where the engine chooses the order, and for a hint.
    queue: Queue | None
    copies: list[Copy]
    # A chained operation is issued without waiting for the chained ones of its node. It must then
    # follow those in `after`.
    chained: bool = False
    after: list[Operation] = field(default_factory=list)
    # The operations that produce what this one reads. If one failed, so does this.
    inputs: list[Operation] = field(default_factory=list)
    error: BaseException | None = None
    issued: bool = False
    done: bool = False
    # Whether it waits until those before it are done, even where its device could see to that.
    cautious: bool = False
    # Whether it was taken back because a node was lost. It then counts as done.
    withdrawn: bool = False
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
    """Fill `box` of the second copy from the first. With a `converter`, their layouts differ."""

    box: Box
    nbytes: int
    converter: Converter | None = None
    # Whether it passes through a temporary buffer on the host, for want of a direct way.
    staged: bool = False
    # Whether its box has never moved before, so that pages must yet be mapped or pinned.
    first: bool = False
    # If it is a write-back, the copy that it lets go. It may then fail and lose nothing.
    saves: Copy | None = None

    @property
    def source(self) -> Copy:
        return self.copies[0]

    @property
    def target(self) -> Copy:
        return self.copies[1]


@dataclass(eq=False, slots=True)
class Placement:
    """A task, what was compared to choose its node, and the time that it adds to that node."""

    task: Task
    rank: float
    reason: Reason = Reason.CHOSEN
    options: Sequence[Option] = ()
    estimate: float = 0.0

    def __lt__(self, other: Placement) -> bool:
        return (self.rank, self.task.id) < (other.rank, other.task.id)


@dataclass(eq=False, slots=True, kw_only=True)
class Launch(Operation):
    """Run a task on `node`, with one copy for each access, or with none if it is not to run."""

    task: Task
    node: int
    placement: Placement
    # The state of each piece before it wrote there, kept for as long as it may be withdrawn.
    superseded: list[tuple[ArraySpec, Box, Any]] = field(default_factory=list)
    # Whether its task is to end only with its `Commit`.
    provisional: bool = False


@dataclass(eq=False, slots=True, kw_only=True)
class Commit(Operation):
    """All that `launch` wrote is at home too, so its task may end. This takes no time."""

    launch: Launch
