"""The benchmarks' workloads match their oracles, and the oracles notice a wrong result."""

import ast
import dataclasses
import inspect
import json
import sys
import time

import numpy as np
import pytest
from distributed import Client

import workbench as wb
from benchmarks import (
    algorithms,
    background,
    calls,
    captured,
    cholesky_cpu,
    cli,
    cluster,
    faults,
    gpu_launch,
    growth,
    halos,
    hybrid,
    likelihood,
    live_view,
    moving,
    on_dask,
    on_starpu,
    on_workbench,
    overhead,
    prediction,
    ready,
    sweep,
    watching,
)
from benchmarks.gallery import contests as gallery
from benchmarks.granularity import metg
from benchmarks.method import OURS, Absent, Settings, WrongResult, alternate
from benchmarks.peers import Contest, compare
from benchmarks.races import Race
from benchmarks.report import Row, at_least, at_most, tally, within
from benchmarks.stencil import Stencil

STENCIL = Stencil(workers=2, steps=7, spins=1000)
INCREMENT = "__kernel void increment(__global double* x) { x[get_global_id(0)] += %d; }"


def test_the_stencil_matches_its_oracle_with_the_main_thread_busy_or_idle(device):
    assert on_workbench.wall_seconds(STENCIL, device) > 0
    assert background.microseconds_per_task(STENCIL, device, spin=True) > 0
    assert background.microseconds_per_task(STENCIL, device, spin=False) > 0
    assert background.microseconds_per_task(STENCIL, device, spin=True, resident=True) > 0


def test_the_oracle_notices_kernels_that_do_less_work():
    with wb.Runtime(cpus=2, devices=[]):
        cells = on_workbench.Cells(STENCIL)
        cells.submit(lambda spins, *handles: on_workbench.update(spins - 1, *handles))
        with pytest.raises(WrongResult):
            cells.check()


def test_the_oracle_notices_a_lost_task_after_the_values_have_converged():
    stencil = Stencil(workers=2, steps=200, spins=0)
    numbers = iter(range(stencil.tasks))
    with wb.Runtime(cpus=2, devices=[]):
        cells = on_workbench.Cells(stencil)
        cells.submit(lambda *args: next(numbers) == 600 or on_workbench.update(*args))
        with pytest.raises(WrongResult, match="count of steps"):
            cells.check()


def test_the_launch_workload_is_checked(opencl):
    assert gpu_launch.microseconds_per_task(wb.codelet(INCREMENT % 1, target="opencl"), 20) > 0
    with pytest.raises(WrongResult):
        gpu_launch.microseconds_per_task(wb.codelet(INCREMENT % 2, target="opencl"), 20)


def test_the_captured_workloads_are_checked(opencl):
    for steps, kind in ((6, "cpu"), (2, "cpu"), (2, "opencl")):
        assert captured.microseconds_per_task(Stencil(2, 6, 1000), steps, kind) > 0
    with pytest.raises(WrongResult):  # An odd number of steps cannot be repeated.
        captured.microseconds_per_task(Stencil(2, 6, 1000), 3)
    assert gpu_launch.captured_microseconds(wb.codelet(INCREMENT % 1, target="opencl"), 5, 4) > 0
    with pytest.raises(WrongResult):
        gpu_launch.captured_microseconds(wb.codelet(INCREMENT % 2, target="opencl"), 5, 4)


def test_the_likelihood_matches_scipy_on_each_kind_and_under_each_scheduler(monkeypatch, tmp_path):
    monkeypatch.setattr(likelihood, "readings", lambda: 1100)
    settings = Settings(2, 1, tmp_path)
    *_, tour = hybrid.run(settings)
    rows = [*tour.measure(tour.figure), *hybrid.run_schedulers(settings)]
    assert rows[1].figure == "seconds, the tour, no models"
    assert [row.peer for row in rows[2:6]] == ["eager", "prio", "lws", "dmda"]
    assert "alone" in rows[0].peer and all(row.ratio > 0 for row in rows)
    monkeypatch.setattr(likelihood.demo, "_with_tasks", lambda *args: 1.0)
    with pytest.raises(WrongResult):
        likelihood.seconds(1100)


