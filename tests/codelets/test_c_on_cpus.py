"""`c` and `cpp` variants."""

import collections
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from threadpoolctl import threadpool_info

import workbench as wb
from workbench.codelets.c import unit
from workbench.devices import toolchain

pytest.importorskip("ziglang")
pytestmark = pytest.mark.usefixtures("cpu")

both = pytest.mark.parametrize("target", ["c", "cpp"])
AXPY = """void axpy(double a, const double* x, double* y, long y_size) {
    for (long i = 0; i < y_size; i++) y[i] += a * x[i];
}"""


def failure_of(codelet, *arguments):
    with pytest.raises(wb.TaskError) as raised:
        codelet(*arguments).wait()
    return str(raised.value)


@both
def test_it_binds_by_name_in_another_order_and_takes_a_handle_for_a_scalar(target):
    @wb.codelet(target="python")
    def axpy(y: wb.RW, x: wb.R, a: float):
        raise AssertionError

    axpy.add_variant(target, AXPY)
    x, y = wb.register(np.arange(9.0)), wb.zeros(9)
    for a in (1, 2.5, 3, wb.register(np.array(4.0)), wb.register(np.array(5, np.float32))):
        for part, into in zip(x.tiles(4), y.tiles(4), strict=True):
            axpy(into, part, a)
    assert y.read().tolist() == (15.5 * np.arange(9)).tolist()
    with pytest.raises(TypeError, match="float32"):
        wb.codelet(AXPY, target=target)(1, np.zeros(3, np.float32), np.zeros(3))


@both
@pytest.mark.parametrize("debug", [False, True])
def test_tiles_are_used_where_they_lie_and_know_their_place(target, debug):
    source = """void place(int64_t* y, int y_shape0, size_t y_shape1, long y_stride0,
                           int y_offset0, long y_offset1) {
        for (int i = 0; i < y_shape0; i++) for (size_t j = 0; j < y_shape1; j++)
            y[i * y_stride0 + j] = 1000 * y_stride0 + 10 * (i + y_offset0) + j + y_offset1;
    }"""
    place, (i, j) = wb.codelet(source, target=target), np.indices((6, 8))
    with wb.Runtime(cpus=2, devices=[], debug=debug):
        y = wb.register(np.zeros((6, 8), np.int64))
        for tile in y.tiles((3, 4)):
            place(tile)
        np.testing.assert_array_equal(y.read(), (4000 if debug else 8000) + 10 * i + j)


def test_rows_that_an_unsigned_stride_cannot_reach_fail_the_task():
    k = wb.codelet("void k(double* y, unsigned y_stride0) { y[y_stride0] = 1; }", target="c")
    assert "Declare it `long`" in failure_of(k, wb.register(np.zeros((4, 4))[::-1]))


@pytest.mark.parametrize(
    ("target", "head", "number"),
    [("c", "complex.h", "double complex"), ("cpp", "complex", "std::complex<double>")],
)
def test_complex_numbers_and_structures(target, head, number):
    source = f"""#include <{head}>
    typedef struct {{ char flag; {number} z; float w[2]; }} Item;
    void turn(Item* p, {number} by, const {number}* x, bool really, long p_size) {{
        for (long i = 0; i < p_size && really; i++) p[i].z = p[i].z * by / x[i], p[i].w[1] = i;
    }}"""
    p = np.zeros(3, np.dtype([("flag", "i1"), ("z", "c16"), ("w", "f4", 2)], align=True))
    p["z"], x = [1, 2j, 3], np.array([1j, 2, 1 + 1j])
    wb.codelet(source, target=target)(p, 2 + 1j, x, True)
    np.testing.assert_allclose(p["z"], np.array([1, 2j, 3]) * (2 + 1j) / x)
    assert p["w"][:, 1].tolist() == [0, 1, 2]


def test_a_template_takes_its_types_from_the_call_or_the_name():
    source = """template <class T, int N = 2> void power(const T* x, T* y, long y_size) {
        for (long i = 0; i < y_size; i++) for (int k = 0; k < N; k++) y[i] *= x[i];
    }"""
    power = wb.codelet(source, target="cpp", libraries="m")
    for dtype in ("i2", "f4", "c16"):
        power(np.arange(3).astype(dtype), y := np.ones(3, dtype))
        assert y.tolist() == [0, 1, 4]
    wb.codelet(source, target="cpp", name="power<double, 3>")(np.arange(3.0), y := np.ones(3))
    assert y.tolist() == [0, 1, 8]


