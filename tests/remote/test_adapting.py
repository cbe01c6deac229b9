"""An adaptive cluster grows and shrinks with a runtime's backlog."""

import time

import numpy as np
from distributed import Scheduler, SpecCluster, Worker

import workbench as wb
from tests.remote.herd import until
from tests.remote.test_faults import herd, shared_herd, start  # noqa: F401

_LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}


def _nap(y: wb.RW):
    time.sleep(0.05)
    y += 1


def test_a_cluster_grows_from_nothing_and_shrinks_with_no_loss(tmp_path):
    nap = wb.codelet(_nap, target="python")
    worker = {"cls": Worker, "options": {"nthreads": 1, "local_directory": tmp_path, **_LOCAL}}
    scheduler = {"cls": Scheduler, "options": {"port": 0, **_LOCAL}}
    with SpecCluster(scheduler=scheduler, worker=worker) as cluster:
        cluster.adapt(minimum=0, maximum=3, interval="50ms", target_duration="200ms")
        with wb.Runtime(cpus=0, devices=[], remote=cluster) as runtime:
            y, workers, rounds = wb.zeros((12, 8)), set(), 0
            while len(workers) < 3:
                tasks = [nap(row) for _ in range(3) for row in y]
                wb.wait()
                workers, rounds = workers | {task.worker for task in tasks}, rounds + 3
                assert rounds < 100
            until(lambda: len(runtime._executor.machine.present()) == 1)
            np.testing.assert_array_equal(y.read(), rounds)
        until(lambda: not cluster.scheduler.workers)


def test_a_worker_that_joins_gets_a_share_of_tasks_that_had_never_been_timed(herd, tmp_path):  # noqa: F811
    @wb.codelet(target="python")
    def linger(y: wb.RW, flag):
        time.sleep(0 if flag.exists() else 0.1)

    with start(herd) as runtime:
        y, flag = wb.zeros((30, 8)), tmp_path / "joined"
        tasks = [linger.options(on="remote")(row, flag) for _ in range(20) for row in y]
        herd.add_worker()
        until(lambda: "remote:2" in repr(runtime))
        flag.touch()
        wb.wait()
        assert sum(task.worker == "remote:2" for task in tasks) > 20


def test_a_chain_asks_for_one_worker_and_a_wide_graph_for_many(herd, gate):  # noqa: F811
    def target():
        return herd.client.sync(herd.client.scheduler.adaptive_target, target_duration="1ms")

    nap = wb.codelet(_nap, target="python")
    with start(herd), start(herd) as runtime:
        y = wb.register(np.zeros((10, 8)))
        assert target() == 1
        gate.hold(y)
        tasks = [nap(y) for _ in range(50)]
        assert target() == 1
        for task in tasks:
            task.cancel()
        tasks = [nap(row) for row in y for _ in range(100)]
        until(lambda: 5 <= target() <= 10)
        runtime.cancel_pending()
        gate.open()
    assert target() == 0
