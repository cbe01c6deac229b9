"""`Runtime(debug=True)` finds each mistake, and blames no sound kernel."""

import numpy as np
import pytest
import scipy.sparse

import workbench as wb
from tests.conftest import require
from workbench.kernels import cholesky

N = 100


@pytest.fixture
def host():
    with wb.Runtime(cpus=2, devices=[], debug=True) as runtime:
        yield runtime


@pytest.fixture(params=["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def kind(request):
    require(request.param)
    with wb.Runtime(cpus=2, devices=[request.param], debug=True):
        yield request.param


def failure_of(codelet, *args):
    with pytest.raises(wb.TaskError) as caught:
        codelet(*args).wait()
    assert f"The task {codelet.name} failed" in str(caught.value)
    return str(caught.value)


# One kernel makes every mistake, so that it is compiled once.
MISTAKES = """
    if (which == 1 && i == 0) y[y_size + 1] = 0;
    if (which == 2 && i == 0) y[-1] = 1;
    if (i >= y_size || (which == 3 && i % 10 == 7)) return;
    if (which == 4 && i == 5) ((SPACE T*)x)[i] = 9;
    if (which == 5) y[i] += x[i];
    else if (which == 6) y[i] = x[i + 1];
    else if (which == 7) y[i] = x[i - 1];
    else if (which == 8) y[i] = y[i] > x[i] ? y[i] * 2 : x[i];
    else y[i] = 2 * x[i];
"""


@pytest.fixture(params=["double", "int"])
def mistaken(request, kind, c_codelet):
    body = MISTAKES.replace("SPACE", "__global" * (kind == "opencl")).replace(
        "T*", f"{request.param}*"
    )
    header = f"mistaken(int which, const {request.param}* x, {request.param}* y, long y_size)"
    x = wb.register(np.arange(N, dtype={"double": "f8", "int": "i4"}[request.param]))
    return c_codelet(kind, header, body, modes="y=W", threads="y_size"), x


def test_each_mistake_of_a_device_kernel_is_named_and_harms_nothing_else(mistaken):
    codelet, x = mistaken
    for which, words in {
        1: ["writes past the end of 'y'", "at index 101", "x_size"],
        2: ["writes before the start of 'y'", "at index -1"],
        3: ["leaves 10 of the 100 elements of 'y' unwritten, first y[7]", "wb.RW"],
        4: ["writes to 'x', first at x[5]", "wb.RW"],
        5: ["reads 'y' before writing it", "wb.RW"],
        6: ["reads past the end of 'x'", "y[99] depends"],
        7: ["reads before the start of 'x'", "y[0] depends"],
        8: ["reads 'y' before writing it"],
    }.items():
        y = wb.empty(N, x.dtype)
        message = failure_of(codelet, which, x, y)
        assert all(word in message for word in words), message
        with pytest.raises(wb.TaskError):
            y.read()
    codelet(0, x, y)
    assert np.array_equal(y.read(), 2 * np.arange(N))


def test_whole_rows_of_threads_too_many_are_caught_also_in_a_graph(kind, c_codelet):
    fill = c_codelet(kind, "fill(float* y)", "y[i] = 1;", threads="y_size + y_shape1", block=8)
    y = wb.register(np.zeros((4, 4096), "f4"))
    with wb.capture() as graph:
        fill(y[:2])
    graph.launch()
    with pytest.raises(wb.TaskError, match=r"indices 8192 to 12287, counted flat"):
        wb.wait()
    assert not y[2:].read().any()


def test_sound_device_kernels_give_their_results(kind, c_codelet):
    body = "if (i < y_size) y[i] = a * x[i] + y[i];"
    axpy = c_codelet(kind, "axpy(double a, const double* x, double* y, long y_size)", body)
    values = np.arange(48.0).reshape(6, 8)
    y, a = wb.register(values.copy()), wb.register(np.array(2.0))
    for tile in y.tiles((4, 3)):
        axpy(a, tile, tile)
    axpy(1.0, y[:0], y[:0])
    assert np.array_equal(y.read(), 3 * values)


def test_an_order_that_atomics_decide_is_no_mistake(kind, c_codelet):
    add = "atomicAdd" if kind == "cuda" else "atomic_add"
    body = f"if (i < y_size) y[{add}(count, 1)] = i;"
    gather = c_codelet(kind, "gather(int* y, int* count, long y_size)", body, modes="y=W")
    y = wb.empty(2**16, "i4")
    gather(y, wb.register(np.zeros(1, "i4")))
    assert np.array_equal(np.sort(y.read()), np.arange(2**16))


def test_fields_in_another_layout_are_guarded_each(kind, c_codelet):
    body = "if (i < p_size) p_x[i + shift] += p_v[i];"
    header = "move(int shift, double* p_x, const float* p_v, long p_size)"
    move = c_codelet(kind, header, body, layouts="p=soa")
    p = wb.register(np.ones(N, np.dtype([("x", "f8"), ("v", "f4")], align=True)))
    move(0, p)
    assert (p.read()["x"] == 2).all()
    assert "past the end of 'p.x'" in failure_of(move, 1, p)


def test_the_ready_kernels_pass(kind):
    factor = np.tril(np.random.default_rng(0).random((40, 40))) + 4 * np.eye(40)
    matrix = wb.register(factor @ factor.T)
    cholesky(matrix, tile=16)
    assert np.allclose(np.tril(matrix.read()), factor)


def test_numba_names_the_array_the_index_and_the_line(host):
    def neighbour(row, j):
        return row[j]

    @wb.codelet
    def shift(up: int, along: int, x: wb.R, y: wb.RW):
        y[up, 0] = neighbour(x[0], along)

    x, y = np.ones((2, 3)), np.zeros((2, 3))
    message = failure_of(shift, 2, 0, x, y)
    assert "Index 2 is outside axis 0 of 'y', which has length 2" in message
    assert "y[up, 0] = neighbour" in message
    message = failure_of(shift, 0, -4, x, y)
    assert "Index -4 is outside axis 0 of 'row'" in message and "return row[j]" in message
    shift(-1, -1, x, y)
    assert y[1, 0] == 1


def test_guard_zones_catch_what_numba_does_not_check(host):
    @wb.codelet
    def pick(at: int, x: wb.R, y: wb.RW):
        y[0] = np.lib.stride_tricks.as_strided(x, (at + 1,), (8,))[at]

    assert "reads past the end of 'x'" in failure_of(pick, 6, np.ones((2, 3)), np.zeros(1))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("target", ["numba", "python"])
def test_a_cpu_kernel_must_write_all_of_w_and_read_none(host, target):
    @wb.codelet(target=target)
    def scale(count: int, keep: float, x: wb.R, y: wb.W):
        y[:count] = x[:count] + y[:count] * 0 if keep else x[:count]

    x, y = np.ones(N), wb.empty(N)
    assert "leaves 1 of the 100 elements of 'y' unwritten" in failure_of(scale, N - 1, 0, x, y)
    assert "reads 'y' before writing it" in failure_of(scale, N, 1, x, y)
    scale(N, 0, x, y)
    assert (y.read() == 1).all()


def test_a_forgotten_field_is_named_and_padding_is_not(host):
    @wb.codelet(target="python")
    def start(fields, p: wb.W):
        for name in fields:
            p[name] = 1

    p = wb.empty(3, np.dtype([("id", "i1"), ("z", "c16"), ("v", "f4", 2), ("s", "S3")], align=True))
    assert "'p.v' unwritten, first p.v[0, 0]" in failure_of(start, ("id", "z", "s"), p)
    start(("id", "z", "v", "s"), p)
    assert (p.read()["v"] == 1).all()


def test_a_library_that_writes_to_r_is_caught_and_the_data_is_kept(host):
    @wb.codelet(target="python")
    def spoil(politely, x: wb.R):
        x.flags.writeable = not politely
        x.sort()

    x = wb.register(np.array([3.0, 1.0]))
    assert "writes to 'x', first at x[0]" in failure_of(spoil, False, x)
    assert "It may only read 'x'" in failure_of(spoil, True, x)
    assert list(x.read()) == [3, 1]


def test_python_runs_once_and_random_numbers_and_nans_are_no_mistake(host):
    calls = []

    @wb.codelet(target="python")
    def draw(gap, y: wb.W):
        calls.append(gap)
        y[:] = np.random.random(y.size)
        y[0] = gap

    y = wb.empty(N)
    draw(0.0, y).wait()
    assert calls == [0.0]
    draw(np.nan, y)
    assert np.isnan(y.read()).sum() == 1


def test_lists_sparse_matrices_and_reductions_work_as_ever(host):
    @wb.codelet
    def total(a: wb.R, parts: list[wb.R], out: wb.Reduce):
        out[()] += a.data.sum() + parts[0][0] + parts[1][0]

    a, out = wb.register(scipy.sparse.eye(5, format="csr")), wb.register(np.zeros(()))
    for _ in range(3):
        total(a, [np.ones(2), np.full(3, 2.0)], out)
    assert out.read() == 24


def test_checked_times_do_not_reach_the_models(add):
    with wb.Runtime(cpus=1, devices=["opencl"], debug=True):
        for _ in range(8):
            add(1.0, np.zeros(4))
    with wb.Runtime(cpus=1, devices=["opencl"]) as runtime:
        plans = runtime._executor.plans
        assert not plans.models.known({node.make for node in plans.nodes})


def test_debugging_a_cluster_is_refused():
    with pytest.raises(ValueError, match="without remote="):
        wb.Runtime(debug=True, remote=1)


@pytest.mark.gpu
def test_cupy_and_numba_cuda_variants_are_guarded_too():
    from numba import cuda

    @wb.codelet(target="cupy")
    def spoil(x: wb.R, y: wb.W):
        y[:] = x
        x.sort()

    @wb.codelet(target="numba-cuda", threads="y_size")
    def unguarded(y: wb.RW):
        y[cuda.grid(1)] = 1

    with wb.Runtime(cpus=1, devices=["cuda"], debug=True):
        y = wb.empty(2)
        assert "writes to 'x'" in failure_of(spoil, np.array([2.0, 1.0]), y)
        spoil(np.array([1.0, 2.0]), y)
        assert list(y.read()) == [1, 2]
        assert "past the end of 'y'" in failure_of(unguarded, y)


@pytest.mark.parametrize("target", ["numba", "python", "opencl"])
def test_a_reduction_that_is_overwritten_fails_here_too(c_codelet, target):
    with wb.Runtime(debug=True, cpus=2, devices=["opencl"] * (target == "opencl")):
        if target == "opencl":
            header = "over(const double* x, double* t)"
            over = c_codelet(
                target, header, "t[0] = x[0] < 0 ? t[0] : x[0];", modes="t=Reduce", threads=1
            )
        else:
            source = "def over(x: wb.R, t: wb.Reduce):\n    np.add(x[:1], 0, t.reshape(-1))"
            over = wb.codelet(source, target=target)
        over(wb.ones(4), wb.zeros(1))
        with pytest.raises(wb.TaskError, match=r"'t'.*shares"):
            wb.wait()
