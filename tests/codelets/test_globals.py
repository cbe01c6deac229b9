"""A call uses the values that its globals and its arguments have at that moment."""

import dataclasses
import functools
import gc
import importlib
import sys
import threading
import types

import numba
import numpy as np
import pytest

import workbench as wb
from workbench.codelets.compiled import jit

both_targets = pytest.mark.parametrize("target", ["numba", "python"])


def module_with(source, **names):
    module = types.ModuleType("users")
    vars(module).update(wb=wb, np=np, numba=numba, **names)
    exec(source, vars(module))
    return module


def sweep(codelet, change, steps, gate):
    """Return what each of some calls gives, when none runs before the last has been made."""
    y = wb.register(np.zeros(len(steps)))
    gate.hold(y)
    for at, step in enumerate(steps):
        change(step)
        codelet(y[at : at + 1])
    gate.open()
    return y.read().tolist()


def result_of(codelet):
    codelet(y := np.zeros(1))
    return y[0]


@both_targets
def test_a_number_may_change_at_every_step_and_compiles_only_twice(cpu, gate, target, monkeypatch):
    source = """
def helper(): return settings.scale * t
def k(y: wb.W):
    def inner(): return t
    y[0] = (helper() + inner() if t else -1) + sum([t for _ in range(2)])
"""
    settings = module_with("scale = 0")
    users = module_with(source, t=0.0, settings=settings)
    built, build = [], jit.NumbaVariant._compile
    monkeypatch.setattr(jit.NumbaVariant, "_compile", lambda *a: built.append(a) or build(*a))

    def change(step):
        users.t, settings.scale = step / 2, 10 * step

    k = wb.codelet(users.k, target=target)
    assert sweep(k.options(priority=1), change, [0, 1, 2, 0, 3], gate) == [-1, 6.5, 23, -1, 49.5]
    for step in range(4, 9):  # The quick way, too.
        change(step)
        assert result_of(k) == 5 * step**2 + 1.5 * step
    assert len(built) == (2 if target == "numba" else 0)
    assert repr(k) == f"<Codelet k(y: W): {target}>"
    with pytest.raises(TypeError, match=r"k\(y\) takes 1 argument"):
        k(np.zeros(1), 1.0, 2)


def test_a_number_that_numba_needs_as_a_constant_stays_one(cpu):
    users = module_with("def k(y: wb.W): y[0] = len((('a',), (1, 2.0), (1, 'b', 2))[N])")
    k = wb.codelet(users.k)
    for users.N in (0, 1, 2):
        assert result_of(k) == users.N + 1


def test_a_quick_call_sees_a_closure_change_its_value_and_its_type(cpu):
    @wb.codelet
    def k(y: wb.RW):
        y[0] += np.sum(np.array(step))

    y = wb.register(np.zeros(1))
    for step in (1, 1, 2, 2, 4, 0.5, (1, 2), 8):  # noqa: B007
        k(y)
    assert y.read() == 21.5


@pytest.mark.parametrize(
    ("target", "decorator"), [("numba", "@numba.extending.register_jitable"), ("python", "")]
)
def test_helpers_may_be_replaced_or_edited_in_place(cpu, target, decorator):
    users = module_with(f"{decorator}\ndef helper(): return 1\ndef k(y: wb.W): y[0] = helper()")
    k = wb.codelet(users.k, target=target)
    assert result_of(k) == 1
    exec("def helper(): return 2", vars(users))
    assert result_of(k) == 2
    users.helper.__code__ = (lambda: 3).__code__
    assert result_of(k) == 3
    users.k.__code__ = module_with("def k(y): y[0] = 10 + helper()").k.__code__
    assert result_of(k) == 13


def test_source_text_follows_its_callers_globals_but_keeps_its_own(cpu, monkeypatch):
    monkeypatch.setitem(globals(), "OWN", 1)
    k = wb.codelet("OWN = 1\ndef k(y: wb.W): y[0] = 10 * OWN + THEIRS", target="python")
    for value in (2, 3):
        monkeypatch.setitem(globals(), "OWN", value)
        monkeypatch.setitem(globals(), "THEIRS", value)
        assert result_of(k) == 10 + value


def test_a_codelet_follows_the_reload_of_its_module(cpu, tmp_path, monkeypatch):
    text = "import workbench as wb\n@wb.codelet(target='python')\ndef put(y: wb.W): y[:] = {}"
    (file := tmp_path / "edited.py").write_text(text.format(1))
    monkeypatch.syspath_prepend(tmp_path)
    put = importlib.import_module("edited").put
    assert result_of(put) == 1
    file.write_text(text.format(22))
    importlib.reload(sys.modules["edited"])
    del sys.modules["edited"]
    assert result_of(put) == 22


@dataclasses.dataclass
class Settings:
    rates: list

    def rate(self):
        return self.rates[0]

    def count(self):
        self.rates.append(0)

    @functools.cached_property
    def one(self):
        return 1


