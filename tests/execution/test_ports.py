"""C kernels and their copies, which the engine enqueues with no Python."""

import ctypes
import gc
import re
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import workbench as wb
from tests.conftest import require
from tests.devices.ports import watch_python

SIZE = 64
BYTES = 8 * SIZE


@pytest.fixture(params=["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def kind(request):
    require(request.param)
    return request.param


@pytest.fixture
def in_python(monkeypatch):
    return watch_python(monkeypatch)


@pytest.fixture(autouse=True)
def _python_enqueues_nothing(in_python):
    yield
    assert not in_python


@pytest.fixture
def runtime(kind):
    with wb.Runtime(cpus=2, devices=[kind]) as runtime:
        yield runtime


@pytest.fixture
def step(kind, c_codelet):
    """`step(a, y)` makes `y` into `2 * y + a`, modulo a prime, so the order of calls shows."""
    body = "if (i < y_size) y[i] = (2 * y[i] + a) % 1000003;"
    return c_codelet(kind, "step(long a, long* y, long y_size)", body)


def stepped(scalars, value=0):
    for a in scalars:
        value = (2 * value + a) % 1000003
    return value


def resident(step):
    y = wb.register(np.zeros(SIZE, np.int64))
    step(0, y).wait()
    return y


def test_a_chain_that_starts_on_the_host_moves_its_data_twice(runtime, kind, step):
    y, scalars = wb.register(np.zeros(SIZE, np.int64)), [n % 7 for n in range(500)]
    tasks = [step(a, y) for a in scalars]
    assert (y.read() == stepped(scalars)).all()
    assert {task.worker for task in tasks} == {f"{kind}:0"}
    statistics = runtime.statistics()
    assert (statistics.tasks, statistics.transfers) == (500, 2)
    assert statistics.workers[f"{kind}:0"].busy_seconds > 0


def test_they_run_while_python_keeps_the_gil(runtime, step):
    y = resident(step)
    runtime.pause()
    tasks = [step(1, y) for _ in range(200)]
    engine, sleep = runtime._executor.engine, ctypes.PyDLL(None).usleep
    interval, deadline = sys.getswitchinterval(), time.monotonic() + 30
    sys.setswitchinterval(1000)
    try:
        engine.set_paused(0)
        while not tasks[-1].done() and time.monotonic() < deadline:
            sleep(1000)
        assert tasks[-1].done()
    finally:
        sys.setswitchinterval(interval)
    assert (y.read() == stepped([1] * 200)).all()


def test_scalars_of_every_width_and_shared_memory_reach_the_kernel(runtime, kind):
    header = "k(char a, short b, int c, float d, double e, {0} double* y{1})"
    body = "s[i] = a + b + c + d + e; {0}; y[i] += s[63 - i] * i;"
    source = {
        "opencl": f"__kernel void {header.format('__global', ', __local double* s')}"
        f"{{ int i = get_local_id(0); {body.format('barrier(CLK_LOCAL_MEM_FENCE)')} }}",
        "cuda": f"__global__ void {header.format('', '')} {{ extern __shared__ double s[];"
        f"int i = threadIdx.x; {body.format('__syncthreads()')} }}",
    }[kind]
    kernel = wb.codelet(source, target=kind, block=SIZE, shared=BYTES)
    y = wb.register(np.zeros(SIZE))
    for _ in range(4):
        kernel(3, -300, 70_000, 0.5, 0.25, y)
    np.testing.assert_array_equal(y.read(), 4 * 69_703.75 * np.arange(SIZE))


def test_scalars_may_change_with_every_call_and_are_checked_each_time(runtime, kind, c_codelet):
    header, body = "part(int n, short a, float b, double* y)", "if (i < n) y[i] += a * b;"
    part, y = c_codelet(kind, header, body, threads="n"), wb.register(np.zeros(SIZE))
    expected = np.zeros(SIZE)
    for a in range(-20, 20):
        n = SIZE if a % 3 else 5
        part(n, a, a / 4, y)
        expected[:n] += a * a / 4
    for a, b in ((2**15, 1.0), (1, 1e300)):
        with pytest.raises(TypeError, match="does not fit"):
            part(SIZE, a, b, y)
    np.testing.assert_array_equal(y.read(), expected)


def test_a_use_on_the_host_of_part_of_the_data_takes_its_turn(runtime, step):
    y, expected = resident(step), np.zeros(SIZE, np.int64)
    for turn in range(6):
        for _ in range(3):
            step(1, y)
            expected = 2 * expected + 1
        with y[turn : turn + 2].acquire(wb.RW if turn % 2 else wb.R) as part:
            np.testing.assert_array_equal(part, expected[turn : turn + 2])
            if turn % 2:
                part[:] = expected[turn : turn + 2] = 5
    np.testing.assert_array_equal(y.read(), expected)


def test_copies_are_evicted_by_their_last_use_and_keep_their_values(kind, step):
    with wb.Runtime(cpus=1, devices=[kind], memory_limit=2 * BYTES) as runtime:
        first, second = resident(step), resident(step)
        step(3, second).wait()
        for _ in range(100):
            last = step(1, first)
        last.wait()
        third = resident(step)
        transfers = runtime.statistics().transfers
        step(1, first).wait()
        assert (runtime.statistics().evictions, runtime.statistics().transfers) == (1, transfers)
        for _ in range(20):
            for y in (first, second, third):
                for _ in range(5):
                    step(1, y)
        assert (first.read() == stepped([1] * 201)).all()
        assert (second.read() == stepped([3] + [1] * 100)).all()
        assert (third.read() == stepped([1] * 100)).all()
        assert runtime.statistics().nodes[f"{kind}:0"].peak_bytes <= 2 * BYTES


def test_a_dropped_handle_is_freed(runtime, kind, step):
    array = np.zeros(SIZE, np.int64)
    y, alive = wb.register(array), weakref.ref(array)
    for _ in range(10):
        step(1, y)
    del y, array
    wb.wait()
    assert runtime.statistics().nodes[f"{kind}:0"].bytes_used == 0
    gc.collect()
    assert alive() is None


def test_steps_go_by_priority_and_a_cancelled_task_poisons_its_successors(runtime, step):
    ys = [resident(step) for _ in range(4)]
    runtime.pause()
    tasks = [step.options(priority=p)(p, y) for p, y in zip([1, 3, 2, 4], ys, strict=True)]
    follower = step(1, ys[3])
    assert tasks[3].cancel()
    for task in (tasks[1], tasks[2]):
        assert not task.done()
        runtime.step()
        assert task.done() and not tasks[0].done()
    runtime.resume()
    with pytest.raises(wb.TaskError, match="cancelled"):
        follower.wait()
    assert [y.read()[0] for y in ys[:3]] == [1, 3, 2]


def test_a_late_fault_cancels_what_was_enqueued_behind_it(opencl, c_codelet):
    add = c_codelet("opencl", "add(const long* x, long* y)", "y[i] += x[i] + 1;")
    x, y, z, other = (wb.register(np.zeros(SIZE, np.int64)) for _ in range(4))
    for pair in ((x, y), (y, z), (x, other)):
        add(*pair).wait()
    # The driver is made to say that the first kernel failed, once all three have been enqueued.
    node = opencl._executor.engine.nodes[1]
    calls, words = opencl._executor.ports[1].record.opencl, [ctypes.c_void_p] * 5
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, *words)
    real, faults = prototype(calls.clGetEventInfo), [-5]

    @prototype
    def event_info(event, name, size, answer, written):
        code, status = real(event, name, size, answer, written), ctypes.c_int.from_address(answer)
        if faults and node.flying < 3:
            status.value = 1
        elif faults and status.value == 0:
            status.value = faults.pop()
        return code

    calls.clGetEventInfo = ctypes.cast(event_info, ctypes.c_void_p).value
    failed = add(x, y)
    while not node.flying:  # The others are not enqueued together with it.
        time.sleep(0.001)
    follower, bystander = add(y, z), add(x, other)
    with pytest.raises(wb.TaskError, match=r"(?s)add failed on opencl:0.*OUT_OF_RESOURCES"):
        failed.wait()
    with pytest.raises(wb.TaskError, match="cancelled"):
        follower.wait()
    bystander.wait()
    calls.clGetEventInfo = ctypes.cast(real, ctypes.c_void_p).value
    with pytest.raises(wb.TaskError, match="spoiled"):
        z.read()
    assert (other.read() == 2).all()


@pytest.mark.gpu
def test_a_kernel_that_crashes_the_gpu_is_reported(script):
    result = script("""
        source = "__global__ void poke(long at, double* y) { y[at] += 1; }"
        poke = wb.codelet(source, target="cuda", threads=1)
        try:
            with wb.Runtime(cpus=1, devices=["cuda"]) as runtime:
                y = wb.register(np.zeros(4))
                for _ in range(50):
                    poke(0, y).wait()
                tasks = [poke(at, y) for at in (2**40, 0, 0)]
        except wb.TaskError as error:
            print(*tasks, error)
    """)
    # The later ones are suspects too, if they had reached the device.
    states = r"<Task poke: failed[^>]*>( <Task poke: (failed|cancelled)[^>]*>){2}"
    assert re.match(states, result.stdout), result.stdout + result.stderr
    assert "ILLEGAL_ADDRESS" in result.stdout


def test_a_recording_has_their_times_and_the_models_learn_them(runtime, kind, step):
    y = resident(step)
    with wb.record() as run:
        for _ in range(50):
            step(1, y)
    tasks = run._trace.tasks
    assert len(tasks) == 50
    assert (tasks["submitted"] <= tasks["start"]).all() and (tasks["start"] <= tasks["end"]).all()
    assert (tasks["end"][:-1] <= tasks["start"][1:]).all()
    models, make = runtime._executor.plans.models, runtime._executor.machine.nodes[1].make
    ((_, work),) = models.known([make])
    assert models._peek(make, work).runs(work[1:]) > 1


def test_a_task_with_a_choice_needs_no_python(runtime, kind, c_codelet):
    @wb.codelet
    def slowly(y: wb.RW):
        for _ in range(1_000_000):
            y[1] = np.sin(y[1]) + 1
        y[0] += 1

    c_codelet(kind, "slowly(double* y)", "if (i == 0) y[0] += 1;", into=slowly)
    y = wb.register(np.zeros(2))
    for _ in range(100):
        slowly(y).wait()
    tasks = [slowly(y) for _ in range(100)]
    assert not runtime._executor.submitter.jobs
    assert y.read()[0] == 200
    assert sum(task.worker == f"{kind}:0" and len(task.estimates) == 2 for task in tasks) > 90


def test_new_scalars_reach_the_hosts_variant_too(runtime, kind, c_codelet):
    @wb.codelet
    def scale(a: np.float32, c, b: int, y: wb.RW):
        y[0] = a * y[0] + b + c

    body = "if (i == 0) y[0] = a * y[0] + b + c;"
    c_codelet(kind, "scale(float a, int c, long b, double* y)", body, into=scale)
    runtime.scheduler = "eager"
    y, expected, workers = wb.register(np.zeros(1)), 0.0, set()
    for n in range(30):
        task = scale(0.5, n % 3, n, y)
        task.wait()
        expected, workers = 0.5 * expected + n + n % 3, workers | {task.worker if n else None}
    assert y.read()[0] == expected and any(w and w.startswith("cpu") for w in workers)


def test_a_users_scheduler_sees_every_task(runtime, step):
    class Counting(wb.Policy):
        seen = 0

        def rank(self, task):
            self.seen += 1
            return 0

    y = resident(step)
    runtime.scheduler = policy = Counting()
    for _ in range(20):
        step(1, y)
    assert (y.read() == stepped([1] * 20)).all()
    assert policy.seen == 20


def test_the_threads_sleep_when_idle_and_end_with_the_runtime(runtime, kind, step):
    y = resident(step)
    step(1, y).wait()
    threads = [each for each in threading.enumerate() if f"{kind}:0" in each.name]
    clocks, deadline = [time.pthread_getcpuclockid(t.ident) for t in threads], time.monotonic() + 30
    while True:
        before = sum(map(time.clock_gettime_ns, clocks))
        time.sleep(0.1)
        if sum(map(time.clock_gettime_ns, clocks)) == before:
            break
        assert time.monotonic() < deadline
    runtime.close()
    assert threads and not any(thread.is_alive() for thread in threads)
