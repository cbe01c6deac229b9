"""What a `wb.capture()` block collects, and what it refuses."""

import asyncio
import gc
import threading

import numpy as np
import pytest

import workbench as wb
from tests.graphs.rows import zeros

pytestmark = pytest.mark.usefixtures("cpu")


@wb.codelet
def axpy(a: float, x: wb.R, y: wb.RW):
    y += a * x


def test_nothing_runs_until_a_launch_and_each_launch_runs_all(add):
    (y,) = zeros(1)
    add(1.0, y).wait()
    with wb.capture() as graph:
        add(2.0, y)
        add.options(priority=1, iteration=3)(y=y, a=3.0)
    wb.wait()
    assert y.read()[0] == 1 and wb.runtime().statistics().tasks == 1
    assert len(graph) == 2 and repr(graph) == "<Graph of 2 calls>"
    for _ in range(5):
        graph.launch()
    assert y.read()[0] == 26 and wb.runtime().statistics().tasks == 11


def test_an_empty_graph_can_be_launched():
    with wb.capture() as graph:
        pass
    assert graph.launch().done()


def test_scalars_plain_arrays_and_variants_are_frozen_and_handles_are_not():
    @wb.codelet(target="python")
    def put(settings, y: wb.RW):
        y += settings["step"]

    (y,), a, x, settings = zeros(1), wb.register(np.array(1.0)), np.ones(4), {"step": 100}
    with wb.capture() as graph:
        axpy(a, x, y)
        put(settings, y)
    x[:], settings["step"] = 7, 0
    put.add_variant("python", "def put(settings, y):\n    y[:] = -1")
    graph.launch()
    with a.acquire(wb.W) as value:
        value[()] = 10
    with wb.record():
        graph.launch()
    assert y.read()[0] == 211


@pytest.mark.parametrize(
    "action",
    [
        lambda y, task: wb.wait(),
        lambda y, task: wb.wait(tag="earlier"),
        lambda y, task: task.wait(),
        lambda y, task: y.read(),
        lambda y, task: y.acquire(wb.R).__enter__(),
        lambda y, task: y.unregister(),
        lambda y, task: wb.record().__enter__(),
        lambda y, task: wb.capture().__enter__(),
        lambda y, task: wb.runtime().close(),
        lambda y, task: wb.Runtime(cpus=1, devices=[]),
        lambda y, task: axpy(1.0, np.ones(4), y).wait(),
    ],
)
def test_what_cannot_be_captured_says_so_and_the_block_goes_on(action, add):
    (y,) = zeros(1)
    task = add.options(tag="earlier")(1.0, y)
    task.wait()
    with wb.capture() as graph:
        with pytest.raises(wb.DeadlockError, match=r"Inside `wb.capture\(\)`"):
            action(y, task)
        add(10.0, y)
    graph.launch()
    assert y.read()[0] == 10 + len(graph)


def test_a_bad_call_raises_where_it_is_made_and_is_left_out(add):
    @wb.codelet
    def tally(x: wb.R, total: wb.Reduce("min")):
        total[:] = np.minimum(total, x)

    registered = np.zeros(4)
    y, gone, wave = wb.register(registered), wb.empty(4), wb.register(np.zeros(4, complex))
    gone.unregister()
    with wb.capture() as graph:
        for plain in (np.zeros(4), registered):
            with pytest.raises(wb.DataError, match=r"captured call cannot wait.*wb.register"):
                add(1.0, plain)
        with pytest.raises(wb.DataError, match="overlap"):
            axpy(1.0, y[:2], y[1:3])
        with pytest.raises(wb.DataError, match="is reduced"):
            tally(y, y)
        with pytest.raises(TypeError, match="cannot combine"):
            tally.add_variant("python", "def tally(x, total): pass")(y, wave)
        with pytest.raises(wb.DataError, match="given back"):
            add(1.0, gone)
        with pytest.raises(TypeError, match="does not fit"):
            add("one", y)
        with pytest.raises(wb.NoWorkerError):
            add.options(on="opencl")(1.0, y)
    assert len(graph) == 0


