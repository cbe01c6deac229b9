"""The tour, run from top to bottom as a reader would."""

import json

import nbformat
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from bokeh_sampledata.sea_surface_temperature import sea_surface_temperature

import workbench as wb
from tests.jupyter import NOTEBOOKS, code_cells, execute, kinds_shown, tagged, warnings_in

TOUR = NOTEBOOKS / "01-tour.ipynb"
# The matrix takes 230 MiB.
ON_A_CLUSTER = {"cluster": "cpus=1", "small cluster": "cpus=0, memory_limit='16MiB'"}
REPORT = """
import json
tasks = {name: worker.tasks for name, worker in wb.runtime().statistics().workers.items()}
print(json.dumps({
    "likelihood": likelihood, "readings": len(days), "hidden": np.flatnonzero(gap).tolist(),
    "fill": fill.tolist(), "deviation": deviation.tolist(), "noise": noise, **model, "tasks": tasks,
    "evictions": wb.runtime().statistics().evictions,
}))
"""


@pytest.fixture(scope="module", params=["here", *ON_A_CLUSTER])
def place(request):
    return request.param


@pytest.fixture(scope="module")
def folder(place, tmp_path_factory):
    return tmp_path_factory.mktemp("tour")


def move_to_cluster(notebook, address, settings):
    """Give the runtime its arguments, and use half as many readings, for time."""
    first, second = code_cells(notebook)[:2]
    runtime = f"wb.Runtime(devices=[], remote={address!r}, {settings})"
    assert "wb.runtime()" in first.source and "9000" in second.source
    first.source = first.source.replace("wb.runtime()", runtime)
    second.source = second.source.replace("9000", "5500")


@pytest.fixture(scope="module")
def cells(place, folder, request):
    notebook = nbformat.read(TOUR, as_version=4)
    if place in ON_A_CLUSTER:
        move_to_cluster(notebook, request.getfixturevalue("scheduler_address"), ON_A_CLUSTER[place])
    notebook.cells.append(nbformat.v4.new_code_cell(REPORT))
    return execute(notebook, folder)


@pytest.fixture(scope="module")
def report(cells):
    return json.loads("".join(output.text for output in cells[-1].outputs))


@pytest.fixture(scope="module")
def with_scipy(report):
    """The tour's results, from the data as pandas reads it, with no code of the workbench."""
    frame = sea_surface_temperature[: report["readings"]]
    days = ((frame.index - frame.index[0]).total_seconds() / 86400).to_numpy()
    celsius, hidden = frame["temperature"].to_numpy(), report["hidden"]
    t, known = np.delete(days, hidden), np.delete(celsius, hidden)

    def covariances(times):
        rows = np.empty((len(times), len(t)))
        for row, time in zip(rows, times, strict=True):
            lag = abs(t - time)
            cycle = report["daily"] * np.cos(2 * np.pi * lag)
            row[:] = np.exp(-lag / report["memory"]) * (report["drift"] + cycle)
        return rows

    matrix = covariances(t)
    matrix[np.diag_indices(len(t))] += report["noise"]
    factor = scipy.linalg.cholesky(matrix.T, lower=True, overwrite_a=True)
    white = scipy.linalg.solve_triangular(factor, known - known.mean(), lower=True)
    weights = scipy.linalg.solve_triangular(factor, covariances(days[hidden]).T, lower=True)
    prior = report["drift"] + report["daily"] + report["noise"]
    return {
        "likelihood": scipy.stats.norm.logpdf(white).sum() - np.log(factor.diagonal()).sum(),
        "fill": known.mean() + white @ weights,
        "deviation": np.sqrt(prior - (weights**2).sum(axis=0)),
        "truth": celsius[hidden],
    }


def test_the_log_likelihood_agrees_with_scipy(report, with_scipy):
    assert report["likelihood"] == pytest.approx(with_scipy["likelihood"], rel=1e-8)


def test_the_fill_agrees_with_scipy_and_covers_the_truth(report, with_scipy):
    fill, deviation = np.array(report["fill"]), np.array(report["deviation"])
    np.testing.assert_allclose(fill, with_scipy["fill"], rtol=1e-7)
    np.testing.assert_allclose(deviation, with_scipy["deviation"], rtol=1e-6)
    assert np.mean(abs(fill - with_scipy["truth"]) < 2 * deviation) > 0.9


def test_a_cpu_worker_and_a_device_both_ran_tasks(report, place):
    kinds = {name.partition(":")[0] for name, count in report["tasks"].items() if count}
    if place == "here":
        assert kinds == {"cpu", "cuda" if "cuda:0" in report["tasks"] else "opencl"}
    elif place == "cluster":
        assert kinds == {"cpu", "remote"}
    else:
        assert kinds == {"remote"} and report["evictions"]


def test_no_cell_prints_a_warning(cells):
    assert warnings_in(cells) == []


def test_the_dashboard_the_plot_and_the_player_are_shown(cells):
    dashboard, plot, player = map(kinds_shown, tagged("display", cells))
    assert "application/vnd.jupyter.widget-view+json" in dashboard & player
    assert "application/vnd.bokehjs_exec.v0+json" in plot


def test_the_saved_run_loads_in_another_process(cells, folder):
    assert wb.load(folder / "tour.wbrun").makespan > 0
