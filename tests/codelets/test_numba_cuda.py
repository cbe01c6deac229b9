"""The `numba-cuda` target."""

import importlib.util

import numpy as np
import pytest

import workbench as wb
from workbench.codelets.compiled import numba_cuda


@pytest.fixture
def cuda():
    pytest.importorskip("numba_cuda")
    with wb.Runtime(cpus=1, devices=["cuda"]):
        yield numba_cuda.load()


def test_a_variant_is_kept_where_it_cannot_run_and_loads_nothing(script):
    result = script("""
        import sys
        k = wb.codelet("def k(y: wb.W): y[0] = 1")
        k.add_variant("numba-cuda", "def k(y): y[0] = 2", threads="y_size", block=32)
        y = np.zeros(1)
        with wb.Runtime(devices=[]):
            k(y)
        print(k, y, "numba.cuda" in sys.modules)
    """)
    assert result.stdout == "<Codelet k(y: W): numba, numba-cuda> [1.] False\n", result.stderr


def test_a_call_that_needs_the_package_says_what_to_install(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: name != "numba_cuda" and find(name, *rest)
    )
    k = wb.codelet("def k(y: wb.W): y[0] = 2", target="numba-cuda")
    with wb.Runtime(cpus=1), pytest.raises(wb.NoWorkerError, match=r"pip install 'numba-cuda"):
        k(np.zeros(1))


@pytest.mark.parametrize(
    ("source", "settings", "words"),
    [
        ("def k(y: wb.W):\n    y[0] = oops", {}, r"(?s)line 2.*'oops' is not defined"),
        ("def k(y: wb.R):\n    y[0] = 1", {}, "writes to 'y'"),
        ("def k(y: list[wb.R]): pass", {}, "cannot take the list"),
        ("def k(y: wb.R): pass", {"threads": "n"}, "uses 'n'"),
    ],
)
def test_mistakes_are_found_with_no_device(source, settings, words):
    with pytest.raises(wb.CompileError, match=words):
        wb.codelet(source, target="numba-cuda", **settings)


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:Grid size")
@pytest.mark.parametrize("decorated", [False, True])
def test_helpers_globals_scalars_and_filled_in_names(cuda, decorated):
    scale = 3.0

    def plain(x):
        return scale * x

    @cuda.jit("f8(f4)", device=True)
    def narrow(x):
        return x

    def k(a: float, n: np.int32, x: wb.R, y: wb.RW, y_offset0):
        i = cuda.grid(1)
        if i < y.size:
            y[i] += plain(a) * narrow(x[i]) + n + y_offset0

    k = wb.codelet(cuda.jit(fastmath=True)(k) if decorated else k, target="numba-cuda")
    given = np.linspace(0, 1, 1000)
    x, y, a = wb.register(given), wb.register(np.zeros(1000)), wb.register(np.array(2.0))
    k(2, 1, x, y)
    k(a, 1, x[500:], y[500:])
    k(2, 1, x[:0], y[:0])
    expected = 6 * given.astype("f4").astype("f8") + 1
    expected[500:] += expected[500:] + 500
    np.testing.assert_allclose(y.read(), expected, rtol=1e-13)


@pytest.mark.gpu
def test_launch_rules_and_dynamic_shared_memory(cuda):
    @wb.codelet(target="numba-cuda", threads="y_shape1, y_shape0", block=(8, 1), shared=64)
    def mirror(x: wb.R, y: wb.W):
        column, row = cuda.grid(2)
        tile = cuda.shared.array(0, np.float64)
        tile[cuda.threadIdx.x] = x[row, column]
        cuda.syncthreads()
        y[row, column] = tile[cuda.blockDim.x - 1 - cuda.threadIdx.x]

    x, y = np.arange(24.0).reshape(3, 8), np.zeros((3, 8))
    mirror(x, y)
    assert (y == x[:, ::-1]).all()
    mirror.options(block=(4, 1))(x, y)
    assert (y == x.reshape(3, 2, 4)[..., ::-1].reshape(3, 8)).all()


@pytest.mark.gpu
def test_a_chain_on_a_structured_array_runs_on_the_tasks_stream_with_no_wait(cuda, monkeypatch):
    @wb.codelet(target="numba-cuda")
    def drift(p: wb.RW):
        i = cuda.grid(1)
        if i < p.size:
            p[i].x = 2 * p[i].x + p[i].v[1]

    source = """struct P { int id; double x, v[2]; };
    __global__ void k(P* p) { p[blockIdx.x * blockDim.x + threadIdx.x].v[1] += 1; }"""
    kick = wb.codelet(source, target="cuda")
    dtype = np.dtype([("id", "i4"), ("x", "f8"), ("v", "f8", 2)], align=True)
    p, expected = wb.register(np.zeros(2**22, dtype)), 0
    monkeypatch.setattr(cuda.cudadrv.driver.Stream, "synchronize", None)
    monkeypatch.setattr(cuda.cudadrv.driver.Context, "synchronize", None)
    for step in range(1, 20):
        kick(p)
        drift(p)
        expected = 2 * expected + step
    assert (p.read()["x"] == expected).all()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def f(y):\n    return y.oops\ndef k(y: wb.RW):\n    y[0] = f(y)", r"(?s)line 2:.*'oops'"),
        ("def k(y: wb.R):\n    z = y\n    z[0] = 1", r"(?s)line 3:.*read-only"),
        ("def k(y: wb.R):\n    return abs(y[0])", "cannot return"),
    ],
)
def test_compile_errors_come_at_the_call_with_their_line(cuda, source, words):
    k = wb.codelet(source, target="numba-cuda")
    with pytest.raises(wb.CompileError, match=words):
        k(wb.register(np.zeros(1)))


@pytest.mark.gpu
def test_an_inlined_closure_loses_no_write_through_a_view(cuda):
    @wb.codelet(target="numba-cuda", threads=1, block=1)
    def mark(table: wb.RW):
        def twice(x):
            return 2 * x

        for row in table:
            row[0] = twice(1.0)

    mark(table := np.zeros((3, 2)))
    assert table.tolist() == [[2, 0]] * 3
