"""A CUDA device as the engine's own threads use it."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Self

from workbench.devices.base import Buffer, Kernel
from workbench.devices.cpu import usable_cores
from workbench.devices.cuda import buffers as cuda_buffers
from workbench.devices.cuda import libcuda
from workbench.devices.cuda.streams import Streams
from workbench.devices.launch_limits import DEFAULT_BLOCKS, Geometry
from workbench.devices.ports import Launching, calls_of, new_port
from workbench.engine.constants import MOST_LAUNCHED, Lane
from workbench.engine.language.primitives import WORD
from workbench.engine.loops.ports import BLOCK_BYTES, CudaCalls, Stager

_MOST_STAGERS, _BLOCKS_FOR_MARKS = 8, 8
_BLOCKS_BYTES = (_MOST_STAGERS + _BLOCKS_FOR_MARKS) * BLOCK_BYTES
_PINNED_BYTES = _BLOCKS_BYTES + MOST_LAUNCHED * WORD
# Pinning takes milliseconds, so the memory of a closed runtime serves the next.
_unused: defaultdict[libcuda.Context, list[int]] = defaultdict(list)


class CudaPort:
    explain = staticmethod(libcuda.error)

    def __init__(
        self,
        context: libcuda.Context,
        streams: Streams,
        create: Callable[[int], Buffer],
        most_spare_bytes: int,
    ) -> None:
        self.context, self._streams, self._create = context, streams, create
        self.most_spare_bytes, unused = most_spare_bytes, _unused[context]
        self._pinned = unused.pop() if unused else context.allocate_pinned(_PINNED_BYTES)
        blocks = range(self._pinned, self._pinned + _BLOCKS_BYTES, BLOCK_BYTES)
        own = streams.for_port()
        self._by_handle = {stream.ptr: stream for stream, _ in own}
        self._calls = calls_of(CudaCalls, libcuda.library().slow)
        self.record = new_port(
            [(stream.ptr, urgency) for stream, urgency in own],
            blocks[_MOST_STAGERS:],
            range(blocks.stop, self._pinned + _PINNED_BYTES, WORD),
            cuda=self._calls,
            context=context.handle.value,
            lock=context.lock,
            idle_stream=streams.idle.ptr,
        )
        inward, outward = (streams.current[lane].ptr for lane in (Lane.COPIES_IN, Lane.COPIES_OUT))
        count = min(max(usable_cores() // 2, 1), _MOST_STAGERS)
        self.stagers = [Stager.new(inward=inward, outward=outward, block=b) for b in blocks[:count]]
        self.wrap = functools.lru_cache(4096)(functools.partial(cuda_buffers.wrap, context))

    def connect(self, peer: Self) -> None:
        self.context.connect(peer.context)
        self._streams.peers.append(peer._streams)

    def describe(self, kernel: Kernel, geometry: Geometry) -> Launching:
        sizes = dimensions(geometry)
        return Launching(kernel.function, sizes[:3], sizes[3:])

    def provide_scratch(self) -> None:
        with self.context:
            for stream in self.record.streams:
                stream.scratch = self._by_handle[stream.handle].scratch()

    def create(self, nbytes: int) -> int:
        return int(self._create(nbytes).address)

    def use(self, stream: int, *, is_timed: bool) -> None:
        self._streams.current[Lane.KERNELS] = self._by_handle[stream]
        self._streams.times_calls = is_timed

    def close(self) -> None:
        _unused[self.context].append(self._pinned)


@functools.lru_cache(maxsize=1024)
def dimensions(geometry: Geometry) -> tuple[int, ...]:
    """Return the three sizes of the grid, and the three of a block."""
    block = geometry.block or DEFAULT_BLOCKS[len(geometry.threads)]
    grid = [math.ceil(count / size) for count, size in zip(geometry.threads, block, strict=True)]
    padding = [1] * (3 - len(block))
    return (*grid, *padding, *block, *padding)
