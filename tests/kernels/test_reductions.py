import numpy as np
import pytest

import workbench as wb
from workbench.kernels import dot, reduce
from workbench.kernels.reductions import _fold


# The last of the large tiles has fewer elements than shares.
@pytest.mark.parametrize(("n", "tile"), [(1, None), (1000, 300), (40_002, 20_000), (600_001, None)])
def test_reductions_match_numpy(device, dtype, rng, assert_close, assert_ran_only_on, n, tile):
    a, b = rng.uniform(1, 2, (2, n)).astype(dtype)
    assert_close(reduce(a, tile=tile, on=device), a.sum(dtype=float))
    assert_close(dot(a, b, tile=tile, on=device), a.astype(float) @ b)
    assert reduce(a, "min", tile=tile, on=device) == a.min()
    assert reduce(-a, "max", tile=tile, on=device) == -a.min()
    assert_ran_only_on()


def test_a_region_of_a_matrix_gives_a_handle(device, rng):
    a = rng.normal(size=(30, 20))
    region = wb.register(a.copy())[3:, 5:12]
    square = dot(region, region, tile=8, on=device)
    assert isinstance(square, wb.Handle)
    assert square.read() == pytest.approx((a[3:, 5:12] ** 2).sum())


@pytest.mark.parametrize("operation", ["sum", "min", "max"])
@pytest.mark.parametrize("place", [0, 777, 999])
def test_a_nan_wins(device, operation, place):
    a = np.arange(1000.0)
    a[place] = np.nan
    assert np.isnan(reduce(a, operation, tile=300, on=device))


def test_infinities_are_ordinary_extremes(device):
    assert reduce([np.inf] * 3, "min", on=device) == np.inf
    assert reduce([1, -np.inf, 2], "min", on=device) == -np.inf


def test_nothing_has_a_sum_but_no_extreme(device):
    assert reduce([], on=device) == 0
    with pytest.raises(ValueError, match="empty array has no max"):
        reduce([], "max")


def test_wrong_arguments_are_refused(cpu):
    with pytest.raises(ValueError, match="'sum', 'min' or 'max', not 'mean'"):
        reduce([1], "mean")
    with pytest.raises(ValueError, match="tile must be at least 1"):
        reduce([1], tile=0)
    with pytest.raises(ValueError, match="same shape"):
        dot([1, 2], [1])


def test_the_helper_that_stored_runs_name_still_folds(cpu):
    @wb.codelet
    def fold_each_way(x: wb.R, results: wb.W):
        for operation in range(4):
            results[operation] = _fold(x, x, operation)

    fold_each_way(np.array([2.0, -1, 3]), results := np.empty(4))
    assert results.tolist() == [4, 14, -1, 3]
