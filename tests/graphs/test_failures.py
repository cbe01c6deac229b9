"""A failure in a bundle spoils exactly what it would among ordinary tasks."""

import numpy as np
import pytest

import workbench as wb
from tests.graphs.rows import is_one_bundle, zeros
from workbench.codelets.calling.plan import Plan

pytestmark = pytest.mark.usefixtures("bundled")


@pytest.fixture
def copy(c_codelet):
    @wb.codelet
    def copy(x: wb.R, y: wb.W):
        y[:] = x

    for target in ("opencl", "cuda"):
        header = "copy(const double* x, double* y, long y_size)"
        c_codelet(target, header, "if (i < y_size) y[i] = x[i];", into=copy, check=False)
    return copy


@pytest.fixture
def fail(monkeypatch):
    def planted(y: wb.RW):
        raise ValueError("planted")

    fail = wb.codelet(planted, name="fail")
    # The driver refuses this launch, if the call does not.
    monkeypatch.setattr(Plan, "check_launch", lambda *args: None)
    source = (
        "__kernel __attribute__((reqd_work_group_size(2,1,1))) void fail(__global double* y) {}"
    )
    fail.add_variant("opencl", source, threads=3, block=3, check=False)
    return fail.add_variant("cupy", planted)


def values(*handles):
    found = []
    for handle in handles:
        try:
            found.append(handle.read()[0])
        except wb.TaskError:
            found.append(None)
    return found


def test_a_failed_call_cancels_only_those_that_read_what_it_spoiled(device, add, copy, fail):
    add, copy, fail = (codelet.options(on=device) for codelet in (add, copy, fail))
    a, b, c, d, e = zeros(5)
    with wb.capture() as graph:
        add(1.0, a)
        copy(a, b)
        fail(b)
        copy(b, c)
        copy(a, d)
        fail(d)
        copy(a, b)
        copy(c, e)
        add(1.0, b)
    for launches in (1, 2):
        launch = graph.launch()
        assert is_one_bundle(launch)
        with pytest.raises(wb.TaskError, match=r"task fail failed on .*line") as caught:
            wb.wait() if launches == 1 else launch.wait()
        assert len(caught.value.errors) == 2
        wb.wait()
        assert values(a, b, c, d, e) == [launches, launches + 1, None, None, None]
        assert wb.runtime().statistics().tasks == 7 * launches


def test_poison_from_a_pending_task_reaches_only_its_readers(device, add, copy, fail, gate):
    add, copy, fail = (codelet.options(on=device) for codelet in (add, copy, fail))
    bad, good, out = zeros(3)
    with wb.capture() as graph:
        add(1.0, good)
        copy(bad, out)
        add(1.0, good)
    graph.launch().wait()
    gate.hold(bad)
    fail(bad)
    launch = graph.launch()
    add(10.0, good)
    gate.open()
    with pytest.raises(wb.TaskError, match="failed or were cancelled"):
        launch.wait()
    assert is_one_bundle(launch) and values(bad, good, out) == [None, 14, None]
    copy(good, bad)
    graph.launch().wait()
    assert values(bad, good, out) == [14, 16, 14]


def test_poison_from_another_device_reaches_only_its_readers(accelerator, add, copy, fail):
    for here, there in (("cpu", accelerator), (accelerator, "cpu")):
        whole, good, out = wb.register(np.ones(8)), *zeros(2)
        with wb.capture() as graph:
            copy.options(on=here)(whole[:4], good)
            copy.options(on=here)(whole[2:6], out)
            add.options(on=here)(1.0, good)
        add.options(on=there)(1.0, whole)
        fail.options(on=there)(whole[4:])
        assert is_one_bundle(graph.launch())
        assert values(good, out) == [3, None]


def test_a_failed_commuting_call_does_not_cancel_its_peers(cpu, copy):
    @wb.codelet
    def bump(bad: bool, y: wb.Commute, runs: wb.RW):
        if bad:
            raise ValueError("planted")
        runs += 1

    y, first, second, third, out = zeros(5)
    with wb.capture() as graph:
        bump(True, y, first)
        bump(False, y, second)
        copy(y, out)
        bump(False, y, third)
    assert is_one_bundle(graph.launch())
    assert values(y, first, second, out, third) == [None, None, 1, None, None]


def test_after_cancels_within_each_launch(cpu, add):
    @wb.codelet
    def check(x: wb.R):
        if x[0] == 1:
            raise ValueError("planted")

    x, y = zeros(2)
    with wb.capture() as graph:
        add.options(after=check(x))(1.0, y)
        add(1.0, x)
    graph.launch().wait()
    assert values(y) == [1]
    with pytest.raises(wb.TaskError, match="planted"):
        graph.launch().wait()
    assert values(x, y) == [2, None]


def test_closing_after_an_interrupt_abandons_the_rest_of_a_bundle():
    @wb.codelet
    def slow(y: wb.RW):
        for _ in range(10**6):
            y[1] = y[1] * 0.5 + 1
        y[0] += 1

    array = np.zeros(2)
    with pytest.raises(KeyboardInterrupt), wb.Runtime(cpus=1, devices=[]) as runtime:
        y = wb.register(array)
        with wb.capture() as graph:
            for _ in range(100_000):
                slow(y)
        graph.launch()
        while not array[0]:
            pass
        raise KeyboardInterrupt
    assert 0 < runtime.statistics().tasks == array[0] < 100_000
