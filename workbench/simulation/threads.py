"""What the runtime's own threads must wait for, and take from the workers: a core, and the GIL."""

from collections.abc import Callable

from workbench.simulation.clock import Clock
from workbench.simulation.cpus import Cpus
from workbench.simulation.platform import Platform

# The mean wait of a thread that is woken while every core is busy: half of Linux's time slice.
_FOR_A_CORE = 1.4e-3
# How many times longer its work then takes, as measured under `eager` on 16 cores.
_CROWDED_SLOWDOWN = 1.3
# After this long, CPython takes the GIL from one thread for another.
SWITCH_SECONDS = 5e-3


class Threads:
    """On a machine whose runtime costs nothing, as StarPU's are, they never wait."""

    def __init__(
        self, platform: Platform, clock: Clock, cpus: Cpus, program_runs_until: Callable[[], float]
    ) -> None:
        self._clock, self._cpus, self._are_real = clock, cpus, platform.costs.dispatch > 0
        self._cores = cpus.crew_size + platform.calibration.spare_cores
        self._program_runs_until = program_runs_until
        self._taken = 0

    def take_cores(self, cores: int) -> None:
        """A device on the host's cores has work, or with a negative number has none left."""
        self._taken += cores
        self._cpus.budget = max(self._cpus.crew_size - self._taken, 1)

    def _is_crowded(self) -> bool:
        return self._are_real and self._cpus.running + self._taken >= max(self._cores, 1)

    def waking(self) -> float:
        """Return how long a sleeping thread takes to run again."""
        return self.yielding(1) + _FOR_A_CORE * self._is_crowded()

    def yielding(self, times: int, at: float = 0.0) -> float:
        """Return how long a thread loses if it lets go of the GIL so many times, from `at` on."""
        if not self._are_real:
            return 0.0
        left = self._program_runs_until() - max(self._clock.now, at)
        return min(max(left, 0.0), times * SWITCH_SECONDS)

    def compute(self, seconds: float) -> float:
        """Return how long some work takes. With no core free, it is done at a worker's cost."""
        if not self._is_crowded():
            return seconds
        self._cpus.hold_up(seconds)
        return seconds * _CROWDED_SLOWDOWN
