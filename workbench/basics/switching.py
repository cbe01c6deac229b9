"""How soon a thread gets the GIL from one that is busy."""

import contextlib
import sys
from collections.abc import Iterator

_SWITCH_SECONDS = 2e-4


@contextlib.contextmanager
def prompt_turns() -> Iterator[None]:
    """NumPy gives up the GIL at every step, and a busy cell would keep it for 5 ms each time."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
    ours = sys.getswitchinterval()
    try:
        yield
    finally:
        if ours != usual and sys.getswitchinterval() == ours:
            sys.setswitchinterval(usual)
