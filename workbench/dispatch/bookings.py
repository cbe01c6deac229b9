"""A GPU runs several kernels at once, but it is one worker. Each gets a part of its time."""

from collections import deque
from collections.abc import Hashable

_Span = tuple[int, int]

_GAPS_KEPT = 8
_MEAN_OF = 16


class Bookings:
    """One worker's time, given out as its kernels end. No two parts overlap."""

    def __init__(self) -> None:
        self._free_at = 0
        # What no kernel has yet, before that. One that is still running may have run then.
        self._gaps: deque[_Span] = deque(maxlen=_GAPS_KEPT)
        self._since_overlap = _MEAN_OF
        self._recent: dict[Hashable, deque[int]] = {}

    def book(self, start: int, end: int) -> _Span:
        """Return the longest stretch of a kernel's real time that no other has."""
        gaps, free_at = self._gaps, self._free_at
        self._free_at = max(free_at, end)
        if start >= free_at:
            self._since_overlap += 1
            self._leave(free_at, start)
            return start, end
        self._since_overlap = 0
        self._leave(free_at, end)
        free = list(gaps)
        spans = ((max(a, start), min(b, end)) for a, b in free)
        first, last = max(spans, key=lambda span: span[1] - span[0], default=(end, end))
        if first >= last:
            return end, end
        gaps.clear()
        for a, b in free:
            self._leave(a, min(b, first))
            self._leave(max(a, last), b)
        return first, last

    def _leave(self, start: int, end: int) -> None:
        if start < end:
            adjoins = self._gaps and self._gaps[-1][1] == start
            self._gaps.append((self._gaps.pop()[0] if adjoins else start, end))

    def cost(self, work: Hashable, booked: int) -> float:
        """Return the seconds that the models should learn from the part that was just booked.

        Among overlapping kernels, one's part is luck. Only the mean of its likes says much.
        """
        if self._since_overlap >= _MEAN_OF:
            self._recent.clear()
        elif (recent := self._recent.get(work)) is None:
            self._recent[work] = deque(maxlen=_MEAN_OF)  # The first may have compiled.
        else:
            recent.append(booked)
            return sum(recent) / len(recent) * 1e-9
        return booked * 1e-9