def test_data_that_is_changed_in_place_is_taken_at_the_call(cpu, gate):
    settings, table, other = Settings([0]), np.zeros(2), module_with("def get(): return N", N=0)
    get = other.get

    @wb.codelet(target="python")
    def k(y: wb.W):
        y[0] = settings.rate() * settings.one + table[1] + get()

    def change(step):
        settings.rates[0], table[1], other.N = step, 10 * step, 100 * step

    assert sweep(k, change, range(4), gate) == [0, 111, 222, 333]


@both_targets
def test_a_small_array_may_change_and_a_large_one_is_locked_while_it_is_used(cpu, target):
    users = module_with("def k(y: wb.W): y[0] = small[0] + large[0]", small=np.ones(4))
    users.large = (base := np.ones(10**5))[1:]
    k = wb.codelet(users.k, target=target)
    base[1] = 2
    assert result_of(k) == 3
    users.small[0] = 5
    assert result_of(k) == 7
    with pytest.raises(ValueError, match="read-only"):
        base[1] = 3
    users.large = np.zeros(10**5)
    assert result_of(k) == 5
    cpu.close()
    gc.collect()
    base[1] = 3


def test_a_large_global_cannot_be_written_by_tasks_behind_a_codelets_back(cpu):
    users = module_with("def k(y: wb.W): y[0] = large[0]", large=np.ones(10**5))
    k, handle = wb.codelet(users.k, target="python"), wb.register(users.large)
    with pytest.raises(wb.DataError, match="'large', whose array is registered"):
        result_of(k)
    handle.unregister()
    assert result_of(k) == 1
    with pytest.raises(wb.DataError, match="read-only"), wb.register(users.large).acquire():
        pass


def test_what_a_variant_evidently_changes_is_shared_with_it(cpu):
    log, scratch, counter, done = [], np.zeros(10**5), Settings([]), threading.Event()

    @wb.codelet(target="python")
    def k(y: wb.RW):
        log.append(len(log))
        scratch[0] += 1
        counter.count()
        done.set()

    for _ in range(3):
        result_of(k)
    assert (log, scratch[0], counter.rates, done.is_set()) == ([0, 1, 2], 3, [0] * 3, True)


def test_a_change_that_would_be_lost_raises(cpu):
    with pytest.raises(wb.CompileError, match=r"(?s)line 3.*assigns to the global 'count'"):
        wb.codelet("def k(y: wb.RW):\n    global count\n    count += 1", target="python")
    found = {"a": []}

    @wb.codelet(target="python")
    def k(given, y: wb.RW):
        (found["a"] if given is None else given).append(1)

    for given, name in [([], "given"), (None, "found")]:
        with pytest.raises(wb.TaskError, match=f"changes '{name}', but a task gets a copy"):
            k(given, np.zeros(1))


def test_objects_given_as_scalars_are_taken_by_value(cpu, gate):
    pandas = pytest.importorskip("pandas")

    @wb.codelet(target="python")
    def k(settings, frame, done, y: wb.W):
        y[0] = settings.rate() * settings.one + frame.loc[0, "a"]
        done.set()

    settings, frame, done = Settings([0]), pandas.DataFrame({"a": [0]}), threading.Event()

    def change(step):
        settings.rates[0], frame.loc[0, "a"] = step, 10 * step

    assert sweep(functools.partial(k, settings, frame, done), change, range(3), gate) == [0, 11, 22]
    assert done.is_set()


def test_the_callers_errstate_applies_to_its_task_alone(cpu):
    @wb.codelet(target="python")
    def invert(y: wb.RW):
        y[:] = 1 / y

    with np.errstate(divide="raise"):
        strict = invert(wb.register(np.zeros(1)))
    with np.errstate(divide="ignore"):
        assert result_of(invert) == np.inf
    with pytest.raises(wb.TaskError, match="FloatingPointError"):
        strict.wait()


@both_targets
def test_graphs_keep_the_values_of_their_capture_and_saved_runs_those_of_each_call(
    cpu, target, tmp_path
):
    def k(y: wb.RW):
        y[0] = 10 * y[0] + digit

    k, y = wb.codelet(k, target=target), wb.register(np.zeros(1))
    with wb.capture() as graph:
        for digit in (1, 2, 3):  # noqa: B007
            k(y)
    with wb.record(data=True) as run:
        for digit in (4, 5):  # noqa: B007
            k(y)
        graph.launch()
    assert y.read() == 45123
    run.save(tmp_path / "run.wbrun")
    digit = 0
    assert wb.load(tmp_path / "run.wbrun").rerun().summary().tasks == 5  # It checks the result.


