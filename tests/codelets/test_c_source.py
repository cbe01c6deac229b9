"""C source in the forms that people write. Each kernel doubles `x` into `y`."""

import numpy as np
import pytest

import workbench as wb
from workbench.codelets.c_conditions import live_code

# `KERNEL`, `SPACE` and `BODY` are replaced for each target before it is seen.
USUAL = "KERNEL void k(SPACE const T* x, SPACE T* y) BODY"
PLAIN = "typedef double T;\n" + USUAL
FORMS = {
    "a macro for the marker": "#define API KERNEL\n#define T double\n"
    + USUAL.replace("KERNEL", "API"),
    "macros for parameters": """
        #define IN(type, name) SPACE const type* name
        #define REST(...) __VA_ARGS__
        #define ARGS IN(double, x), \\
            REST(SPACE double* y)
        KERNEL void k(ARGS) BODY""",
    "a macro that makes kernels": """
        #define k_double k
        #define MAKE(T) KERNEL void k_##T(SPACE const T* x, SPACE T* y) \\
            BODY
        MAKE(double)
        MAKE(float)""",
    "a macro that changes": """
        #define T float
        KERNEL void other(SPACE T* a) {}
        #undef T
        #define T double
        """
    + USUAL,
    "several names in a typedef, and another in a function": """
        typedef double *unused, T;
        KERNEL void other(SPACE int* a) { typedef int T; a[0] = (T)1; }
        """
    + USUAL,
    "a typedef of a macro": "#define SAME(type) \\\n type\ntypedef SAME(double) T;" + USUAL,
    "const before a pointer's typedef": """
        typedef SPACE double* out;
        KERNEL void k(SPACE const double* restrict x, const out y) BODY""",
    "comments": "// größe, it's C:\\\nKERNEL void a(int b) {\n/* don't { */" + PLAIN,
    "as pasted on Windows": "\ufeff#define T \\\r\n double\r\n\u00a0" + USUAL,
    "the C library's headers": """
        #include <stdio.h>
        #include <math.h>
        #include <stdint.h>
        #include <float.h>
        #include <limits.h>
        KERNEL void k(SPACE const double x[], SPACE double y[], int64_t y_size) {
            if (M_PI < FLT_MAX && INT_MAX < INFINITY && INDEX < y_size) y[INDEX] = 2 * x[INDEX];
        }""",
}
OPENCL_FORMS = {
    "a prototype, and a call from another kernel": """
        kernel void k(global const double*, global double*);
        kernel void other(global const double* x, global double* y) { if (x[0]) k(x, y); }
        kernel void k(global const double* x, global double* y) BODY""",
}
CUDA_FORMS = {
    "static, and attributes": """
        __launch_bounds__(256) static __global__ void
        k(const double* x, double* y, [[maybe_unused]] int y_size) BODY""",
    "linkage in a macro": '#define API extern "C" __global__\n' + PLAIN.replace("KERNEL", "API"),
    "namespaces, rows, defaults and digit separators": """
        namespace my { using real = double; constexpr int N = 1'000; }
        __global__ void k(const my::real x[][1], double (*y)[1], float by = 2.0f) {
            if (INDEX < 8'0 / 10) y[INDEX][0] = by * x[INDEX][0];
        }""",
}


def source_for(target, form):
    cuda = target == "cuda"
    form = form.replace("BODY", "{ if (INDEX < 8) y[INDEX] = 2 * x[INDEX]; }")
    form = form.replace("INDEX", "threadIdx.x" if cuda else "get_global_id(0)")
    form = form.replace("KERNEL", "__global__" if cuda else "__kernel")
    return form.replace("SPACE", "" if cuda else "__global")


@pytest.mark.parametrize(
    ("accelerator", "form"),
    [
        *(pytest.param("opencl", f, id=f"opencl, {n}") for n, f in (FORMS | OPENCL_FORMS).items()),
        *(
            pytest.param("cuda", form, id=f"cuda, {name}", marks=pytest.mark.gpu)
            for name, form in (FORMS | CUDA_FORMS).items()
        ),
    ],
    indirect=["accelerator"],
)
def test_it_gives_the_right_result(accelerator, form):
    double, y = wb.codelet(source_for(accelerator, form), target=accelerator, name="k"), np.zeros(8)
    double(np.arange(8.0), y)
    assert list(y) == list(range(0, 16, 2))


