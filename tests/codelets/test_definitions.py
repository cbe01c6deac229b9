import math
import types

import numba
import numpy as np
import pytest

import workbench as wb
from workbench.basics import native


def result_of(codelet, **options):
    y = np.zeros(1)
    codelet.options(**options)(y)
    return y[0]


def test_a_numba_error_shows_the_line_even_in_a_helper(cpu):
    def helper(y):
        return y.no_such_thing

    @wb.codelet
    def broken(y: wb.RW):
        y[0] = helper(y)

    with pytest.raises(wb.CompileError) as caught:
        result_of(broken)
    line = helper.__code__.co_firstlineno + 1
    assert f"test_definitions.py, line {line}:\n    return y.no_such_thing" in str(caught.value)
    assert "Unknown attribute 'no_such_thing'" in str(caught.value)


def test_a_c_error_shows_the_line_and_keeps_the_old_variant(accelerator, c_codelet):
    put = c_codelet(accelerator, "put(double* y)", "y[0] = 1;")
    with pytest.raises(wb.CompileError, match=r"(?s)line 3:\n    y\[0\] = oops;.*oops"):
        c_codelet(accelerator, "put(double* y)", "y[0] = oops;", into=put)
    assert result_of(put) == 1


@pytest.mark.parametrize("target", ["numba", "python"])
@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def k(y: wb.RW):\n    y[0] = = 1", "line 2"),
        ("def k(y: wb.R):\n    y[0] = 1", r"(?s)line 2.*writes to 'y'"),
        ("def k(y: wb.R):\n    y[0].mass = 1", r"(?s)line 2.*writes to 'y'"),
        ("def k(x: wb.R, y: wb.W):\n    y = 2 * x", r"(?s)line 2.*y\[...\] ="),
        ("def k(*y):\n    pass", r"list\[wb.R\]"),
        ("def k(y: wb.RW):\n    yield", "plain function"),
        ("def k(y: wb.WR):\n    pass", "no attribute 'WR'"),
        ("def k(y: wb.RW, y_stride0):\n    pass", "reserved"),
        ("x = 1", "no function"),
    ],
)
def test_mistakes_in_python_source_are_found_at_once(target, source, words):
    with pytest.raises(wb.CompileError, match=words):
        wb.codelet(source, target=target)


@pytest.mark.parametrize(
    ("target", "error"), [("numba", wb.CompileError), ("python", wb.TaskError)]
)
def test_hidden_writes_are_found_at_the_call(cpu, target, error):
    @wb.codelet(target=target)
    def writes(x: wb.R):
        alias = x
        alias[0] = 1

    with pytest.raises(error, match="read-only"):
        writes(np.zeros(1)).wait()


@pytest.mark.parametrize(
    ("source", "settings", "words"),
    [
        ("__global__ void k(const double* x, const double* y) {}", {}, "'y' is const here"),
        (
            "__global__ void k(double* x, double* y) {\nx[0] = 1; }",
            {},
            r"(?s)line 2.*writes to 'x'",
        ),
        ("__global__ void k(const double* x) {}", {}, "lacks the array 'y'"),
        ("__global__ void k(double x, double* y) {}", {}, "a scalar here"),
        ("__global__ void k(double* x, double* y, int n) {}", {}, "no parameter 'n'"),
        ("__global__ void k(double* x, double* y) {}", {"modes": "y=RW"}, "wb.RW here, but wb.W"),
        ("__global__ void k(double* x, double* y) {}", {"modes": "z=W"}, "given for 'z'"),
        ("__global__ void k(double* x, double* y) {}", {"threads": "n"}, "uses 'n'"),
        ("__global__ void k(double* x, double* y) {", {}, "never closed"),
        ("void k(double* x, double* y) {}", {}, "No kernel"),
        ("__global__ void a() {}\n__global__ void b() {}", {}, "several kernels: a, b"),
    ],
)
def test_a_variant_that_contradicts_its_codelet_is_refused_with_no_device(source, settings, words):
    @wb.codelet
    def k(x: wb.R, y: wb.W):
        y[:] = x

    with pytest.raises(wb.CompileError, match=words):
        k.add_variant("cuda", source, **settings)
    assert repr(k) == "<Codelet k(x: R, y: W): numba>"


