"""The recent durations of one kind of task on one kind of device, and when to doubt them."""

from collections.abc import Sequence

WINDOW = 8
MAX_RETRIES = 4
_MEDIAN_OF = 5
# A sample this many times longer than its peers is a stall: paging, a suspended laptop, a debugger.
_STALL = 25
_CHANGE = 2
_NOISE = 0.1

# How many tasks go elsewhere before each re-try.
_PAUSES = [16 * 3**retries for retries in range(MAX_RETRIES + 1)]
# What a re-try may cost, in seconds or as a share of the time spent elsewhere since the last one.
# The early ones are those that undo a bad calibration, so they may cost more.
_EARLY_RETRIES, _EARLY_SECONDS, _EARLY_SHARE = 3, 0.25, 0.1
_LATE_SHARE = 0.02
_FREE_RETRIES = 2


def typical(samples: Sequence[float]) -> float:
    """Return the median of the latest samples that are not stalls."""
    if len(samples) < 3:
        return min(samples)
    # One quick sample among many may be a kernel's early exit, so it takes two to set the scale.
    limit = _STALL * sorted(samples)[len(samples) > 3]
    latest = sorted([seconds for seconds in samples if seconds <= limit][-_MEDIAN_OF:])
    return latest[(len(latest) - 1) // 2]


class Timing:
    """An estimate, in seconds, with the back-off for measuring it again while it is not used."""

    __slots__ = (
        "_elsewhere",
        "_free_retries",
        "_passed",
        "_retrying",
        "_unsettled",
        "bound",
        "estimate",
        "retries",
        "samples",
    )

    def __init__(self, bound: float, samples: Sequence[float] = (), retries: int = 0) -> None:
        # A run that may have paid for compilation shows only that a task takes no longer.
        self.bound = bound
        self.samples = list(samples)
        self.retries = retries
        self.estimate = self._estimated()
        self._passed = 0
        self._elsewhere = 0.0
        self._free_retries = 0
        self._retrying = False
        self._unsettled = False

    def add(self, seconds: float) -> None:
        samples, before = self.samples, self.estimate
        samples.append(seconds)
        if len(samples) > WINDOW:
            del samples[0]
            if abs(seconds - before) < _NOISE * before:
                self._unsettled = False
                return
        self.estimate = estimate = self._estimated()
        self._unsettled = seconds * _CHANGE < estimate
        if estimate > _CHANGE * before:
            self.retries = 0
            # It may be a long burst of stalls, and then the price of a re-try is not the estimate.
            if estimate > _STALL * before:
                self._free_retries = _FREE_RETRIES
        elif estimate * _CHANGE < before:
            self._free_retries = 0

    def add_bound(self, seconds: float) -> bool:
        """Take a run that may have compiled, and say whether it was quick enough to be a sample."""
        telling = bool(self.samples) and seconds * _CHANGE < self.estimate
        if telling:
            self.add(seconds)
        elif self._retrying and seconds > _CHANGE * self.estimate:
            # The re-try showed nothing, and in short processes every re-try would be like it.
            self._unsettled = True
        self.bound = min(self.bound, seconds)
        self.estimate = self._estimated()
        return telling

    def _estimated(self) -> float:
        samples = self.samples
        if len(samples) < WINDOW and all(self.bound < seconds for seconds in samples):
            return typical([self.bound, *samples])
        return typical(samples)

    def is_due(self) -> bool:
        """Say whether it has been passed over for long enough, or has a surprise to confirm."""
        return self._unsettled or self._passed >= _PAUSES[self.retries]

    def affords_retry(self, price: float, *, measured: bool) -> bool:
        """Say whether a sample is worth `price` seconds, which is a guess unless `measured`."""
        if self._unsettled:
            return True
        if self.retries >= _EARLY_RETRIES:
            return price <= _LATE_SHARE * self._elsewhere
        affordable = self._free_retries > 0 or (measured and price <= _EARLY_SECONDS)
        return affordable or price <= _EARLY_SHARE * self._elsewhere

    def note_passed_over(self, seconds_elsewhere: float, tasks: int) -> None:
        self._passed += tasks
        self._elsewhere += seconds_elsewhere * tasks

    def note_chosen(self) -> None:
        self._retrying = self._passed >= _PAUSES[self.retries]
        if self._retrying:
            self.retries = min(self.retries + 1, MAX_RETRIES)
            self._free_retries = max(self._free_retries - 1, 0)
        self._passed, self._elsewhere, self._unsettled = 0, 0.0, False