def test_a_kernel_may_call_the_built_in_function_whose_name_it_has(opencl):
    source = """void count(global int* total) { atomic_add(total, 1); }
    kernel void atomic_add(global const int* x, global int* total) {
        atomic_add(total, x[get_global_id(0)]);
        count(total);
    }"""
    total = np.zeros(1, np.int32)
    wb.codelet(source, target="opencl", threads="x_size")(np.arange(9, dtype=np.int32), total)
    assert total[0] == 36 + 9


def test_a_macro_that_depends_on_the_compiler_is_left_to_it(opencl):
    source = """#ifdef CL_VERSION_1_2
    #define WIDE double
    #else
    #define WIDE float
    #endif
    typedef WIDE wide;
    kernel void third(global double* y) { y[0] = (wide)1 / 3; }"""
    y = np.zeros(1)
    wb.codelet(source, target="opencl")(y)
    assert y[0] == 1 / 3


@pytest.mark.parametrize("name", FORMS | CUDA_FORMS)
def test_cuda_source_is_understood_with_no_device(name):
    source = source_for("cuda", (FORMS | CUDA_FORMS)[name])
    x, y, *_ = wb.codelet(source, target="cuda", name="k", check=False)._caller.parameters
    assert [(p.name, p.mode, p.dtype) for p in (x, y)] == [("x", wb.R, "f8"), ("y", wb.RW, "f8")]


@pytest.mark.parametrize(
    ("condition", "branches"),
    [
        ("BITS / 8 == 8 && -7 / 2 == -3", ["yes"]),
        ("(defined(BITS) && (BITS > 64)) || \\\n defined OTHER", ["no"]),
        ("1 & 2 == 2", ["yes"]),
        ("!UNDEFINED + 1 == 2 ? 0x10UL >> 4 == 010 - 7 : 0", ["yes"]),
        ("TWICE(TWICE(2)) != 8", ["no"]),
        ("__CUDA_ARCH__ >= 800", ["yes", "no"]),
        ("1 / 0", ["yes", "no"]),
    ],
)
def test_conditions_are_worked_out_or_left_to_the_compiler(condition, branches):
    source = (
        f"#define BITS (8*8)\n#define TWICE(n) (2*(n))\n#if {condition}\nyes\n#else\nno\n#endif"
    )
    assert [word for word in live_code(source, "cuda").split() if word in ("yes", "no")] == branches


def test_an_error_after_a_long_macro_has_its_own_line(opencl):
    source = "#define HEAD(n) kernel void n\nHEAD(\nk\n)(global float* y) {\n y[0] = nothing;\n}"
    with pytest.raises(wb.CompileError, match=r"line 5:\n\s+y\[0\] = nothing"):
        wb.codelet(source, target="opencl")


def test_errors_are_told_once_and_without_the_compilers_own_paths(opencl):
    with pytest.raises(wb.CompileError) as caught:
        wb.codelet("kernel void k(float* x, float* y) {}", target="opencl")
    assert str(caught.value).count("kernel void k") == 1
    with pytest.raises(wb.CompileError, match="abs") as caught:
        wb.codelet("kernel void k(global float* y) { *y = abs(*y); }", target="opencl")
    assert "Spelling" not in str(caught.value)


def test_a_required_group_size_is_asked_for_and_local_memory_works(opencl):
    flip = wb.codelet(
        """#define N 4
        __kernel __attribute__((reqd_work_group_size(N, 1, 1))) void flip(__global int* y) {
            __local int held[N];
            held[get_local_id(0)] = y[get_global_id(0)];
            barrier(CLK_LOCAL_MEM_FENCE);
            y[get_global_id(0)] = held[N - 1 - get_local_id(0)];
        }""",
        target="opencl",
    )
    y = np.arange(8, dtype="i4")
    with pytest.raises(ValueError, match=r"groups of \(4, 1, 1\). Give `block`"):
        flip(y)
    flip.options(block=4)(y)
    assert list(y) == [3, 2, 1, 0, 7, 6, 5, 4]
