import json
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.traces.trace import Outcome

from ..widgets.traces import NAN, make_trace, task
from .exported import AWKWARD_NAMES, awkward_run, empty_run, saved, small_run, spelled


class Timeline:
    """The file as a strict parser sees it, checked for what Perfetto would drop."""

    def __init__(self, run, folder):
        self.text = saved(run, folder / "run.json").read_text("utf-8")
        self.file = json.loads(self.text, parse_constant=pytest.fail)
        self.events = defaultdict(list)
        for event in self.file["traceEvents"]:
            self.events[event["ph"]].append(event)
        self.groups, self.threads = (
            {(e["pid"], e["tid"]): e["args"]["name"] for e in self.events["M"] if e["name"] == kind}
            for kind in ("process_name", "thread_name")
        )
        self.tracks = defaultdict(list)
        for event in sorted(self.events["X"], key=lambda event: (event["ts"], event["dur"])):
            self.tracks[self.track_of(event)].append(event)
        for track in self.tracks.values():
            assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(track))

    def track_of(self, event):
        return self.threads[event["pid"], event["tid"]]

    def tasks(self):
        return {e["args"]["id"]: e for e in self.events["X"] if e["cat"] == "task"}

    def arrows(self):
        def around(end):
            track = self.tracks[self.track_of(end)]
            (found,) = (e for e in track if e["ts"] <= end["ts"] <= e["ts"] + e["dur"])
            return found["args"]["id"]

        finishes = {event["id"]: event for event in self.events["f"]}
        return sorted((around(start), around(finishes[start["id"]])) for start in self.events["s"])


def test_each_worker_and_link_has_a_track_and_overlaps_get_another(tmp_path):
    tracks = Timeline(small_run(), tmp_path).tracks
    seconds = {
        name: [(e["name"], e["ts"] / 1e6, round(e["dur"] / 1e6, 6)) for e in track]
        for name, track in tracks.items()
    }
    assert seconds == {
        "cpu:0": [("scale", 0, 1), ("shift", 1, 2)],
        "cuda:0": [("solve", 4, 3)],
        "cuda:0 (2)": [("scale", 5, 1)],
        "host → cuda:0": [("x", 3, 1)],
        "host → cuda:0 (2)": [("y", 3.5, 0.25)],
        "cuda:0 → host": [("x", 7, 1)],
    }


def test_a_task_carries_its_arguments_and_its_fate(tmp_path):
    timeline = Timeline(small_run(), tmp_path)
    assert timeline.tasks()[101]["args"] == {
        "id": 101,
        "outcome": "done",
        "priority": -3,
        "flops": 2e9,
        "tag": "-7",
        "iteration": [5],
        "data": "R x; RW x[0:2, 4:8]",
    }
    assert timeline.tasks()[104]["args"]["outcome"] == "failed"
    (never,) = timeline.events["i"]
    assert (never["ts"], never["args"]["outcome"]) == (2.5e6, "cancelled")


def test_an_arrow_through_a_read_comes_from_the_task_that_held_it_up(tmp_path):
    assert Timeline(small_run(), tmp_path).arrows() == [(100, 104), (101, 103)]


def test_counters_follow_the_memory_of_each_node(tmp_path):
    counters = Timeline(small_run(), tmp_path).events["C"]
    assert [(e["name"], e["ts"] / 1e6, e["args"]["bytes"]) for e in counters] == [
        ("host", 0, 256),
        ("cuda:0", 3, 260),
        ("cuda:0", 8, 4),
    ]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 4)), max_size=12))
def test_any_intervals_take_as_few_tracks_as_they_can(tmp_path_factory, intervals):
    step = 0.1 / 3
    rows = [task(start * step, (start + length) * step) for start, length in intervals]
    timeline = Timeline(wb.Run(make_trace(1.0, rows)), tmp_path_factory.getbasetemp())
    times = [(e["ts"], e["dur"]) for _, e in sorted(timeline.tasks().items())]
    np.testing.assert_allclose(times, np.multiply(intervals, step * 1e6), rtol=0, atol=0.0025)
    at_once = max(sum(a <= now < a + length for a, length in intervals) for now in range(13))
    assert at_once <= len(timeline.tracks) <= at_once + any(not n for _, n in intervals)


def test_a_task_still_running_lasts_to_the_end(tmp_path):
    run = wb.Run(make_trace(3.0, [task(1, NAN, outcome=Outcome.RUNNING)], [(0, 0, 1, 8, NAN, NAN)]))
    assert [(e["ts"], e["dur"]) for e in Timeline(run, tmp_path).events["X"]] == [(1e6, 2e6)]


def test_names_stay_text(tmp_path):
    timeline, names = Timeline(awkward_run(), tmp_path), list(map(spelled, AWKWARD_NAMES))
    tasks = [(e["name"], e["args"]["tag"], e["args"]["data"]) for e in timeline.tracks["cpu:0"]]
    assert tasks == [(name, name, f"R {name}") for name in names]
    assert [e["name"] for e in timeline.tracks["host → cuda:0"]] == names
    # Perfetto decodes no \uXXXX, and gives up on a string that ends in two backslashes.
    assert "矩阵" in timeline.text
    assert r'\\"' not in timeline.text


def test_a_prediction_is_marked_and_an_empty_run_opens(tmp_path):
    timeline = Timeline(small_run(predicted=True), tmp_path)
    assert timeline.file["otherData"]["predicted"]
    assert "Workers (predicted)" in timeline.groups.values()
    assert set(Timeline(empty_run(), tmp_path).threads.values()) == {"cpu:0", "cuda:0", "cuda:1"}


def test_a_starpu_trace_keeps_its_tasks_workers_and_edges(starpu_data, tmp_path):
    expected = json.loads((starpu_data / "expected.json").read_text())["cholesky-implicit"]
    run = wb.load(starpu_data / "cases/cholesky-implicit")
    timeline = Timeline(run, tmp_path)
    tasks = timeline.tasks()
    assert (len(tasks), len(timeline.tracks)) == (expected["tasks"], expected["workers"])
    direct = {pair for pair in run._trace.edges.tolist() if set(pair) <= set(tasks)}
    assert direct
    assert direct <= set(timeline.arrows())


def test_a_real_run_has_its_transfers_and_its_wait(opencl, add, tmp_path):
    x = wb.register(np.zeros(1000), name="x")
    with wb.record() as run:
        add.options(on="opencl")(1.0, x)
        add.options(on="cpu")(1.0, x)
        x.read()
    timeline = Timeline(run, tmp_path)
    for link in ("host → opencl:0", "opencl:0 → host"):
        assert [(e["name"], e["args"]["bytes"]) for e in timeline.tracks[link]] == [("x", 8000)]
    assert timeline.arrows() == [tuple(sorted(timeline.tasks()))]
    assert timeline.tracks["waits"]
