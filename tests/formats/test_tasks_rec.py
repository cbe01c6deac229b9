import gzip
import json
import random

import numpy as np
import pytest

import workbench as wb
from tests.formats.recfiles import CASES, assert_same, buffers, figures, load, parse, record, task
from workbench.modes import Mode
from workbench.runs.formats.starpu import recutils_text
from workbench.traces.trace import OWN_SHARE, SCRATCH, Errand, Outcome


@pytest.mark.parametrize("case", CASES)
def test_starpus_traces_give_the_expected_figures(starpu_data, case):
    (path,) = starpu_data.rglob("expected.json")
    assert figures(wb.load(starpu_data / "cases" / case)) == json.loads(path.read_text())[case]


@pytest.mark.parametrize("case", CASES)
def test_every_field_of_every_task_arrives(starpu_data, case):
    path = starpu_data / "cases" / case / "tasks.rec"
    trace, records = wb.load(path)._trace, parse(path)
    rows = {row["id"]: row for row in trace.tasks}
    orders, iterations = dict(trace.orders.tolist()), dict(trace.iterations.tolist())
    began = min(float(r["SubmitTime"]) for r in records if "SubmitTime" in r)
    modes = {"R": Mode.R, "RW": Mode.RW, "RWC": Mode.Commute, "X": OWN_SHARE}
    assert len(rows) == len(records)
    for given in (r for r in records if "WorkerId" in r):
        row = rows[job := int(given["JobId"])]
        worker, recipe = trace.workers[row["worker"]], trace.recipes[row["recipe"]]
        sizes = [int(size) for size in given["Sizes"].split()]
        assert trace.codelets[row["codelet"]] == given["Name"]
        assert (worker.number, worker.node) == (int(given["WorkerId"]), int(given["MemoryNode"]))
        assert recipe.works[0].model == given.get("Model", given["Name"])
        assert (recipe.works[0].footprint, recipe.size) == (given["Footprint"].zfill(8), sum(sizes))
        assert row["priority"] == int(given["Priority"])
        assert row["flops"] == float(given.get("GFlop", 0)) * 1e9
        assert trace.tags.get(job, 0) == int(given["Tag"], 16)
        assert orders.get(job, -1) == int(given.get("SubmitOrder", -1))
        assert iterations.get(job, -1) == int(given.get("Iteration", -1))
        times = [(float(given[f"{n}Time"]) - began) / 1000 for n in ("Submit", "Start", "End")]
        assert [row["submitted"], row["start"], row["end"]] == times
        assert [(name.split()[0], size, mode) for name, size, mode in buffers(trace, job)] == list(
            zip(
                given["Handles"].split(), sizes, map(modes.get, given["Modes"].split()), strict=True
            )
        )


def shuffled(text):
    records = text.strip().split(b"\n\n")
    random.Random(1).shuffle(records)
    return b"\n\n".join(records) + b"\n\n"


