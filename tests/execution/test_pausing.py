import _thread
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import workbench as wb
from workbench.execution.tasks import submission


@wb.codelet
def add_one(x: wb.RW):
    x += 1


add_one.add_variant("opencl", "__kernel void add_one(__global float* x) { x[0] += 1; }")


@pytest.fixture(params=["cpu", "opencl"])
def kind(request):
    return request.param


@pytest.fixture
def paused(kind):
    with wb.Runtime(cpus=2, devices=[] if kind == "cpu" else [kind]) as runtime:
        runtime.pause()
        yield runtime


def cell():
    return wb.register(np.zeros(1, np.float32))


def chain(kind, length):
    x = cell()
    return x, [add_one.options(on=kind)(x) for _ in range(length)]


def test_each_step_runs_one_task_and_resuming_runs_the_rest(paused, kind):
    x, tasks = chain(kind, 4)
    for count in (1, 2):
        assert paused.step().done()
        assert [task.done() for task in tasks] == [True] * count + [False] * (4 - count)
    paused.resume()
    assert (x.read()[0], paused.paused) == (4, False)


def test_a_step_with_nothing_to_run_is_not_saved_for_later(paused, kind):
    assert paused.step() is None
    x, _ = chain(kind, 1)
    with pytest.raises(wb.DeadlockError, match=r"paused.*resume\(\)"):
        x.read()
    assert paused.statistics().tasks == 0


def test_steps_over_cpus_and_a_device_run_every_task_once():
    with wb.Runtime(cpus=2, devices=["opencl"], scheduler="lws") as runtime:
        runtime.pause()
        cells = [cell() for _ in range(3)]
        for turn in range(12):
            add_one.options(on=("cpu", "opencl", "cpu:1", "opencl")[turn % 4])(cells[turn % 3])
        counts = [runtime.statistics().tasks for _ in iter(runtime.step, None)]
        assert counts == list(range(1, 13))
        assert [x.read()[0] for x in cells] == [4, 4, 4]


def test_finished_data_can_be_read_during_a_pause(paused, kind):
    x, _ = chain(kind, 1)
    paused.step()
    _, (held_back,) = chain(kind, 1)
    assert x.read()[0] == 1 and not held_back.done()


def test_a_wait_lasts_while_another_thread_could_resume(paused, kind):
    x, _ = chain(kind, 2)
    threading.Timer(0.8, paused.resume).start()
    assert x.read()[0] == 2


def test_cancelling_ends_what_is_pending_and_poisons_what_it_writes(paused, kind):
    x, tasks = chain(kind, 5)
    paused.step()
    assert (paused.cancel_pending(), paused.cancel_pending()) == (4, 0)
    wb.wait()
    assert paused.paused and paused.statistics().tasks == 1
    with pytest.raises(wb.TaskError, match="cancel"):
        tasks[-1].wait()
    with pytest.raises(wb.TaskError, match="cancel"):
        x.read()


def test_closing_resumes(paused, kind):
    x, _ = chain(kind, 3)
    paused.close()
    assert x.read()[0] == 3


def test_ctrl_c_ends_a_wait_that_a_dashboard_could_have_resumed(kind):
    with pytest.raises(KeyboardInterrupt), wb.Runtime(cpus=2, devices=["opencl"]) as runtime:
        runtime.pause()
        runtime._executor.pausing.attendants.add("a dashboard")
        _, tasks = chain(kind, 3)
        threading.Timer(0.2, _thread.interrupt_main).start()
        wb.wait()
    assert all(task.done() for task in tasks) and runtime.statistics().tasks == 0


def test_the_throttle_holds_a_program_only_while_someone_could_resume(monkeypatch):
    monkeypatch.setattr(submission, "_MOST_PENDING", 10)
    monkeypatch.setattr(submission, "_PATIENCE_SECONDS", 0.01)
    with wb.Runtime(cpus=1, devices=[]) as runtime:
        runtime.pause()
        chain("cpu", 5000)
        runtime._executor.pausing.attendants.add("a dashboard")
        program = threading.Thread(target=chain, args=("cpu", 5000))
        program.start()
        while runtime._executor.engine.state.pending < 8192:
            time.sleep(0.01)
        program.join(0.5)
        assert program.is_alive()
        runtime.resume()
        program.join()


def test_a_script_that_exits_while_paused_finishes_its_tasks(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import numpy as np, workbench as wb\n"
        "@wb.codelet(target='python')\n"
        "def say(x: wb.R):\n"
        "    print('ran')\n"
        "wb.Runtime(cpus=1, devices=[]).pause()\n"
        "say(np.zeros(1))\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "ran\n"


def test_stepping_needs_a_pause_and_pausing_needs_threads():
    with wb.Runtime(devices=[]) as runtime, pytest.raises(wb.WorkbenchError, match="pause"):
        runtime.step()
    with wb.Runtime(devices=[], mode="step") as runtime, pytest.raises(wb.WorkbenchError):
        runtime.pause()
