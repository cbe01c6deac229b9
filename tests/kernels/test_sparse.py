import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import workbench as wb
from workbench.kernels import conjugate_gradient


@pytest.fixture
def matrix():
    """A screened Poisson equation on a grid of 9 by 9."""
    line = scipy.sparse.diags_array([-1, 2.5, -1], offsets=[-1, 0, 1], shape=(9, 9))
    return scipy.sparse.csr_array(scipy.sparse.kronsum(line, line))


@pytest.mark.parametrize("tile", [32, None])
def test_the_solution_matches_scipy(
    device, dtype, rng, matrix, assert_close, assert_ran_only_on, tile
):
    b, tolerance = rng.normal(size=81), 10 * np.finfo(dtype).eps
    x = conjugate_gradient(matrix.astype(dtype), b, tolerance=tolerance, tile=tile, on=device)
    assert_close(x, scipy.sparse.linalg.spsolve(matrix, b))
    assert_ran_only_on()


def test_handles_with_long_indices_are_left_alone(device, rng, matrix):
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    b = rng.normal(size=81)
    handle = wb.register(b.copy())
    x = conjugate_gradient(wb.register(matrix), handle, tile=50, on=device)
    assert np.linalg.norm(matrix @ x - b) < 2e-8 * np.linalg.norm(b)
    np.testing.assert_array_equal(handle.read(), b)


@pytest.mark.parametrize("size", [0, 1e-200, 1, 1e200])
def test_steps_beyond_an_exact_solution_make_no_nan(device, size):
    x = conjugate_gradient(2 * scipy.sparse.eye_array(4), np.full(4, size), on=device)
    np.testing.assert_allclose(x, size / 2, rtol=1e-15)


@pytest.mark.parametrize("value", [-50, np.nan])
def test_a_matrix_that_is_not_positive_definite_is_an_error(device, matrix, value):
    matrix[40, 40] = value
    with pytest.raises(wb.TaskError, match="not positive definite"):
        conjugate_gradient(matrix, np.ones(81), tile=32, on=device)
    wb.wait()  # The failure has been told, and no other is left.


def test_too_few_steps_are_an_error(cpu, matrix):
    with pytest.raises(np.linalg.LinAlgError, match="After 2 steps the residual is still"):
        conjugate_gradient(matrix, np.ones(81), steps=2)


def test_wrong_arguments_are_refused(cpu, matrix):
    with pytest.raises(ValueError, match=r"not \(81, 81\) and \(3,\)"):
        conjugate_gradient(matrix, np.ones(3))
    with pytest.raises(ValueError, match="not finite"):
        conjugate_gradient(matrix, np.full(81, np.nan))
    with pytest.raises(ValueError, match=r"In float32, tolerance is from 1\.2e-07"):
        conjugate_gradient(matrix.astype(np.float32), np.ones(81), tolerance=1e-10)
    with pytest.raises(TypeError, match="complex"):
        conjugate_gradient(1j * matrix, np.ones(81))
    with pytest.raises(TypeError, match="CSR matrix of float64 or float32"):
        conjugate_gradient(wb.register(matrix.astype(int)), np.ones(81))
