"""A call that is like an earlier one takes a shortcut, and must behave no differently."""

import numpy as np
import pytest

import workbench as wb
from tests.devices.stand_ins.gpus import stand_in_gpus


def add(amount: int, x: wb.RW):
    x += amount


@pytest.fixture
def warm():
    """A codelet and a handle on one zero, whose next call takes the shortcut."""
    with wb.Runtime(cpus=1, devices=[]):
        codelet, x = wb.codelet(add), wb.register(np.zeros(1))
        codelet(0, x)
        yield codelet, x


def test_arguments_may_still_be_named_missing_or_too_many(warm):
    codelet, x = warm
    codelet(1, x=x)
    codelet.options(priority=1)(x=x, amount=2)
    for args, kwargs in [((1,), {}), ((1, x, x), {}), ((1, x), {"a0": 1}), ((2**70, x), {})]:
        with pytest.raises(TypeError):
            codelet(*args, **kwargs)
    assert x.read() == 3


def test_options_that_were_kept_call_the_variant_that_replaced_theirs(warm):
    codelet, x = warm
    urgently = codelet.options(priority=1)
    urgently(1, x)

    def add(amount: int, x: wb.RW):
        x += 10 * amount

    codelet.add_variant("numba", add)
    urgently(1, x)
    urgently(1, x)
    assert x.read() == 21


def test_each_call_of_a_python_variant_has_its_own_numbers_and_context():
    @wb.codelet(target="python")
    def note(row: wb.W, whole: int, small: np.float32, *, anything):
        assert (type(whole), type(small), type(anything)) == (int, np.float32, float)
        row[...] = whole, small, np.copysign(1, anything), np.geterr()["divide"] == "raise"

    with wb.Runtime(cpus=2, devices=[]) as runtime:
        rows = wb.empty((40, 4))
        for _ in range(2):
            for i in range(40):
                with np.errstate(divide="raise" if i % 3 else "ignore"):
                    note(rows[i], i, i / 10, anything=-0.0 if i % 2 else 0.0)
        with pytest.raises(TypeError, match="does not fit"):
            note(rows[0], 0, 1e300, anything=0.0)
        expected = [(i, np.float32(i / 10), (-1) ** i, i % 3 > 0) for i in range(40)]
        assert (rows.read() == expected).all()
        wb.wait()
        assert not runtime._executor.submitter.jobs


def test_each_call_of_a_cupy_variant_has_its_own_numbers():
    @wb.codelet(target="cupy")
    def step(y: wb.RW, a: int):
        y *= 2
        y += a

    with stand_in_gpus(1), wb.Runtime(cpus=1, devices=["cuda"]):
        y = wb.register(np.zeros(2, np.int64))
        for bit in "1011001110001011":
            step(y, int(bit))
        assert (y.read() == 0b1011001110001011).all()