def test_the_moving_calls_and_halos_workloads_match_their_oracles(accelerator, monkeypatch):
    monkeypatch.setattr(calls, "_CALLS", 10)
    monkeypatch.setattr(calls, "_TILES", 4)
    for way in ("plain", "keywords", "fresh slice", "read"):
        assert calls.with_tasks(way, calls.bump_on("numba", accelerator)) > 0
    assert halos.with_tasks(accelerator, 8, 4) > 0
    assert halos.periodic(accelerator, 8, 4) > 0 < halos.periodic_whole(accelerator, 8)
    assert moving.microseconds_per_task(moving.Workload(4, 256, 2), accelerator) > 0
    evict = moving.Workload(4, 256, 1, memory_limit=2048)
    assert moving.microseconds_per_task(evict, accelerator, held=True, spin=True) > 0


def test_the_oracle_of_heat_notices_a_missing_step():
    problem = algorithms.ALGORITHMS["heat"].problem(128)
    assert algorithms.seconds(problem, on="cpu") > 0
    short = algorithms.Problem(problem.solve, algorithms.wave(128, 101))
    with pytest.raises(WrongResult):
        algorithms.seconds(short, on="cpu")


@pytest.mark.parametrize("name", gallery.NAMES)
def test_each_program_of_the_gallery_matches_numpy(accelerator, name):
    program = gallery.program(name)
    forms = gallery.forms(program, [gallery.NUMPY, OURS], program.sizes.to_check)
    with wb.Runtime(cpus=0, devices=[accelerator]):
        ours = forms[OURS]()
    expected = forms[gallery.NUMPY]()
    np.testing.assert_allclose(ours, expected, atol=1e-6 * abs(expected).max(), strict=True)


def lines_of(module, name):
    """Count the lines of a function and of those that it uses, less blank ones and comments."""
    source = inspect.getsource(module)
    functions = {n.name: n for n in ast.parse(source).body if isinstance(n, ast.FunctionDef)}
    used, lines = [name], []
    for function in (functions[each] for each in used):
        names = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
        used += names & functions.keys() - {*used}
        lines += function.decorator_list
        code = ast.get_source_segment(source, function).splitlines()
        lines += [line for line in code if line.strip() and not line.strip().startswith("#")]
    return len(lines)


@pytest.mark.parametrize("name", gallery.NAMES)
def test_a_program_of_the_gallery_is_at_most_half_as_long_again_as_with_numpy(name):
    module = inspect.getmodule(gallery.program(name).ours)
    assert lines_of(module, "ours") <= 1.5 * lines_of(module, "with_arrays")


def test_a_form_that_is_wrong_or_fails_loses_only_its_own_row(tmp_path):
    right = np.arange(2.0**19)
    forms = {"right": lambda: right, "short": lambda: right[1:], "broken": lambda: 1 / 0}
    forms |= {"shifted": lambda: right + 1, "nan": lambda: right * np.nan, OURS: right.copy}
    race = Race(tolerance=1e-9)
    samples = race.run(forms, 2)
    assert {name: len(each) for name, each in samples.items()} == {"right": 2, OURS: 2}
    rows = [race.row("", Settings(1, 2, tmp_path), "", peer, samples) for peer in forms]
    assert rows[0].ratio > 0 and rows[1].ratio is None
    assert rows[2].note == "broken failed with ZeroDivisionError"


def test_the_gallery_gives_the_chosen_rows_and_their_mean(monkeypatch, tmp_path):
    small = gallery.program("mandelbrot").sizes._replace(small=(40, 9), large_on_cpus=(50, 9))
    program = dataclasses.replace(gallery.program("mandelbrot"), sizes=small)
    monkeypatch.setattr(gallery, "program", lambda name: program)
    file = tmp_path / "results.json"
    assert cli.main(["gallery", "--rows", "cpu, mandel", "--rounds", "1", "--json", str(file)]) == 0
    first, second, mean = (row["ratio"] for row in json.loads(file.read_text())["results"])
    assert mean == pytest.approx((first * second) ** 0.5)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ready.PEERS)
def test_each_peer_of_the_ready_algorithms_matches_the_oracle(name):
    problem = algorithms.ALGORITHMS[name].problem(200)
    result = ready.PEERS[name][1](*problem.inputs)
    np.testing.assert_allclose(problem.digest(result), problem.expected, rtol=problem.tolerance)


