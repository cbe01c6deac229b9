"""Tags, callbacks and cancelling."""

import threading

import numpy as np
import pytest

import workbench as wb


def handles(count):
    return [wb.register(np.zeros(1)) for _ in range(count)]


def test_a_task_can_wait_for_a_tag_that_comes_later(device, gate, add):
    x, y, z = handles(3)
    with wb.record() as run:
        first = add.options(on=device, after=["load", 7])(1, x)
        add.options(on=device, tag=7)(1, z).wait()
        gate.hold.options(tag="load")(y)
        gate.entered.wait()
        assert not first.done()
        gate.open()
    assert x.read() == 1
    assert len(run._trace.edges) == 4


def test_a_tag_means_its_latest_task_and_carries_its_failure(cpu, add):
    fail = wb.codelet("def fail(y: wb.RW): raise ValueError('planted')", target="python")
    x, y, z = handles(3)
    early = add.options(after="a")(1, x)
    fail.options(tag="a")(y)
    for number in range(3000):
        add.options(tag=number)(1, z).wait()
    for wait in (early.wait, lambda: wb.wait(tag="a")):
        with pytest.raises(wb.TaskError, match="planted"):
            wait()
    add.options(tag="a", after=0)(1, z)
    wb.wait(tag="a"), wb.wait(tag=1)
    assert z.read() == 3001


@pytest.mark.parametrize("daemon", [False, True])
def test_another_thread_can_give_the_tag_that_is_waited_for(cpu, add, daemon):
    x, y = handles(2)
    for wait, tag in [(lambda: wb.wait(tag="a"), "a"), (x.read, "b")]:
        add.options(after=tag)(1, x)
        timer = threading.Timer(0.4, add.options(tag=tag), (1, y))
        timer.daemon = daemon
        timer.start()
        wait()
    assert x.read() == y.read() == 2


def test_waiting_for_a_tag_that_nobody_can_give_raises(cpu, add):
    x, y = handles(2)
    with pytest.raises(wb.DeadlockError, match="no task has the tag 'a'"):
        wb.wait(tag="a")
    with pytest.raises(wb.DataError):
        add.options(after="refused")(1, wb.empty(1))
    wb.wait()
    task = add.options(after="b")(1, x)
    for wait in (wb.wait, task.wait, x.read):
        with pytest.raises(wb.DeadlockError, match="no task has the tag 'b'"):
            wait()
    add.options(tag="b")(1, y)
    assert x.read() == 1
    assert add.options(after="c")(1, y).cancel()
    wb.wait()


def test_closing_reports_the_tag_that_never_came(add):
    runtime = wb.Runtime(devices=[])
    x, y = handles(2)
    add.options(after="a")(1, x), add(1, y)
    with pytest.raises(wb.TaskError, match="tag 'a' did not run"):
        runtime.close()
    assert y.read() == 1


def test_a_circle_of_tags_is_an_error_and_no_hang(cpu, add):
    (x,) = handles(1)
    first = add.options(after="a")(1, x)
    with pytest.raises(wb.DeadlockError, match="must itself wait"):
        add.options(tag="a")(1, x)
    with pytest.raises(wb.TaskError, match="waits for it in turn"):
        first.wait()


def test_callbacks_run_once_after_their_task_and_may_submit_more(device, gate, add):
    (y,), seen = handles(1), []

    def again(task):
        seen.append(task.done())
        if len(seen) < 5:
            add.options(on=device)(1, y).add_done_callback(again)

    task = gate.hold(y)
    task.add_done_callback(again)
    assert not seen
    gate.open()
    wb.wait()
    assert (seen, y.read()) == ([True] * 5, 4)
    task.add_done_callback(seen.append)
    assert seen[-1] is task


def test_closing_waits_for_what_callbacks_submit(gate, add):
    with wb.Runtime(devices=[]):
        x, y = handles(2)
        add.options(after="later")(1, y)
        gate.hold(x).add_done_callback(lambda task: add.options(tag="later")(1, x).wait())
        threading.Timer(0.1, gate.open).start()
    assert x.read() == y.read() == 1


def test_a_callback_that_raises_is_reported_and_spoils_nothing(cpu, gate):
    def broken(task):
        raise KeyError("planted")

    (y,), seen = handles(1), []
    task = gate.hold(y)
    task.add_done_callback(broken), task.add_done_callback(seen.append)
    gate.open()
    with pytest.raises(
        wb.TaskError, match=r"(?s)callback broken of hold failed.*steering.py, line.*planted"
    ):
        wb.wait()
    assert seen == [task] and y.read() == 0
    with pytest.raises(TypeError, match="function"):
        task.add_done_callback(3)


def test_a_task_that_has_not_started_can_be_cancelled(device, gate, add):
    (x, y), ended = handles(2), []
    running = gate.hold(x)
    waiting, following = add.options(on=device)(1, x), add.options(on=device)(1, x)
    waiting.add_done_callback(ended.append)
    gate.entered.wait()
    assert (running.cancel(), waiting.cancel()) == (False, True)
    assert waiting.done() and "cancelled" in repr(waiting) and not following.done()
    gate.open()
    wb.wait()
    for wait in (waiting.wait, following.wait, x.read):
        with pytest.raises(wb.TaskError, match=r"cancel\(\)"):
            wait()
    assert ended == [waiting] and waiting.worker is None and waiting.cancel()
    done = add.options(on=device)(1, y)
    assert y.read() == 1 and not done.cancel()


def test_cancelling_says_truly_which_tasks_will_not_run(device, add):
    tiles = wb.register(array := np.zeros(300)).tiles(1)
    stopped = [add.options(on=device)(1, tile).cancel() for tile in tiles]
    wb.wait()
    assert wb.runtime().statistics().tasks == stopped.count(False)
    for tile, was_stopped in zip(tiles, stopped, strict=True):
        assert was_stopped or tile.read() == 1
    assert not array[stopped].any()


def test_a_callback_that_waits_for_an_acquire_block_does_not_hide_a_deadlock(cpu, gate, add):
    x, y = handles(2)
    with y.acquire():
        blocked = add(1, y)
        gate.hold(x).add_done_callback(lambda task: blocked.wait())
        gate.open()
        with pytest.raises(wb.DeadlockError, match="acquire"):
            blocked.wait()
    assert y.read() == 1
