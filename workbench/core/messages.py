"""The events that go into the core, and the commands that come out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from workbench.boxes import Box
from workbench.core.model import ArraySpec, Copy, Node, Operation, Task
from workbench.core.policies import Policy


@dataclass(slots=True)
class Offered:
    """Tasks that became ready together. None depends on another."""

    tasks: Sequence[Task]


@dataclass(slots=True)
class Finished:
    """`seconds` is None when the operation did no real work."""

    operation: Operation
    seconds: float | None


@dataclass(slots=True)
class Allocated:
    """The answer to `Allocate`, with the copies that got no buffer, and why."""

    node: int
    refused: Sequence[Copy] = ()
    error: BaseException | None = None


@dataclass(slots=True)
class Dropped:
    """No operation on this array is left, and no copy is needed but the array itself."""

    array: ArraySpec


@dataclass(slots=True)
class Switched:
    policy: Policy


@dataclass(slots=True)
class Retried:
    """Write-backs that failed may succeed now, and waiting tasks may have been cancelled."""


@dataclass(slots=True)
class Returned:
    """The answer to `Recall`: nothing outside the core uses the node's copies any more."""

    node: int


@dataclass(slots=True)
class Regrouped:
    """The nodes that tasks may use have changed. `nodes` are all so far, and any that join."""

    nodes: Sequence[Node]


@dataclass(slots=True)
class Retiring:
    """No more tasks will be offered for this node. It hands its data back, and is `Emptied`."""

    node: int


@dataclass(slots=True)
class Lost:
    """These nodes are gone, and nothing in their queues moves any longer or will be `Finished`.

    Whoever reads data that was only there inherits `error`.
    """

    nodes: Collection[int]
    error: BaseException


@dataclass(slots=True)
class Allocate:
    """Give buffers to copies on one node. For a device, answer with `Allocated`."""

    node: int
    copies: Sequence[Copy]


@dataclass(slots=True)
class Free:
    copy: Copy
    evicted: bool = False


@dataclass(slots=True)
class Recall:
    """End all leases on a device, and answer with `Returned`."""

    node: int


@dataclass(slots=True)
class Unplaced:
    """The core has forgotten these tasks. Each is to be offered again, by the usual rule."""

    tasks: Sequence[Task]


@dataclass(slots=True)
class Spoiled:
    """These pieces were lost. It comes before the tasks are `Unplaced`."""

    pieces: Sequence[tuple[ArraySpec, Box]]


@dataclass(slots=True)
class Emptied:
    """A retiring node has handed back all that it can."""

    node: int


@dataclass(slots=True)
class PolicyFailed:
    """The policy raised. The default one has taken its place."""

    policy: Policy
    error: Exception


Change: TypeAlias = Regrouped | Retiring | Lost
Consequence: TypeAlias = Unplaced | Spoiled | Emptied
Event: TypeAlias = Change | Offered | Finished | Allocated | Dropped | Switched | Retried | Returned
Command: TypeAlias = Consequence | Operation | Allocate | Free | Recall | PolicyFailed
