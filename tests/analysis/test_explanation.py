import pickle
import time
import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.formats import recfiles
from workbench.models.descriptions import NodeInfo
from workbench.runs.analysis.losses import Losses
from workbench.runs.analysis.schedule import Schedule
from workbench.traces.trace import Errand

from .paper import GPU, NAN, paper_run, sync, task

WORDS = {
    "submission": "submi",
    "small tasks": "too small",
    "critical path": "critical path",
    "transfers": "transfer",
    "eviction": "evict",
    "imbalance": "imbalance",
    "compilation": "compil",
    "computation": "compute-bound",
}


def check(run, bottleneck, *phrases):
    text = run.explain()
    assert text.bottleneck == bottleneck, text
    assert [name for name, word in WORDS.items() if word in text.lower()] == [bottleneck]
    assert text.count(". ") <= 1
    for phrase in phrases:
        assert phrase in text


@wb.codelet(target="python")
def nap(seconds: float, y: wb.RW):
    time.sleep(seconds)


@pytest.fixture
def cells(cpu):
    cells = [wb.register(np.zeros(1)) for _ in range(12)]
    nap(0, cells[0]).wait()
    return cells


def test_a_program_that_dawdles_between_calls_is_slow_submission(cells):
    with wb.record() as run:
        for cell in cells:
            nap(0.001, cell)
            time.sleep(0.03)
    check(run, "submission")


@pytest.mark.parametrize("target", ["numba", "python"])
def test_empty_kernels_are_too_small(cells, target):
    @wb.codelet(target=target)
    def touch(y: wb.RW):
        y[0] = 1

    touch(cells[0]).wait()
    with wb.record() as run:
        for cell in cells * (3000 if target == "numba" else 200):
            touch(cell)
    check(run, "small tasks", "larger tiles")


def test_a_chain_is_the_critical_path(cells):
    with wb.record() as run:
        for _ in range(8):
            nap(0.04, cells[0])
    check(run, "critical path", "8 tasks", "`nap`")


def test_reading_each_result_at_once_puts_the_program_on_the_critical_path(cells):
    with wb.record() as run:
        for cell in cells[:8]:
            nap(0.04, cell)
            cell.read()
    check(run, "critical path", "7 times")


def test_commuting_tasks_are_a_critical_path_without_edges(cells):
    @wb.codelet(target="python")
    def take_turn(y: wb.Commute):
        time.sleep(0.04)

    with wb.record() as run:
        for _ in range(8):
            take_turn(cells[0])
    check(run, "critical path", "wb.Reduce")


@pytest.mark.parametrize("long", [0, 5])
def test_one_long_task_among_short_ones_is_imbalance(cells, long):
    with wb.record() as run:
        for index, cell in enumerate(cells[:6]):
            nap(0.4 if index == long else 0.01, cell)
    check(run, "imbalance", "median")


def test_tasks_bound_to_one_worker_are_imbalance(cells):
    with wb.record() as run:
        for cell in cells:
            nap.options(on="cpu:1")(0.03, cell)
    check(run, "imbalance", "cpu:0 for 0 s", "on=")


def test_even_independent_tasks_are_compute_bound(cells):
    with wb.record() as run:
        for cell in cells:
            nap(0.08, cell)
    check(run, "computation", "`nap`")


@pytest.fixture
def poke():
    @wb.codelet
    def poke(y: wb.RW):
        y[0] += 1

    return poke.add_variant(
        "opencl", "__kernel void poke(__global double* y) { y[0] += 1; }", threads="1"
    )


def test_data_that_goes_to_and_fro_is_transfers(opencl, poke):
    y = wb.register(np.ones(2**21))
    for count in (1, 10):
        with wb.record() as run:
            for node in ["opencl", "cpu"] * count:
                poke.options(on=node)(y)
    check(run, "transfers", "320 MiB")


def test_sweeps_over_more_than_fits_are_eviction(opencl, poke):
    with wb.Runtime(cpus=1, devices=["opencl"], memory_limit="20MiB", scheduler="eager"):
        tiles = list(wb.register(np.ones(2**22)).tiles(2**20))
        for count in (1, 4):
            with wb.record() as run:
                for tile in tiles * count:
                    poke.options(on="opencl")(tile)
    check(run, "eviction", "thrash", "opencl:0", "20 MiB", "memory_limit")


def test_packing_a_tiling_anew_for_each_task_is_transfers(cpu):
    @wb.codelet
    def corner(y: wb.RW):
        y.ravel()[0] += 1

    y = wb.register(np.ones((2048, 2048)))
    for count in (1, 5):
        with wb.record() as run:
            for tile in [y[:, :1500], y[:, 500:]] * count:
                corner(tile)
    check(run, "transfers", "packed tiles")


