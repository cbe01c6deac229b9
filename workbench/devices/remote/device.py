"""One of a worker's memory nodes as a device, and its driver."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from workbench.basics.boxes import Box
from workbench.devices.base import Buffer, Device, Driver, Fence, Kernel, Window
from workbench.devices.launch_limits import UNKNOWN, Geometry, LaunchLimits
from workbench.devices.remote import messages, reading
from workbench.devices.remote.code import Code
from workbench.devices.remote.hub import Hub
from workbench.devices.remote.messages import Block, Offer
from workbench.devices.sources.elsewhere import Directions
from workbench.engine.constants import Lane
from workbench.errors import NodeLostError
from workbench.modes import Array

if TYPE_CHECKING:
    from workbench.devices.remote.connection import Connection

_blocks = itertools.count(-1, -1)

Built: TypeAlias = dict[tuple[str, int], LaunchLimits]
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
            with contextlib.suppress(NodeLostError):  # No task will run here.
                self._built[key] = self.connection.ask(messages.Build(self.node, kernel.key))
        return self._built.get(key, UNKNOWN)

    def join(self, hub: Hub) -> None:
        """This comes before `open`."""
        self.connection.join(hub)
        self._hub = hub

    def open(
        self, limit: int | None = None, wake: Callable[[], object] = lambda: None
    ) -> "RemoteDriver":
        self.connection.ask(messages.Open(self.node, limit))
        return RemoteDriver(self._hub, self.connection.peer, self.node)


class RemoteDriver(Driver):
    """It keeps no order. The engine sends the operations that follow each other itself."""

    blocks = False

    def __init__(self, hub: Hub, peer: int, node: int) -> None:
        self._hub, self._peer, self._node = hub, peer, node

    def block(self, number: int, nbytes: int) -> Block:
        """The engine's own have positive numbers."""
        return Block(number, nbytes, self._node, self._peer)

    def allocate(self, nbytes: int) -> Buffer:
        return self.block(next(_blocks), nbytes)

    def free(self, buffer: Buffer) -> None:
        self._hub.free(buffer)

    def follow(self, lane: Lane, fences: Sequence[Any], priority: int) -> None:
        for fence in fences:
            fence.wait()

    def flush(self) -> None:
        """All is on its way."""

    def copy(self, source: Array | Window, target: Array | Window, lane: Lane) -> Fence:
        return self._hub.copy(source, target)

    def copy_now(self, source: Array | Window, target: Array | Window) -> None:
        self._hub.copy(source, target).wait()

    def launch(self, kernel: Kernel, args: Sequence[object], geometry: Geometry) -> Fence:
        return self.run(kernel, geometry, args)

    def run(
        self, code: Code, details: object, args: Sequence[object], *, is_awaited: bool = False
    ) -> Fence:
        """Have the worker call what `code` builds. The fence may say nothing unless awaited."""
        run = messages.Run(code.key, details, args, is_awaited)
        return self._hub.run(self._peer, self._node, code, run)

    def read_file(self, directions: Directions, box: Box, target: Window) -> Fence:
        """Have the worker read a box of a file itself."""
        details = directions, box, replace(target, buffer=None)
        return self.run(reading.code(), details, [target.buffer], is_awaited=True)

    def close(self) -> None:
        """The worker frees everything when the cluster closes its connection."""
