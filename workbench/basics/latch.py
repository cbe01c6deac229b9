"""A flag that is set once, and can be waited for."""

import threading


class Latch:
    """Unlike `threading.Event`, it is not left locked by a Ctrl-C at the wrong moment."""

    def __init__(self) -> None:
        self.is_set = False
        self._closed = threading.Lock()
        self._closed.acquire()

    def set(self) -> None:
        self.is_set = True
        self._closed.release()

    def wait(self, seconds: float) -> bool:
        if not self.is_set and self._closed.acquire(timeout=seconds):
            self._closed.release()
        return self.is_set
