import numpy as np
import pytest

import workbench as wb


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def positive_definite(rng):
    def make(n):
        root = rng.standard_normal((n, n))
        return root @ root.T + n * np.eye(n)

    return make


@pytest.fixture(params=[np.float64, np.float32], ids=["float64", "float32"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def assert_close(dtype):
    """Assert the dtype, the shape, and all but two digits of the largest expected element."""

    def check(actual, expected):
        expected = np.asarray(expected)
        assert (actual.dtype, actual.shape) == (dtype, expected.shape)
        allowed = 100 * np.finfo(dtype).eps * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, equal_nan=False)

    return check


@pytest.fixture
def assert_ran_only_on(device):
    def check():
        wb.wait()
        workers = wb.runtime().statistics().workers
        assert {name.split(":")[0] for name, each in workers.items() if each.tasks} == {device}

    return check
