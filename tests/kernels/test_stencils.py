import numpy as np
import pytest
import scipy.ndimage

import workbench as wb
from workbench.kernels import heat


def with_scipy(u, steps, rate):
    u = u.astype(float)
    for _ in range(steps):
        u[1:-1, 1:-1] += rate * scipy.ndimage.laplace(u)[1:-1, 1:-1]
    return u


@pytest.mark.parametrize(
    ("shape", "steps", "tile"),
    [((33, 21), 7, 8), ((5, 40), 4, 1), ((20, 20), 3, None), ((1, 5), 1, 2), ((6, 1), 2, 4)],
)
def test_heat_matches_scipy(
    device, dtype, rng, assert_close, assert_ran_only_on, shape, steps, tile
):
    u = rng.random(shape).astype(dtype)
    assert_close(heat(u, steps, rate=0.2, tile=tile, on=device), with_scipy(u, steps, 0.2))
    assert_ran_only_on()


def test_a_region_is_overwritten_and_has_its_own_edges(device, rng):
    u = rng.random((20, 20))
    whole = wb.register(u.copy())
    region = whole[2:17, 3:]
    assert heat(region, 5, tile=4) is region
    u[2:17, 3:] = with_scipy(u[2:17, 3:], 5, 0.25)
    np.testing.assert_allclose(whole.read(), u, atol=1e-14)


def test_the_default_bands_fit_a_memory_limit(rng):
    u = rng.random((400, 400))
    with wb.Runtime(cpus=1, devices=["opencl"], memory_limit=u.nbytes // 2):
        np.testing.assert_allclose(heat(u, 2, on="opencl"), with_scipy(u, 2, 0.25), atol=1e-14)


def test_no_steps_and_no_cells_change_nothing(cpu):
    assert heat([[1, 2]], 0).tolist() == [[1, 2]]
    assert heat(np.ones((4, 0)), 3).shape == (4, 0)


def test_wrong_arguments_are_refused(cpu):
    with pytest.raises(ValueError, match=r"stable, not 0\.3"):
        heat(np.ones((3, 3)), 1, rate=0.3)
    with pytest.raises(ValueError, match="two axes"):
        heat(np.ones(3), 1)
    with pytest.raises(ValueError, match="steps must be at least 0"):
        heat(np.ones((3, 3)), -1)
    with pytest.raises(TypeError, match="steps must be an integer"):
        heat(np.ones((3, 3)), 0.1)
