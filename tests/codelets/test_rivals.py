"""Several variants for one kind of device, `options(label=)`, and lists in `on=`."""

import gc
from collections import Counter

import numpy as np
import pytest

import workbench as wb
from workbench.ui.views.codelets import variant_of

CALLS = 60
# Each counts its runs in its own element, after work that no compiler can drop.
NUMBA = """
def count(runs: wb.RW, a: float, n: int):
    x = a
    for _ in range({turns}):
        x = np.sqrt(x + 2.0)
    runs[{slot}] += n * (x > 0)
"""
C = """if (i) return;
    double x = a;
    for (int k = 0; k < {turns}; k++) x = sqrt(x + 2.0);
    runs[{slot}] += n * (x > 0);"""
SLOW = 2_000_000


@pytest.fixture
def counting(c_codelet):
    def make(kind, *turns):
        made = None
        for slot, each in enumerate(turns):
            label, words = f"v{slot}", {"turns": each, "slot": slot}
            if kind == "cpu" and made:
                made.add_variant("numba", NUMBA.format(**words), label=label)
            elif kind == "cpu":
                made = wb.codelet(NUMBA.format(**words), label=label)
            else:  # Their scalars differ in type, and so in the request.
                header = f"count(long* runs, {'float' if slot % 2 else 'double'} a, int n)"
                body = C.format(**words).replace(
                    "2000000", "200000" if kind == "cuda" else "2000000"
                )
                made = c_codelet(kind, header, body, into=made, label=label, threads=1)
        return made

    return make


def runs_of(call, calls=CALLS, slots=3):
    runs = wb.register(np.zeros(slots, np.int64))
    for _ in range(calls):
        call(runs, 1.0, 7)
    return (runs.read() / 7).tolist()


@pytest.mark.parametrize("fast", [0, 2])
def test_the_fastest_variant_gets_the_tasks_even_if_all_are_submitted_at_once(
    device, counting, fast
):
    count = counting(device, *(1 if slot == fast else SLOW for slot in range(3)))
    runs = runs_of(count)
    assert sum(runs) == CALLS
    assert min(runs) >= 1
    assert runs[fast] >= CALLS - 12
    # Now the calls take a shortcut.
    assert runs_of(count, 300)[fast] >= 290
    wb.wait()
    assert any(count._caller.shortcuts.values())


def test_a_later_runtime_knows_the_fastest(counting):
    count = counting("cpu", 1, SLOW)
    with wb.Runtime(cpus=2, devices=[]):
        for _ in range(12):
            runs_of(count, 1)
    with wb.Runtime(cpus=2, devices=[]):
        assert runs_of(count, 10) == [10, 0, 0]


@pytest.mark.parametrize("scheduler", ["eager", "lws"])
def test_every_policy_gets_the_fastest(counting, scheduler):
    with wb.Runtime(cpus=2, devices=[], scheduler=scheduler):
        count = counting("cpu", 1, SLOW)
        arrays = [wb.register(np.zeros(2, np.int64)) for _ in range(CALLS)]
        for runs in arrays:
            count(runs, 1.0, 1)
        fast, slow = sum(runs.read() for runs in arrays)
    assert fast + slow == CALLS
    assert 1 <= slow <= 10


def test_tasks_that_wait_for_a_trial_do_not_wait_for_other_work(counting, gate, add):
    with wb.Runtime(cpus=2, devices=[]):
        gate.hold.options(on="cpu:0")(wb.register(np.zeros(1)))
        assert gate.entered.wait(60)
        backlog = [add.options(on="cpu:0")(1.0, y) for y in wb.zeros(600).tiles(1)]
        count, runs = counting("cpu", SLOW, SLOW), wb.register(np.zeros((12, 2), np.int64))
        for row in range(12):
            count(runs[row], 1.0, 1)
        assert runs.read().sum() == 12 and not any(task.done() for task in backlog)
        gate.open()


def test_a_python_variant_is_a_rival_and_leaves_no_job_behind(cpu, counting):
    count = counting("cpu", SLOW)
    source = "def count(runs, a, n):\n    runs[1] += n"
    count.add_variant("python", source, label="plain")
    slow, plain, _ = runs_of(count)
    assert slow >= 1
    assert plain >= CALLS - 8
    wb.wait()
    cpu._executor._journal.catch_up()
    assert not cpu._executor.submitter.jobs


