"""When `cuda:cpu` is used, and that the rest of the runtime works with it."""

import numpy as np
import pytest

import workbench as wb
from tests.devices.stand_ins.gpus import stand_in_gpus
from tests.emulated import workloads
from workbench.devices import detection, toolchain
from workbench.devices.base import Problem
from workbench.devices.emulated import device as emulated_device
from workbench.kernels._tiling import default_rows, default_tile

pytestmark = pytest.mark.skipif(not emulated_device.detect()[0], reason="needs cuda:cpu")
ADD = """__global__ void add(double a, double* y, long y_size) {
    long i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < y_size) y[i] += a;
}"""


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    absent = Problem("cuda", "No NVIDIA driver is installed.", "Install it.", ordinary=True)
    monkeypatch.setitem(detection._found, "cuda", ([], [absent]))


def tasks_there():
    wb.wait()
    found = wb.runtime().statistics().workers.get("cuda:cpu")
    return found and found.tasks


@pytest.mark.parametrize("mode", [None, "step"])
def test_it_joins_only_for_what_nothing_else_can_run_or_what_asks_for_it(add, mode, monkeypatch):
    with wb.Runtime(cpus=2, mode=mode) as runtime:
        sizes, y = (
            (default_tile(9000, None), default_rows(99, 2**30, 99, None, iterates=True)),
            wb.zeros(9),
        )
        with monkeypatch.context() as patch:
            patch.setattr(toolchain, "clang", None)
            add(1, y)
            assert tasks_there() is None
        wb.codelet(ADD, target="cuda")(2, y)
        add.options(on="cuda")(4, y)
        for _ in range(10):
            add(1, y)
            add.options(on=["cuda", "cpu"])(1, y)
        assert (tasks_there(), y.read().tolist()) == (2, [27] * 9)
        assert sizes == (default_tile(9000, None), default_rows(99, 2**30, 99, None, iterates=True))
        assert runtime.statistics().transfers >= 2
        assert not runtime.statistics().nodes["cuda:cpu"].is_gpu


def test_errors_say_why_it_cannot_help(add, monkeypatch):
    @wb.codelet(target="cupy")
    def with_cupy(y: wb.RW):
        y += 1

    with wb.Runtime(cpus=1), pytest.raises(wb.NoWorkerError, match="`cupy` variant needs a GPU"):
        with_cupy(np.zeros(3))
    with wb.Runtime(devices=[]), pytest.raises(wb.NoWorkerError, match=r"devices=\['cuda:cpu'\]"):
        add.options(on="cuda")(1, np.zeros(3))
    # It does not hide that a GPU is out of order.
    detection._found["cuda"] = [], [Problem("cuda", "CuPy is missing.", "Install it.")]
    with wb.Runtime(cpus=1):
        with pytest.raises(wb.NoWorkerError, match=r"CuPy is missing.*on='cuda:cpu'"):
            add.options(on="cuda")(1, np.zeros(3))
        add.options(on="cuda:cpu")(1, y := np.zeros(3))
        assert y.tolist() == [1, 1, 1]
    monkeypatch.setattr(toolchain, "executable", lambda: None)
    monkeypatch.setattr(emulated_device, "detect", emulated_device.detect.__wrapped__)
    with wb.Runtime(cpus=1), pytest.raises(wb.NoWorkerError, match=r"workbench\[compiler\]"):
        add.options(on="cuda:cpu")(1, np.zeros(3))


@pytest.mark.parametrize(
    ("on", "debug", "expected"),
    [(None, False, None), ("cuda", False, None), ("cuda:cpu", False, 1), ("cuda", True, 1)],
)
def test_beside_a_gpu_it_runs_only_by_name_or_to_debug(c_codelet, on, debug, expected):
    with stand_in_gpus(1), wb.Runtime(cpus=1, devices=["cuda"], debug=debug):
        header = "step(long a, long* y, long y_size)"
        step = c_codelet("cuda", header, "if (i < y_size) y[i] = 2 * y[i] + a;")
        step.options(on=on)(1, y := np.zeros(3, int))
        assert (tasks_there(), y.tolist()) == (expected, [1, 1, 1])


