"""A kernel that ends its device's context. OpenCL is made to behave as CUDA then does."""

import contextlib
import ctypes
import threading

import numpy as np
import pytest

import workbench as wb
from tests.conftest import require
from tests.devices.chaining import make_opencl_chain
from tests.devices.ports import feed_from_python
from workbench.devices import detection
from workbench.devices.opencl import driver as opencl_driver

FATAL = np.float64(666)
ERROR = "CUDA_ERROR_ILLEGAL_ADDRESS"


@pytest.fixture
def dead(monkeypatch):
    """After a launch with the scalar `FATAL`, all fails, even the fences of earlier work."""
    require("opencl")
    dead, driver = threading.Event(), opencl_driver.OpenCLDriver

    def fail_when_dead(owner, name):
        usual = getattr(owner, name)

        def method(self, *args, **kwargs):
            if dead.is_set():
                raise RuntimeError(ERROR)
            result = usual(self, *args, **kwargs)
            if name == "launch" and any(type(a) is np.float64 and a == FATAL for a in args[1]):
                dead.set()
            return result

        monkeypatch.setattr(owner, name, method)

    for name in ("allocate", "launch", "copy", "copy_now"):
        fail_when_dead(driver, name)
    fail_when_dead(opencl_driver._Events, "poll")
    monkeypatch.setattr("workbench.execution.loops.operations._answered", set())
    device = detection.detect("opencl")[0][0]
    monkeypatch.setattr(device, "fault", lambda: ERROR if dead.is_set() else None, raising=False)
    return dead


@pytest.fixture(params=["in order", "chained", "debug"])
def fragile(request, dead, monkeypatch):
    (make_opencl_chain if request.param == "chained" else feed_from_python)(monkeypatch)
    with wb.Runtime(cpus=2, devices=["opencl"], debug=request.param == "debug") as runtime:
        yield runtime


def test_the_task_is_reported_and_the_others_go_on(fragile, add):
    on_device = add.options(on="opencl")
    safe, only_there, victim = (wb.register(np.zeros(8), name=n) for n in ("safe", "there", "v"))
    on_device(1.0, safe)
    on_device(1.0, only_there).wait()
    safe.read()

    with pytest.raises(wb.TaskError) as caught:
        on_device(FATAL, victim).wait()
    for words in ("The task add failed on opencl:0", ERROR, "restart the kernel", "debug=True"):
        assert words in str(caught.value)

    for _ in range(20):
        add(1.0, safe)
    assert (safe.read() == 21).all()
    with pytest.raises(wb.TaskError, match=ERROR):
        only_there.read()
    with pytest.raises(wb.NoWorkerError, match="restart the kernel"):
        on_device(1.0, safe)
    fragile.close()

    with pytest.warns(RuntimeWarning, match="restart the kernel"):
        later = wb.Runtime(cpus=1, devices=["opencl"])
    assert repr(later) == "<Runtime: 1 CPU worker>"
    with pytest.raises(wb.NoWorkerError, match="restart the kernel"):
        wb.Runtime(cpus=0, devices=["opencl"])


def test_a_task_that_takes_its_own_input_with_it_has_failed_all_the_same(fragile, add):
    y = wb.register(np.zeros(8))
    add.options(on="opencl")(1.0, y).wait()
    task = add.options(on="opencl")(FATAL, y)
    later = add(1.0, y)
    with pytest.raises(wb.TaskError, match=r"^The task add failed on opencl:0"):
        task.wait()
    with pytest.raises(wb.TaskError, match=ERROR):
        later.wait()
    with contextlib.suppress(wb.TaskError):  # The loss of `y` may be told apart from its cause.
        fragile.close()
    assert "failed" in repr(task)


def test_a_suspect_is_not_run_again_on_the_cpu(fragile, add):
    class Device(wb.Policy):
        def choose(self, task, options):
            return options[-1]

    fragile.scheduler = Device()
    y = wb.register(np.zeros(8))
    with pytest.raises(wb.TaskError, match=r"^The task add failed on opencl:0"):
        add(FATAL, y).wait()


def test_a_device_that_a_check_has_ended_is_not_blamed_on_the_next_task(fragile, add):
    report = add.check(FATAL, np.zeros(8))
    assert not report and ERROR in str(report)
    y = wb.register(np.zeros(8))
    for _ in range(20):
        add(1.0, y)
    assert (y.read() == 20).all()


def test_a_fault_that_the_engine_sees_itself(dead, add):
    runtime, on_device = wb.Runtime(cpus=2, devices=["opencl"]), add.options(on="opencl")
    safe, y = wb.register(np.zeros(8)), wb.register(np.zeros(8))
    for handle in (safe, y):
        on_device(1.0, handle).wait()
    safe.read()

    @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 5)
    def event_info(event, name, size, answer, written):
        dead.set()
        ctypes.c_int.from_address(answer).value = -5
        return 0

    calls = runtime._executor.ports[1].record.opencl
    calls.clGetEventInfo = ctypes.cast(event_info, ctypes.c_void_p).value
    first = on_device(1.0, y)
    with contextlib.suppress(wb.NoWorkerError):
        for _ in range(200):
            on_device(1.0, y)
    with pytest.raises(wb.TaskError, match=rf"(?s)^The task add failed on opencl:0.*{ERROR}"):
        first.wait()
    for _ in range(20):
        add(1.0, safe)
    assert (safe.read() == 21).all()
    with contextlib.suppress(wb.TaskError):  # Others may have been on the device too.
        runtime.close()
    assert "closed" in repr(runtime)


ON_A_GPU = """
import warnings

@wb.codelet
def poke(far: int, y: wb.RW):
    y += 1

poke.add_variant("cuda", '''__global__ void poke(long far, double* y, long y_size) {
    if (threadIdx.x < y_size) y[threadIdx.x + far] += 1;
}''')
on_gpu = poke.options(on="cuda")

def fails(action):
    try:
        action()
    except wb.WorkbenchError as error:
        print(error)
        return str(error)
    raise AssertionError("It did not fail.")

with wb.Runtime(cpus=2, devices=["cuda"], debug=DEBUG):
    safe, y = wb.register(np.zeros(8)), wb.register(np.zeros(8))
    on_gpu(0, safe)
    for _ in range(BEFORE):
        on_gpu(0, y).wait()
    assert safe.read()[0] == 1
    message = fails(on_gpu(2**42, y).wait)
    assert "The task poke failed on cuda:0" in message and "restart the kernel" in message
    for _ in range(50):
        poke(0, safe)
    assert safe.read()[0] == 51
    fails(y.read)
    assert "restart the kernel" in fails(lambda: on_gpu(0, safe))
with warnings.catch_warnings(record=True) as seen, wb.Runtime(cpus=1) as later:
    assert any("restart the kernel" in str(w.message) for w in seen) and "cuda" not in repr(later)
    poke(0, array := np.zeros(8))
    assert array[0] == 1
"""


@pytest.mark.gpu
@pytest.mark.parametrize(("debug", "before"), [(False, 0), (False, 200), (True, 0)])
def test_an_illegal_address_on_a_gpu(script, debug, before):
    result = script(f"DEBUG, BEFORE = {debug}, {before}\n{ON_A_GPU}")
    assert result.returncode == 0, result.stdout + result.stderr
