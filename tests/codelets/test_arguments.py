"""A `numba` variant takes the arguments that plain numba takes, which is the oracle here."""

import enum
import gc
import math
from collections import namedtuple
from typing import NamedTuple

import numba
import numpy as np
import pytest

import workbench as wb
from workbench.codelets.calling import callee, specialising
from workbench.codelets.calling.caller import Caller
from workbench.codelets.compiled.jit import NumbaVariant
from workbench.codelets.parallel.variant import ParallelVariant

X = np.linspace(-2, 3, 8)
GAIN = 2.0
Line = namedtuple("Line", "slope offset")


class Medium(NamedTuple):
    line: Line
    steps: int
    is_damped: bool
    name: str
    cap: float | None = None


class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2


class Order(enum.IntEnum):
    FIRST = 1
    SECOND = 2


@numba.njit
def cube(v):
    return v**3


@numba.njit(["f4(f4, i4)", "f8(f8, i4)"])
def times(v, n):
    return v * n


def amplify(v):
    return GAIN * v


def capped(x: wb.R, y: wb.W, cap=None):
    for i in wb.parallel(len(x)):
        y[i] = x[i] if cap is None else min(x[i], cap)


def masked(x: wb.R, y: wb.W, mask: wb.R | None = None):
    for i in wb.parallel(len(x)):
        y[i] = x[i]
        if mask is not None:
            y[i] *= mask[i]


def polynomial(x: wb.R, y: wb.W, coefficients):
    for i in wb.parallel(len(x)):
        total = 0.0
        for each in coefficients:
            total = total * x[i] + each
        y[i] = total + coefficients[i % len(coefficients)]


def through(x: wb.R, y: wb.W, medium):
    for i in wb.parallel(len(x)):
        value = x[i]
        for _ in range(medium.steps):
            value = medium.line.slope * value + medium.line.offset
        if medium.is_damped and medium.name == "water":
            value /= 2
        y[i] = value


def chosen(x: wb.R, y: wb.W, how):
    for i in wb.parallel(len(x)):
        if how == "square":
            y[i] = x[i] ** 2
        elif how in ("minus", "negate"):
            y[i] = -x[i]
        else:
            y[i] = 7


def applied(x: wb.R, y: wb.W, rule):
    for i in wb.parallel(len(x)):
        y[i] = rule(x[i])


def sided(x: wb.R, y: wb.W, choice):
    side, order = choice
    for i in wb.parallel(len(x)):
        y[i] = (x[i] if side == Side.LEFT else -x[i]) ** order.value


def rounded(x: wb.R, y: wb.W, kind):
    for i in wb.parallel(len(x)):
        y[i] = kind(x[i])


def combined(x: wb.R, y: wb.W, terms):
    for i in wb.parallel(len(x)):
        y[i] = x[i] + terms[0] * terms[1][i]


def tripled(x: wb.R, y: wb.W, n):
    for i in wb.parallel(len(x)):
        y[i] = times(x[i], n)


@numba.njit(["void(f8[:], f8[:], i8)", "void(f4[:], f4[:], f4)"])
def eager(x: wb.R, y: wb.W, a):
    for i in wb.parallel(len(x)):
        y[i] = a * x[i]


WATER = Medium(Line(1.5, np.float32(0.25)), 3, True, "water")
TRANSLATED = [
    (capped, [None, 1.5]),
    (masked, [None, X[::-1].copy()]),
    (polynomial, [(1.0, -2.0, 0.5), (3.0, 2.0, 1.0)]),
    (through, [WATER, WATER._replace(is_damped=False, steps=2)]),
    (chosen, ["square", "negate"]),
    (applied, [cube, numba.njit(lambda v: math.exp(v) + 1), numba.njit(lambda v: v / 3)]),
    (sided, [(Side.RIGHT, Order.FIRST)]),
    (rounded, [np.int32]),
    (combined, [(2, X**2)]),
    (tripled, [3.7]),
    (eager, [2.9]),
]


def by_numba(function, *values, x=X):
    plain = function if hasattr(function, "py_func") else numba.njit(function)
    plain(x, y := np.zeros_like(x), *values)
    return y


def by_codelet(call, *values, x=X):
    call(x, y := np.zeros_like(x), *values)
    return y


