"""Short C kernels on resident data, which compiled code launches without the dispatcher."""

import ctypes
import gc
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import workbench as wb
from tests.conftest import require
from tests.dispatch.express import express_tasks, prefer_express
from workbench.core import leases, placement, precedents
from workbench.core.model import Node

SIZE = 64
BYTES = 8 * SIZE


@pytest.fixture(params=["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def kind(request, monkeypatch):
    require(request.param)
    prefer_express(monkeypatch)
    return request.param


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


def test_a_chain_that_starts_on_the_host_soon_goes_express(runtime, kind, step):
    y, scalars = wb.register(np.zeros(SIZE, np.int64)), [n % 7 for n in range(500)]
    tasks = [step(a, y) for a in scalars]
    assert (y.read() == stepped(scalars)).all()
    assert express_tasks() == 499
    assert {task.worker for task in tasks} == {f"{kind}:0"}
    statistics = runtime.statistics()
    assert (statistics.tasks, statistics.transfers) == (500, 2)
    assert statistics.workers[f"{kind}:0"].busy_seconds > 0


def test_only_kernels_known_to_be_short_go_express():
    one_queue, streams = Node("a", 1, None, "a"), Node("b", 1, None, "b", chains=True)
    found = [[leases.is_short(s, n) for s in (None, 1e-4, 1e-3, 1.0)] for n in (one_queue, streams)]
    assert found == [[False, True, True, False], [False, True, False, False]]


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
    assert express_tasks() == 3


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
    assert express_tasks() == 39


def test_a_use_on_the_host_of_part_of_the_data_ends_its_lease(runtime, step):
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
    assert express_tasks() >= 12


def test_leased_copies_are_evicted_by_their_last_use_and_keep_their_values(kind, step):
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
        assert express_tasks() > 100


def test_a_dropped_handle_is_freed(runtime, kind, step):
    array = np.zeros(SIZE, np.int64)
    y, alive = wb.register(array), weakref.ref(array)
    for _ in range(10):
        step(1, y)
    del y, array
    wb.wait()
    assert express_tasks() == 9
    assert runtime.statistics().nodes[f"{kind}:0"].bytes_used == 0
    runtime._executor.consult(gc.collect)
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
    assert express_tasks() == 3


def test_a_late_fault_cancels_what_was_enqueued_behind_it(monkeypatch, opencl, c_codelet):
    prefer_express(monkeypatch)
    add = c_codelet("opencl", "add(const long* x, long* y)", "y[i] += x[i] + 1;")
    x, y, z, other = (wb.register(np.zeros(SIZE, np.int64)) for _ in range(4))
    for pair in ((x, y), (y, z), (x, other)):
        add(*pair).wait()
    # The driver is made to say that the first kernel failed, once all three have been enqueued.
    express = opencl._executor.expresses[1]
    queue, words = express._port.record, [ctypes.c_void_p] * 5
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, *words)
    real, faults = prototype(queue.event_info), [-5]

    @prototype
    def event_info(event, name, size, answer, written):
        code, status = real(event, name, size, answer, written), ctypes.c_int.from_address(answer)
        if express.record.taken < 3:
            status.value = 1
        elif faults and status.value == 0:
            status.value = faults.pop()
        return code

    queue.event_info = ctypes.cast(event_info, ctypes.c_void_p).value
    failed, follower, bystander = add(x, y), add(y, z), add(x, other)
    with pytest.raises(wb.TaskError, match=r"(?s)add failed on opencl:0.*OUT_OF_RESOURCES"):
        failed.wait()
    with pytest.raises(wb.TaskError, match="cancelled"):
        follower.wait()
    bystander.wait()
    queue.event_info = ctypes.cast(real, ctypes.c_void_p).value
    assert express_tasks() == 3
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
            print(runtime._executor.expresses[1].record.landed > 1, *tasks, error)
    """)
    states = "True <Task poke: failed on cuda:0> <Task poke: cancelled> <Task poke: cancelled>"
    assert result.stdout.startswith(states), result.stdout + result.stderr
    assert "ILLEGAL_ADDRESS" in result.stdout


def test_a_recording_has_their_times_and_the_models_learn_them(runtime, kind, step):
    y = resident(step)
    with wb.record() as run:
        for _ in range(50):
            step(1, y)
    tasks = run._trace.tasks
    assert express_tasks() == len(tasks) == 50
    assert (tasks["submitted"] <= tasks["start"]).all() and (tasks["start"] <= tasks["end"]).all()
    assert (tasks["end"][:-1] <= tasks["start"][1:]).all()
    models, make = runtime._executor.core.models, runtime._executor.core.nodes[1].make
    ((_, work),) = models.known([make])
    assert models._peek(make, work).runs(work[1:]) > 1


def test_a_task_with_a_choice_goes_express_where_a_like_one_clearly_won(kind, step, monkeypatch):
    monkeypatch.setattr(precedents, "_SHORT_SECONDS", 1.0)
    monkeypatch.setattr(placement, "EXPRESS_USES", 50)

    def slowly(a: int, y: wb.RW):
        time.sleep(0.05)
        y[:] = (2 * y + a) % 1000003

    step.add_variant("python", slowly)
    with wb.Runtime(cpus=1, devices=[kind]) as runtime:
        y, count = wb.register(np.zeros(SIZE, np.int64)), 0
        while not express_tasks():
            assert (count := count + 1) < 500
            step(1, y).wait()
        before = express_tasks()
        with wb.record() as run:
            for _ in range(10):
                [step(1, y) for _ in range(20)][-1].wait()
                runtime._executor.consult(int)
        chosen = run.estimates["chosen"]
        assert len(set(run.estimates["task"][chosen])) == 200
        assert 100 < express_tasks() - before < 200, "now and then the nodes are compared again"
        runtime.scheduler, before = "eager", express_tasks()
        runtime._executor.consult(int)
        for _ in range(4):
            step(1, y).wait()
        assert express_tasks() == before
        assert (y.read() == stepped([1] * (count + 204))).all()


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
    assert (policy.seen, express_tasks()) == (20, 0)


def test_the_thread_sleeps_when_idle_and_ends_with_the_runtime(runtime, step):
    y = resident(step)
    step(1, y).wait()
    (thread,) = (each for each in threading.enumerate() if each.name.endswith(" express"))
    clock, deadline = time.pthread_getcpuclockid(thread.ident), time.monotonic() + 30
    while True:
        before = time.clock_gettime_ns(clock)
        time.sleep(0.1)
        if time.clock_gettime_ns(clock) == before:
            break
        assert time.monotonic() < deadline
    runtime.close()
    assert not thread.is_alive()
