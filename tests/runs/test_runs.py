from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.traces.trace import Outcome

THERE_AND_BACK = ["arriving", "shared", "modified", "shared", "absent"]


@pytest.fixture
def run(opencl, add):
    y = wb.register(np.zeros(8), name="y")
    add.options(on="cpu")(1, y)
    with wb.record() as run:
        add.options(on="opencl", priority=3, flops=4, tag="half", iteration=7)(1, y[:4])
        add.options(on="cpu")(1, y[4:])
        add.options(on="cpu")(1, y)
    add(1, y).wait()
    return run


def test_a_recording_holds_the_tasks_of_its_block(run):
    trace = run._trace
    first, second, third = trace.tasks["id"].tolist()
    assert trace.codelets == ("add",)
    assert [trace.workers[w].name[:3] for w in trace.tasks["worker"]] == ["ope", "cpu", "cpu"]
    assert trace.tasks[["priority", "flops"]].tolist() == [(3, 4), (0, 0), (0, 0)]
    assert (trace.tags, trace.iterations.tolist()) == ({first: "half"}, [(first, 7)])
    assert (trace.tasks["outcome"] == Outcome.DONE).all()
    assert trace.edges.tolist() == [(first, third), (second, third)]
    boxes = [trace.regions[region].box for region in trace.accesses["region"]]
    assert boxes == [((0, 4),), ((4, 8),), ((0, 8),)]
    assert trace.transfers[["source", "target", "bytes"]].tolist() == [(0, 1, 32), (1, 0, 32)]
    assert trace.allocations[["node", "bytes"]].tolist() == [(0, 64), (1, 32)]
    assert [array.name for array in trace.arrays.values()] == ["y"]
    assert 0 < run.makespan == trace.tasks["end"][2] - trace.tasks["start"].min()


def test_a_file_of_version_3_still_opens_simulates_and_reruns():
    run = wb.load(Path(__file__).with_name("version-3.wbrun"))
    summary, by_name = run.summary(), {"scale": 5, "total": 4, "start_sum": 2, "merge_sum": 2}
    assert (summary.tasks_by_name, summary.edges, summary.evictions) == (by_name, 25, 3)
    assert (run.makespan, run.scheduler) == (pytest.approx(0.761344243), "dmdas")
    assert run.tasks["tag"][:4].tolist() == ["t0", "t1", "t2", "t3"]
    assert "get_global_id" in run.sources["scale"]["opencl"]
    assert run.memory_at(0)["opencl:0"].copies == (("m", ((0, 4), (0, 4)), "modified"),)
    states = run.copy_states[run.copy_states["region"] == "[0:4, 4:8]"]
    assert states["state"][states["node"] == "opencl:0"].tolist() == THERE_AND_BACK
    assert run.simulate(fixed=True).summary().bytes_transferred == summary.bytes_transferred
    # It checks its outputs against those in the file.
    assert run.rerun(cpus=2, devices=[]).summary().tasks_by_name == by_name


def test_a_file_of_version_4_still_opens_simulates_and_reruns():
    run = wb.load(Path(__file__).with_name("version-4.wbrun"))
    summary, states = run.summary(), run.copy_states[run.copy_states["region"] == "[0:4, 4:8]"]
    assert (summary.tasks_by_name, summary.evictions) == ({"scale": 4}, 3)
    assert states["state"][states["node"] == "opencl:0"].tolist() == THERE_AND_BACK
    assert run.simulate(fixed=True).summary().bytes_transferred == summary.bytes_transferred
    assert run.rerun(cpus=2, devices=[]).summary().tasks_by_name == {"scale": 4}


def test_a_recording_outlasts_the_bounded_log(cpu, add):
    y = wb.register(np.zeros(1))
    with wb.record() as run:
        for _ in range(50_000):
            add(1, y)
    assert (len(run._trace.tasks), len(run._trace.edges)) == (50_000, 49_999)
    assert (np.diff(run._trace.tasks["start"]) > 0).all()


def test_a_failure_is_raised_and_recorded(cpu, add):
    fail = wb.codelet("def fail(y: wb.RW): raise ValueError('planted')", target="python")
    y = wb.register(np.zeros(1))
    with pytest.raises(wb.TaskError, match="planted"), wb.record() as run:
        fail(y)
        add(1, y)
        with pytest.raises(wb.WorkbenchError, match="still being recorded"):
            run.save("early.wbrun")
    assert run._trace.tasks["outcome"].tolist() == [Outcome.FAILED, Outcome.CANCELLED]


def test_an_empty_recording_saves_and_loads(cpu, tmp_path):
    with wb.record() as run:
        pass
    run.save(tmp_path / "empty.wbrun")
    assert wb.load(tmp_path / "empty.wbrun").makespan == 0
    with pytest.raises(ValueError, match=r"\.wbrun"):
        run.save(tmp_path / "empty.xyz")
    with pytest.raises(FileNotFoundError, match="no folder"):
        run.save(tmp_path / "missing" / "empty.wbrun")
