"""A driver that ends each operation before it returns, for the checks of kernels."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from workbench.devices.base import Buffer, Driver, Ended, Fence, Kernel, Rest, Window
from workbench.devices.launch_limits import Geometry
from workbench.engine.constants import Lane
from workbench.modes import Array

_SHORTEST_PAUSE, _LONGEST_PAUSE = 20e-6, 2e-3


class SynchronousDriver:
    """A launcher can then look at what its kernel did, and a fault has only one suspect.

    Unlike the driver within, it lets any thread allocate and free.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._allocating, self._polling = threading.Lock(), threading.Lock()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    def allocate(self, nbytes: int) -> Buffer:
        with self._allocating:
            return self._driver.allocate(nbytes)

    def free(self, buffer: Buffer) -> None:
        with self._allocating:
            self._driver.free(buffer)

    def copy(self, source: Array | Window, target: Array | Window, lane: Lane) -> Fence:
        return self._finish(self._driver.copy(source, target, lane))

    def launch(self, kernel: Kernel, args: Sequence[object], geometry: Geometry) -> Fence:
        return self._finish(self._driver.launch(kernel, args, geometry))

    def call(
        self, function: Callable[..., Rest], windows: Sequence[Window], *, in_turn: bool = False
    ) -> Fence:
        return self._finish(self._driver.call(function, windows, in_turn=in_turn))

    def _finish(self, fence: Fence) -> Fence:
        pause = _SHORTEST_PAUSE
        while True:
            with self._polling:
                if times := fence.poll():
                    return Ended(*times)
            time.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE)
