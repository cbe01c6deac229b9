from collections import Counter

import numpy as np
import pytest

from workbench.ui.views.bars import Bars, Intervals


def merge(lane, start, end, kind, *, window, columns):
    intervals = Intervals.of(lane, start, end)
    bars = Bars(intervals, window, columns)
    bars.kind = bars.dominant(kind[intervals.row])
    return bars


def merge_one_by_one(intervals, origin, width):
    groups, last = [], None
    for lane, start, end, kind in sorted(intervals):
        key = None if end - start >= width else (lane, int((start - origin) / width))
        if key is None or key != last:
            groups.append([])
        groups[-1].append((lane, start, end, kind))
        last = key
    for group in groups:
        lanes, starts, ends, _ = zip(*group, strict=True)
        seconds = Counter()
        for _, start, end, kind in group:
            seconds[kind] += end - start
        kind = seconds.most_common(1)[0][0]
        yield lanes[0], min(starts), max(ends), kind, len(group), seconds.total()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("choices", [[4], [2, 5, 9], [2, 5, 90_000]])
def test_merging_agrees_with_a_plain_loop(seed, choices):
    rng = np.random.default_rng(seed)
    lane, kind = rng.integers(0, 3, 500), rng.choice(choices, 500)
    start = rng.uniform(10, 19, 500)
    end = start + 10 ** rng.uniform(-4, 0, 500)

    bars = merge(lane, start, end, kind, window=(10, 20), columns=40)

    found = zip(bars.lane, bars.start, bars.end, bars.kind, bars.count, bars.busy, strict=True)
    expected = sorted(merge_one_by_one(zip(lane, start, end, kind, strict=True), 10, 0.25))
    np.testing.assert_allclose(sorted(found), expected)
    assert 1 in bars.count and bars.count.max() > 3


def test_an_interval_of_no_length_keeps_its_kind():
    times = np.array([0.0, 1.0])
    bars = merge(np.array([0, 0]), times, times, np.array([3, 7]), window=(0, 1), columns=10)
    assert bars.kind.tolist() == [3, 7]


def test_wide_intervals_that_overlap_make_a_bounded_number_of_bars():
    start = np.random.default_rng(0).uniform(-1, 1, 50_000)
    zeros = np.zeros(len(start), np.intp)
    bars = merge(zeros, start, np.full(len(start), 2.0), zeros, window=(0, 1), columns=100)
    assert len(bars.count) <= 500 and bars.count.sum() == 50_000
