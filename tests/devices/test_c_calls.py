"""`cupy` variants that yield C calls, and kernels that fail their tasks, with no Python."""

import ctypes
import sys

import numpy as np
import pytest

import workbench as wb
from tests.devices.ports import watch_python
from tests.devices.stand_ins.gpus import stand_in_gpus
from tests.devices.stand_ins.kernels import P
from workbench.devices.cuda import libcuda

pytestmark = pytest.mark.timeout(120)

STEP = f"""extern "C" __global__ void step(long a, long* y, long y_size) {{
    if (threadIdx.x < y_size) y[threadIdx.x] = (2 * y[threadIdx.x] + a) % {P};
}}"""
REFUSE = """extern "C" __global__ void refuse(const long* y, int* failed) {
    if (y[0] < 0) *failed = 1;
}"""


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def cupy(request):
    if request.param == "real":
        yield pytest.importorskip("cupy")
    else:
        with stand_in_gpus(1):
            yield sys.modules["cupy"]


@pytest.fixture(params=["engine", "debug"])
def in_python(request, cupy, monkeypatch):
    """It has the operations that Python made, or stays empty where Python is meant to."""
    with wb.Runtime(cpus=1, devices=["cuda:0"], debug=request.param == "debug"):
        yield watch_python(monkeypatch) if request.param == "engine" else []


def test_a_variant_runs_once_for_like_calls_and_the_engine_makes_its_calls(cupy, in_python):
    copy, kernel = libcuda.library().slow.cuMemcpyAsync, cupy.RawKernel(STEP, "step")

    @wb.codelet(target="cupy")
    def shuffle(x: wb.RW, a: int):
        stream = cupy.cuda.get_current_stream()
        yield copy, x[:1, 2:], x[2:, 1:], 2 * x.itemsize, stream
        yield kernel, (1,), (32,), a, x[1:], x[1:].size

    expected = np.arange(24).reshape(6, 4)
    x = wb.register(expected.copy())
    for a in [1, 2, 3] * 20:
        for first in (0, 3):
            shuffle(x[first : first + 3], a)
            tile = expected[first : first + 3]
            tile[0, 2:], tile[1:] = tile[2, 1:3], (2 * tile[1:] + a) % P
    assert (x.read() == expected).all() and not in_python


def test_variants_take_turns_at_a_scratch_buffer(cupy, in_python):
    copy = libcuda.library().slow.cuMemcpyAsync
    with libcuda.context(0):
        scratch = cupy.cuda.runtime.malloc(2**20)

    @wb.codelet(target="cupy")
    def turn_round(x: wb.RW):
        stream, half = cupy.cuda.get_current_stream(), len(x) // 2
        yield copy, scratch, x, half * 8, stream
        yield copy, x, x[half:], half * 8, stream
        yield copy, x[half:], scratch, half * 8, stream

    values = np.arange(8 * 2**16).reshape(8, -1)
    rows = [wb.register(row.copy()) for row in values]
    for row in rows * 3:
        turn_round(row)
    assert (np.array([row.read() for row in rows]) == np.roll(values, 2**15, axis=1)).all()
    with libcuda.context(0):
        cupy.cuda.runtime.free(scratch)


def test_a_kernel_raises_the_error_that_it_is_given(cupy, in_python):
    kernel = cupy.RawKernel(REFUSE, "refuse")

    @wb.codelet(target="cupy")
    def check(y: wb.RW):
        yield kernel, (1,), (1,), y, ValueError("it is negative")

    rows = [wb.register(np.array([-1 if index == 550 else index])) for index in range(600)]
    tasks = [check(row) for row in rows]
    after = check(rows[550])
    with pytest.raises(wb.TaskError, match="ValueError: it is negative"):
        wb.wait()
    assert [task for task in tasks if task.exception()] == [tasks[550]] and after.cancelled()
    assert not in_python


def test_wb_fail_needs_python_only_to_say_why(cupy, in_python, c_codelet):
    body = 'if (y[0] < 0) wb_fail("negative"); y[0] += a;'
    add = c_codelet("cuda", "add_or_fail(long a, long* y)", body, threads=1, block=1)
    y = wb.register(np.zeros(1, np.int64))
    for a in range(10):
        add(a, y)
    assert y.read()[0] == 45
    add(-50, y)
    with pytest.raises(wb.TaskError, match="negative"):
        add(1, y).wait()
    assert not in_python


def test_a_status_fails_the_task_and_later_calls_are_not_made(cupy, in_python):
    made = []
    refusing = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda n: made.append(n) or n)

    @wb.codelet(target="cupy")
    def calls(y: wb.RW):
        yield refusing, 0
        yield refusing, 7
        yield refusing, 0

    with pytest.raises(wb.TaskError, match="has returned the status 7"):
        calls(wb.register(np.zeros(1))).wait()
    assert made == [0, 7]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("yield 1", "no C call"),
        ("yield function, 0.5", "no float by value"),
        ("yield function, y[0]", "cannot see its arrays' values"),
        ("yield function, KeyError(), KeyError()", "only one error"),
    ],
)
def test_what_is_no_c_call_fails_the_task(cupy, in_python, line, message):
    source = f"import ctypes\nfunction = ctypes.CDLL(None).abs\ndef k(y: wb.RW):\n    {line}"
    task = wb.codelet(source, target="cupy")(wb.register(np.zeros(2)))
    with pytest.raises(wb.TaskError, match=message):
        task.wait()