def test_a_captured_call_is_no_task(add):
    x, y = zeros(2)
    with wb.capture():
        task = add(1.0, x)
    assert repr(task) == "<Task add: captured>"
    uses = [task.wait, task.done, task.cancel, lambda: task.add_done_callback(print)]
    for use in [*uses, lambda: add.options(after=task)(1.0, y)]:
        with pytest.raises(wb.DeadlockError, match=r"captured.*graph.launch"):
            use()
    with wb.capture(), pytest.raises(ValueError, match="another graph"):
        add.options(after=task)(1.0, y)


def test_a_graph_whose_block_is_open_or_failed_cannot_be_launched(add):
    (y,) = zeros(1)
    with pytest.raises(KeyError), wb.capture() as graph:
        add(1.0, y)
        with pytest.raises(wb.WorkbenchError, match="still open"):
            graph.launch()
        raise KeyError
    with pytest.raises(wb.WorkbenchError, match="ended with an error"):
        graph.launch()
    add(5.0, y)
    assert y.read()[0] == 5


def test_other_threads_are_not_captured(add):
    x, y = zeros(2)
    with wb.capture() as graph:
        add(1.0, x)
        thread = threading.Thread(target=lambda: add(1.0, y).wait())
        thread.start()
        thread.join()
    assert (len(graph), x.read()[0], y.read()[0]) == (1, 0, 1)


def test_a_launch_inside_a_capture_adds_its_calls(add):
    (y,) = zeros(1)
    with wb.capture() as inner:
        add.options(after=add(1.0, y))(1.0, y)
    with wb.capture() as outer:
        inner.launch()
        axpy(1.0, y, y)
        launch = inner.launch()
    outer.launch()
    assert (len(outer), y.read()[0]) == (5, 6)
    with pytest.raises(wb.WorkbenchError, match="outer graph"):
        launch.wait()


def test_a_launch_that_cannot_be_made_whole_submits_nothing(add):
    x, y = zeros(2)
    with wb.capture() as graph:
        blank = wb.empty(4)
        add(1.0, x)
        axpy(1.0, blank, y)
    with pytest.raises(wb.DataError, match="written"):
        graph.launch()
    with blank.acquire(wb.W) as values:
        values[:] = 3
    graph.launch()
    assert y.unregister()[0] == 3
    with pytest.raises(wb.DataError, match="given back"):
        graph.launch()
    assert x.read()[0] == 1


def test_a_graph_belongs_to_its_runtime(add):
    with wb.Runtime(cpus=1, devices=[]):
        with wb.capture() as graph:
            add(1.0, *zeros(1))
        with wb.Runtime(cpus=1, devices=[]), pytest.raises(ValueError, match="current"):
            graph.launch()
    with pytest.raises(ValueError, match="closed"):
        graph.launch()
    with wb.capture(), pytest.raises(ValueError, match="closed"):
        graph.launch()


def test_a_kernel_cannot_launch(add):
    (y,) = zeros(1)
    with wb.capture() as graph:
        add(1.0, y)

    @wb.codelet(target="python")
    def relaunch(y: wb.RW):
        graph.launch()

    with pytest.raises(wb.TaskError, match="A kernel cannot launch"):
        relaunch(y).wait()


@pytest.mark.usefixtures("bundled")
def test_a_graph_keeps_its_handles_and_its_launches_outlive_it(gate):
    array = np.zeros(4)
    y = wb.register(array)
    with wb.capture() as graph:
        tasks = [axpy(1.0, np.ones(4), y) for _ in range(10)]
    gate.hold(y)
    del y
    launch = graph.launch()
    assert not launch.done()
    del graph
    gc.collect()
    gate.open()
    wb.wait()
    assert launch.done() and array.flags.writeable and array[0] == len(tasks)


def test_a_launch_can_be_awaited(add, gate):
    (y,) = zeros(1)
    with wb.capture() as graph:
        gate.hold(y)
        add(1.0, y)

    async def main():
        asyncio.get_running_loop().call_later(0.01, gate.open)
        await (launch := graph.launch())
        return launch.done()

    assert asyncio.run(main())
