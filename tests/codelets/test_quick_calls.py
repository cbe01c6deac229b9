"""A call that is like an earlier one takes a shortcut, and must behave no differently."""

import numpy as np
import pytest

import workbench as wb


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
