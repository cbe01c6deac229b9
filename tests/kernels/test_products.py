import numpy as np
import pytest

import workbench as wb
from workbench.kernels import matmul


@pytest.mark.parametrize(
    ("m", "k", "n", "tile"),
    [(1, 1, 1, 4), (37, 50, 23, 16), (70, 3, 41, None), (5, 0, 6, 4), (0, 3, 2, None)],
)
def test_the_product_matches_numpy(device, dtype, rng, assert_close, m, k, n, tile):
    a, b = rng.normal(size=(m, k)).astype(dtype), rng.normal(size=(k, n)).astype(dtype)
    assert_close(matmul(a, b, tile=tile, on=device), a.astype(float) @ b)


def test_products_of_handles_chain_on_the_device(device, rng, assert_ran_only_on):
    a = rng.normal(size=(30, 30))
    handle = wb.register(a.copy())
    cube = matmul(matmul(handle, handle, tile=16, on=device), a.T, tile=12, on=device)
    assert isinstance(cube, wb.Handle)
    np.testing.assert_allclose(cube.read(), a @ a @ a.T, atol=1e-11)
    np.testing.assert_array_equal(handle.read(), a)
    assert_ran_only_on()


def test_arrays_are_promoted_but_a_handle_decides(cpu):
    single, double = np.eye(2, dtype=np.float32), np.eye(2)
    assert matmul(single, double).dtype == np.float64
    assert matmul(wb.register(single), double).dtype == np.float32
    with pytest.raises(TypeError, match="is float32, but must be float64"):
        matmul(wb.register(single), wb.register(double))


@pytest.mark.parametrize("shape", [(2, 3), (3,)])
def test_shapes_that_do_not_fit_are_refused(cpu, shape):
    with pytest.raises(ValueError, match=r"\(m, k\) and \(k, n\), not \(2, 3\)"):
        matmul(np.ones((2, 3)), np.ones(shape))