# pytest-timeout's usual method needs the same alarm.
@pytest.mark.timeout(method="thread")
def test_rows_can_be_chosen_and_one_that_fails_or_is_slow_loses_no_other(monkeypatch, capsys):
    contests = [
        Contest("a failure", lambda figure: 1 / 0),
        Contest("a wait", lambda figure: time.sleep(60)),
        Contest("unwanted", lambda figure: [Row("it", 2, figure, 1.0)]),
        Contest("a figure", lambda figure: [Row("it", 2, figure, 1.0)]),
    ]
    monkeypatch.setattr(overhead, "run", lambda settings: contests)
    assert cli.main(["overhead", "--workers", "2", "--rows", "a ", "--limit", "0.3"]) == 1
    printed = capsys.readouterr().out
    assert "Left out overhead (a failure): it failed with ZeroDivisionError." in printed
    assert "Left out overhead (a wait): it took over 0.3 s." in printed
    assert "a figure" in printed and "unwanted" not in printed


def test_both_sides_of_each_sweep_match_the_oracle(monkeypatch, tmp_path):
    monkeypatch.setattr(sweep, "_POINTS", 50)
    assert len([row.ratio for row in sweep.run(Settings(2, 1, tmp_path)) if row.theirs]) == 5


def test_dask_matches_the_oracle():
    assert on_dask.wall_seconds(STENCIL) > 0


def test_a_peer_program_with_a_wrong_result_is_refused(tmp_path):
    program = tmp_path / "peer"
    program.write_text("""#!/bin/sh\necho '{"us_per_task": 1, "first_cell": 0.25}'\n""")
    program.chmod(0o700)
    for trial in on_starpu.trials(program, STENCIL, "us_per_task").values():
        with pytest.raises(WrongResult):
            trial()


def test_an_absent_peer_is_reported_and_the_rest_still_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(overhead, "_TASKS", 40)
    file, missing = tmp_path / "results.json", tmp_path / "missing.c"
    assert cli.main(["overhead", "--json", str(file), "--starpu", str(missing)]) == 0
    assert "absent: there is no missing.c" in capsys.readouterr().out
    written = json.loads(file.read_text())
    starpu, dask = written["results"]
    assert starpu["ratio"] is None
    assert dask["ratio"] == dask["ours"] / dask["theirs"]
    assert written["hardware"]["cores"] >= 1


def test_a_benchmark_that_lacks_a_package_or_a_device_is_left_out(tmp_path, monkeypatch, capsys):
    def without_a_device(settings):
        raise Absent("there is no CUDA device")

    monkeypatch.setattr(overhead, "run", without_a_device)
    monkeypatch.setitem(sys.modules, "zmq", None)
    monkeypatch.delitem(sys.modules, "benchmarks.live_view")
    file = tmp_path / "results.json"
    assert cli.main(["overhead", "live-view", "--json", str(file)]) == 0
    assert "Left out live-view: zmq is not installed." in capsys.readouterr().out
    assert json.loads(file.read_text())["left_out"]["overhead"] == "there is no CUDA device"


def test_a_target_bounds_the_ratio_or_else_our_own_figure():
    rows = [
        Row("", 1, "", 3.0, "peer", 4.0, target=at_most(1)),
        Row("", 1, "", 3.0, "peer", 4.0, target=at_least(1)),
        Row("", 1, "", 3.0, "absent peer", target=at_least(1)),
        Row("", 1, "", 3.0, target=at_least(1)),
        Row("", 1, "", 3.0),
    ]
    assert [row.met for row in rows] == [True, False, None, True, None]
    assert "≥ 1: MISSED" in str(rows[1])
    assert tally(rows).startswith("Targets: 2 met, 1 missed, 1 ")


def test_a_target_may_bound_the_ratio_on_both_sides():
    assert [within(0.1).holds_for(ratio) for ratio in (0.8, 0.95, 1.2)] == [False, True, False]


def test_a_benchmark_that_fails_is_reported_and_the_rest_still_run(monkeypatch, capsys):
    monkeypatch.setattr(overhead, "run", lambda settings: 1 / 0)
    monkeypatch.setattr(cholesky_cpu, "run", lambda settings: [Row("it", 2, "GFLOP/s", 1.0)])
    assert cli.main(["overhead", "cholesky-cpu", "--workers", "2"]) == 1
    printed = capsys.readouterr().out
    assert "Left out overhead: it failed with ZeroDivisionError." in printed
    assert "GFLOP/s" in printed and "Left out cholesky-cpu" not in printed


def test_the_oracle_notices_a_factor_with_a_tile_left_out(monkeypatch):
    factorise = cholesky_cpu.cholesky
    monkeypatch.setattr(cholesky_cpu, "cholesky", lambda a, tile: factorise(a[:256, :256]))
    with wb.Runtime(cpus=2, devices=[]), pytest.raises(WrongResult):
        cholesky_cpu.with_tasks(cholesky_cpu.Problem(300))


