"""Connecting to a cluster, starting one, and leaving it."""

import asyncio
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, Security
from distributed.comm import connect

import workbench as wb
from workbench.devices.remote import installation, messages, private
from workbench.devices.remote.cluster import Cluster
from workbench.errors import NodeLostError


def traces(dask_worker):
    import threading

    return (
        sorted(dask_worker.handlers),
        sorted(dask_worker.plugins),
        [thread.name for thread in threading.enumerate() if "workbench" in thread.name],
        [op for op in dask_worker._comms.values() if "workbench" in str(op)],
    )


def test_each_worker_is_a_node_with_its_threads_and_memory(remote, client):
    statistics = remote.statistics()
    limits = {w["memory_limit"] for w in client.scheduler_info()["workers"].values()}
    for name in ("remote:0", "remote:1"):
        node = statistics.nodes[name]
        assert {node.capacity} == limits and 0 < node.limit < node.capacity and not node.is_gpu
        assert [w for w, worker in statistics.workers.items() if worker.node == name] == [
            f"{name}.0",
            f"{name}.1",
        ]


@pytest.mark.parametrize("by_address", [False, True])
def test_closing_leaves_nothing_behind_and_the_client_open(client, add, by_address):
    before, y = client.run(traces), np.zeros(2**17)
    with wb.Runtime(cpus=1, devices=[], remote=client.scheduler.address if by_address else client):
        handle = wb.register(y)
        for index in range(4):
            add.options(on=f"remote:{index % 2}")(1, handle)
        assert client.run(traces) != before
    assert (y == 4).all()
    assert client.run(traces) == before
    assert client.submit(abs, -3).result() == 3


def test_two_runtimes_share_a_cluster(client, add):
    with wb.Runtime(cpus=1, devices=[], remote=client):
        first = wb.register(np.zeros(3))
        add.options(on="remote:0")(1, first)
        with wb.Runtime(cpus=1, devices=[], remote=client):
            second = wb.register(np.zeros(3))
            add.options(on="remote:0")(10, second)
        add.options(on="remote:0")(1, first)
    assert (first.read()[0], second.read()[0]) == (2, 10)


def test_a_dropped_connection_fails_what_is_asked_and_frees_the_worker(client):
    before, cluster = client.run(traces), Cluster(client, [], print, cpu_opencl=False)
    try:
        first, second = (device.connection for device in cluster.devices if device.kind == "remote")
        first._loop.soon(first._comm.abort)
        with pytest.raises(NodeLostError, match=r"remote:0 at tcp://127\.0\.0\.1") as caught:
            while True:
                first.ask(messages.Measure(0))
        assert caught.value.nodes[0] == "remote:0" and second.loss is None
        while client.run(traces)[first.address] != before[first.address]:
            time.sleep(0.01)
    finally:
        cluster.close()


def test_a_runtime_that_cannot_start_leaves_nothing(client):
    before = client.run(traces)
    with pytest.raises(ValueError, match="remote:7"):
        wb.Runtime(devices=[], remote=client, memory_limit={"remote:7": 100})
    assert client.run(traces) == before


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        (0, ValueError, "at least 1 process"),
        (True, TypeError, "a Dask client, a cluster"),
        (1.5, TypeError, "a number of processes"),
        ("nonsense://", wb.WorkbenchError, "Check the address"),
    ],
)
def test_what_is_no_cluster_is_refused(given, error, words):
    with pytest.raises(error, match=words):
        wb.Runtime(devices=[], remote=given)


def test_a_closed_client_is_refused(scheduler_address):
    with Client(scheduler_address, set_as_default=False) as client:
        pass
    with pytest.raises(ValueError, match="is closed"):
        wb.Runtime(devices=[], remote=client)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("sys.modules[name] = None", "cannot import codelet-workbench .*ModuleNotFoundError"),
        ("stand_in(python, '0.0.7', digest)", "has codelet-workbench 0.0.7, and the notebook has"),
        ("stand_in('3.4', version, digest)", "has Python 3.4, and the notebook has"),
        ("stand_in(python, version, 'other')", "has another build"),
    ],
)
def test_a_worker_with_another_installation_is_told_what_to_install(client, change, words):
    def alter(name=installation.__name__, edition=installation.edition()):  # noqa: B008
        import sys
        import types

        def stand_in(*edition):
            sys.modules[name] = types.SimpleNamespace(edition=lambda: edition)

        names = dict(zip(["python", "version", "digest"], edition, strict=True))
        exec(change, {**names, "sys": sys, "name": name, "stand_in": stand_in})

    def restore(name=installation.__name__):
        import sys

        del sys.modules[name]

    address = min(client.nthreads())
    client.run(alter, workers=[address])
    try:
        with pytest.raises(wb.WorkbenchError, match=f"{address} {words}") as caught:
            wb.Runtime(devices=[], remote=client)
    finally:
        client.run(restore, workers=[address])
    assert f"pip install 'codelet-workbench[remote]=={installation.edition()[1]}'" in str(
        caught.value
    )


def test_a_notebook_that_is_older_than_its_installation_is_told_to_restart(client, monkeypatch):
    monkeypatch.setattr(installation, "_DIGEST", "before the upgrade")
    with pytest.raises(wb.WorkbenchError, match=r"another build.*restart Python") as caught:
        wb.Runtime(devices=[], remote=client)
    assert "pip install" not in str(caught.value)


