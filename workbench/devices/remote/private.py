"""A Dask scheduler and workers that let in only the process that started them, and each other.

Any user of a machine can connect to its loopback ports, and Dask runs whatever it is sent. So the
two ends of a `private://` connection first prove that they have the same key, before anything is
unpickled. From then on it is plain TCP. TLS would slow every copy, to hide bytes that nobody else
can read on loopback.
"""

import asyncio
import contextlib
import hmac
import secrets
import sys
from typing import Any

import distributed
from distributed.comm import registry, tcp
from distributed.comm.core import FatalCommClosedError

SCHEME = "private"
_GREETING = b"codelet-workbench"
_CHALLENGE_BYTES = 32
_PATIENCE_SECONDS = 60

# A worker replaces its own with that of the process that started it.
key = secrets.token_bytes(32)


def _proof(role: bytes, challenge: bytes, port: int) -> bytes:
    # With the port in it, whoever takes over a dead worker's port cannot pass a proof on.
    return hmac.digest(key, b"%s %d %s" % (role, port, challenge), "sha256")


async def _expect(stream: Any, expected: bytes) -> None:
    if not hmac.compare_digest(await stream.read_bytes(len(expected)), expected):
        raise FatalCommClosedError("The other end is not of this process's cluster.")


class _Connector(tcp.TCPConnector):  # type: ignore[misc]
    prefix = f"{SCHEME}://"

    async def connect(self, address: str, deserialize: bool = True, **settings: Any) -> Any:
        comm = await super().connect(address, deserialize, **settings)
        stream, port = comm.stream, int(address.rpartition(":")[2])
        try:
            await stream.write(_GREETING + (ours := secrets.token_bytes(_CHALLENGE_BYTES)))
            await _expect(stream, _proof(b"listener", ours, port))
            await stream.write(_proof(b"caller", await stream.read_bytes(_CHALLENGE_BYTES), port))
        except BaseException:
            comm.abort()
            raise
        return comm


class _Listener(tcp.TCPListener):  # type: ignore[misc]
    prefix = f"{SCHEME}://"

    async def _prepare_stream(self, stream: Any, address: str) -> Any:
        port, ours = self.bound_address[1], secrets.token_bytes(_CHALLENGE_BYTES)
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await _expect(stream, _GREETING)
                theirs = await stream.read_bytes(_CHALLENGE_BYTES)
                await stream.write(_proof(b"listener", theirs, port) + ours)
                await _expect(stream, _proof(b"caller", ours, port))
                return stream
        stream.close()
        return None


class _Backend(tcp.TCPBackend):  # type: ignore[misc]
    _connector_class, _listener_class = _Connector, _Listener


registry.backends[SCHEME] = _Backend()


class _WithoutPages:
    def start_http_server(self, *args: object, **settings: object) -> None:
        """Even with no dashboard, Dask would show anyone its logs, and has no setting to stop."""


class Scheduler(_WithoutPages, distributed.Scheduler):  # type: ignore[misc]
    pass


class Worker(_WithoutPages, distributed.Worker):  # type: ignore[misc]
    def __init__(self, *args: Any, **settings: Any) -> None:
        """The key comes on the standard input, since others can read a command line."""
        global key
        key = bytes.fromhex(sys.stdin.readline())
        if not key:
            raise EOFError("The process that started this worker has not sent its key.")
        super().__init__(*args, **settings)
