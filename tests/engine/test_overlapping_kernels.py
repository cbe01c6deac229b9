"""A GPU runs several kernels at once, but it is one worker. Each gets a part of its time."""

import itertools
import random

import numpy as np
import pytest

import workbench as wb
from tests.conftest import require
from tests.devices.ports import feed_from_python
from workbench.basics.clock import now
from workbench.devices.base import Ended

MS = 10**6


@pytest.fixture
def play(monkeypatch, look):
    """Have a device report kernels at these milliseconds, and return their parts in the log."""
    require("opencl")
    feed_from_python(monkeypatch)
    runtime, origin = wb.Runtime(cpus=1, devices=["opencl:0"]), now()
    look(x := wb.register(np.zeros(1))).wait()
    origin += 10_000 * MS

    def play(spans):
        fences = (Ended(origin + start * MS, origin + end * MS) for start, end in spans)
        monkeypatch.setattr(runtime._executor.drivers[1], "launch", lambda *args: next(fences))
        tasks = [look(x) for _ in spans]
        wb.wait()
        rows = [task._page.rows[task._index] for task in tasks]
        return [((row["start"] - origin) / MS, (row["end"] - origin) / MS) for row in rows]

    return play


def test_a_long_kernel_keeps_its_time_when_a_short_one_ends_just_before_it(play):
    parts = play([(190, 192), (100, 200), (150, 205), (195, 204)])
    assert parts == [(190, 192), (100, 190), (192, 205), (204, 204)]


def test_parts_lie_within_their_kernels_never_overlap_and_fill_the_busy_time(play):
    chance = random.Random(0)
    ends = itertools.accumulate(chance.randrange(30) for _ in range(100))
    spans = [(max(end - chance.choice([1, 5, 40, 200]), 0), end) for end in ends]
    before = wb.runtime().statistics().workers["opencl:0"].busy_seconds
    parts = play(spans)
    for (start, end), (first, last) in zip(spans, parts, strict=True):
        assert start <= first <= last <= end
    assert all(a[1] <= b[0] for a, b in itertools.pairwise(sorted(p for p in parts if p[0] < p[1])))
    busy = wb.runtime().statistics().workers["opencl:0"].busy_seconds - before
    assert busy * 1e3 == pytest.approx(sum(last - first for first, last in parts))


def test_the_models_learn_the_mean_while_kernels_overlap(play):
    # Two at a time, which end almost together.
    play([(at, at + length) for at in range(0, 4000, 100) for length in (98, 100)])
    make = wb.runtime()._executor.machine.nodes[1].make
    (work,) = wb.runtime()._executor.consult(lambda models: [w for _, w in models.known([make])])
    seconds = wb.runtime()._executor.consult(lambda models: models.duration(make, work))
    assert seconds == pytest.approx(0.05, rel=0.25)