@pytest.fixture
def counted(monkeypatch):
    """Count the calls of a method."""

    def count(owner, name):
        calls, usual = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: (calls.append(1), usual(*a, **k))[1])
        return calls

    return count


@pytest.mark.parametrize(
    ("function", "values"), TRANSLATED, ids=[f.__name__ for f, _ in TRANSLATED]
)
def test_parallel_loops_take_them_on_every_device(accelerator, function, values):
    codelet = wb.codelet(function)
    for value in values:
        expected = by_numba(function, value)
        for on in ("cpu", accelerator):
            np.testing.assert_allclose(by_codelet(codelet.options(on=on), value), expected)
    assert "__global__" in codelet.source("cuda")


@pytest.mark.filterwarnings("ignore:First-class function")
def test_a_kernel_that_numba_compiles_takes_values_of_every_sort(cpu):
    def mixed(x: wb.R, y: wb.W, medium, rules, texts, part, kind, times, record, *, nothing=()):
        y[:] = medium.line.slope * x + rules[0](x) + rules[1](len(nothing) + 2)
        y[part] += len(texts[0].upper() + "!") + texts[1][1] + (medium.cap is None)
        y += x.astype(kind) + (times[0] - times[1] > times[2]) + record.mass + record.n

    record = np.array([(1.5, 3)], [("mass", "f4"), ("n", "i2")])[0]
    times = np.datetime64("2020-01-03"), np.datetime64("2020-01-01T12"), np.timedelta64(1, "D")
    values = WATER, (cube, cube), ("año", b"ab"), slice(1, None, 2), np.dtype("i2"), times, record
    codelet = wb.codelet(mixed)
    expected = np.zeros(8)
    numba.njit(mixed)(X, expected, *values, nothing=())
    np.testing.assert_allclose(by_codelet(codelet, *values), expected)
    later = (*values[:5], (*times[:2], np.timedelta64(2, "D")), record)
    np.testing.assert_allclose(by_codelet(codelet, *later), expected - 1)


def test_a_member_of_an_int_enum_may_serve_as_its_number(cpu):
    @wb.codelet
    def add(y: wb.RW, order):
        y += 0.5 * order

    y = wb.zeros(1)
    for order in [*Order] * 4:
        add(y, order)
    assert y.read() == 6


def test_a_python_variant_gets_them_back_whole(cpu):
    def compiled(y: wb.W, given, mask: wb.R = None):
        y[:] = 0

    def interpreted(y: wb.W, given, *, mask: wb.R = None):
        assert given == (WATER, cube, slice(2), np.datetime64(5, "s"), 2j) and mask is None
        assert type(given[0].line.offset) is np.float32
        y[:] = 1

    codelet = wb.codelet(compiled).add_variant("python", interpreted)
    codelet(y := np.zeros(1), (WATER, cube, slice(2), np.datetime64(5, "s"), 2j))
    assert y == 1
    alone = wb.codelet(masked, target="python")
    assert (by_codelet(alone) == X).all() and (by_codelet(alone, X) == X * X).all()


def test_other_numbers_in_a_tuple_need_no_compilation_and_take_the_shortcut(cpu, counted):
    @wb.codelet
    def add(line, y: wb.RW, rule, how="plus", cap=None):
        y += rule(line.slope if line.offset[0] else line.offset[1].imag) * len(how)

    y, total = wb.register(np.zeros(1)), 0
    for step in range(60):
        if step == 10:
            general, built = counted(Caller, "submit"), counted(NumbaVariant, "_build")
        line = Line(step / 2, (step % 3 == 0, step * 1j))
        value = step / 2 if step % 3 == 0 else step
        add(line, y, lambda v: v + 1)
        add(line, y, how="".join(["a", "b"]), rule=cube)
        total += 4 * (value + 1) + 2 * value**3
    assert y.read() == total
    assert not general and not built


def test_a_function_has_the_globals_of_the_time_of_the_call(cpu, monkeypatch, counted):
    codelet, x, rows = wb.codelet(applied), wb.register(X), wb.zeros((6, 8))
    built = counted(ParallelVariant, "compile")
    cpu.pause()
    for step in range(6):
        monkeypatch.setitem(globals(), "GAIN", float(step))
        codelet(x, rows[step], amplify)
    cpu.resume()
    np.testing.assert_allclose(rows.read(), np.outer(range(6), X))
    assert len(built) == 2