@both
def test_a_struct_by_value_beside_a_numba_variant(target):
    source = """typedef struct { float a; int n; float b; } Line;
    void line(Line by, double* y, int last) { *y = by.a * by.n + by.b + last; }"""
    given = collections.namedtuple("Line", "a n b")(1.5, 2, 0.25)
    line = wb.codelet("def line(by, y: wb.RW, last: int): y[0] = -1", label="other")
    for codelet in (wb.codelet(source, target=target), line.add_variant(target, source, label="c")):
        for last in range(3):
            label = "c" if codelet is line else None
            codelet.options(label=label)(given._replace(n=last), y := wb.zeros(1), last)
            assert y.read()[0] == 2.5 * last + 0.25


def test_a_parameters_type_may_have_commas_but_is_no_container():
    source = "#include <array>\nvoid k(std::array<double, 2>* p, double* y) { *y = (*p)[1]; }"
    pairs = np.array([([1, 2],)], [("both", "f8", 2)])
    wb.codelet(source, target="cpp", modes="p=R")(pairs, y := np.zeros(1))
    assert y[0] == 2
    for parameter, remedy in [("std::vector<int>& y", "y_size"), ("auto* y", "<class T>")]:
        with pytest.raises(wb.CompileError, match=remedy):
            wb.codelet(f"#include <vector>\nvoid k({parameter}) {{}}", target="cpp")


def test_a_sparse_matrix_a_reduction_and_scratch():
    source = """void total(const double* a_data, const int* a_indices, const int* a_indptr,
                           long a_shape0, double* rows, double* sum) {
        for (long i = 0; i < a_shape0; i++) {
            rows[i] = 0;
            for (int k = a_indptr[i]; k < a_indptr[i + 1]; k++) rows[i] += a_data[k] * a_indices[k];
        }
        for (long i = 0; i < a_shape0; i++) *sum += rows[i];
    }"""
    total = wb.codelet(source, target="c", modes={"a": wb.R, "rows": wb.Scratch, "sum": wb.Reduce})
    matrix, result = scipy.sparse.random(20, 9, 0.4, "csr", random_state=0), wb.zeros(())
    for part in wb.register(matrix).tiles(5):
        total(part, np.empty(5), result)
    assert result.read() == pytest.approx((matrix @ np.arange(9)).sum())


def test_a_whole_file_gives_the_function_that_no_other_calls(tmp_path):
    (tmp_path / "headers").mkdir()
    (tmp_path / "headers/own.h").write_text("void powers(double* y, int n);\n#define BASE 2")
    (tmp_path / "powers.c").write_text("""#include <stdlib.h>
        #include "own.h"
        static double power(int n) { return n ? BASE * power(n - 1) : FIRST; }
        void powers(double* y, int n) { if (n) y[n - 1] = power(n), powers(y, n - 1); }
        void elsewhere(void);
        int main(void) { powers(malloc(8), 1); elsewhere(); }""")
    settings = {"include": tmp_path / "headers", "build_options": "-DFIRST=3 -O1 -lm"}
    wb.codelet(tmp_path / "powers.c", target="c", **settings)(y := np.zeros(3), 3)
    assert y.tolist() == [6, 12, 24]


def test_a_library_by_its_path_or_its_name(tmp_path):
    made = toolchain.clang("double twice(double x) { return 2 * x; }", ["-x", "c", "-c", "-fPIC"])
    (tmp_path / "libtwice.so").write_bytes(toolchain.link([made]).read_bytes())
    source = "double twice(double); void k(double* y) { *y = twice(cbrt(*y)); }"
    for settings in (
        {"libraries": ["m", tmp_path / "libtwice.so"]},
        {"libraries": "twice", "build_options": f"-L{tmp_path}"},
    ):
        wb.codelet(source, target="c", **settings)(y := np.array([27.0]))
        assert y[0] == pytest.approx(6)
    with pytest.raises(wb.CompileError, match=r"uses twice, .* `libraries=`"):
        wb.codelet(source, target="c")
    with pytest.raises(wb.CompileError, match="'no_such_library' cannot be loaded"):
        wb.codelet(source, target="c", libraries="no_such_library")
    with pytest.raises(ValueError, match="libraries are for c and cpp"):
        wb.codelet("def k(y: wb.RW): pass", libraries="m")


