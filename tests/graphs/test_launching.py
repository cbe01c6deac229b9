"""Launches give what the calls would, on every kind of worker, in few tasks."""

import gc
import itertools

import numpy as np
import pytest
import scipy.linalg

import workbench as wb
from tests.conftest import require
from tests.graphs.rows import is_one_bundle, names_of, tasks_of, zeros
from workbench import kernels
from workbench.codelets.graphs import on_host
from workbench.codelets.graphs.bundles import NAME
from workbench.errors import NodeLostError
from workbench.models.models import Models


@pytest.fixture
def codelets(c_codelet):
    @wb.codelet
    def smooth(x: wb.R, y: wb.W):
        for i in range(y.size):
            y[i] = (x[i] + 2 * x[i + 1] + x[i + 2]) % 1001

    @wb.codelet
    def total(x: wb.R, into: wb.Reduce):
        into[()] += x.sum()

    for target in ("opencl", "cuda"):
        body = "if (i < y_size) y[i] = (x[i] + 2 * x[i + 1] + x[i + 2]) % 1001;"
        c_codelet(target, "smooth(const long* x, long* y, long y_size)", body, smooth, check=False)
        body = "if (i == 0) for (long j = 0; j < x_size; j++) *into += x[j];"
        c_codelet(target, "total(const long* x, long* into, long x_size)", body, total, check=False)
    return smooth, total


@pytest.mark.usefixtures("bundled")
def test_launches_take_their_turn_among_ordinary_tasks(device, add):
    @wb.codelet(target="python")
    def double(y: wb.RW):
        y *= 2

    cells, expected = zeros(3), 0
    with wb.capture() as graph:
        for cell in cells * 4:
            add.options(on=device)(1.0, cell)
    launches = []
    for _ in range(6):
        double(cells[0])
        launches += [graph.launch(), graph.launch()]
        add.options(on=device)(3.0, cells[0])
        expected = 2 * expected + 11
    assert [cell.read()[0] for cell in cells] == [expected, 48, 48]
    assert all(map(is_one_bundle, launches))
    assert wb.runtime().statistics().tasks == 6 * 26


@pytest.mark.usefixtures("bundled")
def test_halos_and_reductions_in_new_arrays(device, codelets):
    smooth, total = (codelet.options(on=device) for codelet in codelets)
    values = np.arange(34)
    x, y, result = wb.register(values.copy()), wb.empty(34, int), wb.register(np.array(5))
    with wb.capture() as graph:
        smooth(x[:3], y[:1])
        smooth(x[:3], y[33:])
        for old, new in ((x, y), (y, x)):
            for a in range(1, 33, 8):
                smooth(old[a - 1 : a + 9], new[a : a + 8])
        for tile in x.tiles(4):
            total(tile, result)
    expected = 5
    for _ in range(3):
        launch = graph.launch()
        middle = np.convolve(values, [1, 2, 1], "valid") % 1001
        middle = np.r_[middle[0], middle, middle[0]]
        values[1:-1] = np.convolve(middle, [1, 2, 1], "valid") % 1001
        expected += values.sum()
    assert is_one_bundle(launch)
    np.testing.assert_array_equal(x.read(), values)
    assert result.read() == expected


@pytest.mark.usefixtures("bundled")
@pytest.mark.parametrize("shape", [(10, 14), (6, 10, 6)])
def test_tiles_with_halos_are_one_bundle(device, c_codelet, shape):
    @wb.codelet
    def corners(x: wb.R, y: wb.W, offset: int):
        old, new = x.ravel(), y.reshape(-1)
        for i in range(new.size):
            new[i] = (old[i] + 3 * old[i + offset] + old.sum()) % 1001

    if device != "cpu":
        body = """long s = 0; for (long j = 0; j < x_size; j++) s += x[j];
        if (i < y_size) y[i] = (x[i] + 3 * x[i + offset] + s) % 1001;"""
        header = "corners(const long* x, long* y, long offset, long x_size, long y_size)"
        c_codelet(device, header, body, into=corners)

    def sweep(call, old, new):
        for corner in itertools.product(*[range(1, n - 1, 4) for n in shape]):
            wide, tile = ([slice(a - m, a + 4 + m) for a in corner] for m in (1, 0))
            call(old[*wide], new[*tile], 20)

    def by_numpy(x, y, offset):
        flat = x.ravel()
        y.flat = (flat[: y.size] + 3 * flat[offset : offset + y.size] + flat.sum()) % 1001

    arrays = np.random.default_rng(0).integers(0, 1000, (2, *shape))
    handles = [wb.register(array.copy()) for array in arrays]
    with wb.capture() as graph:
        for step in range(3):
            sweep(corners.options(on=device), handles[step % 2], handles[1 - step % 2])
    for _ in range(3):
        assert is_one_bundle(graph.launch())
        for step in range(3):
            sweep(by_numpy, arrays[step % 2], arrays[1 - step % 2])
    np.testing.assert_array_equal([handle.read() for handle in handles], arrays)
    assert wb.runtime().statistics().tasks == 3 * len(graph)


