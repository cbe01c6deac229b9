"""What one kernel may be launched with on one device.

A launch is checked at its call, and so for every path that it may take later. Beyond a limit, CUDA
would say only "invalid value", and PoCL would end the process.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

DEFAULT_BLOCKS = {1: (256,), 2: (32, 8), 3: (16, 4, 4)}
"""CUDA's, by the number of axes. An OpenCL driver chooses its own."""


@dataclass(frozen=True, slots=True)
class Geometry:
    """Threads in total and per group, x first, and bytes of dynamic shared memory."""

    threads: tuple[int, ...]
    block: tuple[int, ...] | None = None
    shared: int = 0


@dataclass(frozen=True)
class LaunchLimits:
    # The most threads in a block: in all, which may be below the device's, and along each axis.
    threads: int
    block: tuple[int, ...]
    # The bytes of shared or local memory in a block, and those that the kernel itself declares.
    shared: int
    static: int
    # The most blocks along each axis, which only CUDA limits.
    grid: tuple[int, ...] = ()
    # The block that the kernel's source demands, if it does.
    required: tuple[int, ...] = ()

    def better_block(
        self, geometry: Geometry, suits_any_block: Callable[[], bool]
    ) -> tuple[int, ...] | None:
        """Return what should replace a default block that is beyond the limits.

        Any kernel gets a smaller one. It is longer along an axis that would have too many blocks
        only if the kernel cannot tell.
        """
        if not (self.grid and self._block_excess(geometry)):
            return None
        usual, pairs = self._block_of(geometry), zip(geometry.threads, self.grid, strict=False)
        least = [math.ceil(count / most) for count, most in pairs]
        if self._block_excess(Geometry(geometry.threads, tuple(least))) or not suits_any_block():
            least = [1] * len(usual)
        block = list(map(max, usual, least))
        # x shrinks last, since neighbours along it read memory together.
        for axis in reversed(range(len(block))):
            room = self.threads * block[axis] // math.prod(block)
            block[axis] = max(least[axis], min(block[axis], room))
        return tuple(block) if tuple(block) != usual else None

    def excess(self, geometry: Geometry) -> str | None:
        """Name a limit that a launch is beyond."""
        dynamic = geometry.shared
        if self.static + dynamic > self.shared:
            return (
                f"It needs {self.static + dynamic:,} bytes of shared memory in a block "
                f"({self.static:,} declared, and {dynamic:,} from `shared`), and the limit is "
                f"{self.shared:,}. Use less, as with smaller blocks."
            )
        return self._block_excess(geometry)

    def _block_of(self, geometry: Geometry) -> tuple[int, ...]:
        return geometry.block or (DEFAULT_BLOCKS[len(geometry.threads)] if self.grid else ())

    def _block_excess(self, geometry: Geometry) -> str | None:
        threads, block = geometry.threads, self._block_of(geometry)
        if self.required and (*block, 1, 1)[:3] != self.required:
            return f"block={block} is not the {self.required} that it requires."
        if math.prod(block) > self.threads:
            return (
                f"block={block} is too large: the limit is {self.threads:,} threads, which is the "
                "device's or comes from the kernel's registers or launch bounds. Use a smaller one."
            )
        for axis, size, most in zip("xyz", block, self.block, strict=False):
            if size > most:
                return (
                    f"block={block} is too large: the limit is {most:,} threads along {axis}. "
                    "Use a smaller one, or put the long axis first."
                )
        for axis, count, size, most in zip("xyz", threads, block, self.grid, strict=False):
            if count > size * most:
                return (
                    f"threads={threads} in blocks of {block} makes {math.ceil(count / size):,} "
                    f"blocks along {axis}, and the limit is {most:,}. Give a `block` that is "
                    f"longer along {axis}, put the long axis first, or call it on tiles."
                )
        return None


UNKNOWN = LaunchLimits(1024, (), 2**62, 0)
"""Those of a kernel that has not been built, such as one for a worker that is lost."""
