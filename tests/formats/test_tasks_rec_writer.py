import dataclasses
import gzip
import os
import shutil
import subprocess

import numpy as np
import pytest

import workbench as wb
from tests.formats.recfiles import CASES, assert_same, buffers, figures, load, parse, task
from workbench.modes import Mode
from workbench.runs.formats.starpu import labels as tasks_rec_labels


def tool(*command, **environment):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def complete(path, **environment):
    """Return what `starpu_tasks_rec_complete` makes of a file."""
    quiet = {"STARPU_HOME": str(path.parent), "STARPU_NOPENCL": "0", "STARPU_NCPU": "1"}
    return tool("starpu_tasks_rec_complete", path, **quiet, **environment)


def saved(run, folder, **changes):
    wb.Run(dataclasses.replace(run._trace, **changes)).save(path := folder / "saved.rec")
    tool("recfix", "--check", path)
    return path


def assert_starpu_can_replay(path):
    """Check what `starpu_replay` takes for granted."""
    records = parse(path)
    assert path.read_text().endswith("\n\n")
    submitted = {r["JobId"] for r in records if "Control" not in r}
    assert {job for r in records for job in r.get("DependsOn", "").split()} <= submitted
    orders = [int(r["SubmitOrder"]) for r in records if "SubmitOrder" in r]
    assert orders == sorted(set(orders) - {0})
    for given in (r for r in records if "WorkerId" in r):
        lists = [name for name in given if name in ("Parameters", "Handles", "Modes", "Sizes")]
        assert lists == ["Parameters", "Handles", "Modes", "Sizes"]
        assert len({len(given[name].split(" ")) for name in lists}) == 1
        assert all(int(handle, 16) for handle in given["Handles"].split())
        assert given["Model"] and int(given["Footprint"], 16) < 2**32


def by_id(trace):
    """Rows that only synchronise, and were submitted at one instant, may change places."""
    edges, iterations = np.sort(trace.edges), np.sort(trace.iterations)
    tasks = np.sort(trace.tasks, order="id")
    return dataclasses.replace(trace, tasks=tasks, edges=edges, iterations=iterations)


@pytest.mark.parametrize("case", CASES)
def test_starpus_traces_come_back_unchanged(starpu_data, tmp_path, case):
    run = wb.load(starpu_data / "cases" / case)
    path = saved(run, tmp_path)
    assert_same(by_id(wb.load(path)._trace), by_id(run._trace))
    assert figures(wb.load(path)) == figures(run)
    assert int(tool("recsel", "-c", "-e", "#WorkerId", path)) == figures(run)["tasks"]
    assert_starpu_can_replay(path)


def test_starpu_adds_the_same_estimates_as_to_its_own_trace(starpu_data, tmp_path):
    original = shutil.copy(starpu_data / "cases" / "cholesky-implicit" / "tasks.rec", tmp_path)
    models = tmp_path / "models"
    shutil.copytree(starpu_data / "machines" / "attila" / "codelets", models / "codelets")
    for folder in (models / "codelets", models / "codelets" / "45"):
        folder.chmod(0o755)
    found = []
    for path in (tmp_path / "tasks.rec", saved(wb.load(original), tmp_path)):
        text = complete(path, STARPU_PERF_MODEL_DIR=str(models), STARPU_HOSTNAME="attila")
        found.append(sorted(line for line in text.split("\n") if line.startswith("Estimated")))
    assert found[0] == found[1]
    assert len(found[0]) == 220


@pytest.fixture
def recorded(opencl):
    @wb.codelet(target="python")
    def add(x: wb.R, y: wb.RW):
        y += x.sum()

    @wb.codelet(target="python")
    def fail(y: wb.RW):
        raise ValueError

    x, y = wb.register(np.ones((4, 6))), wb.register(np.ones(3, np.float32))
    with pytest.raises(wb.TaskError), wb.record() as run:
        add.options(tag="first", flops=3, iteration=2, priority=-5)(x[:2], y)
        y.wont_use()
        add.options(tag=0)(x[:2, :], y)
        y.read()
        add.options(tag=255)(x, y)
        fail(y)
        add(x, y)
    return run


def test_our_own_run_keeps_its_figures_and_suits_starpus_tools(recorded, tmp_path):
    path = saved(recorded, tmp_path)
    assert figures(wb.load(path)) == figures(recorded)
    assert figures(recorded)["tasks_by_name"] == {"add": 3, "fail": 1}
    assert complete(path) == path.read_text()
    assert_starpu_can_replay(path)