def test_a_mistake_shows_at_its_line_at_once_but_what_it_lacks_only_warns():
    with pytest.raises(wb.CompileError, match=r"line 3:\n.*y\[i\] \+= a\nerror: expected ';'"):
        wb.codelet(ADD.replace("a;", "a"), target="cuda")
    with pytest.raises(wb.CompileError, match=r"line 1:\n.*\nerror: expected '\)'"):
        wb.codelet(ADD.replace(") {", " {"), target="cuda")
    for slip in ("__syncthread();", "cuda_a;", "text = 1;"):
        with pytest.raises(wb.CompileError, match="undeclared"):
            wb.codelet(ADD.replace("a;", f"a; {slip}"), target="cuda")
    with pytest.raises(wb.CompileError, match=r"calls f, which is not defined\. Give it a body"):
        wb.codelet("__device__ double f(double);" + ADD.replace("a;", "f(a);"), target="cuda")
    for lack in ("#include <mma.h>\n" + ADD, ADD.replace("a;", 'a; asm("exit;");')):
        with pytest.warns(UserWarning, match="may have other mistakes"):
            kept = wb.codelet(lack, target="cuda")
        with wb.Runtime(cpus=1), pytest.raises(wb.CompileError, match="may need a GPU"):
            kept(1, np.zeros(3))


def test_its_times_never_stand_for_a_gpus(add, emulated):
    with wb.record() as run:
        add.options(on="cuda")(1, wb.zeros(9))
    with pytest.raises(ValueError, match="no real cuda device"):
        run.machine.edited(devices={"cuda": 1})
    assert run.simulate().tasks["worker"].tolist()[-1] == "cuda:cpu"
    timed = add.benchmark(lambda size: (1, np.zeros(size)), [8], repeats=1)
    assert "Timing CUDA needs a GPU" in str(timed)


def test_check_compares_a_cuda_variant_without_changing_the_runtime(add):
    with wb.Runtime(cpus=1):
        verdicts = {each.variant: each.verdict for each in add.check(1, np.zeros(9)).outcomes}
        assert (verdicts["cuda on cuda:cpu"], tasks_there()) == ("agrees", None)


def test_it_prints_fails_and_keeps_running(emulated, capsys):
    say = wb.codelet(
        """__global__ void say(const float* x) {
            printf("%s %d%%: %*.2f %lld\\n", "thread", threadIdx.x, 5, x[threadIdx.x], 1LL << 40);
            if (x[threadIdx.x] < 0) wb_fail("It is negative.");
        }""",
        target="cuda",
        threads=2,
        block=2,
    )
    with pytest.raises(wb.TaskError, match=r"line 3:\n.*\n.*It is negative"):
        say(np.array([1, -1], np.float32)).wait()
    capsys.readouterr()
    say(np.array([1, 2.5], np.float32)).wait()
    assert capsys.readouterr().out == f"thread 0%:  1.00 {2**40}\nthread 1%:  2.50 {2**40}\n"


def test_graphs_prefetches_copies_and_eviction_work_on_it(add):
    with wb.Runtime(cpus=1, memory_limit={"cuda:cpu": 4096}) as runtime:
        y, there = wb.zeros((8, 128)), add.options(on="cuda")
        y[0].prefetch("cuda")
        with wb.capture() as graph:
            for row in range(8):
                there(row, y[row])
        for _ in range(3):
            graph.launch()
        there(1, y[:3, 5:9])
        expected = np.repeat(3.0 * np.arange(8), 128).reshape(8, 128)
        expected[:3, 5:9] += 1
        np.testing.assert_array_equal(y.read(), expected)
        assert runtime.statistics().evictions


@pytest.mark.parametrize("work", workloads.READY + workloads.ONLY_CUDA, ids=lambda f: f.__name__)
def test_the_projects_own_kernels_pass_every_check_and_are_right(work):
    with wb.Runtime(cpus=1, devices=[]):
        expected = work("cpu") if work in workloads.READY else 1
    with wb.Runtime(cpus=1, devices=["cuda"], debug=True):
        np.testing.assert_allclose(work("cuda"), expected, rtol=1e-9)
        assert tasks_there()