def test_a_label_picks_its_variant_in_calls_graphs_and_reruns(device, counting):
    count = counting(device, 1, 1, 1)
    for slot in (1, 0, 2, 1):
        assert runs_of(count.options(label=f"v{slot}"), 9) == [9 * (at == slot) for at in range(3)]
    runs = wb.register(np.zeros(3, np.int64))
    with wb.capture() as graph:
        count.options(label="v0")(runs, 1.0, 1)
    with wb.record(data=True) as run:
        graph.launch()
        count.options(label="v1")(runs, 1.0, 5)
    assert runs.read().tolist() == [1, 5, 0]
    run.rerun()  # It raises if the result differs.


def test_a_run_says_which_variant_ran_each_task(device, counting):
    count = counting(device, 1, SLOW)
    with wb.record() as run:
        fast, slow, _ = runs_of(count, 20)
    trace = run._trace
    recipes = trace.tasks["recipe"][trace.tasks["recipe"] >= 0].tolist()
    labels = Counter(variant_of(trace, recipe, device).label for recipe in recipes)
    assert labels == {"v0": fast, "v1": slow}
    assert run.simulate().makespan > 0


def test_a_prediction_takes_the_fastest_variant_of_another_device(opencl, counting, c_codelet):
    count = counting("cpu", 1, SLOW)
    c_codelet(
        "opencl", "count(long* runs, double a, int n)", C.format(turns=1, slot=2), count, threads=1
    )
    runs_of(count.options(on="cpu"))
    opencl.scheduler = "eager"
    arrays = [wb.register(np.zeros(3, np.int64)) for _ in range(CALLS)]
    with wb.record() as run:
        for runs in arrays:
            count(runs, 1.0, 1)
    assert "opencl:0" in {*run.tasks["worker"]}
    trace = run._trace
    recipes = trace.tasks["recipe"][trace.tasks["worker"] == len(trace.workers) - 1].tolist()
    assert {variant_of(trace, recipe, "cpu").label for recipe in recipes} == {"v0"}


def test_a_captured_call_chooses_too(device, counting):
    count, runs = counting(device, 1, SLOW), wb.register(np.zeros(2, np.int64))
    with wb.capture() as graph:
        for _ in range(10):
            count(runs, 1.0, 1)
    for _ in range(6):
        graph.launch()
    fast, slow = runs.read()
    assert fast + slow == 60
    assert slow <= 8


def test_rivals_share_reductions_and_scratch(cpu):
    source = "def add(x: wb.R, t: wb.Scratch, s: wb.Reduce):\n    t[:] = {}\n    s[()] += t.sum()"
    add = wb.codelet(source.format("x + x"), label="plus")
    add.add_variant("python", source.format("2 * x"), label="times")
    x, total = wb.register(np.arange(400.0)), wb.zeros(())
    for tile in x.tiles(10):
        add(tile, np.empty(10), total)
    assert total.read() == 2 * np.arange(400.0).sum()


def test_a_failure_names_the_variant_that_ran(cpu):
    risky = wb.codelet("def risky(y: wb.RW):\n    raise ValueError('no')", label="old")
    risky.add_variant("numba", "def risky(y: wb.RW):\n    y[0] += 1", label="new")
    for _ in range(4):
        risky(wb.register(np.zeros(1)))
    with pytest.raises(wb.TaskError, match="numba variant 'old'"):
        wb.wait()


def test_a_rival_that_does_not_compile_for_a_call_is_named_and_left_out(cpu):
    fill = wb.codelet("def fill(y: wb.W):\n    y[:, :] = 1", label="square")
    fill.add_variant("numba", "def fill(y: wb.W):\n    y[...] = 1", label="any")
    with pytest.warns(UserWarning, match="'square' of fill cannot be used"):
        fill(y := wb.empty(3))
    assert y.read().tolist() == [1, 1, 1]


def test_a_rival_that_cannot_be_launched_for_a_call_is_left_out(opencl, c_codelet):
    whole = "__kernel void bump(__global double* y) { y[get_global_id(0)] += 1; }"
    bump = wb.codelet(whole, target="opencl", label="whole blocks", block=64)
    c_codelet("opencl", "bump(double* y, long y_size)", "if (i < y_size) y[i] += 1;", into=bump)
    y = wb.zeros(100)
    for _ in range(6):
        bump(y)
    assert (y.read() == 6).all()
    with pytest.raises(ValueError, match="past the end of 'y'"):
        bump.options(label="whole blocks")(y)