def test_overlapping_rows_on_a_device_are_not_told_to_tile_by_rows(opencl, c_codelet):
    corner = c_codelet("opencl", "corner(double* y)", "y[0] += 1;", threads=1)
    y = wb.register(np.ones((2048, 2048)))
    for count in (1, 5):
        with wb.record() as run:
            for strip in [y[:1900], y[100:]] * count:
                corner(strip)
    check(run, "transfers", "overlapping regions on opencl:0")


def test_the_first_call_of_a_new_kernel_is_compilation(device, c_codelet):
    # No cache has seen this constant.
    constant = float(uuid.uuid4().int % 2**50)
    if device == "cpu":

        @wb.codelet
        def fresh(y: wb.RW):
            y[0] = constant
    else:
        fresh = c_codelet(device, "fresh(double* y)", f"y[0] = {constant};", check=False)
    y = wb.register(np.zeros(1))
    with wb.record() as run:
        for _ in range(4):
            fresh(y)
    check(run, "compilation", "`fresh`")


@pytest.mark.parametrize(
    ("case", "bottleneck"),
    [
        ("cholesky-implicit", "computation"),
        ("lu", "computation"),
        # Its first two OpenCL tasks take 138 of its 143 ms, and their likes microseconds.
        ("dot-product-opencl", "compilation"),
        ("many-buffers", "small tasks"),
    ],
)
def test_starpus_traces_are_explained(starpu_data, case, bottleneck):
    check(wb.load(starpu_data / "cases" / case / "tasks.rec"), bottleneck)


def test_a_prediction_is_explained_on_its_own_machine(cells):
    with wb.record() as run:
        for cell in cells[:2] * 4:
            nap(0.05, cell)
    check(run.simulate(), "computation")
    with wb.Runtime(cpus=8, devices=[]), wb.record() as wide:
        pass
    check(run.simulate(machine=wide.machine), "critical path")


def test_the_cost_is_the_idle_share_of_the_machine():
    chain = [task(i, i + 1) for i in range(4)]
    edges = [(0, 1), (1, 2), (2, 3)]
    check(paper_run(chain, edges, cpus=4), "critical path", "3 s of 4 s")
    check(paper_run(chain, cpus=2), "imbalance", "2 s of 4 s")
    check(paper_run(chain, edges, cpus=1), "computation", "100%")


def test_a_pause_is_blamed_on_what_the_program_did_in_it():
    tasks = [task(0, 1), task(0, 1, 1), task(9, 10, called=9), task(9, 10, 1, called=9)]
    check(paper_run(tasks), "submission", "8 s of 10 s")
    check(paper_run(tasks, compilations=[(2, 9, 1)]), "compilation", "7 s of 10 s", "`b`")


@pytest.mark.parametrize(
    ("count", "pace", "bottleneck"),
    [(50, 1e-5, "small tasks"), (2000, 3e-4, "small tasks"), (2000, 2e-3, "submission")],
)
def test_the_pace_of_calls_tells_the_runtimes_cost_from_the_programs(count, pace, bottleneck):
    tasks = [task(i * pace, i * pace + 1e-6, called=i * pace) for i in range(count)]
    check(paper_run(tasks), bottleneck)


