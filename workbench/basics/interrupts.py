"""Moving Ctrl-C away from the places where it would do harm."""

import _signal  # type: ignore[import-not-found]
import _thread
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

# Timeouts are made of alarms whose handler raises.
_DEFERRED = (signal.SIGALRM, signal.SIGINT)


def interrupt_again() -> None:
    """Repeat a Ctrl-C that has come inside a finalizer, where Python would only print it."""
    # This does not wait for the thread to start, so the finalizer is over by then.
    with contextlib.suppress(RuntimeError):  # Python is exiting.
        _thread.start_new_thread(signal.pthread_kill, (threading.get_ident(), signal.SIGINT))


@contextlib.contextmanager
def uninterrupted() -> Iterator[Callable[[], None]]:
    """Put off Ctrl-C and alarms until the end of the block, or until it calls what this yields."""
    is_main = threading.current_thread() is threading.main_thread()
    # `signal` would spend twenty times as long on making enums of the results.
    found = ((number, _signal.getsignal(number)) for number in _DEFERRED if is_main)
    handlers = {int(number): handler for number, handler in found if callable(handler)}
    caught: dict[int, Any] = {}

    def allow() -> None:
        while caught:
            number, frame = caught.popitem()
            handlers[number](number, frame)

    try:
        for number in handlers:
            _signal.signal(number, caught.setdefault)
        yield allow
    finally:
        for number, handler in handlers.items():
            _signal.signal(number, handler)
        allow()
