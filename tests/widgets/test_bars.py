from collections import Counter, defaultdict

import numpy as np
import pytest

from workbench.views.bars import merge


def merge_one_by_one(intervals, origin, width):
    groups = defaultdict(list)
    for index, (lane, start, end, kind) in enumerate(intervals):
        column = int(((start + end) / 2 - origin) / width)
        key = ("wide", index) if end - start >= width else (lane, column)
        groups[key].append((lane, start, end, kind))
    for group in groups.values():
        lanes, starts, ends, _ = zip(*group, strict=True)
        seconds = Counter()
        for _, start, end, kind in group:
            seconds[kind] += end - start
        kind = seconds.most_common(1)[0][0]
        yield lanes[0], min(starts), max(ends), kind, len(group), seconds.total()


@pytest.mark.parametrize("seed", range(5))
def test_merging_agrees_with_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    lane, kind = rng.integers(0, 3, 500), rng.choice([2, 5, 9], 500)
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