def test_a_late_call_costs_nothing_while_the_workers_are_busy():
    tasks = [task(i // 2, i // 2 + 1, i % 2, called=i // 2) for i in range(20)]
    check(paper_run(tasks), "computation")


def test_compiling_before_the_first_task_counts_though_the_makespan_leaves_it_out():
    run = paper_run([task(3, 4, called=3), task(3, 4, 1, called=3)], compilations=[(0, 3, 0)])
    check(run, "compilation", "3 s of 4 s")


def test_time_inside_acquire_is_the_programs():
    tasks, hold = [task(0, 1), sync(), task(9, 10)], (1, Errand.HOLD, 0, 9)
    check(paper_run(tasks, [(0, 1), (1, 2)], errands=[hold], cpus=1), "submission", "8 s of 10 s")


@pytest.mark.parametrize(("on_cpu", "bottleneck"), [(0.1, "imbalance"), (9, "computation")])
def test_an_idle_cpu_beside_a_gpu_is_a_loss_only_if_it_is_quick(on_cpu, bottleneck):
    tasks = [task(0, on_cpu), *(task(i / 10, (i + 1) / 10, 2) for i in range(200))]
    check(paper_run(tasks, device=GPU), bottleneck)


def test_cpus_with_only_light_work_to_do_are_no_loss():
    tasks = [task(0, 0.2, codelet=1), *(task(i, i + 1, 14) for i in range(20))]
    check(paper_run(tasks, device=GPU, cpus=14), "computation", "`a`")


def test_a_device_on_the_hosts_cores_may_idle():
    on_cpus = [task(i // 2, i // 2 + 1, i % 2) for i in range(40)]
    for cores, bottleneck in ((1, "computation"), (0, "imbalance")):
        device = NodeInfo("opencl:0", "chip", 0, cores=cores)
        check(paper_run([task(0, 1, 2), *on_cpus], device=device), bottleneck)


def test_a_device_that_stalls_for_data_is_seen_though_the_cpus_end_last():
    on_cpu = [task(i, i + 1) for i in range(41)]
    on_gpu = [task(i + 0.9, i + 1, 1) for i in range(40)]
    fetches = [(0, 0, 1, 100, i, i + 0.9, -1) for i in range(40)]
    run = paper_run(on_cpu + on_gpu, cpus=1, device=GPU, transfers=fetches)
    check(run, "transfers", "from host to cuda:0", "36 s")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.data())
def test_every_second_of_any_schedule_is_either_work_or_a_loss(data):
    tasks, edges, free = [], [], [0, 0, 0]
    for row in range(data.draw(st.integers(1, 8))):
        worker, delay, length, called = (data.draw(st.integers(0, n)) for n in (2, 2, 3, 9))
        before = data.draw(st.sets(st.integers(0, row - 1))) if row else ()
        start = max(free[worker], called, *(tasks[other][7] for other in before)) + delay
        free[worker] = start + length
        tasks.append(task(start, start + length, worker, codelet=row % 2, called=called))
        edges += [(other, row) for other in before]
    pauses = sorted(data.draw(st.sets(st.integers(0, 9), max_size=4)))
    waits = [(a, b, 0, -1, 0) for a, b in zip(pauses[::2], pauses[1::2], strict=False)]
    run = paper_run(tasks, edges, cpus=3, waits=waits)
    losses = Losses(run._trace, Schedule(run._trace))
    assert (losses.seconds > -1e-9).all()
    assert losses.seconds.sum() + run.summary().work / 3 == pytest.approx(losses.span)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.data())
def test_a_trace_whose_times_contradict_its_edges_is_still_explained(data):
    times = st.sampled_from([0, 1e-6, 1, 2, 7, NAN])
    drawn = data.draw(st.lists(st.tuples(times, times, times, st.integers(-1, 2)), max_size=6))
    tasks = [
        task(a, a + b, worker, called=c) if worker >= 0 else sync(c) for a, b, c, worker in drawn
    ]
    edges = [(b, a) for b in range(len(tasks)) for a in range(b) if data.draw(st.booleans())]
    text = paper_run(tasks, edges, device=GPU, from_starpu=data.draw(st.booleans())).explain()
    assert text.bottleneck in [*WORDS, "none"] and "nan" not in text and "inf" not in text


def test_an_explanation_is_text_that_shows_without_quotes():
    text = paper_run([]).explain()
    assert isinstance(text, str) and repr(text) == text
    assert pickle.loads(pickle.dumps(text)).bottleneck == "none"


def test_tasks_from_before_the_recording_are_not_taken_for_overhead(cpu):
    @wb.codelet(target="python")
    def doze(seconds: float, y: wb.RW):
        time.sleep(seconds)

    y = wb.register(np.zeros(1))
    doze(0.5, y)
    with wb.record() as run:
        doze(0.01, y)
    assert run.explain().bottleneck == "earlier tasks" and "wb.wait()" in run.explain()


def test_late_starts_across_starpus_nodes_are_put_down_to_transfers(tmp_path):
    hops = [
        recfiles.task(
            j,
            WorkerId=j % 2,
            MemoryNode=j % 2,
            StartTime=50 * j,
            EndTime=50 * j + 10,
            DependsOn=j - 1,
        )
        for j in range(1, 9)
    ]
    assert recfiles.load(tmp_path, *hops).explain().bottleneck == "transfers"


def test_a_pause_is_not_taken_for_overhead(cpu):
    @wb.codelet(target="python")
    def nothing(y: wb.RW):
        pass

    y = wb.register(np.zeros(1))
    nothing(y).wait()
    with wb.record() as run:
        cpu.pause()
        nothing(y)
        time.sleep(0.5)
        cpu.resume()
    assert run.explain().bottleneck == "paused" != run.simulate().explain().bottleneck
