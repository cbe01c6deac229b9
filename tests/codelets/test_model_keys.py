"""Under which keys the durations of calls are learned."""

import numpy as np
import pytest

import workbench as wb
from workbench.codelets.launch import LaunchRules
from workbench.codelets.options import Options

CELL = """
import scipy.linalg, threading
from math import floor
{extra}
SCALE = {scale}
def helper(x):
    return x + {offset}
def k(y: wb.RW):
    y[0] = helper(SCALE) + floor(np.sqrt(2.0)) + (y.size in {{1, 2, 3}})
    {use}
"""
ORDINARY = {"extra": "seen, lock = [], threading.Lock()", "use": "seen, lock, scipy.linalg"}


def work_of(codelet, *args, **rules):
    options = Options(rules=LaunchRules(**rules))
    (work,) = codelet._caller.recipe(args, options, wb.runtime()._executor).choices.values()
    return work


def cell(target, scale=1, offset=1):
    more = ORDINARY if target == "python" else {"extra": "", "use": ""}
    return CELL.format(scale=scale, offset=offset, **more)


@pytest.mark.parametrize("target", ["numba", "python"])
def test_a_key_follows_code_helpers_and_globals(cpu, target):
    def key(**edits):
        names = {"wb": wb, "np": np}
        exec(cell(target, **edits), names)
        return work_of(wb.codelet(names["k"], target=target), y).variant

    y = wb.register(np.zeros(2))
    assert key() == key()
    assert len({key(), key(scale=2), key(offset=2)}) == 3


def test_a_key_is_the_same_in_another_process(script):
    sources = {target: cell(target) for target in ("numba", "python", "cupy")}
    sources["cuda"] = "__global__ void k(double* y) {}"
    program = f"""
        for target, source in {sources!r}.items():
            print(wb.codelet(source, target=target)._caller.variants[0].key)
    """
    first, second = (script(program, PYTHONHASHSEED=seed).stdout.split() for seed in "12")
    assert first == second and len(set(first)) == 4
    assert not any(key.startswith("~") for key in first)


def test_a_footprint_has_the_shapes_and_what_sets_the_launch(opencl, c_codelet):
    def define(**settings):
        return c_codelet("opencl", "k(int n, int m, const float* x, double* y)", "", **settings)

    k, x, y = define(threads="n"), wb.empty((2, 3), "f4"), wb.empty(4)
    work = work_of(k, 1, 1, x, y)
    assert work[1:] == ("f4[2,3] f8[4] n=1", 56)
    assert work_of(k, 1, 2, x, y) == work_of(define(threads="n"), 1, 1, x, y) == work
    assert work_of(k, 2, 1, x, y).footprint != work.footprint
    assert work_of(k, 1, 1, x, y, block=1).footprint != work.footprint
    assert work_of(define(threads="n + 1"), 1, 1, x, y).variant != work.variant


def test_the_footprint_of_a_long_list_is_short(cpu):
    k = wb.codelet("def k(xs: list[wb.W]): pass", target="python")
    first, second = (work_of(k, [wb.empty(n) for n in [*range(99), last]]) for last in (1, 2))
    assert first.footprint != second.footprint and len(first.footprint) <= 120


STEPPING = {
    "range": "for _ in range(steps):\n        y[first] += a",
    "derived": "n = 2 * steps + 1\n    for _ in range(1, n):\n        y[first] += a",
    "countdown": "k = steps\n    while k > 0:\n        k -= 1\n        y[first] += a",
    "helper": "repeat(y, a, first, steps)",
}
REPEAT = "def repeat(z, b, at, times):\n    for _ in range(times):\n        z[at] += b\n"


@pytest.mark.parametrize("body", [*STEPPING, "opencl"])
def test_only_the_scalars_that_bound_a_loop_have_models_apart(opencl, c_codelet, body):
    if body == "opencl":
        header = "k(double* y, double a, int first, int steps)"
        loop = "int n = 2 * steps; for (int s = first; s < n; s++) y[i] += a;"
        k = c_codelet(body, header, loop, threads=1)
    else:
        head = "def k(y: wb.RW, a: float, first: int, steps: int):\n    "
        k = wb.codelet(REPEAT + head + STEPPING[body], name="k")
    y = wb.register(np.zeros(5))
    usual = work_of(k, y, 1.0, 0, 1000)
    assert work_of(k, y, 99.0, 4, 1010) == usual
    others = [work_of(k, y, 1.0, 0, steps).model for steps in (0, 1, 100, 2000)]
    assert len({usual.model, *others}) == 5


def test_an_arrays_own_length_leaves_its_sizes_in_one_model(cpu):
    k = wb.codelet("def k(n: int, y: wb.RW):\n    for i in range(n):\n        y[i] += 1")
    assert len({work_of(k, n, wb.register(np.zeros(n))).model for n in (10, 1000, 54321)}) == 1


def test_long_and_short_calls_in_turn_are_both_quick_calls_and_learned_apart(cpu):
    @wb.codelet
    def iterate(y: wb.RW, steps: int):
        for _ in range(steps):
            y[0] = np.sqrt(y[0] + 2)

    y, executor = wb.register(np.zeros(1)), cpu._executor
    for turn in range(8):
        for steps in (10, 500_000):
            iterate(y, steps + turn // 4).wait()
    (shortcut,) = iterate._caller.shortcuts.values()
    assert shortcut(Options(), y, 11)
    assert shortcut(Options(), y, 500_009)
    assert not shortcut(Options(), y, 3000)
    wb.wait()
    executor._journal.catch_up()
    make, models = executor.machine.nodes[0].make, executor.plans.models
    short, long = (models.duration(make, work_of(iterate, y, steps)) for steps in (10, 500_000))
    assert long > 20 * short
    assert models.duration(make, work_of(iterate, y, 3000)) is None
