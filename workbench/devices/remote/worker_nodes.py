"""A memory node as its worker has it: buffers, and threads that run kernels on them."""

import asyncio
import contextlib
import itertools
import pickle
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from queue import PriorityQueue
from typing import Any

import numpy as np

from workbench.basics.clock import now
from workbench.devices.base import Buffer, Device, Fence, Window
from workbench.devices.pool import Pool
from workbench.devices.remote.code import Runner
from workbench.devices.remote.copying import as_bytes, fill, opaque
from workbench.devices.remote.messages import Block, Run, Span
from workbench.engine.constants import Lane
from workbench.errors import WorkbenchError
from workbench.modes import Array

# Fresh pages cost more than copying into them does, so some freed buffers are kept.
_CACHE_BYTES = 256 * 2**20
_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_SHARE = 20e-6, 2e-3, 16
_ROOM_SECONDS = 2.0
_FIRST = float("-inf")

Times = tuple[int, int]


class WorkerNode:
    """The worker's own memory and processor."""

    device: Device | None = None

    def __init__(self, workers: int, limit: int | None, codes: Mapping[str, bytes]) -> None:
        self._codes = codes
        self._memory = self._open(limit)
        self._buffers: dict[int, Buffer] = {}
        self._runners: dict[str, Runner] = {}
        self._allocating, self._building = threading.Lock(), threading.Lock()
        self._queue: PriorityQueue[tuple[float, int, Callable[[int], None] | None]]
        self._queue, self._order = PriorityQueue(), itertools.count()
        self._threads = [
            threading.Thread(target=self._serve, args=[i], name="workbench kernels", daemon=True)
            for i in range(workers)
        ]
        for thread in self._threads:
            thread.start()

    def _open(self, limit: int | None) -> Any:
        def create(nbytes: int) -> Array:
            return np.empty(nbytes, np.uint8)

        return Pool(create, lambda _: None, limit=limit, most_cached=_CACHE_BYTES, largest=2**62)

    def put(self, priority: float, work: Callable[[int], None]) -> None:
        """Have a thread call `work` with its number."""
        self._queue.put((-priority, next(self._order), work))

    def has_backlog(self) -> bool:
        return not self._queue.empty()

    def _serve(self, index: int) -> None:
        while work := self._queue.get()[-1]:
            work(index)

    def buffer(self, block: Block) -> Buffer:
        if (found := self._buffers.get(block.id)) is not None:
            return found
        with self._allocating:
            if block.id not in self._buffers:
                self._buffers[block.id] = self._memory.allocate(block.nbytes)
            return self._buffers[block.id]

    def free(self, block: Block) -> None:
        with self._allocating:
            if (buffer := self._buffers.pop(block.id, None)) is not None:
                self._memory.free(buffer)

    def runner(self, key: str) -> Runner:
        if key not in self._runners:
            with self._building:
                if key not in self._runners:
                    self._runners[key] = _load(self._codes[key])(self.device)
        return self._runners[key]

    def _resolve(self, args: Sequence[Any]) -> list[Any]:
        """A copy in another layout is a tuple of blocks."""
        return [
            self.buffer(arg)
            if type(arg) is Block
            else self._resolve(arg)
            if type(arg) is tuple
            else arg
            for arg in args
        ]

    def run(self, action: Run) -> Times:
        runner, args = self.runner(action.key), self._resolve(action.args)
        start = now()
        runner(None, action.details, args)
        return start, now()

    def _array(self, span: Span) -> Array:
        buffer = self.buffer(span.block)
        return np.ndarray(span.shape, opaque(span.itemsize), buffer, span.offset, span.strides)

    def move(self, source: Span, target: Span) -> Times:
        start = now()
        self._array(target)[...] = self._array(source)
        return start, now()

    async def read(self, span: Span) -> pickle.PickleBuffer:
        return as_bytes(self._array(span))

    async def write(self, span: Span, data: Any) -> None:
        fill(self._array(span), data)

    def close(self) -> None:
        """Wait for the kernels that are running, drop the rest, and free every buffer."""
        for _ in self._threads:
            self._queue.put((_FIRST, next(self._order), None))
        for thread in self._threads:
            thread.join()
        self._queue.queue.clear()
        with self._allocating, contextlib.suppress(Exception):  # The device may be dead.
            self._buffers.clear()
            self._memory.close()


class DeviceNode(WorkerNode):
    """One of the worker's CUDA or OpenCL devices, with the driver that it would have at home."""

    device: Device

    def __init__(self, device: Device, limit: int | None, codes: Mapping[str, bytes]) -> None:
        self.device = device
        super().__init__(1, limit, codes)

    def _open(self, limit: int | None) -> Any:
        return self.device.open(limit)

    def buffer(self, block: Block) -> Buffer:
        """Data may overtake the command that frees the room for it. This is never on the loop."""
        deadline = time.monotonic() + _ROOM_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(MemoryError):
                return super().buffer(block)
            time.sleep(_LONGEST_PAUSE)
        return super().buffer(block)

    def run(self, action: Run) -> Times:
        runner, args = self.runner(action.key), self._resolve(action.args)
        return self._wait(lambda: runner(self._memory, action.details, args))

    def move(self, source: Span, target: Span) -> Times:
        ends = self._window(source), self._window(target)
        return self._wait(lambda: self._memory.copy(*ends, Lane.KERNELS))

    def _wait(self, enqueue: Callable[[], Fence | None]) -> Times:
        if self.device.chains:
            self._memory.follow(Lane.KERNELS, (), 0)
        began, fence = time.monotonic(), enqueue()
        assert fence is not None
        while (times := fence.poll()) is None:
            waited = time.monotonic() - began
            time.sleep(min(_SHORTEST_PAUSE + waited / _PAUSE_SHARE, _LONGEST_PAUSE))
        return times

    def _window(self, span: Span) -> Window:
        buffer = self.buffer(span.block)
        return Window(buffer, span.offset, span.shape, span.strides, opaque(span.itemsize))

    async def read(self, span: Span) -> pickle.PickleBuffer:
        values = np.empty(span.shape, opaque(span.itemsize))
        await asyncio.to_thread(lambda: self._memory.copy_now(self._window(span), values))
        return as_bytes(values)

    async def write(self, span: Span, data: Any) -> None:
        values = np.frombuffer(data, opaque(span.itemsize)).reshape(span.shape)
        await asyncio.to_thread(lambda: self._memory.copy_now(values, self._window(span)))


def _load(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except ModuleNotFoundError as error:
        raise WorkbenchError(
            f"The variant uses the module {error.name!r}, which the worker lacks. Install it "
            "there, or send a file of your own with `client.upload_file`."
        ) from None