def test_a_pointer_that_the_codelet_only_reads_is_const(accelerator, c_codelet):
    @wb.codelet
    def k(x: wb.R, y: wb.W):
        y[:] = x

    c_codelet(accelerator, "k(double* x, double* y)", "y[0] = x[0];", into=k)
    with pytest.raises(wb.CompileError, match=r"wb\.R is const"):
        c_codelet(accelerator, "k(double* x, double* y)", "if (0) *x = 1;", into=k)


def test_a_later_python_variant_says_more_than_a_pointer(c_codelet):
    k = c_codelet("cuda", "k(const double* x, double* y)", "y[0] = x[0];")
    assert repr(k) == "<Codelet k(x: R, y: RW): cuda>"
    k.add_variant("numba", "def k(y: wb.W, x):\n    y[:] = x")
    assert repr(k) == "<Codelet k(x: R, y: W): cuda, numba>"


def test_changing_the_modes_sets_aside_what_no_longer_fits_until_it_does(c_codelet):
    k = wb.codelet("def k(x: wb.R, y: wb.W): pass")
    c_codelet("cuda", "k(const double* x, double* y)", "", into=k)
    with pytest.warns(UserWarning, match=r"(?s)cuda variant.*set aside"):
        k.add_variant("numba", "def k(x: wb.RW, y: wb.W): pass")
    assert repr(k) == "<Codelet k(x: RW, y: W): numba>"
    k.add_variant("numba", "def k(x: wb.R, y: wb.RW): pass")
    assert repr(k) == "<Codelet k(x: R, y: RW): numba, cuda>"


def test_c_source_as_people_write_it(accelerator):
    head, space = {
        "cuda": ('extern "C" __global__ void __launch_bounds__(256)', ""),
        "opencl": ("kernel void", "global"),
    }[accelerator]
    source = f"""
    // __global__ __kernel void decoy(int* z) {{
    #define REAL double
    typedef unsigned int count_t;
    {head} dot(
        {space} REAL const * __restrict__ x,  /* in, (never) written */
        {space} REAL y[],
        const count_t n
    ) {{ y[0] = x[0] * n; }}"""
    y = np.zeros(1)
    wb.codelet(source, target=accelerator)(np.full(1, 1.5), y, 2**32 - 1)
    assert y[0] == 1.5 * (2**32 - 1)


def test_only_the_live_branches_of_c_source_count(accelerator):
    source = """
    #ifdef __CUDACC__
    #define SPACE
    #else
    #define SPACE __global
    #endif
    #define PRECISE
    #if !defined(PRECISE)
    typedef float real;
    #else
    typedef double real;
    #endif
    #if 0
    KERNEL void old(SPACE int* y) {}
    #endif
    KERNEL void k(SPACE const real* x, SPACE real2* y) {
        { real x[1] = {2}; y[0].x = x[0]; }
        y[0].y = x[0];
    }"""
    source = source.replace("KERNEL", "__global__" if accelerator == "cuda" else "__kernel")
    y = np.zeros(2)
    wb.codelet(source.replace("real2", "double2"), target=accelerator, threads=1)(np.ones(1), y)
    assert y.tolist() == [2, 1]


def test_a_struct_must_have_the_layout_of_its_array(accelerator):
    head, space = ("__global__", "") if accelerator == "cuda" else ("__kernel", "__global")
    source = f"""typedef struct {{ int id; double mass, v[2]; }} Body;
    {head} void k({space} Body* p) {{ p[1].v[1] = p[1].id * p[1].mass; }}"""
    k = wb.codelet(source, target=accelerator, threads=1, block=1)
    fields = [("id", "i4"), ("mass", "f8"), ("v", "f8", 2)]
    bodies = np.zeros(2, np.dtype(fields, align=True))
    bodies[1] = (3, 1.5, 0)
    k(bodies)
    assert bodies["v"].tolist() == [[0, 0], [0, 4.5]]
    for wrong in (np.dtype(fields), np.dtype([("id", "f4"), *fields[1:]], align=True)):
        with pytest.raises(TypeError, match=r"takes `Body\*`"):
            k(np.zeros(2, wrong))


def test_submitted_tasks_keep_the_variant_that_they_were_called_with(device, gate, c_codelet):
    def define(value):
        if device == "cpu":
            return k.add_variant("numba", f"def k(y: wb.RW): y[0] = 10 * y[0] + {value}")
        return c_codelet(device, "k(double* y)", f"if (!i) y[0] = 10 * y[0] + {value};", into=k)

    k, y = wb.codelet("def k(y: wb.RW): pass"), wb.register(np.zeros(1))
    gate.hold(y)
    for value in (1, 2, 1):
        define(value).options(on=device)(y)
    gate.open()
    assert y.read() == 121


