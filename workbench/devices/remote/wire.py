"""Python objects on Dask's comms, which bring the framing, the addresses and TLS."""

import asyncio
import pickle
import time
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, NamedTuple

from distributed.comm import Comm, connect
from distributed.protocol import to_serialize


class Dialler(NamedTuple):
    """How to reach one runtime's handler on any worker."""

    handler: str
    security: Mapping[str, Any]
    # The address of the worker that calls, or "" for the notebook.
    caller: str = ""

    async def dial(self, address: str, role: str) -> Comm:
        comm: Comm = await connect(address, **self.security)
        await comm.write({"op": self.handler, "role": role, "caller": self.caller, "reply": False})
        comm.allow_offload = False
        return comm


async def send(comm: Comm, message: object) -> None:
    """A `PickleBuffer` in it is not copied, and must stay as it is until it has arrived."""
    large: list[pickle.PickleBuffer] = []
    head = pickle.dumps(message, 5, buffer_callback=large.append)
    await comm.write([head, *(to_serialize(part.raw()) for part in large)])


async def receive(comm: Comm) -> Any:
    head, *large = await comm.read()
    return pickle.loads(head, buffers=large)


class Loop:
    """An event loop that any thread can give work to. A burst of that wakes it once."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._calls: deque[Callable[[], object]] = deque()
        self._deferred: set[Callable[[], object]] = set()
        self._is_woken = False
        # The processor time of its thread, when it was last given work.
        self.seconds = 0.0

    def soon(self, call: Callable[[], object]) -> None:
        self._calls.append(call)
        if not self._is_woken and not self.loop.is_closed():
            self._is_woken = True
            self.loop.call_soon_threadsafe(self._serve)

    def once_idle(self, call: Callable[[], object]) -> None:
        """On the loop: call once, after the other messages that have arrived are read."""
        if call not in self._deferred:
            self._deferred.add(call)
            self.loop.call_soon(self._call_deferred, call)

    def _call_deferred(self, call: Callable[[], object]) -> None:
        self._deferred.remove(call)
        call()

    def _serve(self) -> None:
        self._is_woken, self.seconds = False, time.thread_time()
        while self._calls:
            self._calls.popleft()()


class Tasks:
    """Coroutines that are cancelled together."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(coroutine)
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()


class Outbox:
    """Any thread adds messages, and all that have gathered by their turn go as one."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._due = loop, asyncio.Event()
        self._messages: deque[Any] = deque()
        self._has_timer = False
        self.add = self._messages.append

    def flush(self) -> None:
        if self._messages:
            self._loop.soon(self._due.set)

    def flush_within(self, seconds: float) -> None:
        """Wait a little for company, since a message costs far more than what it carries."""
        if not self._has_timer:
            self._has_timer = True
            self._loop.soon(lambda: self._loop.loop.call_later(seconds, self._time_out))

    def _time_out(self) -> None:
        self._has_timer = False
        self._due.set()

    async def serve(self, comm: Comm, wrap: Callable[[list[Any]], object] = list) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            if batch := [self._messages.popleft() for _ in range(len(self._messages))]:
                await send(comm, wrap(batch))