def test_arrays_in_a_tuple_have_its_mode_and_their_dependencies(cpu):
    @wb.codelet
    def swap(pair: wb.RW):
        first, second = pair
        first[0], second[0] = second[0], first[0] + 1

    a, b, plain = wb.register(np.array([1.0])), wb.register(np.array([10.0])), np.array([100.0])
    for _ in range(5):
        swap((a, b))
    swap((b, plain))
    assert (a.read(), b.read(), plain) == (12, 100, 5)


def test_signatures_choose_among_variants_and_refuse_other_arrays(cpu):
    @numba.njit("f8(f8[::1], f4)")
    def total(v, start):
        return v.sum() + start

    @numba.njit("void(f4[:], f4[:], i1)")
    def single(x: wb.R, y: wb.W, a):
        y[:] = a

    @numba.njit("void(f8[:], f8[:], f8)")
    def double(x: wb.R, y: wb.W, a):
        y[:] = total(x.copy(), a)

    def helped(x: wb.R, y: wb.W, a):
        y[:] = total(x, a)

    codelet = wb.codelet(single).add_variant("numba", double, label="double")
    for function, x in [(single, X.astype("f4")), (double, X)]:
        assert (by_codelet(codelet, 2.1, x=x) == by_numba(function, 2.1, x=x)).all()
    assert (by_codelet(wb.codelet(helped), 2.1) == by_numba(double, 2.1)).all()
    with pytest.raises(TypeError, match=r"signatures for \(array\(float64.*gets \(array\(int64"):
        by_codelet(codelet, 2.1, x=np.arange(3))
    with pytest.raises(wb.CompileError, match=r"(?s)y\[:\] = total.*total has signatures for"):
        by_codelet(wb.codelet(helped), 2.1, x=np.arange(3))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([1.0, 2.0], "'coefficients' of polynomial is a list.*Make it a tuple"),
        ((1.0, {"a": 2}), r"'coefficients\[1\]' of polynomial is a dict.*named tuple"),
        (np.random.default_rng(), "Pass a seed"),
        ((0.5,) * 300, "has 300 items.*Pass an array"),
    ],
)
def test_what_cannot_be_compiled_is_named_with_a_remedy(cpu, value, message):
    with pytest.raises(TypeError, match=message):
        by_codelet(wb.codelet(polynomial), value)


def test_none_is_a_mistake_for_an_array_that_is_not_optional(cpu):
    with pytest.raises(TypeError, match="'x' of polynomial must be a handle"):
        wb.codelet(polynomial)(None, np.zeros(2), (1.0,))


def test_a_c_variant_serves_only_the_calls_that_it_can_take(opencl, c_codelet):
    translated, interpreted = wb.codelet(masked), wb.codelet(masked, target="python")
    header = "masked(const double* x, double* y, const double* mask)"
    for codelet in (translated, interpreted):
        c_codelet("opencl", header, "y[i] = x[i] + mask[i];", into=codelet)
        assert (by_codelet(codelet.options(on="opencl"), X) == X + X).all()
        assert (by_codelet(codelet) == X).all()
    assert (by_codelet(translated.options(on="opencl")) == X).all()
    with pytest.raises(wb.NoWorkerError, match="needs a plain array or number for 'mask'"):
        by_codelet(interpreted.options(on="opencl"))


@pytest.mark.gpu
def test_a_numba_cuda_variant_takes_them():
    cuda = pytest.importorskip("numba.cuda")

    @wb.codelet(target="numba-cuda", threads="y_size")
    def line(x: wb.R, y: wb.W, given, rule, mask: wb.R = None):
        i = cuda.grid(1)
        if i < len(y):
            y[i] = given.slope * rule(x[i]) + given.offset
            if mask is not None:
                y[i] *= mask[i]

    with wb.Runtime(devices=["cuda"]):
        np.testing.assert_allclose(by_codelet(line, Line(2, 0.5), cube), 2 * X**3 + 0.5)
        np.testing.assert_allclose(by_codelet(line, Line(2, 0.5), cube, X), (2 * X**3 + 0.5) * X)