def test_the_laps_of_a_long_loop_make_one_stencil():
    times, peaks = growth._loop(STENCIL)
    assert len(times) == 10 and peaks == sorted(peaks)


def test_trials_alternate_and_the_warm_up_does_not_count():
    clock = iter(range(6))
    assert alternate({"a": clock.__next__, "b": clock.__next__}, 2) == {"a": [2, 4], "b": [3, 5]}


@pytest.mark.parametrize(("higher", "best"), [(False, ("low", 0.5)), (True, ("high", 0.25))])
def test_a_peer_is_taken_at_its_best_setting(higher, best, tmp_path):
    peers = {"peer": lambda: {"low": lambda: 2.0, "high": lambda: 4.0}}
    rows = compare("", "", Settings(1, 1, tmp_path), lambda: 1.0, peers, higher_is_better=higher)
    assert (rows["peer"].peer, rows["peer"].ratio) == best


def test_metg_is_where_efficiency_crosses_a_half():
    assert metg({1: 0.1, 10: 0.4, 1000: 0.6}) == pytest.approx(100)
    assert metg({1: 0.6, 10: 0.9}) == 1
    assert metg({1: 0.6, 10: 0.4}) is None


def test_each_other_scheduler_is_predicted_and_run(monkeypatch, tmp_path):
    monkeypatch.setattr(likelihood, "readings", lambda: 1100)
    rows = list(prediction.run(Settings(2, 1, tmp_path)))
    assert [row.peer for row in rows] == ["eager", "prio", "lws", "dmda"]
    assert all(row.ratio > 0 for row in rows)


def test_the_live_view_sends_updates_while_its_stencil_runs(monkeypatch, tmp_path):
    monkeypatch.setattr(live_view, "_KERNELS", {"1 ms": 1e-3})
    monkeypatch.setattr(live_view, "_TRIAL_SECONDS", 1.0)
    throughput, updates = live_view.run(Settings(1, 1, tmp_path))
    assert throughput.ratio > 0 and updates.ours > 0


def test_a_watched_simulation_and_its_picture_match_the_oracle(monkeypatch, tmp_path):
    for name, value in {"_SIDE": 1024, "_TRIAL_SECONDS": 0.05, "devices": dict}.items():
        monkeypatch.setattr(watching, name, value)
    speed, frames, *_ = watching.run(Settings(1, 1, tmp_path))
    assert speed.ratio > 0 and "frames/s" in frames.figure


def test_both_sides_of_the_moments_of_a_zarr_array_match_the_oracle(cpu, monkeypatch, tmp_path):
    sources = pytest.importorskip("benchmarks.sources")
    monkeypatch.setattr(sources, "_CHUNK", 16)
    array, expected = sources.write(tmp_path, 16)
    for result in (sources.on_workbench(array), sources.on_dask(array, 1)):
        assert result == pytest.approx(expected, rel=1e-9)


def test_each_stage_of_growth_checks_its_count_of_tasks(tmp_path):
    file = tmp_path / "run.wbrun"
    for name in growth._STAGES:
        assert growth._with_memory(name, STENCIL, file)[f"{name}, peak MiB"] > 10
    with pytest.raises(WrongResult, match="count of tasks"):
        growth._simulate(STENCIL, file)


def test_the_cost_of_safety_is_timed_on_right_results(scheduler_address, tmp_path, monkeypatch):
    monkeypatch.setattr("gc.collect", int)
    work = faults.Mixing(8, 4, 2)
    (row,) = faults.cost(scheduler_address, Settings(2, 1, tmp_path), lambda: work.seconds, "cost")
    assert row.ours and row.theirs


def test_both_sides_of_the_clusters_graphs_match_their_oracles(
    scheduler_address, tmp_path, monkeypatch
):
    monkeypatch.setattr("gc.collect", int)
    monkeypatch.setattr("benchmarks.cholesky_cpu._SETTLING_SECONDS", 0)
    with Client(scheduler_address, set_as_default=False) as client:
        sizes = cluster.Sizes(stencil_steps=3, chain=3, matrix=32, cuts=(2,), grid=30, grid_steps=2)
        contests = cluster.Contests(client, Settings(2, 1, tmp_path), sizes)
        rows = [row for each in contests for row in each.measure(each.figure)]
    assert {"dask.delayed", "dask.array", "one process", "real"} < {row.peer for row in rows}
    assert all(row.ours and (row.theirs or row.peer in ("", "mpi4py")) for row in rows)
