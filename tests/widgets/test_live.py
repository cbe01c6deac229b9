import threading
import time

import ipywidgets
import pytest

import workbench as wb
from workbench.execution.watching import Watched
from workbench.traces.trace import Outcome
from workbench.ui.widgets import dashboard

from .traces import NAN, make_trace, task


class FakeLog(Watched):
    def __init__(self, done=0):
        super().__init__(wb.runtime()._executor)
        self.snapshots = 0
        self.finish(done)

    def finish(self, done):
        self.trace = make_trace(9.0, [task(1, 2)] * done)

    def version(self):
        return len(self.trace.tasks)

    def detailed(self):
        return self.trace

    def recent(self):
        self.snapshots += 1
        return self.trace


class Source:
    def __init__(self, log):
        self.log = log

    def __call__(self):
        return self.log


@pytest.fixture(autouse=True)
def close_widgets():
    with wb.Runtime(cpus=1, devices=[]):
        yield
        ipywidgets.Widget.close_all()


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def samplers():
    return [thread for thread in threading.enumerate() if thread.name == "workbench-views"]


def done(widget):
    return widget.machine["counts"]["done"]


def test_it_updates_by_itself():
    log = FakeLog(1)
    widget = dashboard(Source(log))
    assert "1 done" in repr(widget)
    log.finish(3)
    wait_until(lambda: done(widget) == 3)


def test_an_idle_runtime_is_not_sampled_again():
    log = FakeLog(1)
    widget = dashboard(Source(log))
    widget.refresh()
    assert log.snapshots == 1


def test_a_running_task_grows_though_nothing_is_logged():
    log = FakeLog()
    running = [task(1, NAN, outcome=Outcome.RUNNING)]
    log.trace = make_trace(2.0, running)
    widget = dashboard(Source(log))
    log.trace = make_trace(3.0, running)
    widget.refresh()
    assert (widget.status, widget.overview["end"]) == ("busy", 3.0)


def test_it_keeps_a_closed_runtimes_last_picture_and_follows_the_next():
    source = Source(None)
    widget = dashboard(source)
    assert (widget.status, widget.machine) == ("waiting", None)

    first = source.log = FakeLog(1)
    widget.refresh()
    widget.zoom = (1, 1.5)
    with widget._lock:  # The last task ends and the runtime closes between two samples.
        first.finish(2)
        source.log = None
    widget.refresh()
    assert (widget.status, done(widget)) == ("closed", 2)

    source.log = FakeLog(5)
    widget.refresh()
    assert (widget.status, done(widget), widget.zoom) == ("idle", 5, None)


def test_a_failing_log_is_reported_and_tried_again():
    log = FakeLog(1)
    log.recent = lambda: 1 / 0
    widget = dashboard(Source(log))
    assert widget.problem == "ZeroDivisionError: division by zero"
    del log.recent
    wait_until(lambda: not widget.problem)
    assert done(widget) == 1


def test_dashboards_share_one_thread_that_ends_with_the_last():
    widgets = [dashboard(Source(FakeLog())) for _ in range(20)]
    wait_until(lambda: len(samplers()) == 1)
    for widget in widgets:
        widget.close()
    wait_until(lambda: not samplers())


def test_running_the_cell_again_reuses_the_widget_until_it_is_closed():
    source = Source(FakeLog())
    widget = dashboard(source)
    assert dashboard(source) is widget
    widget.close()
    assert dashboard(source).comm is not None


def test_sampling_stops_with_the_last_view_but_not_on_late_word_of_an_old_one():
    source = Source(FakeLog())
    widget = dashboard(source)
    old = widget._showing
    dashboard(source)
    widget._handle_custom_msg({"page": "a", "visible": False, "showing": old}, [])
    source.log.finish(2)
    wait_until(lambda: done(widget) == 2)

    widget._handle_custom_msg({"page": "a", "visible": False, "showing": widget._showing}, [])
    wait_until(lambda: not samplers())