def test_each_constant_has_its_own_model_and_only_so_many_are_kept(cpu, monkeypatch):
    monkeypatch.setattr(callee, "_SPECIALISATIONS_KEPT", 2)
    codelet, keys = wb.codelet(chosen), []
    for how, expected in [("square", X**2), ("minus", -X), ("other", 7), ("square", X**2)]:
        assert (by_codelet(codelet, how) == expected).all()
        keys.append(codelet._callee.latest.variants.active[0].key)
    assert len(set(keys)) == 3 and keys[0] == keys[3]
    gc.collect()
    assert len([each for each in cpu._executor.planners.values() if each.name == "chosen"]) == 2


def test_strings_that_keep_changing_travel_with_the_task(cpu, counted, monkeypatch):
    @wb.codelet
    def measure(y: wb.W, text):
        y[0] = len(text) + 100 * ord(text[-1])

    @wb.codelet
    def clear(records: wb.RW, field):
        records[0][field] = 0

    monkeypatch.setattr(specialising, "_CHOICES", 1)
    texts, built = [f"tile {n}{'é€'[n % 2]}" for n in range(30)], counted(NumbaVariant, "_compile")
    rows, records = wb.zeros((30, 1)), np.ones(1, "f8, f8, f8")
    for at, text in enumerate(texts):
        measure(rows[at], text)
    assert rows.read().ravel().tolist() == [len(text) + 100 * ord(text[-1]) for text in texts]
    assert len(built) == 2
    clear(records, "f0")
    clear(records, "f2")
    assert records.tolist() == [(0, 1, 0)]


def test_only_the_counts_in_a_tuple_set_models_apart(cpu):
    @wb.codelet
    def iterate(y: wb.RW, medium, terms):
        for _ in range(medium.steps):
            for k in range(len(terms)):
                y[0] += medium.line.slope * terms[k]

    iterate(np.zeros(1), WATER, (1, 2))
    (plan,) = iterate._callee.latest._calling.caller._plans.values()
    assert plan.cost_names == {"medium.steps"}


def test_a_new_variant_takes_over_the_calls_with_tuples(cpu):
    def fill(y: wb.W, pair):
        y[:] = pair[0]

    codelet, y = wb.codelet(fill), wb.zeros(1)
    for _ in range(4):
        codelet(y, (1, 2))

    def fill(y: wb.W, pair):
        y[:] = pair[1]

    codelet.add_variant("numba", fill)(y, (1, 2))
    assert y.read() == 2


def test_graphs_and_the_tools_take_them(opencl):
    codelet, x, y = wb.codelet(through), wb.register(X), wb.zeros(8)
    with wb.capture() as graph:
        codelet(x, y, WATER)
    graph.launch()
    np.testing.assert_allclose(y.read(), by_numba(through, WATER))
    assert codelet.check(X, np.zeros(8), WATER)
    assert "opencl" in str(codelet.benchmark(lambda n: (X, X.copy(), WATER), [8], repeats=1))
    assert "opencl" in str(codelet.tune(X, np.zeros(8), WATER, block=[8]))


def test_debug_mode_takes_them():
    with wb.Runtime(cpus=1, devices=[], debug=True):
        np.testing.assert_allclose(by_codelet(wb.codelet(applied), cube), X**3)


SAMPLES = [(through, WATER), (applied, cube), (masked, None), (sided, (Side.RIGHT, Order.FIRST))]
SAMPLES += [(combined, (2, X**2)), (eager, 2.9)]


def test_a_saved_run_is_rerun_with_them(cpu, tmp_path):
    x, rows = wb.register(X), wb.zeros((8, 8))
    with wb.record(data=True) as run:
        for at, (function, value) in enumerate([*SAMPLES, (applied, amplify)]):
            codelet = wb.codelet(function)
            for _ in range(4):
                codelet(x, rows[at], value)
    run.save(tmp_path / "run.wbrun")
    for each in (run, wb.load(tmp_path / "run.wbrun")):
        assert len(each.rerun().tasks) >= 28  # It raises if the outputs differ.


def test_remote_nodes_take_them(scheduler_address):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.Client(scheduler_address, set_as_default=False) as client,
        wb.Runtime(cpus=1, devices=[], remote=client),
    ):
        for function, value in SAMPLES:
            found = by_codelet(wb.codelet(function).options(on="remote:0"), value)
            np.testing.assert_allclose(found, by_numba(function, value))