def test_a_librarys_headers_are_found_and_a_large_one_is_not_written_out(tmp_path, monkeypatch):
    monkeypatch.setattr(unit, "_SYSTEM_FOLDERS", [tmp_path])
    (tmp_path / "math.h").write_text("#error The compiler's own comes first.")
    (tmp_path / "pairs.h").write_text("#include <math.h>\ntypedef double pair[2];")
    source = "#include <pairs.h>\nvoid k(pair* z, uintmax_t n) { z[0][1] = sqrt(n); }"
    wb.codelet(source, target="c")(z := np.zeros(1, complex), 4)
    assert z[0] == 2j
    (tmp_path / "large.h").write_text("\n\n" * unit._MOST_LINES + "#include <value.h>")
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        large = wb.codelet("#include <large.h>\nvoid k(int* y) { *y = VALUE; }", target="c")
        large(y := np.zeros(1, np.int32))
        assert (y[0], "define" in large.source("c")) == (value, False)


def test_it_calls_the_blas_that_scipy_brings():
    scipy.linalg.norm([1.0])
    found = [each["filepath"] for each in threadpool_info() if "scipy.libs" in each["filepath"]]
    source = """double scipy_cblas_ddot(int, const double*, int, const double*, int);
    void dot(const double* x, double* r, int x_size) { *r = scipy_cblas_ddot(x_size, x, 1, x, 1); }
    """
    wb.codelet(source, target="c", libraries=found)(np.arange(5.0), result := np.zeros(()))
    assert result == 30


@pytest.mark.parametrize(
    ("target", "line", "reason"),
    [
        ("c", "y[0] = nonsense;", "undeclared identifier 'nonsense'"),
        ("c", "y[0] = 1 +;", "expected expression"),
        ("cpp", "std::vector<int> v; v.push_back(y);", "no matching member function"),
        ("cpp", "struct S {} s[2]; std::sort(s, s + 2);", "invalid operands"),
    ],
)
def test_an_error_is_shown_at_its_line_when_the_variant_is_defined(target, line, reason):
    head = "#include <algorithm>\n#include <vector>\n" * (target == "cpp")
    with pytest.raises(wb.CompileError) as raised:
        wb.codelet(f"{head}void k(double* y) {{\n{line}\n}}", target=target)
    assert f"line {head.count('#') + 2}:\n    {line}" in str(raised.value)
    assert reason in str(raised.value)


@both
def test_what_cannot_be_a_kernel_is_refused(target):
    for source, settings, reason in [
        ("int k(double* y) { return 1; }", {}, "cannot return a value"),
        ("void a(double* y) {} void b(double* y) {}", {}, "several kernels: a, b"),
        ("void k(double* y) { double* z = y; *y = 1; }", {"modes": "y=R"}, "wb.R"),
        ("plain nonsense", {}, "No kernel was found"),
        ("#include <nowhere.h>\nvoid k(double* y) {}", {}, "not found\n.*`include=`"),
    ]:
        with pytest.raises(wb.CompileError, match=reason):
            wb.codelet(source, target=target, **settings)


@both
def test_what_would_end_a_c_program_fails_only_the_task(target):
    source = """#include <assert.h>
        #include <stdlib.h>
        static void helper(int how) { if (how == 1) wb_fail("One is too few."); }
        void k(int* y, int how) {
            helper(how);
            assert(how != 2);
            if (how == 3) abort();
            if (how == 4) exit(1);
            *y = 60 / how;
        }"""
    k = wb.codelet(source, target=target)
    for how, expected in enumerate(
        [
            ("divides an integer by zero", "*y = 60 / how"),
            ("One is too few.", "static void helper"),
            ("`how != 2` does not hold", "assert(how"),
            ("calls abort",),
            ("calls exit",),
        ]
    ):
        said = failure_of(k, wb.zeros(1, np.int32), how)
        assert all(part in said for part in expected), said
    k(y := np.zeros(1, np.int32), 5)
    assert y[0] == 12


