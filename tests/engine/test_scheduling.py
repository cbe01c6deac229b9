import threading

import numpy as np
import pytest

import workbench as wb
from workbench.execution.tasks import submission


def noting(seen):
    @wb.codelet(target="python")
    def note(what, x: wb.R):
        seen.append(what)

    return note


def test_ready_tasks_run_by_priority_and_then_in_program_order(gate):
    seen = []
    note = noting(seen)
    priorities = np.random.default_rng(0).integers(-5, 5, 200).tolist()
    with wb.Runtime(cpus=1, devices=[]):
        x = wb.register(np.zeros(1))
        gate.hold(x)
        for number, priority in enumerate(priorities):
            note.options(priority=priority)(number, x)
        gate.open()
    assert seen == sorted(range(200), key=lambda number: -priorities[number])


def test_tasks_wait_only_for_those_that_overlap_them(cpu, gate, add):
    x = wb.register(np.zeros((4, 4)))
    gate.hold(x[:2, :2])
    blocked = add(1, x[1:3, 1:3])
    add(2, x[3:, :]).wait()
    add(3, x[:1, 2:]).wait()
    assert blocked.worker is None
    gate.open()
    assert x.read().tolist() == [[0, 0, 3, 3], [0, 1, 1, 0], [0, 1, 1, 0], [2, 2, 2, 2]]


def test_readers_of_one_handle_run_at_the_same_time(cpu):
    both = threading.Barrier(2, timeout=30)

    @wb.codelet(target="python")
    def meet(x: wb.R):
        both.wait()

    x = wb.register(np.zeros(1))
    tasks = [meet(x), meet(x)]
    wb.wait()
    assert {task.worker for task in tasks} == {"cpu:0", "cpu:1"}


def test_after_orders_tasks_that_share_no_data(device, gate, add):
    x, y, z = (wb.register(np.zeros(1)) for _ in range(3))
    later = add.options(after=gate.hold(x), on=device)(1, y)
    add.options(on=device)(1, z).wait()
    assert later.worker is None
    gate.open()
    assert y.read() == 1


def test_a_task_can_be_given_to_one_cpu_worker(cpu, add):
    x = wb.register(np.zeros(1))
    names = ["cpu:1", "cpu:0"] * 20
    tasks = [add.options(on=name)(1, x) for name in names]
    assert x.read() == 40
    assert [task.worker for task in tasks] == names


def test_compiled_tasks_run_while_python_keeps_the_gil(script):
    result = script("""
        import ctypes, sys
        @wb.codelet
        def count(flag: wb.R, y: wb.RW):
            y[0] += 1
        with wb.Runtime(cpus=2, devices=[]):
            array = np.zeros(1)
            flag, y = wb.register(np.zeros(1)), wb.register(array)
            count(flag, y).wait()
            sys.setswitchinterval(1000)
            for _ in range(1000):
                count(flag, y)
            while array[0] < 1001:
                pass
            print("done")
    """)
    assert result.stdout == "done\n", result.stderr


def test_a_long_program_keeps_a_bounded_log_and_its_tasks_their_worker(cpu, add):
    y = wb.register(np.zeros(1))
    first = add(1, y)
    for _ in range(100):
        for _ in range(1000):
            add(1, y)
        wb.wait()
    assert y.read() == 100_001
    assert cpu.statistics().tasks == 100_001
    assert len(cpu._executor.log.recent().tasks) < 40_000
    assert first.worker.startswith("cpu:")


def test_a_writer_waits_for_more_readers_than_a_page_of_the_log_holds(cpu, gate, add):
    @wb.codelet
    def accumulate(x: wb.R, total: wb.RW):
        total += x

    x, total = wb.register(np.ones(1)), wb.register(np.zeros(1))
    gate.hold(total)
    for _ in range(60_000):
        accumulate(x, total)
    add(1, x)
    gate.open()
    assert (total.read(), x.read()) == (60_000, 2)


@pytest.mark.parametrize("blocker", ["task", "acquire"])
def test_the_throttle_yields_when_nothing_can_progress(cpu, gate, add, monkeypatch, blocker):
    monkeypatch.setattr(submission, "_MOST_PENDING", 100)
    y = wb.register(np.zeros(1))
    with y.acquire(wb.R):
        pass
    if blocker == "task":
        gate.hold(y)
    with (y if blocker == "acquire" else wb.register(np.zeros(1))).acquire(wb.RW):
        for _ in range(10_000):
            add(1, y)
    gate.open()
    assert y.read() == 10_000


def test_threads_can_submit_at_the_same_time(device, add):
    y = wb.register(np.zeros(64))
    count = 3000 if device == "cpu" else 200

    def submit(number):
        for step in range(count):
            add.options(on=device if step % 2 else "cpu")(1, y[16 * number : 16 * number + 24])

    threads = [threading.Thread(target=submit, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    expected = np.zeros(64)
    for number in range(4):
        expected[16 * number : 16 * number + 24] += count
    np.testing.assert_array_equal(y.read(), expected)
