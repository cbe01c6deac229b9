"""Memory nodes, and the layouts that they may keep data in."""

from dataclasses import dataclass
from typing import Any

from workbench.basics.units import format_bytes
from workbench.models.models import Work

COMPILED_TASK_SECONDS, REMOTE_TASK_SECONDS, PYTHON_TASK_SECONDS = 3e-6, 5e-6, 50e-6
"""What a task on a device costs beside its kernel, by the kind of loop that feeds the device."""


@dataclass(frozen=True)
class Node:
    """A memory node. The disk and the files are those with no workers."""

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
    # Whether it may well be lost.
    perishable: bool = False
    is_gpu: bool = False
    largest_buffer: int = 2**62
    # For a remote one: its worker's index among the peers, and its own among that worker's nodes.
    peer: int = 0
    unit: int = 0

    def fits(self, nbytes: int) -> bool:
        return self.limit is None or nbytes <= self.limit

    def describe_need(self, nbytes: int) -> str:
        limit = format_bytes(self.limit or 0)
        return f"{format_bytes(nbytes)} on {self.name}, whose limit is {limit}"


@dataclass(frozen=True)
class Converter:
    """A codelet that changes a layout on one node."""

    work: Work
    # The label of its rows in the log, and its launcher. That gets two buffers: the usual
    # layout's, and a tuple of the form's.
    label: int
    launcher: Any


@dataclass(frozen=True, eq=False)
class Form:
    """Another layout for regions of one shape and dtype. It takes a buffer for each of `sizes`."""

    name: str
    sizes: tuple[int, ...]
    # For each node that may hold it, the conversions into this form and out of it.
    converters: dict[int, tuple[Converter, Converter]]
