"""One peer's part of `engine/network/`, with the thread that serves its sockets."""

import socket
import threading
from collections.abc import Callable
from typing import Any

from workbench.engine.binding import native
from workbench.engine.network import loop
from workbench.engine.network.frames import NOTEBOOK
from workbench.engine.network.records import Network
from workbench.engine.records import Engine


class Transport:
    """`on_event` is called on its thread, with an `Event` and that one's three words."""

    def __init__(self, engine: Engine, index: int, on_event: Callable[..., None]) -> None:
        self.engine, self.record = engine, Network.aligned(engine=engine, index=index)
        self._bells, self._lock, self._is_freed = socket.socketpair(), threading.RLock(), False
        for each in self._bells:
            each.setblocking(False)
        engine.bell, self.record.bell = (each.fileno() for each in self._bells)
        self.call(loop.attach_peer, NOTEBOOK, 0, 0)
        self._thread = threading.Thread(
            target=self._serve, args=[on_event], name="workbench network", daemon=True
        )
        self._thread.start()

    def call(self, entry: Callable[..., Any], *args: object) -> Any:
        """Call an entry that does not block. Once this is closed, that does nothing."""
        with self._lock:
            return None if self._is_freed else native(entry)(self.engine, self.record, *args)

    def attach(self, index: int, connected: socket.socket, *, reads: bool, writes: bool) -> None:
        connected.setblocking(False)
        with self._lock, connected:
            number = 0 if self._is_freed else connected.detach()
            self.call(loop.attach_peer, index, number * reads, number * writes)

    def _serve(self, on_event: Callable[..., None]) -> None:
        try:
            while native(loop.exchange)(self.engine, self.record):
                words = list(self.record.events)
                for at in range(0, len(words), 4):
                    on_event(*words[at : at + 4])
        finally:
            self.stop()  # After a fault of ours too, so that nothing waits for this thread.

    def stop(self) -> None:
        self.call(loop.stop_network)

    def close(self) -> None:
        """Any other thread that it has must have stopped."""
        self.stop()
        self._thread.join()
        with self._lock:
            self.call(loop.free_network)
            self._is_freed = True
        for each in self._bells:
            each.close()
