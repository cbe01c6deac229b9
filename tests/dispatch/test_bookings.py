"""The parts of a GPU's time that overlapping kernels get."""

import itertools
import random

import pytest

from workbench.dispatch.bookings import Bookings


def test_a_long_kernel_keeps_its_time_when_a_short_one_ends_just_before_it():
    bookings = Bookings()
    assert bookings.book(190, 192) == (190, 192)
    assert bookings.book(100, 200) == (100, 190)
    assert bookings.book(150, 205) == (192, 205)
    assert bookings.book(195, 204) == (204, 204)


@pytest.mark.parametrize("seed", range(5))
def test_parts_lie_within_their_kernels_and_never_overlap(seed):
    rng, bookings, parts = random.Random(seed), Bookings(), []
    for end in itertools.accumulate(rng.randrange(30) for _ in range(500)):
        start = max(end - rng.choice([1, 5, 40, 200]), 0)
        first, last = bookings.book(start, end)
        assert start <= first <= last <= end
        parts += [(first, last)] * (first < last)
    assert all(a[1] <= b[0] for a, b in itertools.pairwise(sorted(parts)))


def test_the_models_learn_the_mean_while_kernels_overlap_and_the_time_itself_otherwise():
    bookings = Bookings()

    def cost(start, end):
        first, last = bookings.book(start, end)
        return bookings.cost("gemm", last - first) * 1e9

    # Two at a time, which end almost together.
    costs = [cost(at, at + length) for at in range(0, 2000, 100) for length in (98, 100)]
    assert costs[-16:] == pytest.approx([50] * 16)
    costs = [cost(at, at + at // 100) for at in range(3000, 5000, 100)]
    assert costs[-2:] == pytest.approx([48, 49])
