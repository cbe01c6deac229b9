import numpy as np
import pytest
import scipy.linalg

import workbench as wb
from workbench.kernels import lu


def backward_error(a, x, b):
    """The residual, in units of what rounding `a` and `x` once could cause."""
    exact = a.astype(np.longdouble) @ x - b
    return float(abs(exact).max() / (abs(a) @ abs(x)).max() / np.finfo(x.dtype).eps)


def assert_solves_as_scipy(factors, a, b):
    ours, theirs = factors.solve(b), scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b)
    assert (ours.dtype, ours.shape) == (a.dtype, b.shape)
    assert backward_error(a, ours, b) <= 4 * max(backward_error(a, theirs, b), 1)


@pytest.mark.parametrize(("n", "tile"), [(1, 8), (9, 1), (101, 40), (150, None), (140, 200)])
def test_the_factors_match_scipy(device, dtype, rng, assert_ran_only_on, n, tile):
    a = rng.normal(size=(n, n)).astype(dtype)
    places, *expected = scipy.linalg.lu(a, p_indices=True)
    rows, *factors = lu(a, tile=tile, on=device).read_pivoted()
    assert rows.tolist() == np.argsort(places).tolist()
    for ours, theirs in zip(factors, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e4 * np.finfo(dtype).eps, strict=True)
    assert_ran_only_on()


@pytest.mark.parametrize("shape", [(90,), (90, 37)])
def test_solves_are_as_accurate_as_scipys(device, dtype, rng, shape):
    a, b = rng.normal(size=(90, 90)).astype(dtype), rng.normal(size=shape).astype(dtype)
    # No row of the first tile would do as a pivot.
    a[:16, :16] *= np.finfo(dtype).eps
    assert_solves_as_scipy(lu(a, tile=16, on=device), a, b)


def test_a_handle_is_overwritten_as_by_lapack(device, rng):
    a = rng.normal(size=(20, 20))
    whole = wb.register(np.asfortranarray(np.pad(a, 3)))
    lu(whole[3:-3, 3:-3], tile=6, on=device)
    np.testing.assert_allclose(whole.read(), np.pad(scipy.linalg.lu_factor(a)[0], 3), atol=1e-12)


def test_two_factors_alone_are_given_only_if_their_product_is_the_matrix(cpu):
    lower, upper = lu([[4, 3], [1, 2]]).read()
    assert (lower.tolist(), upper.tolist()) == ([[1, 0], [0.25, 1]], [[4, 3], [0, 1.25]])
    with pytest.raises(np.linalg.LinAlgError, match=r"swapped.*read_pivoted"):
        lu([[1, 2], [4, 3]]).read()


@pytest.mark.parametrize("tile", [None, 32])
def test_tiles_are_narrowed_to_fit_a_memory_limit(accelerator, rng, tile):
    a, b, limit = rng.normal(size=(96, 96)), rng.normal(size=(96, 20)), 4 * 32 * 32 * 8
    with wb.Runtime(cpus=2, devices=[accelerator], memory_limit=limit) as runtime:
        assert_solves_as_scipy(lu(a, tile=tile, on=accelerator), a, b)
        assert 0 < runtime.statistics().nodes[f"{accelerator}:0"].peak_bytes <= limit


def test_a_matrix_that_was_filled_in_squares_may_be_larger_than_the_hosts_limit(rng, tmp_path):
    a, b = rng.normal(size=(96, 96)), rng.normal(size=96)
    limits = {"host": 4 * 32 * 32 * 8}
    with wb.Runtime(cpus=2, devices=[], memory_limit=limits, spill_folder=tmp_path):
        matrix = wb.empty(a.shape)
        for tile in matrix.tiles(32):
            with tile.acquire(wb.W) as view:
                view[...] = a[tile.offset[0] :, tile.offset[1] :][:32, :32]
        assert_solves_as_scipy(lu(matrix, tile=32), a, b)


@pytest.mark.parametrize("tile", [2, 4])
@pytest.mark.parametrize(
    "rows",
    [
        [[0, 1, 0], [0, 0, 1], [0, 2, 3]],
        [[1, 2, 3], [2, 4, 6], [4, 0, 1]],
        [[1, 0, np.nan], [0, 1, 0], [0, 0, 1]],
        [[1, 0, 0], [0, 1, 0], [np.nan, 0, 1]],
        [[1, 0, 0], [0, 1, 0], [0, np.inf, 1]],
    ],
    ids=["no first pivot", "no last pivot", "nan above", "nan below", "infinite"],
)
def test_a_singular_or_not_finite_matrix_is_an_error(device, dtype, rows, tile):
    factors = lu(np.array(rows, dtype), tile=tile, on=device)
    for result in (factors.read_pivoted, lambda: factors.solve([1, 2, 3])):
        with pytest.raises(wb.TaskError, match="singular, or not finite"):
            result()


def test_factors_that_overflow_are_an_error(device, dtype):
    a = np.finfo(dtype).max * np.array([[1, 1], [-1, 1]], dtype)
    with pytest.raises(wb.TaskError, match="not finite"):
        lu(a, on=device).solve([1, 2])


def test_an_empty_matrix_has_empty_factors(device):
    factors = lu(np.zeros((0, 0)), on=device)
    assert factors.read()[0].shape == (0, 0)
    assert factors.solve([]).shape == (0,)


def test_wrong_arguments_are_refused(cpu):
    with pytest.raises(ValueError, match=r"square.*\(2, 3\)"):
        lu(np.ones((2, 3)))
    with pytest.raises(ValueError, match="tile must be at least 1"):
        lu(np.eye(2), tile=0)
    with pytest.raises(ValueError, match="with 2 rows"):
        lu(np.eye(2)).solve(np.ones(3))


@pytest.mark.gpu
def test_a_gpu_and_cpus_share_a_large_matrix(dtype, rng):
    a, b = rng.normal(size=(2500, 2500)).astype(dtype), rng.normal(size=2500).astype(dtype)
    with wb.Runtime(cpus=2, devices=["cuda"]):
        for on in ("cuda", None):
            assert_solves_as_scipy(lu(a, on=on), a, b)
