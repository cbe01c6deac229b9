"""Programs whose variants want different layouts."""

import collections

import numpy as np
import pytest

import workbench as wb

PARTICLE = np.dtype([("id", "i2"), ("pos", "f8", 3), ("mass", "f4"), ("vel", "f8", 3)])
STEP = """if (i < p_size) for (int k = 3 * i; k < 3 * i + 3; k++) {
    p_vel[k] -= dt * p_pos[k] / p_mass[i];
    p_pos[k] += dt * p_vel[k];
}"""


def particles(count=101):
    random, p = np.random.default_rng(0), np.zeros(count, PARTICLE)
    p["id"], p["mass"] = range(count), random.uniform(1, 2, count)
    p["pos"], p["vel"] = random.normal(size=(2, count, 3))
    return p


def step_in_numpy(p: wb.RW, dt: float):
    p["vel"] -= dt * p["pos"] / p["mass"][:, None]
    p["pos"] += dt * p["vel"]


def assert_alike(result, expected):
    for name in PARTICLE.names:
        np.testing.assert_allclose(result[name], expected[name], atol=1e-12)


def names_in(run):
    names = [row["codelet"] for row in run.tasks]
    return sorted(collections.Counter(names).items())


@pytest.fixture
def step(c_codelet):
    step = wb.codelet(step_in_numpy, target="python", name="step")
    header = "step(double* p_pos, double* p_vel, const float* p_mass, double dt, long p_size)"
    for target in ("opencl", "cuda"):
        c_codelet(target, header, STEP, into=step, layouts={"p": "soa"}, check=False)
    return step


@pytest.mark.parametrize(
    "devices",
    [["opencl"], pytest.param(["cuda", "opencl:cpu"], marks=pytest.mark.gpu)],
    ids="+".join,
)
def test_a_particle_step_alternates_between_devices_and_matches_numpy(step, devices):
    expected, random = particles(), np.random.default_rng(1)
    kinds = ["cpu", *(name.partition(":")[0] for name in devices)]
    with wb.Runtime(cpus=2, devices=devices):
        p = wb.register(particles())
        for turn in range(30):
            rows = slice(*sorted(random.integers(102, size=2))) if turn % 2 else slice(None)
            step.options(on=str(random.choice(kinds)))(p[rows], 0.1)
            step_in_numpy(expected[rows], 0.1)
        assert_alike(p.read(), expected)


def test_a_conversion_is_a_task_only_when_the_valid_copy_has_the_other_layout(accelerator, step):
    p, there = wb.register(particles()), step.options(on=accelerator)
    with wb.record() as first:
        there(p, 0.1)
    with wb.record() as second:
        there(p, 0.1), there(p, 0.1)
    with wb.record() as third:
        step.options(on="cpu")(p, 0.1)
    assert names_in(first) == [("step", 1), ("to soa", 1)]
    assert names_in(second) == [("step", 2)]
    assert names_in(third) == [("from soa", 1), ("step", 1)]


def test_writing_every_field_needs_no_conversion_into_the_layout(accelerator, c_codelet):
    header, body = "k(int* p_a, char* p_b, long p_size)", "if (i < p_size) p_a[i] = p_b[i] = i;"
    k = c_codelet(accelerator, header, body, layouts="p=soa", modes="p=W")
    p = wb.empty((2, 3), [("a", "i4"), ("b", "i1")])
    with wb.record() as run:
        k(p)
        assert p.read().ravel().tolist() == [(i, i) for i in range(6)]
    assert names_in(run) == [("from soa", 1), ("k", 1)]


