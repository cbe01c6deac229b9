import numpy as np
import pytest
import scipy.linalg

import workbench as wb
from workbench.kernels import gemm, potrf, syrk, trsm

# Around the OpenCL variants' steps of 4 and groups of 32, and with nothing to do.
SHAPES = [(1, 1, 1), (3, 5, 2), (32, 64, 8), (67, 33, 45), (0, 4, 4), (4, 0, 4), (4, 4, 0)]
# Several of the blocks in which the CPU solves, and a ragged one.
SHAPES += [(130, 230, 3)]


@pytest.fixture
def raising_device(device):
    """A device whose variants can raise: OpenCL leaves that to the CPU."""
    return "cpu" if device == "opencl" else device


def with_junk_above(matrix):
    return np.where(np.tri(len(matrix), dtype=bool), matrix, np.nan)


@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
def test_gemm_subtracts_a_product(device, rng, m, n, k):
    a, b, c = rng.random((m, k)), rng.random((n, k)), rng.random((m, n))
    expected = c - a @ b.T
    gemm.options(on=device)(a, b, c)
    np.testing.assert_allclose(c, expected, atol=1e-12)


@pytest.mark.parametrize(("n", "_", "k"), SHAPES)
def test_syrk_changes_only_the_lower_triangle(device, rng, n, _, k):
    a, c = rng.random((n, k)), rng.random((n, n))
    expected = c - np.tril(a @ a.T)
    syrk.options(on=device)(a, c)
    np.testing.assert_allclose(c, expected, atol=1e-12)


@pytest.mark.parametrize(("m", "n", "_"), SHAPES)
def test_trsm_reads_only_the_lower_triangle(device, rng, positive_definite, m, n, _):
    a, x = np.linalg.cholesky(positive_definite(n)), rng.random((m, n))
    b = x @ a.T
    trsm.options(on=device)(with_junk_above(a), b)
    np.testing.assert_allclose(b, x, atol=1e-12)


@pytest.mark.parametrize("n", [1, 5, 128, 130, 300])
def test_potrf_uses_only_the_lower_triangle(raising_device, positive_definite, n):
    matrix = positive_definite(n)
    a = with_junk_above(matrix)
    potrf.options(on=raising_device)(a)
    expected = with_junk_above(scipy.linalg.cholesky(matrix, lower=True))
    np.testing.assert_allclose(a, expected, atol=1e-12)


def test_tiles_that_do_not_fit_never_reach_blas(raising_device):
    with pytest.raises(wb.TaskError, match="do not fit"):
        gemm.options(on=raising_device)(np.ones((4, 3)), np.ones((4, 3)), np.ones((2, 2)))


def test_single_precision_is_refused(device):
    a, b, c = (np.ones((4, 4), np.float32) for _ in range(3))
    with pytest.raises((TypeError, wb.WorkbenchError), match="float32"):
        gemm.options(on=device)(a, b, c)


def test_importing_the_library_loads_no_driver(script):
    result = script("""
        import sys, workbench.kernels
        print([name for name in ("pyopencl", "cupy") if name in sys.modules])
    """)
    assert result.stdout.strip() == "[]", result.stderr


@pytest.mark.gpu
def test_a_large_syrk_in_bands_is_the_same(rng):
    a, c = rng.random((4200, 3)), rng.random((4200, 4200))
    expected = c - np.tril(a @ a.T)
    with wb.Runtime(devices=["cuda"]):
        syrk.options(on="cuda")(a, c)
    np.testing.assert_allclose(c, expected, atol=1e-12)
