import dataclasses
import subprocess
import sys
from dataclasses import replace

import ipywidgets
import numpy as np
import pytest

import workbench as wb
from workbench.traces.trace import Outcome
from workbench.ui.views.machine_index import Progress
from workbench.ui.views.timeline import latest_burst
from workbench.ui.widgets import player

from .traces import NAN, dense_trace, make_trace, task


def test_setting_the_time_shows_that_instant():
    trace = make_trace(4.0, [task(2, 3)], [(0, 0, 1, 64, 1, 2)], [(1, 1, 0, 64), (3.5, 1, 0, -64)])
    widget = player(trace)

    def at(time):
        widget.time = time
        machine = widget.machine
        return machine["counts"]["done"], machine["nodes"][1]["used"], machine["links"][0]["count"]

    assert [at(0.5), at(1.5), at(3.2), at(99)] == [(0, 0, 0), (0, 64, 0), (1, 64, 1), (1, 0, 1)]
    assert widget.time == 4.0


def test_zooming_parts_merged_tasks():
    widget = player(dense_trace(100_000, cpus=2))
    widget.zoom = (0.500015, 0.500995)
    assert np.frombuffer(widget.overview["tasks"]["count"], "<u4").min() > 1
    assert np.frombuffer(widget.detail["tasks"]["count"], "<u4").tolist() == [1] * 98
    widget.zoom = None
    assert widget.detail is None


def test_wrong_arguments_raise_at_the_call():
    with pytest.raises(TypeError, match="needs a Trace"):
        player("run.wbrun")
    with pytest.raises(ValueError, match="start before its end"):
        player(make_trace(1.0)).zoom = (1, 1)


def test_an_empty_run_opens():
    widget = player(make_trace(0.0))
    assert widget.overview["end"] > 0
    assert "0 tasks on 3 workers" in widget._repr_mimebundle_()[0]["text/plain"]


def test_a_starpu_trace_shows_memory_only_once_it_is_simulated(starpu_data):
    run = wb.load(starpu_data / "cases/cholesky-implicit")
    recorded, predicted = (
        run.replay(),
        run.simulate(machine=starpu_data / "machines/attila").replay(),
    )
    assert recorded.machine["nodes"] == recorded.machine["links"] == []
    predicted.time = 1e9
    assert any(link["bytes"] for link in predicted.machine["links"])
    assert ("predicted" in repr(recorded), "predicted" in repr(predicted)) == (False, True)


def test_a_run_may_name_every_task_differently():
    trace = dense_trace(70_000, cpus=1)
    trace.tasks["codelet"] = np.arange(70_000)
    trace.tasks["end"][69_990] += 5e-6
    widget = player(replace(trace, codelets=tuple(map(str, range(70_000)))))
    assert np.frombuffer(widget.overview["tasks"]["kind"], "<u4")[-1] == 69_990


def test_bokeh_is_not_sent_with_each_view():
    first, second = player(make_trace(1.0)), player(make_trace(1.0))
    assert first._library == second._library
    assert len(str(first.get_state())) < 300_000  # BokehJS alone is over 1 MB.


def test_a_script_with_a_dashboard_prints_it_and_exits():
    code = "from workbench.ui.widgets import dashboard; print(dashboard(lambda: None))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    assert "no tasks yet" in done.stdout


def test_a_view_is_already_drawn_when_a_page_first_hears_of_it(monkeypatch):
    opened, really_open = [], ipywidgets.Widget.open

    def note_and_open(widget):
        opened.append(widget.get_state())
        really_open(widget)

    monkeypatch.setattr(ipywidgets.Widget, "open", note_and_open)
    player(make_trace(4.0, [task(2, 3)]))
    assert opened[-1]["overview"] and opened[-1]["_rows"]


def test_a_name_with_a_line_break_is_shown_on_one_line():
    widget = player(make_trace(4.0, [task(2, 3)], codelets=("two\nlines",)))
    assert repr(r"two\nlines") in str(widget.overview)


def test_tasks_count_as_cancelled_only_from_the_failure_on():
    failed = task(1, 2, outcome=Outcome.FAILED)
    trace = make_trace(4.0, [failed, task(NAN, NAN, worker=-1, outcome=Outcome.CANCELLED)])
    counts = [Progress(trace).counts(time) for time in (1.5, 3)]
    assert [(each["pending"], each["cancelled"]) for each in counts] == [(1, 0), (0, 1)]


def test_steps_with_a_pause_between_them_are_one_burst():
    trace = make_trace(30.0, [task(1, 2), task(20, 21)])
    assert latest_burst(trace) == (20, 21)
    assert latest_burst(dataclasses.replace(trace, pauses=((0.0, 30.0),))) == (1, 21)
