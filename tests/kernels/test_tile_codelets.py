import numpy as np
import pytest
import scipy.linalg

import workbench as wb
from workbench.kernels import gemm, potrf, syrk, trsm

# Around the OpenCL variants' steps of 4 and groups of 32, and with nothing to do.
SHAPES = [(1, 1, 1), (3, 5, 2), (32, 64, 8), (67, 33, 45), (0, 4, 4), (4, 0, 4), (4, 4, 0)]
# Several of the blocks in which the CPU solves, and a ragged one.
SHAPES += [(130, 230, 3)]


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
def test_potrf_uses_only_the_lower_triangle(device, positive_definite, n):
    matrix = positive_definite(n)
    a = with_junk_above(matrix)
    potrf.options(on=device)(a)
    expected = with_junk_above(scipy.linalg.cholesky(matrix, lower=True))
    np.testing.assert_allclose(a, expected, atol=1e-12)


def test_potrf_alone_refuses_what_is_not_positive_definite(device):
    with pytest.raises(wb.TaskError, match="not positive definite"):
        potrf.options(on=device)(np.array([[1.0, 2], [2, 1]]))


MISFITS = {
    gemm: [
        [(4, 3), (4, 3), (2, 4)],
        [(4, 3), (4, 3), (4, 2)],
        [(4, 3), (4, 5), (4, 4)],
        [(4, 3), (4, 3), (0, 0)],
    ],
    syrk: [[(6, 3), (4, 4)], [(4, 3), (4, 6)]],
    trsm: [[(6, 6), (4, 4)], [(4, 3), (4, 4)], [(6, 6), (0, 4)]],
    potrf: [[(4, 3)]],
}


@pytest.mark.parametrize("codelet", MISFITS, ids=lambda codelet: codelet.name)
def test_tiles_that_do_not_fit_are_refused(device, codelet):
    for shapes in MISFITS[codelet]:
        with pytest.raises(wb.TaskError, match="do not fit"):
            codelet.options(on=device)(*map(np.ones, shapes))


def test_a_third_axis_does_not_pass_for_a_matrix(accelerator):
    with pytest.raises(wb.WorkbenchError, match="do not fit"):
        gemm.options(on=accelerator)(np.ones((4, 3)), np.ones((4, 3)), np.ones((4, 4, 2)))


def test_mixed_precisions_are_refused(device):
    a, b, c = (np.ones((4, 4), dtype) for dtype in (np.float32, np.float64, np.float64))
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
