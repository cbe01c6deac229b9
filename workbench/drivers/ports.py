"""What a driver offers the express path, on which the engine launches its kernels through C."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, runtime_checkable

from workbench.drivers.base import Buffer, Geometry, Kernel
from workbench.engine.express_records import CudaStream, OpenCLQueue


class Launching(NamedTuple):
    """A launch in the terms of a device's C call. A block of zeros leaves the choice to it."""

    function: int
    grid: Sequence[int]
    block: Sequence[int]


class Port(Protocol):
    @property
    def record(self) -> OpenCLQueue | CudaStream: ...

    @property
    def context(self) -> AbstractContextManager[object]:
        """The thread that launches stays inside this."""

    def describe(self, kernel: Kernel, geometry: Geometry) -> Launching | None:
        """Return None for a launch that must go through the driver."""

    def address(self, buffer: Buffer) -> int:
        """Return the word that a kernel gets for `buffer`."""

    @property
    def explain(self) -> Callable[[int], Exception]:
        """Gives the error for a code that one of the C calls has returned."""


@runtime_checkable
class HasPort(Protocol):
    def open_port(self) -> Port:
        """The port lasts until the driver closes."""


def addresses(library: ctypes.CDLL, **functions: str) -> dict[str, Any]:
    found = {key: getattr(library, name) for key, name in functions.items()}
    return {key: ctypes.cast(function, ctypes.c_void_p).value for key, function in found.items()}
