"""A whole solver on a partitioned sparse matrix, with no wait on the host."""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import workbench as wb

PRODUCT = """if (i < a_size) {
    y[i] = 0;
    for (int k = a_indptr[i]; k < a_indptr[i + 1]; k++) y[i] += a_data[k] * x[a_indices[k]];
}"""
C_VARIANTS = {
    "spmv": (
        "const double* a_data, const int* a_indices, const int* a_indptr, long a_size, "
        "const double* x, double* y",
        PRODUCT,
    ),
    "dot": (
        "const double* x, const double* y, double* total, long x_size",
        "if (!i) for (int k = 0; k < x_size; k++) *total += x[k] * y[k];",
    ),
    "axpy": (
        "double sign, double top, double bottom, const double* x, double* y, long y_size",
        "if (i < y_size) y[i] += sign * top / bottom * x[i];",
    ),
    "turn": (
        "double top, double bottom, const double* r, double* p, long p_size",
        "if (i < p_size) p[i] = r[i] + top / bottom * p[i];",
    ),
}


def test_conjugate_gradients_match_scipy(device, c_codelet):
    @wb.codelet(target="python")
    def spmv(a: wb.R, x: wb.R, y: wb.W):
        y[:] = a @ x

    @wb.codelet
    def dot(x: wb.R, y: wb.R, total: wb.Reduce):
        for i in range(x.size):
            total[()] += x[i] * y[i]

    @wb.codelet
    def axpy(sign: float, top: float, bottom: float, x: wb.R, y: wb.RW):
        for i in range(y.size):
            y[i] += sign * top / bottom * x[i]

    @wb.codelet
    def turn(top: float, bottom: float, r: wb.R, p: wb.RW):
        for i in range(p.size):
            p[i] = r[i] + top / bottom * p[i]

    for codelet in (spmv, dot, axpy, turn) if device != "cpu" else ():
        parameters, body = C_VARIANTS[codelet.name]
        c_codelet(device, f"{codelet.name}({parameters})", body, into=codelet)

    def on_tiles(codelet, *args):
        for tile in range(4):
            codelet.options(on=device)(*(a[tile] if type(a) is list else a for a in args))

    def product(x, y):
        total = wb.register(np.zeros(()))
        on_tiles(dot, x, y, total)
        return total

    matrix = scipy.sparse.diags_array([-1.0, 3, -1], offsets=[-7, 0, 7], shape=(100, 100)).tocsr()
    b = np.random.default_rng(0).normal(size=100)
    expected = scipy.sparse.linalg.spsolve(matrix, b)
    solution, direction = wb.register(np.zeros(100)), wb.register(b.copy())
    wholes = (wb.register(matrix), solution, direction, wb.register(b.copy()), wb.empty(100))
    a, x, p, r, q = (list(whole.tiles(30)) for whole in wholes)
    old = product(r, r)
    for _ in range(28):
        on_tiles(spmv, a, direction, q)
        curvature = product(p, q)
        on_tiles(axpy, 1, old, curvature, p, x)
        on_tiles(axpy, -1, old, curvature, q, r)
        new = product(r, r)
        on_tiles(turn, new, old, r, p)
        old = new
    np.testing.assert_allclose(solution.read(), expected, atol=1e-9)
