"""The contract between the runtime and a kind of device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from workbench.basics.boxes import Box
from workbench.devices.launch_limits import Geometry, LaunchLimits
from workbench.engine.constants import Lane
from workbench.modes import Array

Buffer: TypeAlias = Any
Kernel: TypeAlias = Any
Rest: TypeAlias = Callable[[], None] | None
"""What Python code has left to do once the work that it enqueued has ended. It may raise."""

SOURCE_NAME = "codelet"
"""What a compiler's log calls any source, so that its cache serves every run of a cell."""


def numbered(source: str) -> str:
    return f'#line 1 "{SOURCE_NAME}"\n{source}\n'


@dataclass(slots=True)
class Window:
    """A box within a dense device buffer, described as NumPy would. Offsets are in bytes."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


def exactly(buffer: Buffer, nbytes: int) -> Buffer:
    """Return a buffer that ends where its data does, if its device checks bounds."""
    return buffer.first(nbytes) if hasattr(buffer, "first") else buffer


@dataclass(frozen=True)
class SharedMemory:
    """Stands among a launch's arguments for a part of the dynamic shared memory."""

    nbytes: int


SCRATCH_BYTES = 4096


class Scratch:
    """Stands among a launch's arguments for memory that lasts until the task's last launch."""


class BuildError(Exception):
    """A device's compiler refused a source. The message is its log."""


class DeviceError(Exception):
    """A device cannot work, whatever the kernel. It has what the device does, and the remedy."""

    def __str__(self) -> str:
        return "The device {}. {}".format(*self.args)

    def problem(self, device: "Device") -> "Problem":
        failure, remedy = self.args
        return Problem(device.kind, f"{device.name} {failure}.", remedy)


class Fence(Protocol):
    def poll(self) -> tuple[int, int] | None:
        """Return when the operation began and ended, on the shared clock, once it has ended.

        Raise if it failed. On a device with several workers, a kernel's fence then has the
        attribute `worker`, counted from 0.
        """


class Adopted(Protocol):
    """Another library's array, where it lies on a device."""

    # The whole array. Its buffer keeps the array alive.
    window: Window
    address: int
    writable: bool

    def read(self, box: Box) -> Array:
        """Return a copy of `box` on the host. This blocks, and outlives the driver."""


class Driver(Protocol):
    """One runtime's queues and memory on a device.

    Each lane is used by one thread, and runs its operations in the order given, unless the device
    chains. A call may block that thread, and returns no later than the operation ends.
    A driver that derives from this needs only the methods that its kind of device has a use for.
    """

    def allocate(self, nbytes: int) -> Buffer:
        """Return a buffer, or raise `MemoryError`. One thread allocates and frees."""

    def free(self, buffer: Buffer) -> None:
        """Take back a buffer that no operation uses."""

    def adopt(self, obj: object) -> Adopted:
        """Use an array in place. Later operations follow the work that is enqueued to make it."""
        raise TypeError("This device cannot use another library's array. Add 'cuda' to `devices=`.")

    def offset(self, buffer: Buffer, nbytes: int) -> Buffer:
        """Return the part of a buffer that begins `nbytes` into it.

        Unless the buffer was adopted, that is a multiple of 4,096.
        """
        raise TypeError("this device cannot use a part of a buffer")

    def pin(self, array: Array) -> bool:
        """Make copies of a host array faster until `unpin`, and say whether this call did."""
        return False

    def unpin(self, array: Array) -> None:
        """Undo `pin`, on any thread. CUDA first waits for all that is enqueued on the device."""
        return

    def copy(self, source: Array | Window, target: Array | Window, lane: Lane) -> Fence:
        """Enqueue a copy. Its target may be on another device that this one `reaches`."""

    def copy_now(self, source: Array | Window, target: Array | Window) -> None:
        """Copy to or from the host and wait, on any thread and in no order with the lanes."""

    def launch(self, kernel: Kernel, args: Sequence[object], geometry: Geometry) -> Fence:
        """Run a kernel on buffers and NumPy scalars."""

    def call(
        self, function: Callable[..., Rest], windows: Sequence[Window], *, in_turn: bool = False
    ) -> Fence:
        """Call Python code that enqueues work itself. It gets each window as an array.

        The work of calls that are `in_turn` never overlaps, since they may share hidden buffers.
        """
        raise TypeError("this device runs no Python code")

    def flush_prints(self) -> None:
        """Make the kernels that have ended write what they printed, if they have not."""
        return

    def close(self) -> None: ...


