import numpy as np
import pytest
import scipy.linalg

import workbench as wb
from workbench.kernels import lu


@pytest.fixture
def dominant(rng):
    """SciPy swaps no rows of such a matrix either."""
    return lambda n: rng.uniform(-1, 1, (n, n)) + np.diag(rng.choice([-n - 1, n + 1], n))


@pytest.mark.parametrize(("n", "tile"), [(1, 8), (101, 40), (150, None)])
def test_the_factors_match_scipy(
    device, dtype, dominant, assert_close, assert_ran_only_on, n, tile
):
    a = dominant(n).astype(dtype)
    swaps, *expected = scipy.linalg.lu(a.astype(float))
    assert (swaps == np.eye(n)).all()
    for ours, theirs in zip(lu(a, tile=tile, on=device).read(), expected, strict=True):
        assert_close(ours, theirs)
    assert_ran_only_on()


@pytest.mark.parametrize("shape", [(50,), (50, 37)])
def test_solves_match_numpy(device, dtype, rng, dominant, assert_close, shape):
    a, b = dominant(50).astype(dtype), rng.normal(size=shape)
    assert_close(lu(a, tile=16, on=device).solve(b), np.linalg.solve(a, b))


def test_no_rows_are_swapped_and_a_handle_is_overwritten(device):
    handle = wb.register(np.array([[1.0, 2], [4, 3]]))
    lu(handle, on=device)
    assert handle.read().tolist() == [[1, 2], [4, -5]]


@pytest.mark.parametrize("tile", [2, 4])
@pytest.mark.parametrize(
    "rows",
    [
        [[0, 1, 0], [1, 0, 0], [0, 0, 1]],
        [[1, 2, 3], [2, 5, 7], [3, 7, 10]],
        [[1, 0, np.nan], [0, 1, 0], [0, 0, 1]],
        [[1, 0, 0], [0, 1, 0], [0, np.inf, 1]],
    ],
    ids=["needs a swap", "singular", "nan", "infinite"],
)
def test_a_zero_pivot_is_an_error(device, dtype, rows, tile):
    factors = lu(np.array(rows, dtype), tile=tile, on=device)
    for result in (factors.read, lambda: factors.solve([1, 2, 3])):
        with pytest.raises(wb.TaskError, match="pivot is zero, or not finite"):
            result()


def test_an_empty_matrix_has_empty_factors(cpu):
    factors = lu(np.zeros((0, 0)))
    assert factors.read()[0].shape == (0, 0)
    assert factors.solve([]).shape == (0,)


def test_wrong_shapes_are_refused(cpu):
    with pytest.raises(ValueError, match=r"square.*\(2, 3\)"):
        lu(np.ones((2, 3)))
    with pytest.raises(ValueError, match="with 2 rows"):
        lu(np.eye(2)).solve(np.ones(3))
