"""Where a copy's values come from, and when. Random programs check the values themselves."""

import threading

import numpy as np
import pytest

import workbench as wb
from tests.conftest import require
from tests.devices.ports import allocate_with
from tests.devices.stand_ins.gpus import stand_in_gpus
from tests.devices.twins import add_twin


@pytest.fixture
def twins(monkeypatch):
    require("opencl")
    twin = add_twin(monkeypatch, "opencl", direct=True)
    with wb.Runtime(cpus=1, devices=["opencl:0", twin]) as runtime:
        yield runtime


def routes(run):
    return [(row["source"], row["target"], row["bytes"]) for row in run.transfers]


def test_readers_share_copies_until_one_of_them_writes(twins, add, look):
    y = wb.empty(8)
    with y.acquire(wb.W) as values:
        values[...] = 0
    with wb.record() as run:
        for _ in range(2):
            for device in ("opencl:0", "opencl:1") * 3:
                look.options(on=device)(y).wait()
            add.options(on="opencl:1")(1, y).wait()
    first, second = "opencl:0", "opencl:1"
    assert routes(run) == [("host", first, 64), (first, second, 64), (second, first, 64)]


def test_each_part_of_a_region_comes_from_where_it_was_last_written(twins, add):
    y = wb.register(np.zeros(8))
    add.options(on="opencl:0")(1, y[:2]).wait()
    add.options(on="opencl:1")(2, y[5:]).wait()
    with wb.record() as run:
        add.options(on="opencl:1")(3, y).wait()
    sources = sorted((source, nbytes) for source, target, nbytes in routes(run) if target != "host")
    assert sources == [("host", 24), ("opencl:0", 16)]
    assert y.read().tolist() == [4, 4, 3, 3, 3, 5, 5, 5]


@pytest.mark.parametrize("size", [8, 2**16], ids=["small", "staged"])
@pytest.mark.parametrize("writer", ["cpu", "cuda:1"])
def test_a_prefetch_waits_for_a_buffer_that_is_being_made(c_codelet, monkeypatch, writer, size):
    """The thread that would fill it is not the one that makes it."""
    may_go_on, is_asked = threading.Event(), threading.Event()

    def slowly(create, nbytes):
        is_asked.set()
        assert may_go_on.wait(60)
        return create(nbytes)

    @wb.codelet(target="python")
    def step(a: int, y: wb.RW):
        y[...] = 2 * y + a

    header, body = "step(long a, long* y, long y_size)", "if (i < y_size) y[i] = 2 * y[i] + a;"
    c_codelet("cuda", header, body, into=step)
    with stand_in_gpus(2), wb.Runtime(cpus=1, devices=["cuda"]):
        y, other = (wb.register(np.zeros(size, np.int64)) for _ in range(2))
        step.options(on=writer)(1, y).wait()
        allocate_with(monkeypatch, slowly)
        y.prefetch("cuda:0")
        assert is_asked.wait(60)
        y.prefetch("cuda:0")
        step.options(on="cuda:1")(1, other).wait()
        may_go_on.set()
        step.options(on="cuda:0")(1, y)
        assert (y.read() == 3).all()
