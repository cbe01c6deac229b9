"""Duration as a function of size, through a few measured points."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

# A launch may cost this much whatever its size, so shorter times say little about large tasks.
_MAX_LAUNCH_SECONDS = 300e-6
_USUAL_LAUNCH_SECONDS = 10e-6
# The guess where no growth has been seen yet: the speed of memory.
_SECONDS_PER_BYTE = 1e-10
_MAX_EXPONENT = 2.0
_FLAT = 1.25
_OUT_OF_LINE = 3
_OUTVOTES_STALLS = 3


class Point(NamedTuple):
    size: int
    seconds: float
    samples: int


class Regression:
    """A curve that is a straight line or a power law between each two points.

    No single formula fits a launch cost, a cache's edge and a cubic algorithm at once.
    """

    def __init__(self, points: Sequence[Point]) -> None:
        """Take at least one point, in order of size, with positive sizes and seconds."""
        self._points = points = _in_line(points)
        self._sizes = [point.size for point in points]
        first, last = points[0], points[-1]

        self._launch = min(_MAX_LAUNCH_SECONDS, _OUT_OF_LINE * first.seconds)
        # The part of the largest point's time that surely grows with size.
        self._growing = max(last.seconds - self._launch, 0.0)
        self._slope, self._exponent = self._growing / last.size, 1.0
        if below := _far_from(last, points[::-1]):
            if last.seconds < _FLAT * below.seconds:
                self._growing = self._slope = 0.0
            elif self._growing:
                self._slope = _slope(below, last)
                self._growing = min(self._growing, self._slope * last.size)
                self._exponent = min(_exponent(below, last), _MAX_EXPONENT)
        if self._growing < last.seconds / 2:
            self._slope = max(self._slope, min(_SECONDS_PER_BYTE, last.seconds / last.size))

        self._fixed = min(first.seconds, _USUAL_LAUNCH_SECONDS)
        if above := _far_from(first, points):
            intercept = first.seconds - _slope(first, above) * first.size
            self._fixed = min(max(intercept, 0.0), first.seconds)

    def predict(self, size: int) -> float:
        index = bisect_left(self._sizes, size)
        if index == len(self._sizes):
            last = self._points[-1]
            if self._exponent > 1:
                return last.seconds * math.pow(size / last.size, self._exponent)
            return last.seconds + self._slope * (size - last.size)
        above = self._points[index]
        if index == 0:
            return self._fixed + (above.seconds - self._fixed) * size / above.size
        below = self._points[index - 1]
        if above.seconds * below.size > below.seconds * above.size:
            return below.seconds * math.pow(size / below.size, _exponent(below, above))
        return below.seconds + _slope(below, above) * (size - below.size)

    def at_most(self, size: int) -> float:
        """Predict, taking nothing for a fixed cost beyond the sizes measured."""
        last = self._points[-1]
        scaled = last.seconds * size / last.size if size > last.size else 0.0
        return max(self.predict(size), scaled)

    def shown(self, size: int) -> tuple[int, float]:
        """Return the largest size up to `size` that the points reach, and its time less launch."""
        if size >= self._sizes[-1]:
            return self._sizes[-1], self._growing
        return size, max(self.predict(size) - self._launch, 0.0)


def _slope(below: Point, above: Point) -> float:
    return (above.seconds - below.seconds) / (above.size - below.size)


def _exponent(below: Point, above: Point) -> float:
    return math.log(above.seconds / below.seconds) / math.log(above.size / below.size)


def _far_from(end: Point, points: Sequence[Point]) -> Point | None:
    """Return the first point whose size differs enough for a slope to stand out of the noise."""
    for factor in (4, 2):
        for point in points:
            if max(point.size, end.size) >= factor * min(point.size, end.size):
                return point
    return None


def _in_line(points: Sequence[Point]) -> list[Point]:
    """Leave out thinly sampled points that are far slower than their neighbours allow."""
    rising: list[Point] = []
    quickest_above = math.inf
    for point in reversed(points):
        if point.samples >= _OUTVOTES_STALLS or point.seconds <= _OUT_OF_LINE * quickest_above:
            rising.append(point)
            quickest_above = min(quickest_above, point.seconds)
    kept = [rising.pop()]
    for point in reversed(rising):
        steepest = kept[-1].seconds * math.pow(point.size / kept[-1].size, _MAX_EXPONENT)
        if point.samples >= _OUTVOTES_STALLS or point.seconds <= _OUT_OF_LINE * steepest:
            kept.append(point)
    return kept