def test_tiny_calls_are_bundled_once_timed_and_longer_ones_are_spread(cpu, add, monkeypatch):
    monkeypatch.setattr(on_host, "_CALLS_PER_TIMING", 0)
    monkeypatch.setattr(on_host, "_TASK_NS", 10**12)
    cells = zeros(5)
    with wb.capture() as graph:
        for cell in cells * 1000:
            add(1.0, cell)
    assert names_of(graph.launch()) == ["add"] * 5000
    assert is_one_bundle(graph.launch())
    monkeypatch.setattr(graph._steps[0], "_longest_ns", 0)
    assert names_of(graph.launch()) == ["add"] * 5000
    assert [cell.read()[0] for cell in cells] == [3000] * 5


def test_long_calls_run_side_by_side(cpu):
    @wb.codelet
    def meet(me: int, flags: wb.R, y: wb.RW):
        y[0] += 1
        for _ in range(10**7):
            y[1] = y[1] * 0.5 + flags[me]

    flags, cells = wb.register(np.ones(2)), zeros(2)
    with wb.capture() as graph:
        for me, cell in enumerate(cells):
            meet.options(on=f"cpu:{me}")(me, flags, cell)
            meet(me, flags, cell)
    for _ in range(3):
        tasks = tasks_of(graph.launch())
        assert {name for name, _ in tasks} == {"meet"} and len({w for _, w in tasks}) == 2
    assert cells[0].read()[0] == 6


@pytest.mark.usefixtures("bundled")
def test_independent_calls_for_different_workers_are_sorted_into_a_bundle_each(accelerator, add):
    x, y = zeros(2)
    with wb.capture() as graph:
        for _ in range(10):
            add.options(on="cpu:1")(1.0, x)
            add.options(on=accelerator)(2.0, y)
    assert tasks_of(graph.launch()) == [(NAME, "cpu:1"), (NAME, f"{accelerator}:0")]
    assert (x.read()[0], y.read()[0]) == (10, 20)


@pytest.mark.usefixtures("bundled")
@pytest.mark.parametrize(("on_cpu", "best"), [(1e-6, "cpu"), (1e-2, "device")])
def test_calls_with_a_choice_go_where_they_are_fastest(accelerator, add, monkeypatch, on_cpu, best):
    host, timed = wb.runtime()._executor.machine.nodes[0].make, False
    monkeypatch.setattr(Models, "duration", lambda _, make, work: on_cpu if make == host else 1e-5)
    monkeypatch.setattr(Models, "trials", lambda *_: [] if timed else [0])
    (y,) = zeros(1)
    with wb.capture() as graph:
        for _ in range(10):
            add(1.0, y)
    assert names_of(graph.launch()) == ["add"] * 10
    timed = True
    ((name, worker),) = tasks_of(graph.launch())
    assert name == NAME and worker.startswith("cpu" if best == "cpu" else accelerator)
    assert y.read()[0] == 20


