"""Python objects on Dask's comms, which bring the framing, the addresses and TLS."""

import asyncio
import pickle
import socket
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, NamedTuple

from distributed.comm import Comm, connect, tcp
from distributed.protocol import to_serialize

_PUMPED_BYTES = 2**20


class Dialler(NamedTuple):
    """How to reach one runtime's handler on any worker."""

    handler: str
    security: Mapping[str, Any]

    async def dial(self, address: str, role: str, peer: int = 0) -> Comm:
        comm: Comm = await connect(address, **self.security)
        await comm.write({"op": self.handler, "role": role, "peer": peer, "reply": False})
        comm.allow_offload = False
        return comm

    async def dial_socket(self, address: str, caller: int, pumps: "Tasks") -> socket.socket:
        """Return a socket whose other end `answer_socket` gets. The caller speaks first."""
        comm = await self.dial(address, "frames", caller)
        if await comm.read() != "ready":
            comm.abort()
            raise OSError("it no longer serves this runtime")
        connected, pump = _as_socket(comm)
        pumps.start(pump)
        return connected


async def answer_socket(comm: Comm, use: Callable[[socket.socket], object]) -> None:
    # No turn of the loop comes between these two, in which the comm could read what is ours.
    await comm.write("ready")
    connected, pump = _as_socket(comm)
    use(connected)
    await pump


def _as_socket(comm: Comm) -> tuple[socket.socket, Coroutine[Any, Any, None]]:
    """Return a socket for compiled code, and what must run for its bytes to arrive.

    A message costs a comm as long as a short kernel takes. So once Dask has made a plain TCP
    connection, its socket is used as it is. Any other, as with TLS, carries the bytes in messages.
    """
    if type(comm) is tcp.TCP:
        connected = comm.stream.socket.dup()
        comm.abort()
        return connected, asyncio.sleep(0)
    connected, ours = socket.socketpair()
    ours.setblocking(False)
    return connected, _pump(comm, ours)


async def _pump(comm: Comm, ours: socket.socket) -> None:
    loop = asyncio.get_running_loop()

    async def outwards() -> None:
        while data := await loop.sock_recv(ours, _PUMPED_BYTES):
            await comm.write(data)
            if stream := getattr(comm, "stream", None):  # It would buffer without limit.
                await stream.write(b"")

    async def inwards() -> None:
        while True:
            await loop.sock_sendall(ours, await comm.read())

    both = [asyncio.create_task(outwards()), asyncio.create_task(inwards())]
    try:
        await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
    finally:
        comm.abort()
        for task in both:
            task.cancel()
        with ours:
            await asyncio.gather(*both, return_exceptions=True)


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
        self._is_woken = False

    def soon(self, call: Callable[[], object]) -> None:
        self._calls.append(call)
        if not self._is_woken and not self.loop.is_closed():
            self._is_woken = True
            self.loop.call_soon_threadsafe(self._serve)

    def _serve(self) -> None:
        self._is_woken = False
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
    """Any thread puts messages, and all that have gathered by their turn go as one."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._due = loop, asyncio.Event()
        self._messages: deque[Any] = deque()

    def put(self, message: object) -> None:
        self._messages.append(message)
        self._loop.soon(self._due.set)

    async def serve(self, comm: Comm) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            if batch := [self._messages.popleft() for _ in range(len(self._messages))]:
                await send(comm, batch)
