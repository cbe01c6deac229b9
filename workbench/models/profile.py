"""All that is known of one variant on one kind of device."""

import math
from collections import OrderedDict
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from workbench.models.knowledge import Record, Shape, rounded
from workbench.models.regression import Point, Regression
from workbench.models.timing import WINDOW, Timing

CALIBRATED = 2
# A footprint's first run may have compiled, so it takes more of those to know a size.
_CALIBRATED_BY_FIRST_RUNS = 3
_SHAPES_KEPT = 512
_BANDS_PER_DOUBLING = 2
_NEAR_BANDS = 2
_WIDEST_GAP_BANDS = 8
_AGREEMENT = 2
_WORTH_REFITTING = 0.05
_WORTH_SAVING = 0.25


class _Band(Timing):
    """The runs of all footprints of about one size."""

    __slots__ = ("fitted", "repeats", "sizes")

    def __init__(self) -> None:
        super().__init__(math.inf)
        self.sizes: list[int] = []
        # How many runs were not the first of their footprint, and so compiled nothing.
        self.repeats = 0
        self.fitted = math.inf

    def point(self) -> Point:
        sizes = sorted(self.sizes)
        return Point(max(sizes[(len(sizes) - 1) // 2], 1), self.estimate, len(sizes))


class _Footprint(Timing):
    __slots__ = ("band", "saved", "unsaved")

    def __init__(self, record: Record, band: _Band) -> None:
        super().__init__(record.bound, record.samples, record.retries)
        self.band = band
        self.saved: tuple[float, int, int] | None = None
        self.unsaved = 0

    def gist(self) -> tuple[float, int, int]:
        retries = self.retries if self.samples else self.band.retries
        return self.estimate, min(len(self.samples), CALIBRATED + 1), retries


class _Fit(NamedTuple):
    regression: Regression | None
    # Whether the regression rests on more than runs that may have compiled.
    trusted: bool
    covered: frozenset[int]


def _band_of(size: int) -> int:
    return round(_BANDS_PER_DOUBLING * math.log2(size or 1))


def _could_be_compilation(seconds: float) -> bool:
    return 0.005 < seconds < 10


class Profile:
    """Timings per footprint, and per band of sizes for the footprints that have none."""

    def __init__(self, stored: Mapping[Shape, Record]) -> None:
        self.footprints: OrderedDict[Shape, _Footprint] = OrderedDict()
        self._bands: dict[int, _Band] = {}
        self._floors: dict[int, float] = {}
        self._fit: _Fit | None = None
        self._first_run: Point | None = None
        self._may_recompile = True
        for shape, record in stored.items():
            band = self._band(shape[1])
            footprint = self.footprints[shape] = _Footprint(record, band)
            for seconds in record.samples or (record.bound,):
                self._add_to_band(band, shape[1], min(seconds, footprint.estimate))
            if record.samples and record.bound <= _AGREEMENT * footprint.estimate:
                self._may_recompile = False
            band.repeats += len(record.samples)
            band.retries = max(band.retries, record.retries)
        for footprint in self.footprints.values():
            footprint.band.note_chosen()
            footprint.saved = footprint.gist()

    def duration(self, shape: Shape) -> float | None:
        footprint = self.footprints.get(shape)
        if footprint is not None and footprint.samples:
            return footprint.estimate
        regression, _, covered = self._fit or self._refit()
        if regression is None:
            return None
        band, seconds = _band_of(shape[1]), regression.predict(shape[1])
        if footprint is None:
            return max(seconds, self._floors.get(band, 0.0))
        return min(seconds, footprint.bound) if band in covered else footprint.bound

    def record(self, shape: Shape, seconds: float) -> None:
        footprint, size = self.footprints.get(shape), shape[1]
        compiled = self._first_run is None
        if compiled:
            self._first_run, self._fit = Point(max(size, 1), seconds, 1), None
        if footprint is None:
            band = self._band(size)
            self.footprints[shape] = _Footprint(Record(seconds, (), 0), band)
            if len(self.footprints) > _SHAPES_KEPT:
                self.footprints.popitem(last=False)
            # PoCL compiles again for a new launch shape. But where no footprint comes twice, first
            # runs are all that there is, and are what the next task will cost too.
            if not compiled:
                self._add_to_band(band, size, seconds)
            return
        self.footprints.move_to_end(shape)
        if compiled:
            footprint.unsaved += footprint.add_bound(seconds)
            return
        band = footprint.band
        if not footprint.samples:
            self._note_first_repeat(footprint, seconds)
        footprint.add(seconds)
        footprint.unsaved += 1
        band.repeats += 1
        if band.repeats <= CALIBRATED:
            # The band has too few samples to know a stall, but the footprint has its bound.
            seconds, self._fit = min(seconds, footprint.estimate), None
        self._add_to_band(band, size, seconds)

    def is_calibrated(self, shape: Shape) -> bool:
        """Say whether the duration is known well enough to need no trial."""
        footprint = self.footprints.get(shape)
        if footprint is not None and len(footprint.samples) >= CALIBRATED:
            return True
        regression, _, covered = self._fit or self._refit()
        if regression is None or _band_of(shape[1]) not in covered:
            return False
        if footprint is None:
            return True
        explained = footprint.estimate <= _AGREEMENT * regression.predict(shape[1])
        if footprint.samples:
            return explained
        # This footprint does come twice, and the regression may rest on nothing but compilations.
        return not (explained and self._may_recompile and _could_be_compilation(footprint.bound))

    def runs(self, shape: Shape) -> int:
        footprint = self.footprints.get(shape)
        return 0 if footprint is None else 1 + len(footprint.samples)

    def timing(self, shape: Shape) -> Timing | None:
        """Return the timing that the duration rests on, which has the back-off for re-tries."""
        footprint = self.footprints.get(shape)
        if footprint is not None and footprint.samples:
            return footprint
        return self._bands.get(_band_of(shape[1]))

    def placed_timing(self, shape: Shape) -> Timing:
        """As `timing`, for a task that is being placed, whose footprint is therefore in use."""
        footprint = self.footprints.get(shape)
        if footprint is None:
            return self._band(shape[1])
        self.footprints.move_to_end(shape)
        return footprint if footprint.samples else footprint.band

    def slowdown(self, shape: Shape, rival: "Profile", rival_shape: Shape) -> float:
        """Return how many times slower than `rival` other sizes have shown this to be, at least."""
        regression, trusted, covered = self._fit or self._refit()
        theirs = (rival._fit or rival._refit()).regression
        if regression is None or not trusted or theirs is None:
            return 0.0
        footprint = self.footprints.get(shape)
        if footprint is not None and (footprint.samples or _band_of(shape[1]) in covered):
            # The footprint's own runs are in doubt, and cannot be the evidence too.
            return 0.0
        size, seconds = regression.shown(max(shape[1], 1))
        # Equal sizes are compared, since nothing says that the cost is linear.
        slowdown = seconds / theirs.at_most(size)
        if rival.is_calibrated(rival_shape) and (rivals := rival.duration(rival_shape)):
            slowdown = max(slowdown, seconds * shape[1] / size / rivals)
        return slowdown

    def expect_at_least(self, size: int, seconds: float) -> None:
        """Hold up the prediction for this size until something more is measured."""
        self._floors[_band_of(size)] = seconds

    def has_news(self) -> bool:
        for footprint in self.footprints.values():
            if footprint.saved is None:
                return True
            now, saved = footprint.gist(), footprint.saved
            if now[1:] != saved[1:] or abs(now[0] - saved[0]) > _WORTH_SAVING * saved[0]:
                return True
        return False

    def merged_into(self, stored: Mapping[Shape, Record]) -> dict[Shape, Record]:
        """Return `stored` with what was measured here since the last save, least recent first."""
        merged = dict(stored)
        for shape, footprint in self.footprints.items():
            bound, samples, retries = footprint.bound, footprint.samples, footprint.gist()[2]
            if theirs := merged.pop(shape, None):
                fresh = samples[-footprint.unsaved :] if footprint.unsaved else []
                bound, samples = min(bound, theirs.bound), [*theirs.samples, *fresh]
                if footprint.saved is not None and retries == footprint.saved[2]:
                    retries = theirs.retries
            record = Record(rounded(bound), tuple(map(rounded, samples[-WINDOW:])), retries)
            # JSON cannot hold a size that NumPy computed.
            merged[shape[0], int(shape[1])] = record
        return merged

    def mark_saved(self) -> None:
        for footprint in self.footprints.values():
            footprint.saved, footprint.unsaved = footprint.gist(), 0

    def _band(self, size: int) -> _Band:
        index = _band_of(size)
        return self._bands.get(index) or self._bands.setdefault(index, _Band())

    def _add_to_band(self, band: _Band, size: int, seconds: float) -> None:
        band.add(seconds)
        band.sizes.append(size)
        if len(band.sizes) > WINDOW:
            del band.sizes[0]
            if abs(band.estimate - band.fitted) <= _WORTH_REFITTING * band.estimate:
                return
        self._fit = None

    def _note_first_repeat(self, footprint: _Footprint, seconds: float) -> None:
        band = footprint.band
        compiled = footprint.bound > _AGREEMENT * seconds
        if not compiled or footprint.bound in band.samples:
            self._may_recompile = compiled
        if compiled:
            # Then so did the other first runs of this size that took as long.
            kept = [i for i, other in enumerate(band.samples) if other <= _AGREEMENT * seconds]
            band.samples = [band.samples[i] for i in kept]
            band.sizes = [band.sizes[i] for i in kept]
        if seconds <= _AGREEMENT * band.estimate:
            footprint.retries = band.retries

    def _refit(self) -> _Fit:
        bands = {index: band for index, band in sorted(self._bands.items()) if band.samples}
        runs: dict[int, int] = {}
        repeats: dict[int, int] = {}
        for index, band in bands.items():
            band.fitted = band.estimate
            for near in range(index - _NEAR_BANDS, index + _NEAR_BANDS + 1):
                runs[near] = runs.get(near, 0) + len(band.samples)
                repeats[near] = repeats.get(near, 0) + band.repeats
        covered = {
            index
            for index in runs
            if runs[index] >= _CALIBRATED_BY_FIRST_RUNS or repeats[index] >= CALIBRATED
        }
        anchors = [index for index in bands if index in covered]
        for below, above in pairwise(anchors):
            if above - below <= _WIDEST_GAP_BANDS:
                covered.update(range(below, above))

        trusted = [band for index, band in bands.items() if band.repeats or index in covered]
        points = [band.point() for band in trusted or bands.values()]
        if not points and self._first_run is not None:
            points = [self._first_run]
        self._floors.clear()
        self._fit = _Fit(Regression(points) if points else None, bool(trusted), frozenset(covered))
        return self._fit
