import asyncio
import os
import threading
import time

import numpy as np
import pytest

import workbench as wb
from tests.conftest import require


@pytest.fixture(params=["cpu", "opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def kind(request):
    if request.param != "cpu":
        require(request.param)
    return request.param


def test_workers_can_be_bound_to_cores():
    allowed, seen = sorted(os.sched_getaffinity(0)), []
    where = wb.codelet(lambda: seen.append(os.sched_getaffinity(0)), target="python")
    for bind in (False, True, allowed[-1:]):
        with wb.Runtime(cpus=2, devices=[], bind=bind):
            where.options(on="cpu:0")().wait(), where.options(on="cpu:1")().wait()
    assert seen[:2] == [set(allowed)] * 2 == [os.sched_getaffinity(0)] * 2
    assert len(seen[2]) == len(seen[3]) == 1 and len(seen[2] | seen[3]) == min(len(allowed), 2)
    assert seen[4:] == [{allowed[-1]}] * 2
    with pytest.raises(ValueError, match="list of cores from"):
        wb.Runtime(bind=[10**6])


def test_a_workers_time_is_spent_executing_fetching_or_idle(accelerator, add):
    began = time.monotonic()
    with wb.Runtime(cpus=1, devices=[accelerator]) as runtime:
        add.options(on=accelerator)(1, wb.register(np.zeros(2**22))).wait()
    elapsed, (cpu, device) = time.monotonic() - began, runtime.statistics().workers.values()
    assert (cpu.busy_seconds, cpu.fetching_seconds) == (0, 0)
    parts = [device.busy_seconds, device.fetching_seconds, device.idle_seconds]
    assert min(parts) > 0 and sum(parts) == pytest.approx(cpu.idle_seconds) and sum(parts) < elapsed


def test_step_by_step_each_task_runs_when_asked_and_no_thread_starts(kind, add):
    threads, seen = threading.active_count(), []
    look = wb.codelet(lambda y: seen.append(threading.get_ident()), target="python", modes="y=R")
    with wb.Runtime(cpus=2, devices=[kind], mode="step") as runtime:
        y = wb.register(np.zeros(1))
        tasks = [add.options(on=kind)(1, y), look(y), add.options(on=kind)(1, y), add(1, y)]
        tasks[1].add_done_callback(lambda task: seen.append(threading.get_ident()))
        for count in range(1, 4):
            stepped = runtime.step()
            assert [task.done() for task in tasks] == [True] * count + [False] * (4 - count)
            assert repr(stepped) == repr(tasks[count - 1])
        assert y.read() == 3 and runtime.step() is None
        asyncio.run(asyncio.wait_for(add(1, y), 30))
        add(1, y)
        assert threading.active_count() <= threads
    assert y.read() == 5 and seen == [threading.get_ident()] * 2


def test_step_by_step_a_kernel_can_fail_or_be_interrupted(add):
    @wb.codelet(target="python")
    def throw(error, y: wb.RW):
        raise error

    with wb.Runtime(devices=[], mode="step") as runtime:
        x, y, z = (wb.register(np.zeros(1)) for _ in range(3))
        throw(ValueError("planted"), x), throw(KeyboardInterrupt(), y), add(1, z)
        assert "failed" in repr(runtime.step())
        with pytest.raises(KeyboardInterrupt):
            runtime.step()
        with pytest.raises(wb.TaskError, match="2 tasks failed"):
            wb.wait()
        assert z.read() == 1


def test_only_a_stepping_runtime_steps(cpu):
    with pytest.raises(wb.WorkbenchError, match="mode='step'"):
        cpu.step()
    with pytest.raises(ValueError, match="'step' or 'dry'"):
        wb.Runtime(mode="wet")


def test_a_dry_run_leaves_registered_arrays_as_they_were(kind, c_codelet):
    zero, array = wb.codelet("def zero(y: wb.W): y[:] = 0"), np.full((4, 4), 7.0)
    with wb.Runtime(cpus=2, devices=[kind], mode="dry"):
        if kind != "cpu":
            c_codelet(kind, "zero(double* y)", "y[0] = 0;", into=zero)
        for tile in wb.register(array).tiles(2):
            zero.options(on=kind)(tile)
    assert (array == 7).all()


def test_a_dry_run_does_all_but_the_kernels_and_learns_nothing(kind, add):
    fail = wb.codelet("def fail(y: wb.RW): raise ValueError", target="python")
    with wb.Runtime(cpus=2, devices=[kind], mode="dry") as runtime:
        y = wb.register(np.zeros(4))
        for _ in range(5):
            add.options(on=kind)(1, y)
        fail(y)
        assert not y.read().any()
    assert (runtime.statistics().tasks, runtime.statistics().transfers) == (6, 2 * (kind != "cpu"))
    assert not os.path.exists(os.environ["WORKBENCH_MODELS_DIR"])  # noqa: PTH110