def test_cpp_has_its_library_and_an_exception_fails_the_task():
    source = """#include <algorithm>
        #include <stdexcept>
        #include <vector>
        using namespace std;
        namespace mine { void fill(double* y, long y_size, int at) {
            vector<double> v(y, y + y_size);
            if (at == -1) throw invalid_argument("It is negative.");
            if (at == -2) throw 7;
            if (at == -3) [&]() noexcept { y[0] = v.at(at); }();
            sort(v.begin(), v.end());
            std::fill(y, y + y_size, v.at(at));
        } }"""
    fill = wb.codelet(source, target="cpp")
    fill(y := np.array([9.0, 1, 4, 3]), 2)
    assert y.tolist() == [4] * 4
    for at, said in [
        (4, "std::out_of_range"),
        (-1, "argument: It is negative."),
        (-2, "int."),
        (-3, "noexcept"),
    ]:
        assert said in failure_of(fill, wb.zeros(4), at)


def test_what_it_prints_reaches_pythons_output(capsys):
    say = wb.codelet('void say(int n, double* y) { printf("n is %d\\n", n); }', target="c")
    y = wb.zeros(1)
    for n in range(5):
        say(n, y)
    wb.wait()
    assert capsys.readouterr().out == "".join(f"n is {n}\n" for n in range(5))


def test_two_tasks_run_at_once_while_python_goes_on():
    source = """void meet(long address, double* y) {
        long* count = (long*)address;
        __atomic_add_fetch(count, 1, __ATOMIC_SEQ_CST);
        while (__atomic_load_n(count, __ATOMIC_SEQ_CST) < 3) {}
    }"""
    meet, count = wb.codelet(source, target="c"), np.zeros(1, np.int64)
    for _ in range(2):
        meet(count.ctypes.data, wb.zeros(1))
    while count[0] < 2:
        threading.Event().wait(0.001)
    count[0] = 3
    wb.wait()


def test_debug_mode_and_the_first_task_find_its_mistakes():
    beyond = wb.codelet(AXPY.replace("i < y_size", "i <= y_size"), target="c")
    with wb.Runtime(cpus=1, devices=[], debug=True):
        assert "past the end of 'y'" in failure_of(beyond, 1, wb.ones(4), wb.ones(4))
    partly = wb.codelet("void k(double* y) { y[0] = 1; }", target="c", modes="y=W")
    assert "leaves y[1] unwritten" in failure_of(partly, wb.empty(2))


def test_rivals_are_checked_timed_captured_and_rerun(tmp_path):
    axpy = wb.codelet(AXPY, target="c", libraries="m")
    x, y = wb.register(np.arange(4.0)), wb.zeros(4)
    with wb.capture() as graph:
        for a in (1, 2):
            axpy(a, x, y)
    for _ in range(4):
        graph.launch()
    assert y.read().tolist() == [0, 12, 24, 36]
    axpy.add_variant("cpp", AXPY, label="plus")
    assert axpy.check(2, np.arange(4.0), np.ones(4))
    assert "plus" in repr(axpy.benchmark(lambda n: (2, np.ones(n), np.ones(n)), [8], repeats=1))
    with wb.record(data=True) as run:
        for label in (None, "plus", None, None):
            axpy.options(label=label)(1, x, y)
    run.save(tmp_path / "run.wbrun")
    assert {row["codelet"] for row in wb.load(tmp_path / "run.wbrun").rerun().tasks} >= {"axpy"}
    axpy.add_variant("c", AXPY.replace("+=", "-="), label="wrong")
    assert not axpy.check(2, np.arange(4.0), np.ones(4))


def test_the_cache_may_be_deleted_between_defining_and_calling(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path))
    options = "-std=c89 -pedantic -Wall -Wextra -Werror"
    k = wb.codelet("void strict(double* y) { *y = 2; }", target="c", build_options=options)
    shutil.rmtree(tmp_path / "clang")
    k(y := np.zeros(1))
    assert y[0] == 2


def test_it_needs_no_program_of_the_system(script, tmp_path):
    source = f"""
        y = np.ones(2)
        wb.codelet({AXPY!r}, target="c", libraries="m")(2, np.ones(2), y)
        print(y)"""
    done = script(source, PATH=str(Path(tmp_path, "none")))
    assert done.stdout == "[3. 3.]\n", done.stderr


def test_without_the_compiler_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(wb.CompileError, match=r"codelet-workbench\[compiler\]"):
        wb.codelet("void never_compiled(double* y) {}", target="c")
