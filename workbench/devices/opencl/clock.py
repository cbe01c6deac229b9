"""The rate of an OpenCL device's clock. It should count nanoseconds, but Apple's counts ticks."""

from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from workbench.basics.clock import now

# The two readings lie this many times as far apart as they are uncertain.
_PRECISION = 20
_LONGEST_NS = 10**9


class _Reading(NamedTuple):
    uncertainty: int
    host: int
    device: int


def nanoseconds_per_tick(context: Any, device: Any) -> float:
    """Return exactly 1 for a clock that agrees with the host's, or that stands still."""
    queue = cl.CommandQueue(context, device, cl.command_queue_properties.PROFILING_ENABLE)
    word = np.zeros(1, np.int32)
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, word.nbytes)

    def read() -> _Reading:
        before = now()
        event = cl.enqueue_copy(queue, buffer, word, is_blocking=False)
        event.wait()
        after = now()
        return _Reading(after - before, (before + after) // 2, event.profile.end)

    first = last = min(read() for _ in range(4))
    # The device is kept busy meanwhile, since the clock of one that sleeps may stop.
    while (span := last.host - first.host) < min(
        _PRECISION * (first.uncertainty + last.uncertainty), _LONGEST_NS
    ):
        last = read()
    rate = span / (last.device - first.device) if last.device > first.device else 1
    return 1 if 2 / 3 < rate < 3 / 2 else rate
