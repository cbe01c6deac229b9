"""One of a worker's memory nodes as a device, and its driver."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from workbench.devices.base import Buffer, Device, Driver, Fence, Kernel, Window
from workbench.devices.launch_limits import UNKNOWN, Geometry, LaunchLimits
from workbench.devices.remote import messages
from workbench.devices.remote.code import Code
from workbench.devices.remote.messages import Block, Offer, Span
from workbench.engine.constants import Lane
from workbench.errors import NodeLostError
from workbench.modes import Array

if TYPE_CHECKING:
    from workbench.devices.remote.connection import Connection, RemoteFence

_blocks = itertools.count(1)

Built: TypeAlias = dict[tuple[str, str], LaunchLimits]
"""All the code that is known to compile, by the hardware and its key."""


class RemoteDevice:
    """`remote:0` is a worker's own memory and threads, and `remote:0/cuda:0` is its device."""

    cores, chains, perishable = 0, True, True
    uuid = installation = ""

    def __init__(self, connection: "Connection", node: int, offer: Offer, built: Built) -> None:
        self.connection, self.node, self._built = connection, node, built
        self.name = f"{connection.name}/{offer.name}".rstrip("/")
        self.kind = f"remote/{offer.name.partition(':')[0]}".rstrip("/")
        self.hardware = self.description = offer.hardware
        self.identity, self.is_gpu = offer.identity, offer.is_gpu
        self.capacity, self.workers = offer.capacity, offer.workers
        self.largest_buffer = offer.largest_buffer
        self.doubles, self.address = offer.doubles, connection.address
        # Code is sent on first use, so a launcher serves any node that can build it.
        self.kin = f"{self.kind} {offer.hardware}" if offer.name else self.kind

    def answering(self, text: str) -> Device | None:
        return None

    def free_bytes(self) -> int:
        return int(self.connection.ask(messages.Measure(self.node)))

    def check_cache(self, *, for_launch: bool = False) -> None:
        """Its worker does so, before each build."""

    def reaches(self, other: Device) -> bool:
        return isinstance(other, RemoteDevice)

    def compile(self, source: str, name: str, options: Sequence[str] = ()) -> Kernel:
        self.launch_limits(code := Code.of_c(source, name, options))
        return code

    def launch_limits(self, kernel: Code) -> LaunchLimits:
        """Raise what building the code raises. One device answers for all of its make."""
        key = (self.hardware, kernel.key)
        if key not in self._built:
            self.connection.define(kernel)
            with contextlib.suppress(NodeLostError):  # No task will run here.
                self._built[key] = self.connection.ask(messages.Build(self.node, kernel.key))
        return self._built.get(key, UNKNOWN)

    def open(
        self, limit: int | None = None, wake: Callable[[], object] = lambda: None
    ) -> "RemoteDriver":
        self.connection.wake = wake
        self.connection.ask(messages.Open(self.node, limit))
        return RemoteDriver(self.connection, self.node)


class RemoteDriver(Driver):
    blocks = False

    def __init__(self, connection: "Connection", node: int) -> None:
        self._connection, self._node = connection, node
        self.flush = connection.flush
        self._after: Sequence[Any] = ()
        self._inputs: Sequence[int] = ()
        self._priority = 0

    def allocate(self, nbytes: int) -> Buffer:
        return Block(next(_blocks), nbytes, self._node, self._connection.address)

    def free(self, buffer: Buffer) -> None:
        if not self._connection.loss:
            self._connection.tell(messages.Free(buffer))

    def follow(self, lane: Lane, fences: Sequence[Fence], priority: int) -> None:
        self._after, self._priority, self._inputs = fences, priority, ()

    def require(self, fences: Sequence[Any]) -> None:
        self._inputs = [fence.id for fence in fences]

    def copy(self, source: Array | Window, target: Array | Window, lane: Lane) -> Fence:
        return self._copy(source, target, self._after, self._inputs)

    def copy_now(self, source: Array | Window, target: Array | Window) -> None:
        self._connection.wait(self._copy(source, target, (), ()))

    def _copy(
        self, source: Any, target: Any, after: Sequence[Any], inputs: Sequence[int]
    ) -> "RemoteFence":
        if not isinstance(source, Window):
            return self._connection.start_copy(source, Span.of(target), False, after, inputs)
        if not isinstance(target, Window):
            return self._connection.start_copy(target, Span.of(source), True, after, inputs)
        send = messages.Send(Span.of(source), Span.of(target))
        return self._connection.start(send, after, inputs)

    def launch(self, kernel: Kernel, args: Sequence[object], geometry: Geometry) -> Fence:
        return self.run(kernel, geometry, args)

    def run(self, code: Code, details: object, args: Sequence[object]) -> Fence:
        """Have the worker call what `code` builds."""
        self._connection.define(code)
        action = messages.Run(self._node, self._priority, code.key, details, args)
        return self._connection.start(action, self._after, self._inputs)

    def close(self) -> None:
        """The worker frees everything when the cluster closes its connection."""
