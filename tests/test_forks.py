"""A forked child gets an error or a runtime of its own, never a hang, and its parent no harm."""

import textwrap
from types import SimpleNamespace

import pytest

import workbench as wb
from tests.conftest import require
from workbench.devices import detection

# The children leave as scripts do, so their exit handlers and finalizers run too.
PRELUDE = """
import faulthandler, multiprocessing, os, sys, threading, time

@wb.codelet
def add(y: wb.RW):
    y += 1

ADD = "__kernel void add(__global double* y) { y[get_global_id(0)] += 1; }"

def added(on=None):
    y = np.zeros(2)
    add.options(on=on)(y)
    return y.tolist()

def refused(action, words):
    try:
        action()
    except wb.WorkbenchError as error:
        assert words in str(error), error
    else:
        raise AssertionError("it was not refused")

def in_child(body, leave=sys.exit):
    if not (child := os.fork()):
        faulthandler.dump_traceback_later(60, exit=True)
        body()
        leave(0)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture
def forking(script):
    def run(source, **environment):
        done = script(f"{PRELUDE}{textwrap.dedent(source)}print('right')", **environment)
        assert (done.returncode, done.stdout) == (0, "right\n"), done.stderr
        assert "Traceback" not in done.stderr, done.stderr

    return run


def test_a_child_leaves_opencl_and_all_that_it_inherits_to_its_parent(forking, tmp_path):
    require("opencl")
    # With no programs on the path, the parent needs a linker of ours after its children's exit.
    source = """
        add.add_variant("opencl", ADD)
        opened = threading.Event()

        @wb.codelet(target="python")
        def hold(y: wb.RW):
            opened.wait()

        def child():
            for action in (
                *(y.read, y[:1].read, y.unregister, y.wont_use, y.acquire().__enter__),
                *(task.wait, launch.wait, lambda: add(array), lambda: wb.register(array)),
            ):
                refused(action, "fork")
            refused(graph.launch, "not the current one")
            refused(lambda: add(y), "another runtime")
            refused(lambda: added("opencl"), "'spawn'")
            refused(lambda: wb.Runtime(devices=["opencl"]), "fork of one that had started OpenCL")
            assert returned.read().tolist() == [1] and not task.cancel()
            add.add_variant("opencl", ADD)
            assert added() == [1, 1] and list(wb.runtime().statistics().nodes) == ["host"]
            runtime.close()

        def in_pool(a):
            return a + added()[0]

        with wb.Runtime(cpus=2, devices=["opencl"]) as runtime:
            returned, y = wb.register(np.zeros(1)), wb.register(array := np.zeros(2))
            add(returned)
            returned.unregister()
            with wb.capture() as graph:
                add.options(on="opencl")(y)
            for _ in range(20):
                graph.launch().wait()
            task, launch = hold(y), graph.launch()
            with multiprocessing.get_context("fork").Pool(2) as pool:
                assert pool.map_async(in_pool, range(4)).get(60) == [1, 2, 3, 4]
            in_child(child)
            opened.set()
            add.add_variant("opencl", ADD.replace("+= 1", f"+= 2 + 0 * {os.getpid()}"))
            add.options(on="opencl")(y)
        assert array.tolist() == [23, 23]
    """
    forking(source, PATH=str(tmp_path), POCL_CACHE_DIR=str(tmp_path / "cache"))


def test_a_fork_while_other_threads_submit_compile_and_hold_locks(forking):
    forking("""
        from workbench.data import observers
        from workbench.execution import blas
        from workbench.execution.arrays import registry
        from workbench.execution import runtimes

        executor, y = wb.Runtime(cpus=2, devices=[])._executor, wb.register(np.zeros(2))
        stop = threading.Event()
        added()

        def child():
            refused(y.read, "fork")
            refused(y[1:].read, "fork")
            with wb.record():
                assert added() == [1, 1]
            wb.codelet(target="python")(lambda: None)().wait()

        def submit():
            while not stop.wait(0.001):
                [add(y[:1]) for _ in range(50)], added()

        def compile_anew():
            source = f"def fill(y: wb.W):\\n    y[0] = {time.time_ns()}"
            wb.codelet(source)(np.zeros(1))

        def hold_locks(held):
            memory = registry._registered
            with runtimes._starting, memory.lock, observers.changing, blas.limit._lock:
                with executor.log._lock, executor.submitter.reducing, y._store._lock:
                    held.set()
                    stop.wait()

        threads = [threading.Thread(target=f, daemon=True) for f in (submit, compile_anew)]
        for thread in threads:
            thread.start()
        for _ in range(4):
            time.sleep(0.05)
            in_child(child, os._exit)
        threading.Thread(target=hold_locks, args=[held := threading.Event()], daemon=True).start()
        held.wait()
        in_child(child, os._exit)
        stop.set()
        for thread in threads:
            thread.join()

        @wb.codelet(target="python")
        def fork_in_a_kernel():
            in_child(child, os._exit)

        fork_in_a_kernel().wait()
        with wb.record(), wb.capture():
            in_child(child, os._exit)
    """)


def test_a_child_leaves_the_cluster_to_its_parent(forking, tmp_path):
    source = """
        @wb.codelet(target="python")
        def add_afar(y: wb.RW):
            y += 1

        def child():
            refused(y.read, "fork")
            refused(lambda: wb.Runtime(devices=[], remote=1), "'spawn'")
            with wb.Runtime(cpus=1, devices=[]):
                assert added() == [1, 1]

        with wb.Runtime(cpus=1, devices=[], remote=1):
            y = wb.register(np.zeros(2))
            add_afar.options(on="remote")(y).wait()
            in_child(child)
            add_afar.options(on="remote")(y)
            assert y.read().tolist() == [2, 2]
            assert any("workbench-cluster" in name for name in os.listdir(os.environ["TMPDIR"]))
    """
    forking(source, TMPDIR=str(tmp_path))


def test_cuda_is_left_out_only_if_the_parent_had_started_it(monkeypatch):
    absent = ([], ["No NVIDIA driver is installed."])
    monkeypatch.setattr(detection, "_inherited", [])
    monkeypatch.setattr(detection, "_found", {"cuda": absent})
    detection._leave_out_after_fork()
    assert detection.detect("cuda") == absent
    detection._found["cuda"] = ([SimpleNamespace(name="cuda:0")], [])
    detection._leave_out_after_fork()
    with pytest.raises(wb.NoWorkerError, match=r"fork of one that had started CUDA.*'spawn'"):
        detection.choose(["cuda"])


@pytest.mark.gpu
def test_a_child_leaves_cuda_to_its_parent(forking):
    forking("""
        add.add_variant("cuda", "__global__ void add(double* y) { y[threadIdx.x] += 1; }", block=2)

        def child():
            refused(lambda: added("cuda"), "fork of one that had started CUDA")
            assert added() == [1, 1]

        assert added("cuda") == [1, 1]
        in_child(child)
        assert added("cuda") == [1, 1]
    """)