class ChainingDriver(Driver, Protocol):
    """The driver of a device that `chains`. Its lanes keep no order but what `follow` asks for."""

    # One that never blocks needs no threads for its lanes. Its fences are not polled on a timer,
    # so it must call the `wake` that it was opened with whenever some have ended.
    blocks: bool

    def follow(self, lane: Lane, fences: Sequence[Fence], priority: int) -> None:
        """Make the operations of `lane`, until the next such call, wait for fences of its own."""

    def flush(self) -> None:
        """Send off what has been asked of a driver that never blocks."""


class Device(Protocol):
    """A piece of hardware. It outlives runtimes, and so does the code compiled for it."""

    kind: str
    name: str
    hardware: str
    # What it can be chosen by, for messages.
    description: str
    capacity: int
    largest_buffer: int
    doubles: bool
    # The host's cores that it runs on: 0 for a GPU.
    cores: int
    workers: int
    # Whether its driver is a `ChainingDriver`, as it must be with several workers.
    chains: bool
    # Whether it may well be lost, and so makes its fences fail with `NodeLostError`.
    perishable: bool
    # Devices with the same `kin`, unless it is empty, can run each other's kernels.
    kin: str
    # Equal for devices that are the same hardware: its name, and which of that name it is.
    identity: str
    # Equal for one GPU in all processes, whichever others each is shown. Empty if it is not known.
    uuid: str

    @property
    def installation(self) -> str:
        """If its driver may end the process: all that decides whether it does. Otherwise empty."""

    def answering(self, text: str) -> "Device | None":
        """Return this hardware if `text`, in lower case, is its type or in one of its names."""

    def free_bytes(self) -> int:
        """Return how much of its memory is free now, as nearly as can be known."""

    def check_cache(self, *, for_launch: bool = False) -> None:
        """Raise `DeviceError` if there is no room for what a build writes, or a new launch."""

    def reaches(self, other: "Device") -> bool:
        """Say whether its drivers can copy straight into the buffers of `other`."""

    def compile(self, source: str, name: str, options: Sequence[str] = ()) -> Kernel:
        """Return the kernel `name`, or raise `BuildError` or `DeviceError`."""

    def launch_limits(self, kernel: Kernel) -> LaunchLimits:
        """Return those of a kernel that it has compiled."""

    def open(self, limit: int | None = None, wake: Callable[[], object] = ...) -> Driver:
        """Return a driver that keeps freed buffers only while it holds under `limit` bytes."""


@dataclass(frozen=True)
class Problem:
    """Why a device, or every device of a kind, is not used, and what to do about it."""

    kind: str
    cause: str
    remedy: str
    # Whether the machine merely has no such driver, which only those who ask need to hear.
    ordinary: bool = False

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


class Ended:
    """The fence of an operation that was over when its call returned."""

    def __init__(self, start: int, end: int) -> None:
        self._times = (start, end)

    def poll(self) -> tuple[int, int]:
        return self._times


class Several:
    """The fence of an operation in several parts."""

    def __init__(self, parts: Sequence[Fence]) -> None:
        self.parts, self._times = parts, list[tuple[int, int]]()

    def poll(self) -> tuple[int, int] | None:
        for part in self.parts[len(self._times) :]:
            if (times := part.poll()) is None:
                return None
            self._times.append(times)
        starts, ends = zip(*self._times or [(0, 0)], strict=True)
        return min(starts), max(ends)
