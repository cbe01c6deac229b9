import numpy as np
import pytest
import scipy.stats

import workbench as wb
from workbench.kernels import cholesky, covariance, krige, log_likelihood

MODEL = {"drift": 2.0, "cycle": 0.5, "period": 0.7, "memory": 3.0}
NOISE = 0.01


def expected_covariance(s, t):
    lag = abs(s[:, None] - t)
    return np.exp(-lag / 3) * (2 + 0.5 * np.cos(2 * np.pi * lag / 0.7))


@pytest.fixture
def times(rng):
    times = np.sort(rng.uniform(0, 10, 70))
    times[31] = times[30]  # Two readings at one time each have noise of their own.
    return times


@pytest.fixture
def matrix(times):
    return expected_covariance(times, times) + NOISE * np.eye(len(times))


def test_tiles_of_the_covariance_make_up_the_matrix(device, times, matrix):
    k, t = wb.empty(matrix.shape), wb.register(times)
    tiles, rows, columns = k.tiles((32, 25)), t.tiles(32), t.tiles(25)
    for i, j in np.ndindex(tiles.shape):
        covariance.options(on=device)(rows[i], columns[j], tiles[i, j], noise=NOISE, **MODEL)
    np.testing.assert_allclose(k.read(), matrix, rtol=1e-12)


def test_the_log_likelihood_matches_scipy(device, rng, matrix):
    y = rng.standard_normal(len(matrix))
    expected = scipy.stats.multivariate_normal(cov=matrix).logpdf(y)
    factor = cholesky(matrix, tile=16, on=device)
    assert log_likelihood(factor, y) == pytest.approx(expected, rel=1e-10)


def test_kriging_matches_numpy(device, times, matrix):
    y, cross = np.sin(times), expected_covariance(np.linspace(-1, 11, 21), times)
    mean, deviation = krige(cholesky(matrix, tile=16, on=device), y, cross, variance=2.5)
    weights = np.linalg.solve(matrix, cross.T)
    np.testing.assert_allclose(mean, y @ weights, atol=1e-10)
    np.testing.assert_allclose(deviation**2, 2.5 - np.diag(cross @ weights), atol=1e-10)


def test_kriging_at_readings_without_noise_gives_them_back_with_no_nan(cpu):
    times = np.arange(40) / 3
    exact = expected_covariance(times, times)
    mean, deviation = krige(cholesky(exact, tile=16), np.sin(times), exact, exact.diagonal())
    np.testing.assert_allclose(mean, np.sin(times), atol=1e-10)
    np.testing.assert_allclose(deviation, 0, atol=1e-6)


def test_wrong_readings_are_refused(cpu):
    factor = cholesky(np.eye(3))
    with pytest.raises(ValueError, match="Expected 3 readings"):
        log_likelihood(factor, np.ones((3, 2)))
    with pytest.raises(ValueError, match="not finite"):
        log_likelihood(factor, [1, np.nan, 1])
    with pytest.raises(ValueError, match="3 columns"):
        krige(factor, np.ones(3), np.ones((3, 5)), variance=1)


@pytest.mark.parametrize("shape", [(3, 3), (2, 2), (2, 4), (0, 3)])
def test_a_tile_that_does_not_fit_its_times_is_refused(device, shape):
    with pytest.raises(wb.TaskError, match="a row for each time"):
        covariance.options(on=device)(np.ones(2), np.ones(3), np.ones(shape), noise=0, **MODEL)


def test_noise_is_added_only_where_a_reading_meets_itself(device):
    s, t, k = np.array([0.0, 1, 1]), np.array([0.5, 1, 1]), np.empty((3, 3))
    covariance.options(on=device)(s, t, k, noise=NOISE, **MODEL)
    np.testing.assert_allclose(k, expected_covariance(s, t) + np.diag([0, NOISE, NOISE]))