SPELLINGS = {
    "windows": lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
    "comments": lambda text: b"# One\n\n" + text.replace(b"\nTag", b"\n# C:\\\nTag") + b"# End",
    "blank lines": lambda text: b"\n\n" + text.replace(b"\n\n", b"\n \t\n\n\n"),
    "only spaces between records": lambda text: text.replace(b"\n", b" \n"),
    "unknown fields": lambda text: text.replace(b"\nTag", b"\nJobIdOfTheParentBubble: x\nTag"),
    "a last field": lambda text: text.replace(b"\n\n", b"\nBubble:\n\n"),
    "no final newline": bytes.rstrip,
    "gzip": gzip.compress,
    "gzip in parts": lambda text: gzip.compress(text[:999]) + gzip.compress(text[999:]),
    "descriptor": lambda text: b"%rec: Task\n%doc: Some\n+ tasks\n%key: JobId\n\n" + text,
    "continued lines": lambda text: text.replace(b"Modes: R ", b"Modes: R\n+ "),
    "joined lines": lambda text: text.replace(b"Sizes: 16", b"Sizes: 1\\\n6"),
    "other case and no space": lambda text: text.replace(b"JobId: ", b"JobID:"),
    "underscores": lambda text: text.replace(b"x4 M", b"x4_M"),
    "0x": lambda text: text.replace(b" 56041c", b" 0x56041C"),
    "shuffled": shuffled,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_give_the_same_run(starpu_data, tmp_path, monkeypatch, spelling):
    path = starpu_data / "cases" / "lu" / "tasks.rec"
    clean, text = wb.load(path), SPELLINGS[spelling](path.read_bytes())
    assert text != path.read_bytes()
    monkeypatch.setattr(recutils_text, "_BLOCK", 20_011)
    assert_same(load(tmp_path, text)._trace, clean._trace)


@pytest.mark.parametrize("block", [7, 2**21])
def test_a_record_that_ends_in_end_dependencies_needs_no_blank_line(tmp_path, monkeypatch, block):
    records = [
        task(1),
        record(Model="m", JobId=2, WorkerId=0, DependsOn=1),
        record(File="a.c", JobId=3),
        record(JobId=4),
        record(Control="WontUse", JobId=5, Handles="ab"),
        task(6),
    ]
    clean = load(tmp_path, *records)
    monkeypatch.setattr(recutils_text, "_BLOCK", block)
    for ending in ("EndDependencies: 2, 3 \n", "EndDependencies: 2\nEstimatedTime: 1\n\n"):
        assert_same(load(tmp_path, *(text[:-1] + ending for text in records))._trace, clean._trace)
    with pytest.raises(wb.RunFileError, match="line 9: JobId has 'x'"):
        load(tmp_path, task(1)[:-1], "EndDependencies: 2 \n", task(2, JobId="x"))


def test_rows_follow_the_program_and_not_the_ids(tmp_path):
    records = [
        task(9, SubmitOrder=1, SubmitTime=0.1),
        record(JobId=20, DependsOn=9),
        record(JobId=3, DependsOn="20 9"),
        task(8, SubmitOrder=None, SubmitTime=0.2),
        task(2, SubmitOrder=50, SubmitTime=0.3, DependsOn="3 30"),
        record(JobId=30),
    ]
    for order in (records, records[::-1]):
        trace = load(tmp_path, *order)._trace
        assert trace.tasks["id"].tolist() == [30, 9, 20, 3, 8, 2]
        assert trace.orders.tolist() == [(9, 1), (2, 50)]
        assert trace.tasks["submitted"] * 1000 == pytest.approx([0, 0, 0, 0, 0.1, 0.2])


def test_the_oldest_traces_have_no_submit_order_and_follow_their_ids(tmp_path):
    trace = load(tmp_path, *(task(job, SubmitOrder=None) for job in (5, 1, 3)))._trace
    assert trace.tasks["id"].tolist() == [1, 3, 5]
    assert not len(trace.orders)


def test_unknown_and_repeated_dependencies_are_dropped(tmp_path):
    second = task(2, DependsOn="1 77 1\nDependsOn: 3 1")
    trace = load(tmp_path, task(1, DependsOn=""), second, task(3))._trace
    assert trace.edges.tolist() == [(1, 2), (3, 2)]


def test_a_record_with_no_worker_takes_no_time_but_its_edges_hold(tmp_path):
    idle = task(2, WorkerId=None, EndTime=90, DependsOn=1, Handles="a", Modes="W", Sizes=8)
    run = load(tmp_path, task(1), idle, task(3, DependsOn=2), task(4, WorkerId=-1))
    assert figures(run) | {"tasks": 2, "makespan_ms": 3, "critical_path_ms": 2} == figures(run)
    assert not len(run._trace.accesses)


def test_a_hint_means_the_handle_that_its_address_had_last(tmp_path):
    def hint(job, handle):
        return record(Control="WontUse", JobId=job, SubmitOrder=job, Handles=handle)

    small, large = ({"Handles": "ab", "Modes": "W", "Sizes": size} for size in (8, 64))
    records = [hint(1, "ab"), task(2, **small), hint(3, "ab"), task(4, **large), hint(5, "ab")]
    trace = load(tmp_path, *records, hint(6, "cd"), task(7, Control="Other"))._trace
    found = [buffers(trace, job) for job in (1, 3, 5, 6)]
    assert found == [[(*each, Mode.R)] for each in [("ab", 8), ("ab", 8), ("ab", 64), ("cd", 0)]]
    assert trace.errands[["task", "errand"]].tolist() == [(j, Errand.RETIRE) for j in (1, 3, 5, 6)]
    assert trace.tasks["codelet"].tolist() == [-1, 0, -1, 0, -1, -1, 0]
    assert len(trace.arrays) == 3


def test_a_hint_with_no_id_gets_one_that_nothing_waits_for(tmp_path):
    hint = record(Control="WontUse", SubmitOrder=2, Handles="ab")
    trace = load(tmp_path, task(1, DependsOn="0 2 3"), hint)._trace
    assert (len(trace.tasks), len(trace.edges), len(trace.errands)) == (2, 0, 1)


def test_every_mode_is_known_and_a_task_may_have_any_number_of_buffers(tmp_path):
    modes = {"R": Mode.R, "W": Mode.W, "RW": Mode.RW, "RWC": Mode.Commute, "WC": Mode.Commute}
    modes |= {"RC": Mode.R, "S": SCRATCH, "X": OWN_SHARE, "X-mpi": OWN_SHARE, "XC": OWN_SHARE}
    lists = {"Handles": "a b " * 500, "Modes": f"{' '.join(modes)} " * 100, "Sizes": "4 8 " * 500}
    trace = load(tmp_path, task(1, Parameters="v4", **lists), task(2, Parameters="nodata"))._trace
    assert buffers(trace, 1)[:2] == [("a v4", 4, Mode.R), ("b", 8, Mode.W)]
    assert trace.accesses["mode"].tolist() == [*modes.values()] * 100
    assert [recipe.size for recipe in trace.recipes] == [6000, 0]


def test_ids_workers_and_nodes_may_be_sparse_and_huge(tmp_path):
    huge = 2**63 - 1
    places = [(huge, 0), (7, 5), (9, 5), (2, 0), (0, 2)]
    records = [task(n, WorkerId=w, MemoryNode=m) for n, (w, m) in enumerate(places)]
    trace = load(tmp_path, *records, task(9, JobId=huge, WorkerId=2, Tag="f" * 16))._trace
    assert [node.name for node in trace.nodes] == ["host", "device:1", "device:4"]
    assert [(worker.name, worker.node, worker.number) for worker in trace.workers] == [
        ("device:1", 1, 0),
        ("cpu:0", 0, 2),
        ("device:4.0", 2, 7),
        ("device:4.1", 2, 9),
        ("cpu:1", 0, huge),
    ]
    assert trace.tags == {huge: 2**64 - 1}


def test_a_name_and_a_model_stand_in_for_each_other(tmp_path):
    records = [task(1, Name=None, Model="m"), task(2, Name="n"), task(3, Name=None)]
    latin = task(4, Name="café").encode("latin-1")
    trace = load(tmp_path, *records, latin, task(5, Name="two\n+ lines: é", Model="m"))._trace
    assert trace.codelets == ("m", "n", "unknown", "caf\\xe9", "two\nlines: é")
    models = [trace.recipes[recipe].works[0].model for recipe in trace.tasks["recipe"]]
    assert models == ["m", "n", "unknown", "caf\\xe9", "m"]


def test_a_task_may_lack_its_times(tmp_path):
    untimed = task(3, StartTime=None, EndTime=None)
    run = load(tmp_path, task(1, StartTime=None), task(2, EndTime=None), untimed)
    np.testing.assert_equal(run._trace.tasks["start"], [0, 0.002, np.nan])
    np.testing.assert_equal(run._trace.tasks["end"], [0.002, np.nan, np.nan])
    assert run._trace.tasks["outcome"][1] == Outcome.RUNNING
    assert (figures(run)["tasks"], figures(run)["makespan_ms"]) == (3, 2)


def test_of_nested_iterations_the_outer_one_counts(tmp_path):
    trace = load(tmp_path, task(1, Iteration="4 7"), task(2), task(3, Iteration=0))._trace
    assert trace.iterations.tolist() == [(1, 4), (3, 0)]


def test_a_deep_chain_against_the_order_of_its_ids_needs_no_recursion(tmp_path):
    depth = 20_000
    links = [record(JobId=job, DependsOn=job + 1) for job in range(1, depth)]
    trace = load(tmp_path, *links, task(depth))._trace
    assert trace.tasks["id"].tolist() == list(range(depth, 0, -1))