def test_our_own_run_keeps_its_regions_options_and_hints(recorded, tmp_path):
    trace = wb.load(saved(recorded, tmp_path))._trace
    first, second, whole, _ = trace.tasks[trace.tasks["codelet"] >= 0]
    half, y = buffers(trace, first["id"])
    assert (half[1:], y[1:]) == ((96, Mode.R), (12, Mode.RW))
    assert buffers(trace, second["id"]) == [half, y]
    assert buffers(trace, whole["id"])[0][1] == 192
    assert buffers(trace, trace.errands["task"].item()) == [(*y[:2], Mode.R)]
    assert first["recipe"] == second["recipe"] != whole["recipe"]
    assert (first["priority"], first["flops"]) == (-5, pytest.approx(3))
    assert trace.tags == recorded._trace.tags
    assert trace.iterations.tolist() == [(first["id"], 2)]


NAMES = ["<script>", '"a"', "it's", "=1+1", "#a", "+ a", "%rec: a", " a", "a ", "a\\", "a\\n", ""]
NAMES += ["a\n\nJobId: 7", "a\rb", "a\0", "a\u2028", "\ud800", "é µ"]


def test_any_name_stays_text(tmp_path):
    run = load(tmp_path, *(task(job, Name=job) for job in range(len(NAMES))))
    tags = dict(enumerate(NAMES))
    path = saved(
        run, tmp_path, codelets=tuple(NAMES), tags=tags, recipes=(), tasks=without_recipes(run)
    )
    trace = wb.load(path)._trace
    assert (list(trace.codelets), trace.tags) == (NAMES, tags)
    assert [recipe.works[0].model for recipe in trace.recipes] == NAMES
    assert int(tool("recsel", "-c", path)) == len(NAMES)
    assert complete(path) == path.read_text()


def without_recipes(run):
    tasks = run._trace.tasks.copy()
    tasks["recipe"] = -1
    return tasks


def test_a_prediction_stays_marked_as_one(tmp_path):
    run = load(tmp_path, task(1))
    again = wb.load(saved(run, tmp_path, predicted=True, scheduler="eager"))
    assert (again.predicted, again.scheduler) == (True, "eager")
    assert (run.predicted, run.scheduler) == (False, None)


def test_sparse_workers_and_nodes_keep_their_numbers(tmp_path):
    run = load(tmp_path, task(1, WorkerId=40, MemoryNode=6), task(2, WorkerId=9, MemoryNode=0))
    found = [(r["WorkerId"], r["MemoryNode"]) for r in parse(saved(run, tmp_path))]
    assert found == [("40", "6"), ("9", "0")]


def test_devices_are_numbered_before_cores(opencl, tmp_path, add):
    y = wb.register(np.zeros(4))
    with wb.record() as run:
        add.options(on="opencl")(1.0, y)
        add.options(on="cpu")(1.0, y)
    device, core = parse(saved(run, tmp_path))
    assert (device["WorkerId"], device["MemoryNode"], core["MemoryNode"]) == ("0", "1", "0")
    assert core["WorkerId"] in ("1", "2")


def test_an_empty_run_can_be_read_back(cpu, tmp_path):
    with wb.record() as run:
        pass
    assert figures(wb.load(saved(run, tmp_path))) == figures(run)


def test_a_name_in_gz_is_packed(tmp_path):
    run = load(tmp_path, task(1))
    run.save(tmp_path / "run.rec.gz")
    packed = (tmp_path / "run.rec.gz").read_bytes()
    assert gzip.decompress(packed) == saved(run, tmp_path).read_bytes()


def test_an_interrupted_write_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(tag):
        raise KeyboardInterrupt

    run = load(tmp_path, task(1))
    monkeypatch.setattr(tasks_rec_labels, "tag_lines", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run.save(tmp_path / "tasks.rec")
    assert [path.read_text() for path in tmp_path.iterdir()] == [task(1)]


@pytest.mark.parametrize("case", ["cholesky-implicit", "lu"])
def test_a_copy_replays_on_a_real_machine_as_the_original_does(starpu_data, tmp_path, case):
    run, machine = wb.load(starpu_data / "cases" / case), starpu_data / "machines" / "attila"
    predicted = run.simulate(machine=machine, scheduler="dmdas")
    copy = wb.load(saved(run, tmp_path)).simulate(machine=machine, scheduler="dmdas")
    assert figures(copy) == figures(predicted)
    assert figures(wb.load(saved(predicted, tmp_path))) == figures(predicted)
