"""How data moves to, from and between remote nodes."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb
from tests.conftest import require
from workbench.devices.detection import detect
from workbench.devices.remote.messages import Block
from workbench.devices.remote.worker_nodes import DeviceNode

MIB = 2**20


@pytest.fixture(scope="module")
def scale():
    @wb.codelet(target="python")
    def scale(a: float, y: wb.RW):
        y *= a

    return scale


def legs(run):
    """Return the nodes at the two ends of each transfer, and its bytes."""
    trace = run._trace
    names = [node.name for node in trace.nodes]
    return [(names[t["source"]], names[t["target"]], t["bytes"]) for t in trace.transfers]


def test_a_chain_of_100_tasks_moves_its_data_once_each_way(remote, add):
    y = wb.register(np.zeros(MIB // 8))
    with wb.record() as run:
        for _ in range(100):
            add.options(on="remote:1")(1, y)
        assert (y.read() == 100).all()
    assert legs(run) == [("host", "remote:1", MIB), ("remote:1", "host", MIB)]


@pytest.mark.parametrize("size", [5, MIB])
def test_a_copy_between_remote_nodes_does_not_pass_through_the_notebook(remote, scale, size):
    @wb.codelet(target="python")
    def count(y: wb.W):
        y[:] = np.arange(y.size)

    @wb.codelet(target="python")
    def total(x: wb.R, y: wb.W):
        y[:] = x.sum()

    x, y = wb.empty(size), wb.empty(1)
    with wb.record() as run:
        count.options(on="remote:0")(x)
        total.options(on="remote:1")(x, y)
        assert y.read()[0] == size * (size - 1) // 2
    assert legs(run) == [("remote:0", "remote:1", 8 * size), ("remote:1", "host", 8)]


def test_copies_overlap_a_kernel(remote, scale, tmp_path):
    @wb.codelet(target="python")
    def linger(file, y: wb.W):
        deadline = time.monotonic() + 60
        while not file.exists():
            assert time.monotonic() < deadline
            time.sleep(0.001)
        y[:] = 0

    y = wb.register(np.ones(MIB))
    scale.options(on="remote:0")(5, y).wait()
    for _ in range(2):
        linger.options(on="remote:0")(tmp_path / "go", wb.empty(1))
    assert (y.read() == 5).all()
    (tmp_path / "go").touch()
    wb.wait()


@pytest.mark.parametrize("side", [12, 900])
@pytest.mark.parametrize("order", ["C", "F", "reversed"])
def test_overlapping_strided_regions_stay_coherent(remote, scale, side, order):
    values = np.random.default_rng(0).normal(size=(side, side))
    given = values[::-1].copy()[::-1] if order == "reversed" else values.copy(order)
    y, chance = wb.register(given), np.random.default_rng(1)
    for _ in range(25):
        box = tuple(slice(*sorted(chance.choice(side + 1, 2, replace=False))) for _ in range(2))
        scale.options(on=str(chance.choice(["cpu", "remote:0", "remote:1"])))(-1.5, y[box])
        values[box] *= -1.5
    np.testing.assert_array_equal(y.unregister(), values)


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 1, 2), (70_000,)])
@pytest.mark.parametrize("dtype", ["?", "c16", "M8[s]", "i2", "u1,f8"])
def test_every_shape_and_dtype_arrives_as_it_is(remote, shape, dtype):
    @wb.codelet(target="python")
    def copy(x: wb.R, y: wb.W):
        y[...] = x

    values = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    between, result = wb.empty(shape, dtype), wb.empty(shape, dtype)
    copy.options(on="remote:0")(values, between)
    copy.options(on="remote:1")(between, result)
    np.testing.assert_array_equal(result.read(), values)


def held_bytes(dask_worker):
    sessions = [h.__self__ for name, h in dask_worker.handlers.items() if "workbench" in name]
    return sum(each._transport.record.held_bytes for each in sessions)


def test_a_node_keeps_within_its_limit_by_evicting(client, scale):
    with wb.Runtime(cpus=1, devices=[], remote=client, memory_limit={"remote": 2 * MIB}) as runtime:
        y = wb.register(np.ones(MIB))
        for tile in [*y.tiles(MIB // 8)] * 2:
            scale.options(on="remote:0")(2, tile)
        wb.wait()
        assert MIB <= max(client.run(held_bytes).values()) <= 4 * MIB
        statistics = runtime.statistics()
        assert statistics.evictions >= 6 and statistics.nodes["remote:0"].peak_bytes <= 2 * MIB
        assert (y.read() == 4).all()
        with pytest.raises(wb.TaskTooLargeError, match="remote:1, whose limit is 2"):
            scale.options(on="remote:1")(2, y)


def test_a_kernel_on_a_full_device_waits_for_the_free_that_it_has_overtaken(monkeypatch):
    require("opencl")
    node, refused = DeviceNode(detect("opencl")[0][0], None, bytes), threading.Event()
    allocate = node.driver.allocate

    def allocate_one(nbytes):
        if node._buffers:
            refused.set()
            raise MemoryError
        return allocate(nbytes)

    monkeypatch.setattr(node.driver, "allocate", allocate_one)
    with contextlib.closing(node), ThreadPoolExecutor() as threads:
        node.buffer(Block(1, 8, 1, 1))
        waiting = threads.submit(node.buffer, Block(2, 8, 1, 1))
        refused.wait()
        node.free(1)
        assert waiting.result() is node._buffers[2]


def test_the_scheduler_spreads_slow_tasks_and_measures_the_links(client):
    @wb.codelet(target="python")
    def slow(y: wb.RW):
        time.sleep(0.01)
        y += 1

    with wb.Runtime(cpus=0, devices=[], remote=client) as runtime:
        y = wb.register(np.zeros(MIB))
        for tile in y.tiles(MIB // 32):
            slow(tile)
        assert (y.read() == 1).all()
        assert all(worker.tasks for worker in runtime.statistics().workers.values())
        models, makes = (
            runtime._executor.plans.models,
            [n.make for n in runtime._executor.plans.nodes],
        )
        unknown = models.link("no", "such")
        assert unknown not in (models.link(*makes[:2]), models.link(*makes[1::-1]))


def test_new_data_copies_halos_and_scratch_stay_on_a_worker(remote):
    @wb.codelet(target="python")
    def smooth(u: wb.R, v: wb.RW, work: wb.Scratch):
        work[...] = u[:-2] + u[2:]
        v += work

    u, v, work = wb.ones(64), wb.zeros(64), wb.empty(16)
    for old, new in zip(u.tiles(16, halo=1, boundary=5), v.tiles(16), strict=True):
        smooth.options(on="remote:1")(old, new, work)
    w = v.copy()
    w[1:3] = 7
    wb.wait()
    assert {each.node for each in remote.statistics().workers.values() if each.tasks} == {
        "remote:1"
    }
    assert w.read().tolist() == [6, 7, 7, *[2] * 60, 6]
