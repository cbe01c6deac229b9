"""What runs on a remote node, and how its failures arrive."""

import os
import sys
import threading
import traceback
import types

import numba
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import workbench as wb
from workbench import kernels


def on(codelet, place="remote"):
    return codelet.options(on=place)


def test_a_numba_variant_gets_its_scalars_shapes_and_offsets(remote):
    @wb.codelet
    def place(a: np.float32, n: int, z: complex, step: int, y: wb.W, y_offset0, y_offset1):
        for i, j in np.ndindex(y.shape):
            y[i, j] = a * (i + y_offset0) + n * (j + y_offset1) + z.imag + step

    y, step = wb.empty((7, 9)), wb.register(np.array(100))
    tasks = [on(place)(0.5, 3, 2j, step, tile) for tile in y.tiles((3, 4))]
    i, j = np.indices((7, 9))
    np.testing.assert_array_equal(y.read(), 0.5 * i + 3 * j + 102)
    assert all(task.worker.startswith("remote:") for task in tasks)


def test_a_python_variant_runs_in_the_workers_process(remote, client):
    @wb.codelet(target="python")
    def where(settings, parts: list[wb.R], y: wb.W):
        assert not parts[0].flags.writeable
        y[:] = os.getpid(), settings["scale"] * sum(part.sum() for part in parts)

    x, y = wb.register(np.arange(12.0).reshape(3, 4)), wb.empty((2, 2))
    for index in range(2):
        on(where, f"remote:{index}")({"scale": 2}, [x[:, :1], x[:, 3:]], y[index])
    assert set(y.read()[:, 0]) == set(client.run(os.getpid).values())
    assert list(y.read()[:, 1]) == [66, 66]


def test_a_workers_threads_run_tasks_at_once(remote, tmp_path):
    @wb.codelet(target="python")
    def meet(folder, me: int, y: wb.W):
        import time

        (folder / str(me)).touch()
        deadline = time.monotonic() + 60
        while not (folder / str(1 - me)).exists():
            assert time.monotonic() < deadline
            time.sleep(0.001)
        y[:] = 1

    tasks = [on(meet, "remote:0")(tmp_path, me, wb.empty(1)) for me in range(2)]
    wb.wait()
    assert {task.worker for task in tasks} == {"remote:0.0", "remote:0.1"}


@pytest.mark.parametrize("target", ["numba", "python"])
def test_a_task_has_the_globals_and_helpers_of_its_call(remote, target):
    names = {"wb": wb, "table": np.array([1.0, 2.0]), "scale": 10, "__name__": "__main__"}
    source = "def twice(v):\n    return 2 * v * scale\ndef add(y: wb.RW):\n    y += twice(table)"
    exec(source, names)
    add, y = wb.codelet(names["add"], target=target), wb.register(np.zeros(2))
    for names["scale"], names["table"][:] in [(10, [1, 2]), (1000, [3, 4]), (10, [1, 2])]:
        on(add, "remote:1")(y)
    names.update(scale=threading.Lock())
    assert list(y.read()) == [6040, 8080]


def test_no_two_tasks_draw_the_same_random_numbers(remote):
    rng, legacy, given = np.random.default_rng(0), np.random.rand, np.random.default_rng(1)

    @wb.codelet(target="python")
    def draw(own, y: wb.W):
        y[:] = rng.random(), legacy(), own.random()

    y = wb.empty((6, 3))
    for index, place in enumerate(["remote:0", "remote:1", "cpu"] * 2):
        on(draw, place)(given, y[index]).wait()
    assert len(np.unique(y.read())) == y.size
    assert y.read()[0, 2] == np.random.default_rng(1).random()


def test_a_generator_inside_an_argument_gives_other_numbers_too(remote):
    @wb.codelet(target="python")
    def draw(functions, y: wb.W):
        y[:] = [function() for function in functions]

    rng, y = np.random.default_rng(0), wb.empty((3, 3))
    for row in range(3):
        on(draw, "remote:0")([rng.random, np.random.rand, lambda: rng.normal()], y[row])
    assert len(np.unique(y.read())) == y.size