def test_the_fields_that_a_view_hides_are_kept(accelerator, c_codelet):
    k = c_codelet(accelerator, "k(float* p_mass)", "if (!i) p_mass[0] = 5;", layouts="p=soa")
    given, expected = particles(), particles()
    k(given[["mass"]])
    expected["mass"][0] = 5
    assert_alike(given, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cupy", "numba-cuda"])
def test_python_on_the_gpu_gets_an_array_for_each_field(target):
    source = """
        from numba import cuda
        def k(p: wb.RW, dt: float, p_size):
            i = cuda.grid(1)
            for k in range(3 if i < p_size else 0):
                p.vel[i, k] -= dt * p.pos[i, k] / p.mass[i]
                p.pos[i, k] += dt * p.vel[i, k]"""
    k = wb.codelet(step_in_numpy if target == "cupy" else source, target=target, layouts="p=soa")
    given, expected = particles(), particles()
    with wb.Runtime(devices=["cuda"]):
        k(given, 0.1)
    step_in_numpy(expected, 0.1)
    assert_alike(given, expected)


def test_a_users_layout_with_smaller_elements_follows_its_codelets(accelerator, c_codelet):
    def cast(name, source, target, factor, into=None):
        header = f"{name}(const {source}* a, {target}* b, long b_size)"
        return c_codelet(accelerator, header, f"if (i < b_size) b[i] = {factor} * a[i];", into=into)

    pack, unpack = cast("pack", "double", "float", 1), cast("unpack", "float", "double", 1)
    layouts = {"y": wb.Layout(np.float32, pack, unpack)}
    k = c_codelet(
        accelerator, "k(float* y, long y_size)", "if (i < y_size) y[i] += 1;", layouts=layouts
    )
    given = np.linspace(0, 1, 300)
    y, expected = wb.register(given.copy()), given.astype("f4") + 1 + 1
    with wb.record() as run:
        k(y), k(y)
        assert (y.read() == expected).all()
    assert names_in(run) == [("k", 2), ("pack", 1), ("unpack", 1)]
    k(y)
    (
        cast("pack", "double", "float", 2, into=pack),
        cast("unpack", "float", "double", 0.5, into=unpack),
    )
    k(y)
    assert (y.read() == (2 * (expected + 1) + 1) / 2).all()


def test_a_users_layout_with_larger_elements(accelerator, c_codelet):
    header = "pack(const char* a, int* b, long a_size)"
    pack = c_codelet(accelerator, header, "if (i < a_size) b[2*i] = a[i], b[2*i + 1] = i;")
    header = "unpack(const int* a, char* b, long b_size)"
    unpack = c_codelet(accelerator, header, "if (i < b_size) b[i] = a[2*i];")
    layouts, body = (
        {"y": wb.Layout(("i4", 2), pack, unpack)},
        "if (i < y_size) y[2*i] += y[2*i + 1];",
    )
    y = wb.register(np.ones(9, "i1"))
    c_codelet(accelerator, "k(int* y, long y_size)", body, layouts=layouts)(y[4:])
    assert y.read().tolist() == [1, 1, 1, 1, 1, 2, 3, 4, 5]


def test_written_data_cannot_be_given_in_two_layouts(opencl, c_codelet):
    k = c_codelet("opencl", "k(double* p_x, const double* q_x)", "", layouts="p=soa,q=soa")
    p = wb.register(np.zeros(2, [("x", "f8")]))
    k(p, p).wait()
    source = (
        "typedef struct { double x; } P; __kernel void k(__global double* p_x, __global P* q) {}"
    )
    with pytest.raises(ValueError, match="layout"):
        wb.codelet(source, target="opencl", layouts="p=soa")(p, p)


@pytest.mark.parametrize("limit", [12 * 256, 16 * 256])
def test_reading_in_a_coarser_layout_loses_nothing_when_copies_are_evicted(c_codelet, limit):
    pack = c_codelet("opencl", "pack(const double* a, float* b)", "b[i] = a[i];")
    unpack = c_codelet("opencl", "unpack(const float* a, double* b)", "b[i] = a[i];")
    look = c_codelet(
        "opencl", "k(const float* y)", "", layouts={"y": wb.Layout("f4", pack, unpack)}
    )
    put = c_codelet("opencl", "put(double* y)", "y[i] = 0.1;", modes="y=W")
    with wb.Runtime(cpus=1, devices=["opencl"], memory_limit=limit) as runtime:
        y, others = wb.empty(256), [wb.empty(256), wb.empty(256)]
        put(y)
        look(y).wait()
        for other in others:
            put(other).wait()
        assert runtime.statistics().evictions and (y.read() == 0.1).all()


ON_CPUS = {
    "python": step_in_numpy,
    "numba": """def step(p: wb.RW, dt: float):
        for i, k in np.ndindex(p.pos.shape):
            p.vel[i, k] -= dt * p.pos[i, k] / p.mass[i]
            p.pos[i, k] += dt * p.vel[i, k]""",
    "c": "void step(double* p_pos, double* p_vel, const float* p_mass, double dt, long p_size) "
    f"{{ for (long i = 0; i < p_size; i++) {STEP} }}",
}


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        *((target, {}) for target in ON_CPUS),
        ("c", {"debug": True}),
        ("numba", {"mode": "step"}),
        ("python", {"memory_limit": {"host": 20_000}}),
    ],
    ids=str,
)
def test_a_cpus_variant_has_its_fields_apart_among_others_that_do_not(step, target, settings):
    if target == "c":
        pytest.importorskip("ziglang")
    step.add_variant(target, ON_CPUS[target], layouts="p=soa", label="apart")
    step.add_variant("python", step_in_numpy, label="usual")
    expected, given, random = particles(), particles(), np.random.default_rng(1)
    with wb.Runtime(cpus=2, devices=[], **settings):
        p = wb.register(given)
        for turn in range(40):
            rows = slice(*sorted(random.integers(102, size=2))) if turn % 3 else slice(None)
            step.options(label=["apart", "apart", "usual", None][turn % 4])(p[rows], turn / 100)
            step_in_numpy(expected[rows], turn / 100)
        wb.wait()
        assert_alike(given, expected)


