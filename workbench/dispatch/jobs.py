"""What Python keeps of a task that the engine cannot run alone."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, TypeAlias

from workbench.core.model import Form, Purpose
from workbench.core.models import Work
from workbench.data.store import Region
from workbench.drivers.base import Buffer, Driver, Fence
from workbench.engine import records
from workbench.engine.records import KERNEL
from workbench.modes import Array, Mode

if TYPE_CHECKING:
    from workbench.dispatch.express import Template

Launcher: TypeAlias = Callable[[Driver, Sequence[Buffer]], Fence]
"""Enqueues a variant, given a buffer for each of the task's accesses."""


class Described(Protocol):
    """What a run keeps of a variant."""

    target: str
    label: str | None

    @property
    def kind(self) -> str: ...

    @property
    def key(self) -> str: ...

    @property
    def source(self) -> str: ...


@dataclass(frozen=True, eq=False)
class Label:
    """Names the tasks of one codelet, in the log and in errors."""

    name: str
    # Says in which variant and at which line an error on a node arose.
    locate: Callable[[int, BaseException], str]
    # The variant for each kind of device, present or not, and what the calls were bound to.
    variants: Sequence[Described] = ()
    on: str = ""

    def describe_failure(self, place: str, node: int, error: BaseException) -> str:
        return f"The task {self.name} failed on {place}, {self.locate(node, error)}"


@dataclass(eq=False, slots=True)
class Job:
    regions: list[Region]
    modes: Sequence[Mode]
    # As in `core.model.Task`.
    choices: Mapping[int, Work | None]
    kind: int = KERNEL
    purpose: Purpose = Purpose.KERNEL
    label: int = -1
    priority: int = 0
    # Runs a `python` variant on the regions' arrays.
    call: Callable[[Sequence[Array]], None] | None = None
    # The caller's, for a variant that is Python. It has `np.errstate`, for instance.
    context: Context | None = None
    launchers: dict[int, Launcher] = field(default_factory=dict)
    forms: Mapping[int, Sequence[Form | None]] | None = None
    prints: bool = False
    # If it may take the express path, how it is launched there.
    template: "Template | None" = None
    # `records.BUNDLED` if it stands for many captured calls.
    bundled: int = 0
    # For each access that may use any private copy of a reduction: those copies, by their records.
    private_copies: Mapping[int, Mapping[int, Region]] | None = None
    # The regions that a sweep keeps alive for the tasks before it.
    swept: Sequence[Region] = ()
    token: int = 0
    # The engine's record, once the dispatcher has been offered it.
    address: int = 0
    # The failure that has cancelled it, or 0.
    cause: int = 0
    # Why its data did not reach the host.
    error: BaseException | None = None
    # How many nodes were lost while they ran it.
    losses: int = 0
    # The node that it may have put out of use, and the error that says so.
    fault: tuple[int, BaseException] | None = None

    def serial(self) -> int:
        """Return the serial number of a job that the dispatcher has, and has not handed back."""
        return records.Task(self.address).serial

    def planned_like(self, node: int) -> int:
        """Return the node whose variant runs on `node`, which may have joined after the call."""
        launcher = self.launchers.get(node)
        return next((first for first, own in self.launchers.items() if own is launcher), node)

    def take_private_copies(self, task_address: int) -> None:
        """Learn from the engine which copies it has given the task."""
        for access, copies in self.private_copies.items() if self.private_copies else ():
            self.regions[access] = copies[records.region_address(task_address, access)]