def test_a_rival_whose_layout_has_no_room_is_left_out():
    soa = "__kernel void bump(__global double* p_a, __global double* p_b) { p_b[0] += p_a[0]; }"
    aos = """typedef struct { double a, b; } Pair;
        __kernel void bump(__global Pair* p) { p[0].b += p[0].a; }"""
    bump = wb.codelet(soa, target="opencl", label="soa", layouts={"p": "soa"}, threads=1)
    bump.add_variant("opencl", aos, label="aos", threads=1)
    with wb.Runtime(cpus=1, devices=["opencl"], memory_limit={"opencl:0": 20_000}):
        pairs = wb.register(np.ones(1000, [("a", "f8"), ("b", "f8")]))
        for _ in range(6):
            bump(pairs)
        assert pairs.read()["b"][0] == 7


def test_of_variants_with_no_label_the_newest_is_used(cpu):
    mark = wb.codelet("def mark(y: wb.RW):\n    y[0] += 1")
    mark.add_variant("python", "def mark(y):\n    y[1] += 1")
    y = wb.register(np.zeros(2))
    for _ in range(8):
        mark(y)
    assert y.read().tolist() == [0, 8]


def test_the_plans_of_old_rivals_are_freed(cpu, counting):
    count = counting("cpu", 1, 1)
    for size in range(2, 100):
        count(wb.zeros(size, np.int64), 1.0, 1)
    wb.wait()
    cpu._executor._journal.catch_up()
    count._caller.forget_plans()
    gc.collect()
    plans = cpu._executor.plans
    for _ in range(3):
        plans._tidy_at = 0
        plans._tidy()
    assert not any(ways.rivals or ways.front >= 0 for ways in plans.by_id.values())


def test_an_unknown_label_is_refused_with_those_that_there_are(cpu, counting, add):
    with pytest.raises(ValueError, match=r"no variant with the label 'v9'.*\['v0', 'v1'\]"):
        runs_of(counting("cpu", 1, 1).options(label="v9"))
    with pytest.raises(ValueError, match="Label one as you define it"):
        add.options(label="fast")(1.0, wb.zeros(2))
    with pytest.raises(TypeError, match="label= is"):
        add.options(label=1)


@pytest.mark.parametrize(
    ("on", "expected"),
    [
        (["cuda", "opencl"], {"opencl:0"}),
        (("cpu:0", "cpu:2"), {"cpu:0", "cpu:2"}),
        (["cpu:1"], {"cpu:1"}),
    ],
)
def test_on_takes_a_list(add, on, expected):
    with wb.Runtime(cpus=3, devices=["opencl"]):
        arrays = [wb.register(np.zeros(4)) for _ in range(12)]
        with wb.record(data=True) as run:
            for y in arrays:
                add.options(on=on)(2.0, y)
        assert all(y.read().tolist() == [2] * 4 for y in arrays)
        for each in (run, run.simulate(), run.rerun()):
            assert {*each.tasks["worker"]} <= expected
        assert {*run.tasks["worker"]} == expected


def test_the_workers_of_a_list_take_turns_in_reductions_and_graphs():
    count = wb.codelet("def count(total: wb.Reduce):\n    total[0] += 1")
    count = count.options(on=["cpu:0", "cpu:2"])
    with wb.Runtime(cpus=3, devices=[]):
        total = wb.register(np.zeros(1))
        with wb.capture() as graph:
            for _ in range(8):
                count(total)
        for submit in (lambda: [count(total) for _ in range(8)], graph.launch):
            with wb.record() as run:
                submit()
            workers = run.tasks["worker"][run.tasks["codelet"] == "count"]
            assert Counter(workers) == {"cpu:0": 4, "cpu:2": 4}
        assert total.read() == 16


def test_a_bad_list_is_refused(cpu, add):
    for on in ([], ["cpu", 1], 3):
        with pytest.raises(TypeError, match="or a list of them"):
            add.options(on=on)
    with pytest.raises(ValueError, match="on='gpu' is no kind"):
        add.options(on=["cpu", "gpu"])(1.0, wb.zeros(2))
    with pytest.raises(wb.NoWorkerError, match="on 'remote' or 'opencl'"):
        add.options(on=["remote", "opencl"])(1.0, wb.zeros(2))
