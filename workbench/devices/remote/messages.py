"""What the notebook and a worker say to each other. Both send lists of these."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from workbench.basics.boxes import Box, byte_offset, extent
from workbench.devices.base import Window
from workbench.devices.remote.code import Code

SMALL_BYTES = 32 * 1024
"""Data of up to this size travels with the commands, and the rest on connections of its own."""


class Block(NamedTuple):
    """A buffer. The worker gives it memory at its first use, which saves a round trip."""

    id: int
    nbytes: int
    # Which of the worker's nodes it is on, and the worker's address.
    node: int
    address: str


class Span(NamedTuple):
    """A box within a block, as in `Window`. Its elements are only so many bytes."""

    block: Block
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @classmethod
    def of(cls, window: Window) -> "Span":
        return cls(
            window.buffer, window.offset, window.shape, window.strides, window.dtype.itemsize
        )

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    def part(self, box: Box) -> "Span":
        offset = self.offset + byte_offset(box, self.strides)
        return Span(self.block, offset, extent(box), self.strides, self.itemsize)


class Offer(NamedTuple):
    """One of a worker's nodes. `name` is the device's there, or "" for the worker's processor."""

    name: str
    hardware: str
    identity: str
    capacity: int
    workers: int
    is_gpu: bool = False
    largest_buffer: int = 2**62
    doubles: bool = True


class Run(NamedTuple):
    """Call the code that was defined under `key` with `details`, and `args` for their blocks."""

    node: int
    priority: int
    key: str
    details: Any
    args: Sequence[Any]


class Request(NamedTuple):
    """Write `data` to a span, or with none, read it."""

    span: Span
    data: Any = None


class Send(NamedTuple):
    """Copy to any node of the cluster."""

    source: Span
    target: Span


class Hold(NamedTuple):
    """Keep the place of a copy that the notebook makes, until `Release`. It may want a `Ready`."""

    announce: bool


class Measure(NamedTuple):
    """Tell how many bytes are free. On a GPU that takes a context, so an offer does not say."""

    node: int


class Try(NamedTuple):
    """Tell the `Problem` that keeps a device from being used, or None."""

    node: int


class Open(NamedTuple):
    """Take up an offer."""

    node: int
    limit: int | None


class Build(NamedTuple):
    """Compile code now, to learn whether it can be, and its `LaunchLimits`."""

    node: int
    key: str


Action: TypeAlias = Run | Request | Send | Hold | Measure | Try | Open | Build


class Start(NamedTuple):
    """Do `action` once the operations in `after` have ended. The answer is `Done`."""

    id: int
    after: Sequence[int]
    # Those that make what it reads. If one has failed, it fails too.
    inputs: Sequence[int]
    action: Action


class Release(NamedTuple):
    id: int
    failed: bool


class Free(NamedTuple):
    block: Block


class Forget(NamedTuple):
    """Another worker is lost, so copies to and from it must end."""

    address: str


class Meet(NamedTuple):
    """A worker has joined, perhaps at the address of one that was lost."""

    address: str


class Close(NamedTuple):
    """Free everything, and then hang up."""


Command: TypeAlias = Start | Code | Release | Free | Forget | Meet | Close


class Leaving(NamedTuple):
    """The worker is closing, and waits until the runtime has taken its data back."""


class Ready(NamedTuple):
    id: int


class Done(NamedTuple):
    """Times are on the worker's clock. `error` comes from `exceptions.pack`."""

    id: int
    start: int
    end: int
    worker: int = 0
    data: Any = None
    error: Any = None