@pytest.mark.usefixtures("bundled")
@pytest.mark.parametrize("kind", ["cpu", "opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("tiles_that_fit", [1, 16])
def test_launches_survive_the_eviction_of_their_data(kind, tiles_that_fit, add):
    devices = [] if kind == "cpu" else [kind]
    for each in devices:
        require(each)
    limit = {"host" if kind == "cpu" else kind: tiles_that_fit * 4096}
    with wb.Runtime(cpus=2, devices=devices, memory_limit=limit) as runtime:
        ours, others, add_there = wb.empty(24 * 512), wb.empty(20 * 512), add.options(on=kind)
        for tile in (*ours.tiles(512), *others.tiles(512)):
            with tile.acquire(wb.W) as values:
                values[:] = tile.offset[0]
        with wb.capture() as graph:
            for tile in ours.tiles(512):
                add_there(1.0, tile)
                add_there(1.0, tile)
                add_there(1.0, tile)
        for _ in range(3):
            launch = graph.launch()
            for tile in others.tiles(512):
                add_there(100.0, tile)
        assert names_of(launch) == [NAME] * (24 if tiles_that_fit == 1 else 6)
        np.testing.assert_array_equal(ours.read(), np.arange(24 * 512) // 512 * 512 + 9)
        statistics = runtime.statistics()
        assert statistics.evictions
        assert all(n.peak_bytes <= n.limit for n in statistics.nodes.values() if n.limit)


@pytest.mark.usefixtures("bundled")
def test_an_open_block_or_a_missing_tag_holds_back_only_the_calls_that_need_it(device, add):
    held, free, late = zeros(3)
    add_there = add.options(on=device)
    with wb.capture() as graph:
        for cell in (held, free) * 3:
            add_there(1.0, cell)
    with held.acquire():
        graph.launch()
        assert free.read()[0] == 3
    add.options(after="go")(10.0, held)
    graph.launch()
    assert free.read()[0] == 6
    add.options(tag="go")(1.0, late)
    assert held.read()[0] == 16


def test_a_factorisation_can_be_captured(device):
    square = np.random.default_rng(0).random((96, 96))
    matrix = square @ square.T + np.eye(96)
    a = wb.register(np.zeros((96, 96)))
    with wb.capture() as graph:
        kernels.cholesky(a, tile=16)
    for scale in (1, 2, 3):
        with a.acquire(wb.W) as values:
            values[:] = scale * matrix
        graph.launch()
        expected = scipy.linalg.cholesky(scale * matrix, lower=True)
        np.testing.assert_allclose(np.tril(a.read()), expected, atol=1e-10)


@pytest.mark.usefixtures("bundled")
def test_a_bundle_that_writes_overlapping_regions_brings_them_home(c_codelet):
    require("opencl")
    bump = c_codelet("opencl", "bump(long* y, long y_size)", "if (i < y_size) y[i] += 1;")
    boxes, expected = [np.s_[:4, :4], np.s_[2:, 2:], np.s_[1:3, :]], np.zeros((6, 6), int)
    with wb.Runtime(cpus=1, devices=["opencl"]):
        array = expected.copy()
        y = wb.register(array)
        with wb.capture() as graph:
            for box in boxes:
                bump(y[box])
        for _ in range(2):
            launch = graph.launch()
            launch.wait()
            for box in boxes:
                expected[box] += 1
            assert is_one_bundle(launch)
            np.testing.assert_array_equal(array, expected)


@pytest.mark.usefixtures("bundled")
def test_calls_with_a_choice_go_elsewhere_once_their_device_is_lost(add, monkeypatch):
    require("opencl")
    with wb.Runtime(cpus=1, devices=["opencl"]) as runtime:
        executor = runtime._executor
        host, device = executor.machine.nodes
        monkeypatch.setattr(Models, "duration", lambda _, make, work: 1e-5 + (make == host.make))
        monkeypatch.setattr(Models, "trials", lambda *_: [])
        (y,) = zeros(1)
        with wb.capture() as graph:
            for _ in range(10):
                add(1.0, y)
        assert tasks_of(graph.launch()) == [(NAME, device.name)]
        with y.acquire():
            pass
        executor.lose_device(NodeLostError("It is lost.", [device.name]))
        assert executor.retire_device(device.name).wait(60)
        graph.launch().wait()
        assert y.read()[0] == 20


@pytest.mark.usefixtures("bundled")
def test_a_write_follows_the_first_of_many_readers(cpu, add):
    @wb.codelet
    def gather(x: wb.R, y: wb.RW):
        y += x

    x, early, late = zeros(3)
    with wb.capture() as graph:
        gather(x, late)
        gather.options(tag="alone")(x, early)
        for _ in range(20_000):
            gather(x, late)
        add(1.0, x)
    assert names_of(graph.launch()) == [NAME, "gather", NAME]
    assert [each.read()[0] for each in (x, early, late)] == [1, 0, 0]


@pytest.mark.usefixtures("bundled")
def test_a_dropped_graph_that_reduces_gives_its_arrays_back_at_once(cpu, codelets):
    array, total = np.array(0), codelets[1]
    total(np.arange(4), array)
    gc.disable()
    try:
        with wb.capture() as graph:
            total(np.arange(4), wb.register(array))
        graph.launch()
        del graph
        wb.wait()
        assert array.flags.writeable and array == 12
    finally:
        gc.enable()