def test_all_that_numba_makes_constant_is_in_the_cache_key(cpu):
    def make(table, setting, factor):
        settings = types.ModuleType("settings")
        settings.value = setting
        jitted = numba.njit("f8(f4)")(lambda x: factor * x)

        @wb.codelet
        def k(y: wb.W):
            y[0] = table[0] + settings.value + jitted(0.1) + math.floor(0.5)

        return k

    for table, setting, factor in [(1, 0, 1), (2, 0, 1), (2, 5, 1), (2, 5, 3)]:
        expected = table + setting + factor * float(np.float32(0.1))
        assert result_of(make(np.array([table]), setting, factor)) == expected


def test_an_unchanged_variant_is_not_compiled_again_and_errors_name_its_new_place(cpu, monkeypatch):
    source = "def k(y: wb.RW):\n    if y[0] == 0:\n        raise ValueError('planted')"
    wb.codelet(source)(np.ones(1))
    monkeypatch.setattr("workbench.codelets.compiled.jit.compile_function", None)
    with pytest.raises(wb.TaskError, match="line 5"):
        result_of(wb.codelet("\n\n" + source))


def test_a_users_module_may_have_a_standard_name(script, tmp_path):
    source = """
        import wave
        @wb.codelet
        def k(y: wb.W):
            y[0] = wave.SPEED
        y = np.zeros(1)
        with wb.Runtime(devices=[]):
            k(y)
        print(int(y[0]))
    """
    for speed in (1, 22):
        (tmp_path / "wave.py").write_text(f"SPEED = {speed}")
        assert script(source).stdout == f"{speed}\n"


def test_objmode_and_parallel_helpers_work(cpu):
    @numba.njit(parallel=True)
    def total(n):
        result = 0
        for i in numba.prange(n):
            result += i
        return result

    @wb.codelet
    def k(y: wb.W):
        with numba.objmode(value="f8"):
            value = math.fsum([1.0, 2.0])
        y[0] = value + total(5)

    assert result_of(k) == 13


RESTART = """
    import os, workbench.codelets.compiled.jit as jit
    if os.environ["CACHED"]:
        jit.compile_function = None
    SCALE = {scale}
    def helper(x):
        return x + {offset}
    @wb.codelet
    def k(y: wb.W):
        y[0] = np.full(1, helper(SCALE))[0]
    y = np.zeros(1)
    with wb.Runtime(devices=[]):
        k(y)
    print(int(y[0]))
"""


def test_the_disk_cache_follows_globals_and_helpers_across_restarts(script):
    for scale, offset, cached in [(1, 10, ""), (2, 10, ""), (2, 20, ""), (1, 10, "yes")]:
        result = script(RESTART.format(scale=scale, offset=offset), CACHED=cached)
        assert result.stdout == f"{scale + offset}\n", result.stderr


@pytest.mark.parametrize("trouble", ["damaged", "unwritable"])
def test_a_bad_cache_only_costs_a_compilation(cpu, tmp_path, monkeypatch, trouble):
    folder = tmp_path / "cache"
    if trouble == "unwritable":
        folder.write_text("a file is in the way")
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(folder))
    source, before = f"def k(y: wb.W): y[0] = len({trouble!r})", set(native._loaded)
    assert result_of(wb.codelet(source)) == len(trouble)
    (key,) = set(native._loaded) - before
    monkeypatch.delitem(native._loaded, key)
    if trouble == "damaged":
        (folder / "native" / key).write_bytes((folder / "native" / key).read_bytes()[:-50])
    assert result_of(wb.codelet(source)) == len(trouble)


def test_compiling_does_not_keep_the_handles_of_the_first_call(cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path))
    array = np.ones(3)
    wb.codelet("def only_here(y: wb.RW): y[0:1] *= 0.25")(wb.register(array))
    wb.wait()
    assert array.flags.writeable and array[0] == 0.25


def test_a_recursive_helper_works_again_in_the_next_process(script):
    source = """
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        @wb.codelet
        def tenth(y: wb.W):
            y[0] = fibonacci(10)

        with wb.Runtime(cpus=1, devices=[]):
            tenth(y := np.zeros(1))
        print(y)
    """
    assert [script(source).stdout for _ in range(2)] == ["[55.]\n"] * 2
