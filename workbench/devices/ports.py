"""What a driver offers the engine, which then makes the device's C calls itself."""

import ctypes
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, Self, TypeVar

from workbench.devices.base import Buffer, Ended, Kernel
from workbench.devices.launch_limits import Geometry
from workbench.engine.language.containers import Vector
from workbench.engine.language.records import Record
from workbench.engine.loops import ports

R = TypeVar("R", bound=Record)
UNTIMED = Ended(0, 0)
"""The fence of a call that ends with its mark, and leaves nothing for Python to do then."""


class Launching(NamedTuple):
    """A launch in the terms of a device's C call. A block of zeros leaves the choice to it."""

    function: int
    grid: Sequence[int]
    block: Sequence[int]


class Port(Protocol):
    record: ports.Port
    stagers: Sequence[ports.Stager]
    # How many bytes of freed buffers are worth keeping.
    most_spare_bytes: int

    @property
    def context(self) -> AbstractContextManager[object]:
        """Its threads stay inside this."""

    def connect(self, peer: Self) -> None:
        """Prepare for copies straight to and from a device that this one reaches."""

    def describe(self, kernel: Kernel, geometry: Geometry) -> Launching: ...

    def provide_scratch(self) -> None:
        """Give each stream the memory that `Scratch` stands for."""

    def create(self, nbytes: int) -> int:
        """Return a buffer that the engine will free, or raise `MemoryError`."""

    def wrap(self, address: int, nbytes: int) -> Buffer:
        """Return one of the engine's buffers as the driver takes it."""

    def use(self, stream: int, *, is_timed: bool) -> None:
        """Make this the driver's lane for kernels. Unless timed, a call may return `UNTIMED`."""

    def explain(self, status: int) -> Exception:
        """Return the error for a code that one of the C calls has returned."""

    def close(self) -> None: ...


def calls_of(kind: type[R], library: ctypes.CDLL) -> R:
    found = {name: ctypes.cast(getattr(library, name), ctypes.c_void_p) for name in kind.FIELDS}
    return kind.new(**{name: pointer.value for name, pointer in found.items()})


def new_port(
    streams: Sequence[tuple[int, int]],
    blocks: Sequence[int],
    verdicts: Sequence[int] = (),
    **fields: object,
) -> ports.Port:
    """Each stream is a handle and its urgency, and the others are addresses of pinned memory."""
    room = [0] * (len(streams) * ports.Stream.BYTES // 8)
    port = ports.Port.new(*room, *blocks, *verdicts, **fields)
    _lay(port.streams, port.address + port.BYTES, len(streams))
    _lay(port.blocks, port.streams.data + 8 * len(room), len(blocks))
    _lay(port.verdicts, port.blocks.data + 8 * len(blocks), len(verdicts))
    for stream, (handle, urgency) in zip(port.streams, streams, strict=True):
        stream.handle, stream.urgency = handle, urgency
    return port


def _lay(vector: Vector[int] | Vector[ports.Stream], address: int, size: int) -> None:
    vector.data, vector.size, vector.capacity = address, size, size