@pytest.mark.gpu
def test_a_task_follows_the_callers_pending_work_on_a_global_gpu_array():
    import cupy

    source = """extern "C" __global__ void fill(double* x, double value) {
        for (long long start = clock64(); clock64() - start < 100000000;);
        x[0] = value;
    }"""
    slowly_fill, table = cupy.RawKernel(source, "fill"), cupy.zeros(1)

    @wb.codelet(target="cupy")
    def look_up(y: wb.W):
        y[...] = table

    y = wb.empty(1)
    with wb.capture() as graph:
        for _ in range(3):
            look_up(y)
    for value, submit in enumerate([lambda: look_up(y), *[graph.launch] * 3]):
        with cupy.cuda.Stream(non_blocking=True):
            slowly_fill((1,), (1,), (table, np.float64(value + 1)))
            submit()
        assert y.read() == value + 1


CALLABLES = """
import functools
def force(): return t
class Settings: t = 0
class Model:
    def own(self): return self.t
    def outer(self): return t
    def inherited(self): return self.kind
    def plot(self): return unrelated
model, table, unrelated, t, Model.kind = Model(), {"f": force}, 0, 0, 0
def apply(f, y: wb.W): y[0] = f()
def of_class(y: wb.W): y[0] = Settings.t
def of_method(y: wb.W): y[0] = model.outer()
def of_table(y: wb.W): y[0] = table["f"]()
"""


def with_callables():
    users = module_with(CALLABLES)

    def change(t):
        users.t = users.unrelated = users.model.t = users.Settings.t = users.Model.kind = t

    return users, change


@pytest.mark.parametrize("given", ["force", "lambda: t", "model.own", "functools.partial(force)"])
def test_a_function_as_an_argument_has_the_values_of_the_call(cpu, gate, given):
    users, change = with_callables()
    apply = wb.codelet(users.apply, target="python")
    assert sweep(lambda y: apply(eval(given, vars(users)), y), change, [1, 2, 3], gate) == [1, 2, 3]


@both_targets
def test_a_class_that_holds_values_has_those_of_the_call(cpu, gate, target):
    users, change = with_callables()
    assert sweep(wb.codelet(users.of_class, target=target), change, [1, 2, 3], gate) == [1, 2, 3]


@pytest.mark.parametrize(
    ("kernel", "given", "name"),
    [
        ("of_method", "", "t"),
        ("of_table", "", "t"),
        ("apply", "model.outer,", "t"),
        ("apply", "model.inherited,", "kind"),
        ("apply", "lambda: model.outer(),", "t"),
    ],
)
def test_what_cannot_be_copied_must_not_change_before_the_task(cpu, gate, kernel, given, name):
    users, change = with_callables()
    codelet = wb.codelet(getattr(users, kernel), target="python")
    call = functools.partial(codelet, *eval(f"({given})", vars(users)))
    for t in (5, 6):
        change(t)
        assert result_of(call) == t
    with pytest.raises(wb.TaskError, match=f"'{name}' was changed between the call and the end"):
        sweep(call, change, [1, 2], gate)


@pytest.mark.parametrize("nested", [False, True])
def test_a_global_sparse_matrix_or_table_may_change_in_place(cpu, gate, nested):
    import pandas as pd
    import scipy.sparse

    data = {"A": scipy.sparse.eye(3, format="csr"), "df": pd.DataFrame({"a": [1.0], "b": ["text"]})}
    of = "model." * nested
    source = f"def k(y: wb.W): y[0] = {of}A.sum() + {of}df['a'].sum()"
    users = module_with(source, model=types.SimpleNamespace(**data), **data)

    def change(step):
        data["A"].data[:], data["df"].loc[0, "a"] = step

    k = wb.codelet(users.k, target="python")
    assert sweep(k, change, [(1, 0), (2, 0), (2, 1)], gate) == [3, 6, 7]


def test_a_task_may_put_a_sparse_argument_in_order_but_not_change_it(cpu):
    import scipy.sparse

    @wb.codelet(target="python")
    def scale(matrix, factor, y: wb.W):
        matrix.sort_indices()
        matrix.data *= factor
        y[0] = matrix.sum()

    matrix = scipy.sparse.csr_array(([1.0, 2.0], [1, 0], [0, 2]))
    assert result_of(functools.partial(scale, matrix, 1)) == 3
    with pytest.raises(wb.TaskError, match="changes 'matrix'"):
        result_of(functools.partial(scale, matrix, 2))


def test_tasks_share_the_copy_of_a_large_array_until_it_changes(cpu, gate):
    model, places = types.SimpleNamespace(table=np.zeros(100_000)), []

    @wb.codelet(target="python")
    def look(given, y: wb.W):
        places.append(given.table)
        y[0] = given.table[-1]

    assert sweep(functools.partial(look, model), model.table.fill, [1, 1, 2], gate) == [1, 1, 2]
    assert len(set(map(id, places))) == 2


def test_the_check_of_a_reduction_draws_no_random_numbers(cpu):
    @wb.codelet(target="python")
    def count(rng, bins: wb.Reduce):
        np.add.at(bins, rng.integers(0, 4, 100), 1)

    count(np.random.default_rng(1), bins := wb.register(np.zeros(4)))
    assert (bins.read() == np.bincount(np.random.default_rng(1).integers(0, 4, 100))).all()
