"""`wb.Scratch`: a private buffer for each running task."""

import threading

import numpy as np
import pytest

import workbench as wb


@pytest.fixture(scope="module")
def on_cpus():
    @wb.codelet
    def flip(y: wb.RW, work: wb.Scratch):
        for i in range(y.size):
            work[i] = y[i]
        for i in range(y.size):
            y[i] = work[y.size - 1 - i]

    return flip


@pytest.fixture
def flip(on_cpus, c_codelet):
    body = """if (i) return;
    for (long k = 0; k < y_size; k++) work[k] = y[k];
    for (long k = 0; k < y_size; k++) y[k] = work[y_size - 1 - k];"""
    for target in ("opencl", "cuda"):
        c_codelet(
            target,
            "flip(double* y, double* work, long y_size)",
            body,
            into=on_cpus,
            threads=1,
            check=False,
        )
    return on_cpus


def flipped(count=64):
    return np.arange(count * 8.0).reshape(count, 8)[:, ::-1].ravel()


def test_tasks_that_run_together_have_buffers_of_their_own(cpu):
    both = threading.Barrier(2, timeout=30)

    @wb.codelet(target="python")
    def meet(k, out: wb.W, work: wb.Scratch, more: wb.Scratch):
        work[...], more[...] = k, -k
        both.wait()
        out[...] = work.sum() + 2 * more.min()

    array, out = np.ones((2, 3)), wb.empty(2)
    like = wb.register(array)
    for k in range(2):
        meet(k + 1, out[k], like, like)
    assert out.read().tolist() == [4, 8]
    assert (like.read() == 1).all()


def test_it_waits_for_no_writer_and_spreads_no_failure(cpu, gate, flip):
    @wb.codelet(target="python")
    def fail(work: wb.Scratch):
        raise ValueError("planted")

    gate.hold(like := wb.ones(8))
    with pytest.raises(wb.TaskError, match="planted"):
        fail(like).wait()
    for given in (like, wb.empty(8), np.broadcast_to(1.0, 8), wb.register(np.broadcast_to(1.0, 8))):
        flip(y := wb.register(np.arange(8.0)), given)
        assert y.read()[0] == 7
    gate.open()
    assert like.read().sum() == 8


@pytest.mark.parametrize("limit", [None, 200])
def test_it_is_never_moved(flip, limit):
    with wb.Runtime(cpus=2, devices=["opencl"], memory_limit={"opencl": limit}) as runtime:
        y, likes = wb.register(np.arange(512.0)), [wb.register(np.ones(8)) for _ in range(3)]
        for index, tile in enumerate(y.tiles(8)):
            flip.options(on="opencl")(tile, likes[index % 3])
        np.testing.assert_array_equal(y.read(), flipped())
        assert runtime.statistics().bytes_transferred == 2 * y.nbytes


def test_quick_calls_find_their_private_copies(device, flip, c_codelet):
    @wb.codelet
    def tally(a: wb.R, out: wb.Reduce):
        out[0] += a[0]

    for target in ("opencl", "cuda"):
        c_codelet(
            target,
            "tally(const double* a, double* out)",
            "out[0] += a[0];",
            into=tally,
            threads=1,
            check=False,
        )
    y, like, sums = wb.register(np.arange(512.0)), wb.ones(8), wb.zeros((3, 1))
    for index, tile in enumerate(y.tiles(8)):
        flip.options(on=device)(tile, like)
        tally.options(on=device)(tile, sums[index % 2])
        if index == 40:
            sums[2] = sums[0]
    flip.options(on=device)(like, wb.empty(8))
    firsts = flipped()[::8]
    assert sums.read().ravel().tolist() == [
        firsts[::2].sum(),
        firsts[1::2].sum(),
        firsts[:41:2].sum(),
    ]
    assert like.read().sum() == 8


def test_in_graphs_and_recordings(device, flip, tmp_path):
    y, like = wb.register(np.arange(512.0)), wb.empty(8)
    with wb.capture() as graph:
        for tile in y.tiles(8):
            flip.options(on=device)(tile, like)
    graph.launch()
    graph.launch().wait()
    with wb.record(data=True) as run:
        graph.launch()
    np.testing.assert_array_equal(y.read(), flipped())
    run.save(tmp_path / "run.wbrun")
    assert len(wb.load(tmp_path / "run.wbrun").rerun().tasks) == len(run.simulate().tasks) == 64
    assert not len(run.dependencies)


def test_debug_mode_lets_it_be_partly_written_and_finds_a_read_of_it(flip):
    @wb.codelet(target="python")
    def peek(y: wb.W, work: wb.Scratch):
        np.add(np.nan_to_num(work), 1, y)

    with wb.Runtime(cpus=1, devices=["opencl"], debug=True):
        y = wb.register(np.arange(8.0))
        for on in ("cpu", "opencl", "cpu"):
            flip.options(on=on)(y, wb.empty(20))
        np.testing.assert_array_equal(y.read(), flipped(1))
        with pytest.raises(wb.TaskError, match=r"wb\.Scratch has no contents"):
            peek(y, wb.empty(8)).wait()


def test_variants_are_compared_without_it(opencl, flip):
    assert flip.check(wb.ones(8), wb.empty(20))


def test_an_evident_read_of_it_is_refused():
    with pytest.raises(wb.CompileError, match="no contents on entry"):

        @wb.codelet
        def count(y: wb.W, work: wb.Scratch):
            work += 1
            y[...] = work