def test_a_worker_sees_what_a_method_reads_as_it_is_now(remote):
    class Model:
        def value(self):
            return self.scale * t

    model = Model()

    @wb.codelet(target="python")
    def evaluate(y: wb.W):
        y[0] = model.value()

    for Model.scale, t in [(1, 1), (1, 2), (3, 2)]:
        on(evaluate, "remote:0")(y := np.zeros(1))
        assert y[0] == Model.scale * t


def test_the_callers_errstate_applies_there_and_no_change_is_lost(remote):
    log = []

    @wb.codelet(target="python")
    def invert(y: wb.RW):
        y[:] = 1 / y

    @wb.codelet(target="python")
    def note(y: wb.RW):
        log.append(y[0])

    with np.errstate(divide="raise"), pytest.raises(wb.TaskError, match="FloatingPointError"):
        on(invert)(np.zeros(1))
    with pytest.raises(wb.NoWorkerError, match="changes 'log'"):
        on(note)(np.zeros(1))


@pytest.mark.parametrize("target", ["numba", "python"])
def test_a_worker_checks_a_variants_first_task(remote, target):
    @wb.codelet(target=target)
    def fill(start: int, y: wb.W):
        y[start:] = 1

    with pytest.raises(wb.TaskError, match=r"leaves y\[0\] unwritten"):
        on(fill)(1, np.zeros(4))
    on(fill)(0, y := np.zeros(4))
    assert y.all() and fill._caller.variants[0].verification.passed


def test_a_jitted_helper_keeps_its_signature(remote):
    @numba.njit("int64(int64)")
    def whole(value):
        return value

    @wb.codelet
    def truncate(y: wb.RW):
        y[0] = whole(y[0])

    y = wb.register(np.array([2.75]))
    on(truncate)(y)
    assert y.read()[0] == 2


def test_code_is_sent_once_to_each_worker_and_again_when_its_cell_changes(remote, monkeypatch):
    sent = []
    for connection in remote._cluster.connections.values():

        def put(message, name=connection.name, put=connection._outbox.put):
            if type(message).__name__ == "Supply" and message.need.is_code:
                sent.append(name)
            put(message)

        monkeypatch.setattr(connection._outbox, "put", put)
    source = "def step(a: float, y: wb.RW):\n    y {}= a"
    step, y = wb.codelet(source.format("+"), target="python"), wb.register(np.zeros(3))
    for a in range(10):
        on(step, f"remote:{a % 2}")(a, y)
    step.add_variant("python", source.format("*"))
    for _ in range(3):
        on(step, "remote:1")(2, y)
    assert list(y.read()) == [45 * 8] * 3
    assert sorted(sent) == ["remote:0", "remote:1", "remote:1"]


def test_the_ready_cholesky_runs_there(remote):
    root = np.random.default_rng(0).normal(size=(300, 300))
    a = root @ root.T + 300 * np.eye(300)
    factor = kernels.cholesky(a, tile=70, on="remote").read()
    np.testing.assert_allclose(factor, scipy.linalg.cholesky(a, lower=True), atol=1e-12)
    assert remote.statistics().workers["cpu:0"].tasks == 0


