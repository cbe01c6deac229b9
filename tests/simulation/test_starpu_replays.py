"""StarPU's own traces, on their machine and on two that it has measured."""

import numpy as np
import pytest

import workbench as wb
from tests.formats.recfiles import CASES, assert_same
from workbench.models.policies import POLICIES

from .checks import assert_data_is_there, assert_possible


@pytest.fixture
def load(starpu_data):
    return lambda case: wb.load(starpu_data / "cases" / case / "tasks.rec")


@pytest.mark.parametrize("case", CASES)
def test_every_trace_replays_under_every_scheduler(load, case):
    run = load(case)
    for scheduler in POLICIES:
        predicted = run.simulate(scheduler=scheduler)
        assert_possible(predicted, run)
        assert (predicted.scheduler, predicted.summary().edges) == (scheduler, run.summary().edges)


@pytest.mark.parametrize("case", ["cholesky-implicit", "lu"])
def test_with_its_order_fixed_a_trace_loses_only_the_gaps_between_its_tasks(load, case):
    run = load(case)
    predicted = run.simulate(fixed=True)
    assert 0.99 * run.makespan < predicted.makespan <= run.makespan
    assert predicted.tasks["worker"].tolist() == run.tasks["worker"].tolist()


@pytest.mark.parametrize(
    ("case", "name"), [("cholesky-implicit", "sirocco"), ("lu", "attila"), ("lu", "sirocco")]
)
def test_the_factorisations_replay_on_real_machines(load, starpu_data, case, name):
    run, machine = load(case), wb.Machine.load(starpu_data / "machines" / name)
    makespans = {}
    for scheduler in POLICIES:
        predicted = run.simulate(scheduler=scheduler, machine=machine)
        assert_possible(predicted, run)
        assert_data_is_there(predicted)
        makespans[scheduler] = predicted.makespan
    assert makespans["dmdas"] < makespans["eager"] < run.makespan
    tight = run.simulate(machine=machine, memory_limit="16MiB")
    assert_possible(tight, run)
    assert_data_is_there(tight)
    assert tight.summary().evictions


def test_tasks_take_the_time_of_starpus_model(load, starpu_data):
    folder = starpu_data / "machines" / "attila"
    on_cpus = wb.Machine.load(folder).edited(devices=[])
    tasks = load("cholesky-implicit").simulate(machine=on_cpus).tasks
    # The CPU's block comes first in this file.
    lines = (folder / "codelets/45/chol_model_gemm.attila").read_text().splitlines()
    microseconds = next(float(line.split()[3]) for line in lines if line.startswith("24c84a50"))
    np.testing.assert_allclose(tasks["duration"][tasks["codelet"] == "GEMM"], microseconds / 1e6)


def test_static_worker_ids_are_those_of_the_machine(load, starpu_data):
    run = load("cholesky-implicit")
    predicted = run.simulate(machine=starpu_data / "machines" / "sirocco", fixed="workers")
    assert predicted.tasks["worker"].tolist() == [
        w.replace("cpu", "cuda") for w in run.tasks["worker"]
    ]


def test_a_prediction_is_the_same_every_time_and_in_another_process(
    load, starpu_data, tmp_path, script
):
    folder, settings = starpu_data / "machines" / "sirocco", {"memory_limit": "16MiB"}
    predicted = load("lu").simulate(machine=folder, **settings)
    script(f"""
        import workbench as wb
        run = wb.load({str(starpu_data / "cases" / "lu")!r})
        run.simulate(machine={str(folder)!r}, **{settings}).save({str(tmp_path / "p.wbrun")!r})
    """)
    assert_same(wb.load(tmp_path / "p.wbrun")._trace, predicted._trace)
