"""Moving Ctrl-C away from the places where it would do harm."""

import _thread
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


def interrupt_again() -> None:
    """Repeat a Ctrl-C that has come inside a finalizer, where Python would only print it."""
    # This does not wait for the thread to start, so the finalizer is over by then.
    with contextlib.suppress(RuntimeError):  # Python is exiting.
        _thread.start_new_thread(signal.pthread_kill, (threading.get_ident(), signal.SIGINT))


@contextlib.contextmanager
def uninterrupted() -> Iterator[Callable[[], None]]:
    """Put off Ctrl-C until the end of the block, or until it calls what this yields."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield lambda: None
        return
    caught: list[tuple[Any, ...]] = []

    def allow() -> None:
        if caught:
            first, caught[:] = caught[0], []
            handler(*first)

    try:
        signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
        yield allow
    finally:
        signal.signal(signal.SIGINT, handler)
        allow()
