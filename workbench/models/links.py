"""The latency and bandwidth of one directed link, fitted to the transfers that it has carried."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from statistics import median

from workbench.models.knowledge import Transfer, rounded

DEFAULT_LATENCY = 50e-6
DEFAULT_SECONDS_PER_BYTE = 1 / 5e9
_PER_BAND = 5
# Smaller transfers show a link's latency and not its bandwidth.
TELLING_BYTES = 64 * 1024
_OUT_OF_LINE = 3
_NOISE = 0.25
_MISSES_TO_REFIT = 3


class Link:
    """Keeps the latest transfers per band of sizes, so many small ones push out no large one."""

    def __init__(self, stored: Iterable[Transfer] = ()) -> None:
        self._bands: dict[int, list[Transfer]] = {}
        self._unsaved: dict[int, int] = {}
        self._line: tuple[float, float] | None = None
        self._misses = 0
        self.has_news = False
        for nbytes, seconds in stored:
            self.record(nbytes, seconds)
        self.mark_saved()

    def seconds(self, nbytes: int) -> float:
        latency, seconds_per_byte = self._line or self._refit()
        return latency + nbytes * seconds_per_byte

    def record(self, nbytes: int, seconds: float) -> None:
        index = nbytes.bit_length() // 2
        band = self._bands.setdefault(index, [])
        band.append((nbytes, seconds))
        self._unsaved[index] = self._unsaved.get(index, 0) + 1
        if len(band) > _PER_BAND:
            del band[0]
            if abs(self.seconds(nbytes) - seconds) <= _NOISE * seconds:
                return
            self._misses += 1
            if self._misses < _MISSES_TO_REFIT:
                return
        self._line, self._misses, self.has_news = None, 0, True

    def largest(self) -> list[Transfer]:
        return self._bands[max(self._bands)] if self._bands else []

    def merged_into(self, stored: Sequence[Transfer]) -> tuple[Transfer, ...]:
        """Return `stored` with what was measured here since the last save."""
        bands = Link(stored)._bands
        for index, band in self._bands.items():
            if index not in bands:
                bands[index] = band
            elif unsaved := self._unsaved.get(index):
                bands[index] += band[-unsaved:]
        return tuple(
            (nbytes, rounded(seconds))
            for _, band in sorted(bands.items())
            for nbytes, seconds in band[-_PER_BAND:]
        )

    def mark_saved(self) -> None:
        self._unsaved.clear()
        self.has_news = False

    def _refit(self) -> tuple[float, float]:
        self._line = _fit(_in_line([_middle(band) for _, band in sorted(self._bands.items())]))
        return self._line


def _middle(band: Sequence[Transfer]) -> Transfer:
    by_speed = sorted(band, key=lambda transfer: transfer[1] / max(transfer[0], 1))
    return by_speed[(len(band) - 1) // 2]


def _in_line(points: Sequence[Transfer]) -> list[Transfer]:
    """Leave out stalls: with size, time cannot fall and time per byte cannot rise."""
    return [
        (nbytes, seconds)
        for nbytes, seconds in points
        if all(seconds <= _OUT_OF_LINE * t * max(nbytes / max(n, 1), 1) for n, t in points)
    ]


def _fit(points: Sequence[Transfer]) -> tuple[float, float]:
    """Return the latency and the seconds per byte, as medians over points in order of size."""
    if not points:
        return DEFAULT_LATENCY, DEFAULT_SECONDS_PER_BYTE
    slopes = [
        (t2 - t1) / (n2 - n1)
        for (n1, t1), (n2, t2) in combinations(points, 2)
        if n2 >= max(2 * n1, TELLING_BYTES) and t2 >= 2 * t1
    ]
    nbytes, seconds = points[-1]
    if slopes:
        slope = median(slopes)
    elif nbytes < TELLING_BYTES:
        slope = min(DEFAULT_SECONDS_PER_BYTE, seconds / max(2 * nbytes, 1))
    else:
        smallest, quickest = points[0]
        latency = quickest if 4 * smallest <= nbytes else min(DEFAULT_LATENCY, seconds / 2)
        slope = max(seconds - latency, seconds / 10) / nbytes
    # Noise in a long transfer is larger than the whole latency.
    short = [(n, t) for n, t in points if n * slope <= t / 2] or points[:1]
    # And one of middling size may have a start-up that the small ones are spared.
    short = [(n, t) for n, t in short if n < TELLING_BYTES] or short
    return max(median(t - n * slope for n, t in short), 0.0), slope
