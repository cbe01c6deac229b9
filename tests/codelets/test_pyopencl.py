"""`pyopencl` variants."""

import functools

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
import scipy.sparse

import workbench as wb


def axpy(a: float, x: wb.R, y: wb.RW):
    y += a * x


@pytest.mark.parametrize("settings", [{}, {"debug": True}, {"mode": "step"}], ids=str)
def test_it_takes_turns_with_kernels_and_the_host_on_tiles(opencl, add, settings):
    k, expected = wb.codelet(axpy, target="pyopencl"), np.zeros((6, 8))
    with wb.Runtime(cpus=1, devices=["opencl"], **settings):
        x, y = wb.register(values := np.arange(48.0).reshape(6, 8)), wb.zeros((6, 8))
        for a in range(3):
            for part, into in zip(x.tiles((3, 4)), y.tiles((3, 4)), strict=True):
                task = k(a, part, into)
            add.options(on=["cpu", "opencl"][a % 2])(1, y)
            expected += a * values + 1
        np.testing.assert_array_equal(y.read(), expected)
        assert task.worker.startswith("opencl")


def test_a_long_chain_mixed_with_kernels_ends_before_it_is_read(opencl, add):
    k, there = wb.codelet(axpy, target="pyopencl"), add.options(on="opencl")
    x, y = wb.ones(5000), wb.zeros(5000)
    for turn in range(1, 21):
        for _ in range(20):
            there(1, y), k(2, x, y)
        assert (y.read() == 60 * turn).all()


@functools.cache
def row_sums(context):
    source = """__kernel void sums(__global const double* data, __global const int* starts,
                                   __global double* y) {
        int i = get_global_id(0);
        y[i] = 0;
        for (int k = starts[i]; k < starts[i + 1]; k++) y[i] += data[k];
    }"""
    return cl.Kernel(cl.Program(context, source).build(), "sums")


def test_a_library_enqueues_on_the_queue_that_the_arrays_carry(opencl):
    @wb.codelet(target="pyopencl")
    def sums(a: wb.R, y: wb.W):
        assert isinstance(y, cl.array.Array) and a.data.queue is y.queue
        row_sums(y.context)(y.queue, a.shape[:1], None, a.data.data, a.indptr.data, y.data)

    matrix = scipy.sparse.random(9, 5, 0.5, "csr", random_state=0)
    sums(wb.register(matrix), y := np.zeros(9))
    np.testing.assert_allclose(y, matrix @ np.ones(5))


def test_layouts_lists_empty_arrays_and_reductions(opencl):
    @wb.codelet(target="pyopencl", layouts="p=soa")
    def total(p: wb.R, others: list[wb.R], result: wb.Reduce):
        for each in (p["mass"], *others):
            result += each.get().sum()

    p, result = np.ones(5, [("id", "i2"), ("mass", "f8")]), wb.zeros(())
    for _ in range(3):
        total(p, [np.arange(4.0), np.zeros(0)], result)
    assert result.read() == 33


def test_a_failure_before_or_after_its_yield_cancels_what_follows(opencl, add):
    @wb.codelet(target="pyopencl")
    def k(y: wb.RW, late: bool):
        y += 1
        if late:
            yield
        raise ValueError("planted")

    for late in (False, True):
        y = wb.zeros(3)
        k(y, late), add.options(on="opencl")(1, y)
        with pytest.raises(wb.TaskError, match=r"(?s)pyopencl variant.*planted"):
            y.read()


def test_a_write_to_what_it_may_only_read_is_found(opencl):
    @wb.codelet(target="pyopencl")
    def k(x: wb.R):
        x.reshape(-1).fill(3)

    with pytest.raises(wb.TaskError, match="may only read"):
        k(wb.zeros(3)).wait()


def test_it_is_checked_captured_and_rerun(opencl, tmp_path):
    k = wb.codelet(axpy, target="pyopencl")
    x, y = wb.register(np.arange(3.0)), wb.zeros(3)
    with wb.capture() as graph:
        for _ in range(300):
            k(1, x, y)
    graph.launch(), graph.launch()
    assert y.read().tolist() == [0, 600, 1200]
    with wb.record(data=True) as run:
        k(2, x, y)
    run.save(tmp_path / "run.wbrun")
    assert [row["codelet"] for row in wb.load(tmp_path / "run.wbrun").rerun().tasks] == ["axpy"]
    assert k.add_variant("python", axpy).check(2, np.arange(3.0), np.ones(3))
