"""The one clock that the engine, the drivers and the log share."""

import time

CLOCK = time.CLOCK_MONOTONIC


def now() -> int:
    """Return the time in nanoseconds."""
    return time.clock_gettime_ns(CLOCK)
