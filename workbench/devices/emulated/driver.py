"""One runtime's memory and launches on `cuda:cpu`. Each operation ends before it returns."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from workbench.basics.clock import now
from workbench.devices.base import SCRATCH_BYTES, Driver, Ended, Fence, Kernel, Scratch, Window
from workbench.devices.emulated.launching import Launch, Memory, grid_and_block
from workbench.devices.emulated.reports import LANES
from workbench.devices.launch_limits import Geometry
from workbench.devices.verdicts import Verdict
from workbench.engine.constants import Lane
from workbench.engine.memory.copies import size_class
from workbench.modes import Array


class EmulatedDriver(Driver):
    def __init__(self, cores: int) -> None:
        self._cores, self._scratch = cores, Memory.new(SCRATCH_BYTES)
        self.checks_everything = False
        # The cases in whose sample of blocks the checker has found nothing.
        self._passed: set[Hashable] = set()

    def allocate(self, nbytes: int) -> Memory:
        # The engine passes a buffer on to any copy of the same class.
        return Memory.new(size_class(nbytes)).first(nbytes)

    def free(self, buffer: Memory) -> None:
        """Its memory goes with the last reference."""

    def offset(self, buffer: Memory, nbytes: int) -> Memory:
        return Memory(buffer.owner, buffer.address + nbytes, buffer.nbytes - nbytes)

    def copy(self, source: Array | Window, target: Array | Window, lane: Lane) -> Fence:
        began = now()
        self.copy_now(source, target)
        return Ended(began, now())

    def copy_now(self, source: Array | Window, target: Array | Window) -> None:
        _as_array(target)[...] = _as_array(source)

    def launch(self, kernel: Kernel, args: Sequence[object], geometry: Geometry) -> Fence:
        values = [self._scratch if type(arg) is Scratch else arg for arg in args]
        number = np.zeros(1, np.int32)
        if verdict := args[-1] if args and isinstance(args[-1], Verdict) else None:
            values[-1] = Memory(number, number.ctypes.data, number.nbytes, is_watched=False)
        # A first try on a small array cannot show a race between warps or blocks.
        grid, block = grid_and_block(geometry)
        case = kernel, math.prod(block) > LANES, *(length > 1 for length in (*grid, *block))
        checks = "all" if self.checks_everything else "none" if case in self._passed else "sample"
        launch = Launch(kernel, values, geometry, checks)
        began = now()
        try:
            launch.run(self._cores)
        finally:
            # A kernel's own reason explains whatever its other threads went on to do.
            if verdict:
                verdict.judge(int(number[0]))
        self._passed.add(case)
        return Ended(began, now())

    def close(self) -> None:
        self._passed.clear()


def _as_array(end: Array | Window) -> Array:
    if not isinstance(end, Window):
        return end
    memory: Memory = end.buffer
    start = memory.address - memory.owner.ctypes.data + end.offset
    return np.ndarray(end.shape, end.dtype, memory.owner, start, end.strides)