def test_an_installed_variant_sees_the_workers_own_globals(remote, client, tmp_path, monkeypatch):
    """A library may keep addresses in them, which mean nothing in another process."""
    (folder := tmp_path / "site-packages").mkdir()
    source = "import os, workbench as wb\nPID = os.getpid()\ndef whose(y: wb.W):\n    y[:] = PID\n"
    (folder / "installed_kernels.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    client.run(exec, f"import sys; sys.path.append({str(folder)!r})")
    whose, y = wb.codelet(__import__("installed_kernels").whose, target="python"), np.zeros(1)
    on(whose)(y)
    assert y[0] in client.run(os.getpid).values()


def test_composite_data_goes_there(remote):
    class Pair(wb.DataType):
        buffers = ("low", "high")

        def __init__(self, n):
            self.low, self.high = np.zeros(n), np.zeros(n, np.int32)

    @wb.codelet(target="python")
    def multiply(a: wb.R, x: wb.R, out: wb.RW):
        out.low[:] = a @ x

    @wb.codelet
    def count(a: wb.R, out: wb.RW):
        for i in range(a.shape[0]):
            out.high[i] = a.indptr[i + 1] - a.indptr[i]

    matrix, x = scipy.sparse.random(20, 30, 0.2, "csr", random_state=1), np.arange(30.0)
    a, out = wb.register(matrix), wb.register(Pair(10))
    on(multiply, "remote:0")(a[5:15], x, out)
    on(count, "remote:1")(a[5:15], out)
    np.testing.assert_allclose(out.read().low, (matrix @ x)[5:15])
    np.testing.assert_array_equal(out.read().high, np.diff(matrix.indptr)[5:15])


def test_a_reduction_is_shared_among_the_workers(remote):
    @wb.codelet
    def tally(x: wb.R, total: wb.Reduce):
        total[0] += x.sum()

    x, total = wb.register(np.arange(1000.0)), wb.register(np.array([7.0]))
    tasks = [on(tally)(tile, total) for tile in x.tiles(50)]
    assert total.read()[0] == 7 + 999 * 500
    assert all(task.worker.startswith("remote:") for task in tasks)


@pytest.mark.parametrize("target", ["numba", "python"])
def test_an_exception_arrives_with_its_line_and_traceback(remote, target, tmp_path):
    def check(value):
        if value > 0:
            raise ValueError("too large")

    @wb.codelet(target=target)
    def fail(y: wb.RW):
        check(y[0])

    @wb.codelet(target="python")
    def note(file, y: wb.RW):
        file.touch()

    y, other = wb.register(np.ones(2)), wb.register(np.zeros(2))
    on(fail, "remote:1")(y)
    on(note, "remote:1")(tmp_path / "ran", y)
    on(fail, "remote:1")(other)
    with pytest.raises(wb.TaskError, match="fail failed on remote:1") as caught:
        wb.wait()
    cause = caught.value.__cause__
    assert type(cause) is ValueError and 'raise ValueError("too large")' in str(caught.value)
    if target == "python":
        frames = traceback.extract_tb(cause.__traceback__)
        assert frames[-2].line == "check(y[0])"
        assert [frame.name for frame in frames[-2:]] == ["fail", "check"]
    assert not (tmp_path / "ran").exists()
    assert list(other.read()) == [0, 0]
    with pytest.raises(wb.TaskError, match="spoiled"):
        y.read()


def test_ipython_shows_a_workers_traceback(remote):
    import stack_data

    @wb.codelet(target="python")
    def fail(y: wb.RW):
        y[0] = {}["missing"]

    with pytest.raises(wb.TaskError) as caught:
        on(fail)(np.ones(1))
    cause = caught.value.__cause__
    frames = list(stack_data.FrameInfo.stack_data(cause.__traceback__))
    assert [line.text.strip() for line in frames[-1].lines if line.is_current] == [
        'y[0] = {}["missing"]'
    ]


def test_an_exception_that_cannot_travel_arrives_as_text_with_its_cause(remote):
    @wb.codelet(target="python")
    def fail(leaving: bool, y: wb.RW):
        if leaving:
            sys.exit(3)
        try:
            {}["key"]
        except KeyError as error:
            raise OSError("held", threading.Lock()) from error

    with pytest.raises(wb.TaskError, match="SystemExit: 3"):
        on(fail)(True, np.ones(1))
    with pytest.raises(wb.TaskError, match=r"OSError: .*held") as caught:
        on(fail)(False, np.ones(1))
    assert type(caught.value.__cause__.__cause__) is KeyError


def test_what_cannot_be_pickled_stays_in_the_notebook(remote):
    lock = threading.Lock()

    @wb.codelet(target="python")
    def guarded(y: wb.RW):
        with lock:
            y += 1

    @wb.codelet(target="python")
    def given(anything, y: wb.RW):
        y += 1

    y = wb.register(np.zeros(1))
    for codelet, args in ((guarded, [y]), (given, [lock, y])):
        with pytest.raises(wb.NoWorkerError, match=r"cannot be sent.*cannot pickle"):
            on(codelet)(*args)
        codelet(*args)
    assert y.read()[0] == 2


def test_a_module_that_the_worker_lacks_is_named(remote, monkeypatch):
    module = types.ModuleType("only_here")
    monkeypatch.setitem(sys.modules, "only_here", module)

    @wb.codelet(target="python")
    def use(y: wb.W):
        y[:] = len(vars(module))

    with pytest.raises(wb.TaskError, match="'only_here', which the worker lacks"):
        on(use)(np.ones(1))


def test_a_kernel_cannot_submit_tasks_there_either(remote):
    @wb.codelet(target="python")
    def nested(y: wb.W):
        wb.codelet("def inner():\n    pass", target="python")()

    with pytest.raises(wb.TaskError, match="A kernel cannot submit"):
        on(nested)(np.ones(1))


def test_numbas_complaints_come_at_the_call(remote):
    @wb.codelet
    def wrong(y: wb.RW):
        y[0] = y.no_such_thing

    with pytest.raises(wb.CompileError, match="no_such_thing"):
        on(wrong)(np.ones(1))


def test_on_remote_without_a_cluster_says_how_to_get_one(cpu, add):
    with pytest.raises(wb.NoWorkerError, match="Start a runtime with `remote=`"):
        on(add)(1, np.ones(1))


@pytest.fixture(params=["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def far_device(request, client):
    """The kind and the name of a worker's device, which the two workers of a machine share."""
    kind = request.param
    with wb.Runtime(cpus=1, devices=["opencl"] * (kind == "opencl"), remote=client) as runtime:
        (name,) = [n for n in runtime.statistics().nodes if n.startswith("remote") and kind in n]
        yield kind, name


def test_a_workers_device_takes_a_value_and_returns_its_arrays(far_device):
    kind, name = far_device

    @wb.codelet(target={"cuda": "cupy", "opencl": "pyopencl"}[kind])
    def advance(earlier, y: wb.RW):
        y += float(earlier[0])
        return y

    y, task = wb.zeros(2), [1]
    tasks = [task := advance.options(on=name)(task, y) for _ in range(3)]
    assert [task.result().tolist() for task in tasks] == [[1, 1], [2, 2], [4, 4]]


def test_a_translation_with_several_loops_runs_on_a_workers_device(far_device):
    @wb.codelet
    def normalise(x: wb.RW, at):
        total = 0.0
        for i in wb.parallel(len(x)):
            total += x[i]
        for i in wb.parallel(len(x)):
            x[i] /= total
        x[at] = 0

    on(normalise, far_device[1])(x := np.ones(4), 1)
    assert x.tolist() == [0.25, 0, 0.25, 0.25]
    with pytest.raises(wb.TaskError, match=r"(?s)x\[at\] = 0.*IndexError"):
        on(normalise, far_device[1])(x, 4)


def test_a_c_kernel_fails_its_task_on_a_workers_device(far_device, c_codelet):
    kind, name = far_device
    refuse = c_codelet(kind, "refuse(double* y)", 'if (i == 0 && y[0] < 0) wb_fail("Negative.");')
    on(refuse, name)(np.ones(1))
    with pytest.raises(wb.TaskError, match=r"(?s)line 3.*RuntimeError: Negative"):
        on(refuse, name)(-np.ones(1))


def test_a_workers_device_runs_c_variants_and_shares_data_with_every_node(far_device, add):
    _, name = far_device
    values = np.arange(400.0 * 500).reshape(400, 500)
    y, expected = wb.register(values.copy()), values.copy()
    places = [name, "remote:0", name, "remote:1", name, name, "cpu", name]
    for index, place in enumerate(places * 2):
        box = np.s_[index:, : 500 - index] if index < len(places) else np.s_[index:20, 3:9]
        task = on(add, place)(index, y[box])
        expected[box] += index
    np.testing.assert_array_equal(y.read(), expected)
    assert task.worker == name


def test_a_c_variant_alone_finds_the_workers_device_with_its_layout(far_device, c_codelet):
    kind, name = far_device
    header, body = "mix(long* p_u, int* p_v, long p_size)", "if (i < p_size) p_u[i] += p_v[i];"
    mix = c_codelet(kind, header, body, layouts={"p": "soa"})
    p = wb.register(np.array([(1, 2), (3, 4)], [("u", "i8"), ("v", "i4")]))
    tasks = [on(mix)(p) for _ in range(2)]
    assert p.read().tolist() == [(5, 2), (11, 4)]
    assert {task.worker for task in tasks} == {name}
    broken = c_codelet(kind, "broken(double* y)", "y[i] = missing;", check=False)
    with pytest.raises(wb.CompileError, match="missing"):
        on(broken)(np.ones(4))


@pytest.mark.gpu
def test_cupy_and_numba_cuda_variants_run_on_a_workers_gpu(remote):
    from numba import cuda

    @wb.codelet(target="numba-cuda")
    def scale(a: float, y: wb.RW):
        i = cuda.grid(1)
        if i < y.size:
            y[i] *= a

    @wb.codelet(target="cupy")
    def total(x: wb.R, y: wb.W):
        y[...] = x.sum()

    x, y = wb.register(np.arange(1000.0)), wb.empty(1)
    tasks = [scale(3, x), on(total, "cuda")(x, y)]
    assert y.read()[0] == 3 * 999 * 500
    assert {task.worker for task in tasks} == {"remote:0/cuda:0"}
    a = np.random.default_rng(0).normal(size=(900, 900))
    a = a @ a.T + 900 * np.eye(900)
    factor = kernels.cholesky(a, tile=256, on="cuda").read()
    np.testing.assert_allclose(factor, scipy.linalg.cholesky(a, lower=True), atol=1e-11)
    with pytest.raises(wb.TaskError, match="positive definite"):
        kernels.cholesky(-a, tile=256, on="cuda").read()


def test_a_workers_device_is_tuned(far_device, c_codelet):
    (kind, name), y = far_device, np.zeros(64)
    body = "if (i < y_size) y[i] += STEP;"
    shift = c_codelet(kind, "shift(double* y, long y_size)", body, build_options="-DSTEP=1")
    assert shift.tune(y, defines={"STEP": [2, 1.0]}, on=name).best == {"STEP": 1.0}
    shift.options(on=name)(y)
    assert (y == 1).all()


@pytest.mark.parametrize("target", ["c", "cpp"])
def test_a_c_function_is_compiled_by_the_worker_and_fails_at_its_line(remote, target):
    pytest.importorskip("ziglang")
    source = """#include <unistd.h>
    void where(int n, long* y, long y_shape0, long y_stride0) {
        if (n < 0) wb_fail("It is negative.");
        for (long i = 0; i < y_shape0; i++) y[i * y_stride0] = n, y[i * y_stride0 + 1] = getpid();
    }"""
    where, y = wb.codelet(source, target=target, modes="y=W"), wb.zeros((3, 4), np.int64)
    on(where)(7, y[:, 2:])
    assert y.read()[:, :3].tolist() == [[0, 0, 7]] * 3
    assert y.read()[2, 3] not in (0, os.getpid())
    with pytest.raises(wb.TaskError, match=r"(?s)if \(n < 0\).*It is negative"):
        on(where)(-1, y[:, 2:]).wait()


@pytest.mark.parametrize(("target", "mass"), [("python", "p['mass']"), ("numba", "p.mass")])
def test_a_workers_processor_has_layouts(remote, target, mass):
    cast = wb.codelet("def cast(a: wb.R, b: wb.W): b[...] = a", target="python")
    layouts = {"p": "soa", "y": wb.Layout(np.float32, cast, cast)}
    source = f"def k(p: wb.RW, y: wb.W):\n {mass}[:] += 1\n y[:] = {mass} * y.itemsize"
    k = wb.codelet(source, target=target, layouts=layouts)
    p, y = wb.register(np.ones(3, [("id", "i2"), ("mass", "f8")])), wb.empty(3)
    for place in ("remote:0", "remote:1", "cpu", "remote:0"):
        on(k, place)(p, y)
    assert (p.read().tolist(), y.read().tolist()) == ([(1, 5)] * 3, [20] * 3)


def test_python_runs_on_the_arrays_of_a_workers_device(far_device):
    def shift(a: float, y: wb.RW):
        y += a

    (kind, name), y = far_device, wb.zeros(3)
    task = on(wb.codelet(shift, target={"opencl": "pyopencl", "cuda": "cupy"}[kind]))(2, y)
    assert (y.read().tolist(), task.worker) == ([2] * 3, name)