def test_commands_and_data_use_the_clusters_tls(tmp_path, add):
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "certificate.pem")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=cluster"
    subprocess.run(
        [*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    files = {f"tls_{role}_key": key for role in ("client", "scheduler", "worker")}
    files |= {f"tls_{role}_cert": certificate for role in ("client", "scheduler", "worker")}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=False,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            security=Security(require_encryption=True, tls_ca_file=certificate, **files),
        ) as cluster,
        wb.Runtime(cpus=1, devices=[], remote=cluster),
    ):
        handles = [wb.register(np.zeros(size)) for size in (3, 2**18)]
        for y in handles:
            add.options(on="remote:0")(1, y)
            add.options(on="remote:1")(2, y)
            assert (y.read() == 3).all()
        ours = [
            comm
            for worker in cluster.workers.values()
            for comm, op in list(worker._comms.items())
            if "workbench" in str(op)
        ]
        assert len(ours) > 4 and all(comm.stream.socket.cipher() for comm in ours)


def test_a_cluster_of_threads_in_this_process_serves_too(add):
    local = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        Client(n_workers=2, processes=False, set_as_default=False, **local) as client,
        wb.Runtime(cpus=0, devices=[], remote=client),
    ):
        for y in [wb.register(np.zeros(size)) for size in (3, 2**18)]:
            add.options(on="remote:0")(1, y)
            add.options(on="remote:1")(2, y)
            assert (y.read() == 3).all()


def test_a_script_starts_processes_that_admit_no_stranger_and_end_with_it(script):
    """It has no `__main__` guard, and never closes its runtime."""
    result = script(
        """
        import asyncio, atexit, os, psutil
        from distributed.comm import connect
        from workbench.devices.remote import private

        pids, y = np.zeros(2), np.zeros(2**17)
        atexit.register(lambda: print("home", y.min()))
        wb.Runtime(cpus=1, devices=[], remote=2)

        @wb.codelet(target="python")
        def where(pid: wb.W, y: wb.RW):
            pid[:] = os.getpid()
            y += 1

        handle = wb.register(y)
        for index in range(2):
            where.options(on=f"remote:{index}")(pids[index : index + 1], handle)
        print(*pids.astype(int))

        async def gets_in(scheme, port):
            try:
                await (await connect(f"{scheme}://127.0.0.1:{port}")).close()
            except OSError:
                return False
            return True

        async def gets_in_with_a_guess(port):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(private._GREETING + bytes(64))
            await reader.readexactly(64)
            is_greeted = bool(await reader.read(1))
            writer.close()
            return is_greeted

        for process in map(psutil.Process, [os.getpid(), *map(int, pids)]):
            [(ip, port)] = [c.laddr for c in process.net_connections() if c.status == "LISTEN"]
            tries = gets_in("private", port), gets_in("tcp", port), gets_in_with_a_guess(port)
            print(ip, *map(asyncio.run, tries))
        # Dask's threads will never submit a task with this tag, so the wait must not go on.
        task = where.options(after="never")(wb.empty(1), wb.register(np.zeros(1)))
        try:
            task.wait()
        except wb.DeadlockError:
            task.cancel()
        """
    )
    assert (result.returncode, result.stderr) == (0, "")
    pids, *listening, last = result.stdout.splitlines()
    assert listening == ["127.0.0.1 True False False"] * 3 and last == "home 2.0"
    assert len(set(pids.split())) == 2 and not any(map(psutil.pid_exists, map(int, pids.split())))


def test_a_listener_with_another_key_is_sent_nothing():
    async def call():
        heard = asyncio.get_running_loop().create_future()

        async def answer(reader, writer):
            writer.write(bytes(64))
            heard.set_result(await reader.read())
            writer.close()

        async with await asyncio.start_server(answer, "127.0.0.1") as server:
            with pytest.raises(OSError, match="not of this process's cluster"):
                await connect(f"private://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            return await heard

    assert len(asyncio.run(call())) == len(private._GREETING) + private._CHALLENGE_BYTES


def test_each_gpu_is_one_node_on_the_worker_that_lists_it_first(client):
    """dask-cuda shows each worker all the GPUs, in another order. The third does not work."""

    def show_gpus(dask_worker):
        import types

        import pytest

        from workbench.devices.base import Problem

        def gpu(index, uuid):
            names = {"name": f"cuda:{index}", "identity": f"H200 #{index}", "hardware": "H200"}
            sizes = dict.fromkeys(["capacity", "largest_buffer"], 1)
            return types.SimpleNamespace(uuid=uuid, cores=0, doubles=True, **names, **sizes)

        def problem_of(device):
            return device.uuid == "c" and Problem("cuda", f"{device.name} is full.", "")

        gpus = [gpu(*each) for each in enumerate(["abc", "bca"][int(dask_worker.name)])]
        dask_worker.patch = patch = pytest.MonkeyPatch()
        patch.setattr("workbench.devices.remote.offers.detect", lambda kind, threads: (gpus, []))
        patch.setattr("workbench.devices.remote.session.problem_of", problem_of)

    client.run(show_gpus)
    try:
        cluster = Cluster(client, [], (problems := []).append, cpu_opencl=False)
        cluster.close()
    finally:
        client.run(lambda dask_worker: dask_worker.patch.undo())
    gpus = {device.name: device.identity[-1] for device in cluster.devices if device.is_gpu}
    assert gpus == {"remote:0/cuda:0": "a", "remote:1/cuda:0": "b"}
    assert [problem.cause for problem in problems] == ["On remote:1, cuda:1 is full."]


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "workbench.devices.remote.cluster", raising=False)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(wb.WorkbenchError, match=r"pip install 'codelet-workbench\[remote\]'"):
        wb.Runtime(devices=[], remote=2)
