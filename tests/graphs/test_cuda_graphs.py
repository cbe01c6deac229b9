"""Which variants become part of a CUDA graph, and that the rest still run."""

import gc

import numpy as np
import pytest

import workbench as wb
from tests.graphs.rows import is_one_bundle, names_of, zeros
from workbench.codelets.graphs.bundles import NAME

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("bundled", "cuda")]


@pytest.fixture
def cuda():
    with wb.Runtime(cpus=2, devices=["cuda:0"]) as runtime:
        yield runtime


@pytest.fixture
def built(monkeypatch):
    """The number of calls in each CUDA graph that is made."""
    from workbench.devices.cuda.graphs import Graph

    sizes, init = [], Graph.__init__

    def counting(graph, *args):
        init(graph, *args)
        sizes.append(graph.calls)

    monkeypatch.setattr(Graph, "__init__", counting)
    return sizes


def test_c_kernels_become_one_graph_with_their_scalars_and_geometry(built, c_codelet):
    reverse = c_codelet(
        "cuda",
        "reverse(signed char a, float b, double* y, long y_size)",
        """extern __shared__ double s[]; s[7000 + i] = y[i]; __syncthreads();
        y[i] = s[7000 + y_size - 1 - i] * a + b;""",
        block="y_size",
        shared=60_000,
    )
    values = np.arange(8.0)
    y = wb.register(values.copy())
    with wb.capture() as graph:
        for step in range(5):
            reverse(-step, step / 2, y) if step else reverse(1, 0, y)
    for _ in range(3):
        assert is_one_bundle(graph.launch())
        for step in range(5):
            values = values[::-1] * (-step or 1) + step / 2
    np.testing.assert_array_equal(y.read(), values)
    assert built == [5]


def test_cupy_code_is_captured_with_temporaries_of_its_own(built, add):
    import cupy

    @wb.codelet(target="cupy")
    def churn(x: wb.R, y: wb.RW):
        spare = (2 * x + y).copy()
        spare[:100] = 0
        y[:] = cupy.fft.ifft(cupy.fft.fft(spare - x.sum())).real

    x, y, expected = wb.register(np.ones(1024)), wb.register(np.zeros(1024)), np.zeros(1024)
    with wb.capture() as graph:
        for _ in range(3):
            churn(x, y)
            add.options(on="cuda")(1.0, y)
    for _ in range(4):
        graph.launch().wait()
        cupy.get_default_memory_pool().free_all_blocks()
        others = [cupy.full(1024, 7.0) for _ in range(20)]
        gc.collect()
        for _ in range(3):
            expected = np.where(np.arange(1024) < 100, 0, expected + 2) - 1023
    np.testing.assert_allclose(y.read(), expected)
    assert built == [6] and all((other == 7).all() for other in others)


@pytest.mark.parametrize(
    "body",
    [
        "y += float(x[0].get())",
        "y += cupy.asarray(np.ones(4))",
        "y += 1; cupy.cuda.get_current_stream().synchronize()",
        "y += (x.reshape(2, 2) @ x.reshape(2, 2)).ravel() / 2",
    ],
)
def test_cupy_code_that_cannot_be_captured_runs_between_graphs(built, add, body):
    source = f"def other(x: wb.R, y: wb.RW):\n    import cupy\n    {body}"
    other, x, (y,) = wb.codelet(source, target="cupy"), wb.register(np.ones(4)), zeros(1)
    with wb.capture() as graph:
        for step in range(6):
            other(x, y) if step == 2 else add.options(on="cuda")(10.0, y)
    for _ in range(4):
        assert is_one_bundle(graph.launch())
    assert y.read().tolist() == [4 * 51] * 4
    assert built == [2, 3]


def test_random_numbers_are_new_at_every_launch():
    import cupy

    @wb.codelet(target="cupy")
    def draw(y: wb.W):
        y[...] = cupy.random.poisson(100.0, y.shape)

    outputs, seen = zeros(3, 64), set()
    with wb.capture() as graph:
        for y in outputs:
            draw(y)
    for _ in range(4):
        graph.launch()
        seen |= {y.read().tobytes() for y in outputs}
    assert len(seen) == 12


def test_a_variant_that_yields_is_a_task_of_its_own(add):
    @wb.codelet(target="cupy")
    def below(limit: float, y: wb.RW):
        over = (y > limit).any()
        yield
        if over.get():
            raise ValueError("too large")

    (y,) = zeros(1)
    with wb.capture() as graph:
        for _ in range(3):
            add.options(on="cuda")(1.0, y)
        below(7.0, y)
    assert names_of(graph.launch()) == [NAME, "below"]
    graph.launch().wait()
    with pytest.raises(wb.TaskError, match="too large"):
        graph.launch().wait()


def test_numba_cuda_kernels_are_captured(built):
    from numba import cuda

    @wb.codelet(target="numba-cuda")
    def shift(a: float, y: wb.RW):
        i = cuda.grid(1)
        if i < y.size:
            y[i] += a

    (y,) = zeros(1)
    with wb.capture() as graph:
        for a in range(4):
            shift(a, y)
    for _ in range(3):
        graph.launch()
    assert y.read()[0] == 18 and built == [4]


def test_an_array_that_lives_on_the_device_is_used_in_place(add):
    import cupy

    array = cupy.zeros(8)
    y = wb.register(array)
    with wb.capture() as graph:
        for part in (y[:4], y[4:], y[:4], y[4:], y, y, y):
            add.options(on="cuda")(1.0, part)
    graph.launch()
    graph.launch()
    assert y.unregister() is array and array.get().tolist() == [10] * 8


def test_later_launches_need_no_python_until_their_data_moves(built, add):
    with wb.Runtime(cpus=2, devices=["cuda:0"], memory_limit=8 * 4096) as runtime:
        (y,), others, add = zeros(1, 512), zeros(9, 512), add.options(on="cuda")
        with wb.capture() as graph:
            for _ in range(5):
                add(1.0, y)
        graph.launch().wait()
        before = runtime._executor.effort()[1]
        for _ in range(100):
            launch = graph.launch()
        launch.wait()
        assert runtime._executor.effort()[1] - before < 10 and built == [5]
        for turn in range(5):
            for other in others[turn:] * 2:
                add(1.0, other).wait()
            graph.launch()
            graph.launch()
        assert y.read()[0] == 5 * 111 and len(built) > 1
        assert [other.read()[0] for other in others] == [2, 4, 6, 8, 10, 10, 10, 10, 10]