def test_a_parallel_loop_has_its_layouts_on_every_device(device):
    @wb.codelet
    def cast(a: wb.R, b: wb.W):
        for i, j in wb.parallel(b.shape):
            b[i, j] = a[i, j]

    @wb.codelet(layouts={"p": "soa", "y": wb.Layout(np.float32, cast, cast)})
    def step(p: wb.RW, dt: float, y: wb.W):
        for i, k in wb.parallel(p.pos.shape):
            p.vel[i, k] -= dt * p.pos[i, k] / p.mass[i]
            p.pos[i, k] += dt * p.vel[i, k]
            y[i, k] = p.pos[i, k]

    p, y, expected = wb.register(particles()), wb.zeros((101, 5)), particles()
    for place in (device, device, "cpu", device):
        step.options(on=place)(p, 0.1, y[:, 1:4])
        step_in_numpy(expected, 0.1)
    assert_alike(p.read(), expected)
    np.testing.assert_allclose(y.read()[:, 1:4], expected["pos"], rtol=1e-6)
    assert (y.read() == y.read().astype(np.float32)).all()


def test_a_cpu_converts_once_for_many_tasks_and_so_does_a_simulation(cpu):
    step = wb.codelet(step_in_numpy, target="python", name="step", layouts="p=soa")
    p, expected = wb.register(particles()), particles()
    with wb.record() as run:
        for turn in range(6):
            for tile in p.tiles(51):
                step(tile, turn / 10)
            step_in_numpy(expected, turn / 10)
        assert_alike(p.read(), expected)
    assert names_in(run) == [("from soa", 2), ("step", 12), ("to soa", 2)]
    assert names_in(run.simulate()) == names_in(run)


def test_a_cpu_has_a_users_layout_whose_failure_reaches_the_user(cpu):
    @wb.codelet(target="python")
    def cast(a: wb.R, b: wb.W):
        if a.min() < 0:
            raise ValueError("planted")
        b[...] = a

    @wb.codelet(layouts={"y": wb.Layout(np.float32, cast, cast)})
    def size(y: wb.RW):
        y += y.itemsize

    y = wb.register(np.ones((4, 6)))
    size(y[:, 2:4]), size(y[1]), size(y[:, 0])
    expected = np.ones((4, 6))
    for part in (expected[:, 2:4], expected[1], expected[:, 0]):
        part += 4
    np.testing.assert_array_equal(y.read(), expected)
    with pytest.raises(wb.TaskError, match="planted"):
        size(-np.ones(3))
