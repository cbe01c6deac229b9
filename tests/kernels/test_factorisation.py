import numpy as np
import pytest
import scipy.linalg

import workbench as wb
from workbench.kernels import cholesky


@pytest.mark.parametrize("forced", [True, False], ids=["forced", "free"])
@pytest.mark.parametrize(("n", "tile"), [(1, 8), (64, 16), (101, 24), (300, None)])
def test_the_factor_matches_scipy(device, positive_definite, n, tile, forced):
    a = positive_definite(n)
    factor = cholesky(a, tile=tile, on=device if forced else None)
    np.testing.assert_allclose(factor.read(), scipy.linalg.cholesky(a, lower=True), atol=1e-11)
    assert factor.log_determinant() == pytest.approx(np.linalg.slogdet(a).logabsdet, rel=1e-12)


def test_a_forced_device_runs_every_step(accelerator, positive_definite):
    cholesky(positive_definite(40), tile=10, on=accelerator)
    wb.wait()
    statistics = wb.runtime().statistics()
    assert statistics.tasks == 20
    assert statistics.workers[f"{accelerator}:0"].tasks == 20


@pytest.mark.parametrize("shape", [(50,), (50, 1), (50, 37)])
def test_triangular_solves_match_scipy(device, rng, positive_definite, shape):
    a, b = positive_definite(50), rng.random(shape)
    handle = wb.register(b.copy())
    x = cholesky(a, tile=16, on=device).solve_triangular(handle)
    expected = scipy.linalg.solve_triangular(np.linalg.cholesky(a), b, lower=True)
    np.testing.assert_allclose(x, expected, atol=1e-12, strict=True)
    np.testing.assert_array_equal(handle.read(), b)


@pytest.mark.parametrize("shape", [(50,), (50, 37)])
def test_solves_match_numpy(device, dtype, rng, positive_definite, assert_close, shape):
    a, b = positive_definite(50), rng.random(shape)
    assert_close(cholesky(a, tile=16, on=device, dtype=dtype).solve(b), np.linalg.solve(a, b))


@pytest.mark.parametrize("dtype", [np.float32])
@pytest.mark.parametrize(("n", "tile"), [(101, 24), (450, 300)])
def test_a_float32_factor_matches_numpy(device, dtype, positive_definite, assert_close, n, tile):
    a = positive_definite(n)
    factor = cholesky(wb.register(a.astype(dtype)), tile=tile, on=device)
    assert_close(factor.read(), np.linalg.cholesky(a))
    assert factor.log_determinant() == pytest.approx(np.linalg.slogdet(a).logabsdet, rel=1e-6)


def test_an_array_becomes_float64_unless_a_dtype_is_given(cpu):
    assert cholesky(np.eye(2, dtype=np.float32)).dtype == np.float64


def test_a_handle_is_overwritten_below_its_diagonal_only(device, positive_definite):
    a = positive_definite(50)
    handle = wb.register(a.copy())
    cholesky(handle, tile=16, on=device)
    np.testing.assert_allclose(handle.read(), np.linalg.cholesky(a) + np.triu(a, 1), atol=1e-12)


def test_an_array_is_converted_and_left_alone(cpu):
    a = np.asfortranarray([[4, 2], [2, 10]])
    np.testing.assert_allclose(cholesky(a).read(), [[2, 0], [1, 3]])
    assert a.tolist() == [[4, 2], [2, 10]]


def test_an_empty_matrix_has_an_empty_factor(cpu):
    factor = cholesky(np.zeros((0, 0)))
    assert (factor.read().shape, factor.log_determinant()) == ((0, 0), 0)


@pytest.mark.parametrize(
    ("place", "value"),
    [((0, 0), -1), ((49, 49), 0), ((40, 3), 1e4), ((40, 3), np.nan), ((20, 20), np.inf)],
)
def test_a_matrix_that_is_not_positive_definite_is_an_error(
    device, dtype, positive_definite, place, value
):
    a = positive_definite(50)
    a[place] = value
    factor = cholesky(a, tile=16, on=device, dtype=dtype)
    for result in (factor.read, factor.log_determinant, lambda: factor.solve(np.ones(50))):
        with pytest.raises(wb.TaskError, match="not positive definite"):
            result()


def test_wrong_arguments_are_refused_at_the_call(cpu):
    with pytest.raises(ValueError, match=r"square.*\(2, 3\)"):
        cholesky(np.ones((2, 3)))
    with pytest.raises(ValueError, match="positive length"):
        cholesky(np.eye(2), tile=0)
    with pytest.raises(TypeError, match="must be float64"):
        cholesky(wb.register(np.eye(2, dtype=np.int32)))
    with pytest.raises(TypeError, match="is float32, but must be float64 here"):
        cholesky(wb.register(np.eye(2, dtype=np.float32)), dtype=np.float64)
    with pytest.raises(TypeError, match="complex"):
        cholesky(np.eye(2, dtype=complex))
    with pytest.raises(ValueError, match="with 2 rows"):
        cholesky(np.eye(2)).solve_triangular(np.ones(3))


@pytest.mark.parametrize(("cpus", "tile"), [(1, 512), (4, 256)])
def test_more_cpus_get_smaller_tiles(cpus, tile):
    with wb.Runtime(cpus=cpus, devices=[]):
        factor = cholesky(4 * np.eye(2048))
        assert f"tiles of {tile}>" in repr(factor)
        assert factor.log_determinant() == pytest.approx(2048 * np.log(4))
