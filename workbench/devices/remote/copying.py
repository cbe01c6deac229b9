"""Copies to and from a worker. They have connections of their own, and go in small parts."""

import asyncio
import pickle
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from distributed.comm import Comm

from workbench.basics.boxes import Box, slabs, whole
from workbench.basics.clock import now
from workbench.devices.remote import exceptions
from workbench.devices.remote.messages import Request, Span
from workbench.devices.remote.wire import Dialler, Tasks, receive, send
from workbench.modes import Array

# One part holds up the event loop, and so a command, for about a millisecond.
_PART_BYTES = 2**20
# A copy has this many parts on their way at once, and a link has twice as many connections.
_PARTS_AT_ONCE = 2


class Reply(NamedTuple):
    """The answer to a `Request`."""

    data: Any = None
    error: exceptions.Packed | None = None

    def result(self) -> Any:
        if self.error:
            raise exceptions.unpack(self.error)
        return self.data


class Unreachable(Exception):
    """A connection could not be made, or has dropped."""

    def __init__(self, address: str, reason: str) -> None:
        super().__init__(address, reason)
        self.address, self.reason = address, reason


def opaque(itemsize: int) -> np.dtype[Any]:
    return np.dtype((np.void, itemsize))


def as_bytes(array: Array) -> pickle.PickleBuffer:
    """Return the elements in C order. Those of a dense array are not copied."""
    dense = np.ascontiguousarray(array.view(opaque(array.itemsize)))
    # Not of a memoryview: Python 3.11 crashes as it collects a cycle that holds one of those,
    # and the traceback of a copy that was cut off is such a cycle.
    flat: Any = dense.reshape(-1).view(np.uint8)
    return pickle.PickleBuffer(flat)


def fill(array: Array, data: Any) -> None:
    dtype = opaque(array.itemsize)
    array.view(dtype)[...] = np.frombuffer(data, dtype).reshape(array.shape)


def parts_of(span: Span) -> Iterator[Box]:
    return slabs(whole(span.shape), span.itemsize, _PART_BYTES)


class Channel:
    """One connection, made at its first use. It carries one list of requests at a time."""

    def __init__(self, dialler: Dialler, address: str) -> None:
        self._dialler, self._address = dialler, address
        self._comm: Comm | None = None

    async def open(self) -> Comm:
        try:
            self._comm = self._comm or await self._dialler.dial(self._address, "data")
        except OSError as error:
            raise Unreachable(self._address, str(error)) from None
        return self._comm

    async def exchange(self, requests: list[Request]) -> list[Reply]:
        comm = await self.open()
        try:
            await send(comm, requests)
            replies: list[Reply] = await receive(comm)
        except OSError as error:
            self.close()
            raise Unreachable(self._address, str(error)) from None
        return replies

    async def ask(self, request: Request) -> Any:
        return (await self.exchange([request]))[0].result()

    def close(self) -> None:
        if self._comm:
            self._comm.abort()
        self._comm = None


class DataLink:
    """All the connections for data from here to one worker."""

    def __init__(self, dialler: Dialler, address: str) -> None:
        self._channels = [Channel(dialler, address) for _ in range(1 + 2 * _PARTS_AT_ONCE)]
        # Small copies share one, so that none waits behind a large one.
        self._small, *others = self._channels
        self._gathered: list[tuple[Request, asyncio.Future[Reply]]] = []
        self._is_busy = False
        self._idle: asyncio.LifoQueue[Channel] = asyncio.LifoQueue()
        for channel in others:
            self._idle.put_nowait(channel)
        self.tasks = Tasks()

    async def write_small(self, span: Span, data: Any) -> None:
        reply = asyncio.get_running_loop().create_future()
        self._gathered.append((Request(span, data), reply))
        if not self._is_busy:
            self._is_busy = True
            self.tasks.start(self._write_gathered())
        (await reply).result()

    async def _write_gathered(self) -> None:
        while self._gathered:
            batch, self._gathered = self._gathered, []
            try:
                replies = await self._small.exchange([request for request, _ in batch])
            except Unreachable as error:
                for _, future in batch:
                    future.set_exception(error)
            else:
                for (_, future), reply in zip(batch, replies, strict=True):
                    future.set_result(reply)
        self._is_busy = False

    async def copy(self, span: Span, move: Callable[[Channel, Box], Awaitable[None]]) -> int:
        """Call `move` for each part of `span`. Return when the first had a connection."""
        boxes, starts = parts_of(span), []

        async def pump() -> None:
            channel = await self._idle.get()
            try:
                await channel.open()
                starts.append(now())
                for box in boxes:
                    await move(channel, box)
            finally:
                self._idle.put_nowait(channel)

        if span.nbytes <= _PART_BYTES:
            await pump()
            return starts[0]
        # Even after a failure, the copy has ended only when none of its parts is on its way.
        pumps = [pump() for _ in range(_PARTS_AT_ONCE)]
        for outcome in await asyncio.gather(*pumps, return_exceptions=True):
            if outcome is not None:
                raise outcome
        return starts[0]

    def close(self) -> None:
        self.tasks.cancel()
        for channel in self._channels:
            channel.close()
