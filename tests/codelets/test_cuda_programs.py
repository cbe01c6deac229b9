"""CUDA files as people have them: whole programs, templates and `__constant__` variables."""

import numpy as np
import pytest

import workbench as wb

PROGRAM = r"""
#include <iostream>
#include <vector>
#include <cuda_runtime.h>
#include <helper_cuda.h>
#include <cooperative_groups.h>
using namespace std;
namespace cg = cooperative_groups;
#define CHECK(call) do { if (call) { cerr << "failed }" << endl; } } while (0)
#define TIMES(type, v) times_##type(v)
#if !defined(__linux__) && !defined(_WIN32)
#error Unsupported system
#endif

vector<float> x;
FILE* log_file = fopen("log", "w");
const float HALF = 0.5f;
const float TWO = 1 / HALF;
texture<float, 1> picture;

namespace shapes {
enum Axis { ALONG, ACROSS };
struct Pair {
    float a, b;
    __device__ float sum() const;
    string name() const { return to_string(a); }
    friend ostream& operator<<(ostream& out, Pair p) { return out << p.a << ' ' << p.b; }
};
__device__ float Pair::sum() const { return a + b; }
__device__ Pair operator*(Pair p, float by) { return {p.a * by, p.b * by}; }
}  // namespace shapes

__device__ float pick(int) { return 100; }
__device__ float pick(float v) { return v; }
float pick(const string& name) { return stof(name); }
#ifdef __DRIVER_TYPES_H__
void report(cudaError_t status) { cout << cudaGetErrorName(status); }
#endif

__global__ void sample(float* y) { y[0] = tex1Dfetch(picture, 0); }

__global__ void twice(const float* x, float* y, uint y_size) {
    uint i = blockIdx.x * blockDim.x + threadIdx.x;
    shapes::Pair p = {pick(x[i < y_size ? i : 0]), shapes::ALONG};
    if (i < y_size && M_PI < INT_MAX) y[i] = (p * TWO).sum();
}

int main(int argc, char** argv) {
    float *a, *b;
    CHECK(cudaMalloc(&a, 32));
#pragma omp parallel for
    for (auto v : x) cout << v;
    twice<<<1, 8>>>(a, b, 8);
}
"""
SCALE = """
template <typename T, int STEP = 1>
__global__ void scale(T by, T* y, long y_size) {
    long i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < y_size) y[i] = y[i] * by + STEP;
}
template __global__ void scale<float>(float, float*, long);
"""
FILTER = """
#define COUNT(array) (sizeof(array) / sizeof(array[0]))
struct Shift { float by; };
__constant__ float weights[2][2];
__constant__ Shift shift;
__constant__ float table[2] = {0, 1}, unused[4];
__device__ float last_row(int k) { return weights[1][k] + shift.by; }
__device__ float own(const float* weights) { return weights[1]; }
__global__ void filter(float* y, int y_size, float gain = 1) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= y_size) return;
    for (int k = 0; k < COUNT(weights); k++)
        y[i] += gain * own(table) * weights[0][k] + last_row(k);
}
"""


@pytest.fixture(params=["cuda:cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def cuda(request):
    if request.param == "cuda:cpu":
        yield request.getfixturevalue("emulated")
        return
    with wb.Runtime(cpus=2, devices=["cuda"]) as runtime:
        yield runtime


def signature(source, **settings):
    made = wb.codelet(source, target="cuda", check=False, **settings)
    return [(p.name, p.mode) for p in made._caller.parameters]


def test_parameters_are_known_with_no_device():
    assert signature(PROGRAM, name="twice") == [("x", wb.R), ("y", wb.RW)]
    assert (
        signature(SCALE) == signature(SCALE, name="scale<int, 2>") == [("by", None), ("y", wb.RW)]
    )
    assert signature(FILTER) == [("y", wb.RW), ("weights", wb.R), ("shift", None), ("gain", None)]


def test_a_kernel_is_taken_from_a_whole_program(cuda):
    y = np.zeros(8, "f4")
    wb.codelet(PROGRAM, target="cuda", name="twice", threads="y_size")(np.arange(8, dtype="f4"), y)
    assert list(y) == list(range(0, 16, 2))


def test_an_error_in_a_program_has_its_own_line(cuda):
    line = PROGRAM[: PROGRAM.index(".sum();")].count("\n") + 1
    with pytest.raises(wb.CompileError, match=rf"(?s)line {line}:\n\s+if \(i < y_size.*FOUR"):
        wb.codelet(PROGRAM.replace("p * TWO", "p * FOUR"), target="cuda", name="twice")


def test_host_code_may_have_raw_strings_and_a_main_that_catches(cuda):
    source = """const char* help = R"x(a { "\n __global__ void none() {)x";
    __global__ void one(int* y) { *y = 1; }
    int main() try { one<<<1, 1>>>(0); } catch (...) {}"""
    wb.codelet(source, target="cuda")(y := np.zeros(1, "i4"))
    assert y[0] == 1


def test_a_program_may_lack_a_header_but_is_told_if_that_may_matter(cuda):
    source = '#include "timer.h"\n__global__ void one(int* y) { *y = 1; }\nint main() { tick(); }'
    wb.codelet(source, target="cuda")(y := np.zeros(1, "i4"))
    assert y[0] == 1
    with pytest.warns(UserWarning, match=r"timer\.h was not found"):
        wb.codelet(source + "\n#ifndef N\n#define N 4\n#endif", target="cuda")
    with pytest.raises(wb.CompileError, match=r"timer\.h was not found"):
        wb.codelet(source.replace("= 1", "= TICKS"), target="cuda")


def test_helpers_that_a_macro_names_or_that_have_no_mark_are_kept(cuda):
    source = """#define CALL(name) name##_of
    #define MAKE(name, value) __global__ void name(int* y) { *y = CALL(three)() * value; }
    int two() { return 2; }
    __device__ int three_of() { return 3; }
    MAKE(first, 1)
    MAKE(second, two())
    __global__ void broken(int* y) { *y = nothing; }"""
    wb.codelet(source, target="cuda", name="second")(y := np.zeros(1, "i4"))
    assert y[0] == 6


def test_a_kernel_that_a_mistake_hides_is_not_taken_for_another(cuda):
    source = """__global__ void first(int* y) { *y = 1; }
    __device__ int step = 2
    __global__ void second(int* y) { *y = step; }"""
    with pytest.raises(wb.CompileError, match="expected"):
        wb.codelet(source, target="cuda", name="second")


def test_a_name_may_have_a_namespace_and_a_kernel_may_use_std(cuda):
    source = """#include <algorithm>
    #include "math.h"
    namespace a { namespace {
    __global__ void k(std::int32_t* y) { *y = std::max(*y, 3) + std::sqrt(4.0f); }
    } }
    namespace b { __global__ void k(int* y) { *y = -1; } }"""
    wb.codelet(source, target="cuda", name="a::k")(y := np.zeros(1, "i4"))
    assert y[0] == 5


def test_a_template_takes_its_types_from_each_call(cuda):
    scale = wb.codelet(SCALE, target="cuda")
    for dtype in ("f4", "i8", "u1", "f8"):
        y = wb.register(np.arange(5, dtype=dtype))
        for _ in range(4):
            scale(2, y)
        assert list(y.read()) == [16 * v + 15 for v in range(5)]
    with pytest.raises(TypeError, match=r"2\.5 does not fit"):
        scale(2.5, np.zeros(2, "i4"))
    with pytest.raises(TypeError, match=r"no type of C is known for 'y'.*name="):
        scale(2, np.zeros(2, "f4, i1"))


def test_a_template_takes_arguments_from_its_name(cuda):
    source = "constexpr int STEP = 5;" + SCALE
    scale, y = (
        wb.codelet(source, target="cuda", name="scale<float, (STEP > 1) * 3>"),
        np.ones(3, "f4"),
    )
    scale(2, y)
    assert list(y) == [5, 5, 5]
    with pytest.raises(TypeError, match=r"float64, but .* takes `float\*`"):
        scale(2, np.ones(3))


def test_instances_may_be_variants_of_one_codelet_and_be_run_again(cuda, tmp_path):
    twice = wb.codelet("def twice(by, y: wb.RW): y *= by", target="python")
    twice.add_variant("cuda", SCALE, name="scale<double, 0>")
    any_type, y = wb.codelet(SCALE, target="cuda"), wb.register(np.ones(3), name="y")
    with wb.record(data=True) as run:
        twice.options(on="cuda")(2, y)
        any_type(3, y)
    run.save(tmp_path / "run.wbrun")
    assert list(y.read()) == [7, 7, 7]
    wb.load(tmp_path / "run.wbrun").rerun()  # It raises if the outputs differ.


def test_an_instance_runs_as_it_was_tuned(cuda):
    source = "#define STEP 1\ntemplate <class T> __global__ void k(T* y) { *y += STEP; }"
    k, y = wb.codelet(source, target="cuda"), np.zeros(1)
    k.tune(y, defines={"STEP": [1]}, on=cuda._executor.devices[0].name)
    k(y)
    (plan,) = k._caller._plans.values()
    assert y[0] == 1 and plan.tunings


def test_a_specialisation_and_if_constexpr_choose_as_in_cpp(cuda):
    source = """template <class T> __global__ void first(const T* x, float* y) {
        if constexpr (sizeof(T) == 16) *y = x->w; else *y = *x;
    }
    template <> __global__ void first<int>(const int* x, float* y) { *y = -*x; }"""
    first, y = wb.codelet(source, target="cuda", threads=1), np.zeros(1, "f4")
    for dtype, expected in [("f8", 1), ("i4", -1), ("f4, f4, f4, f4", 4)]:
        first(np.arange(1, 5).astype(np.dtype(dtype[:2])).view(dtype), y)
        assert y[0] == expected


def test_a_syntax_error_in_a_template_shows_before_any_call(cuda):
    with pytest.raises(wb.CompileError, match=r"line 5:\n\s+if \(i < y_size"):
        wb.codelet(SCALE.replace("STEP;", "* / 1;"), target="cuda")
    wb.codelet(SCALE.replace("* by", "<< by").replace("float", "int"), target="cuda")


def test_each_task_has_its_own_constants_even_in_a_graph(cuda):
    apply = wb.codelet(FILTER, target="cuda")
    weights = [wb.register(np.full((2, 2), n, "f4")) for n in range(8)]
    results = [wb.zeros(300, "f4") for _ in weights]

    def calls():
        for n, (y, w) in enumerate(zip(results, weights, strict=True)):
            apply(y, weights=w, shift=(10 * n,))

    calls()
    with wb.capture() as graph:
        calls()
    graph.launch()
    graph.launch()
    for n, y in enumerate(results):
        assert (y.read() == 3 * (4 * n + 20 * n)).all()


def test_a_variable_that_the_host_copies_is_an_array(cuda):
    source = """__device__ int total, steps[2], own = 5;
    __device__ void count(int by) { atomicAdd(&total, by); }
    __global__ void k() { count(own * steps[threadIdx.x]); }
    int main() { cudaMemcpyToSymbol(steps, a, 8); cudaMemcpyFromSymbol(&b, total, 4); }"""
    total = np.ones((), "i4")
    wb.codelet(source, target="cuda", threads=2, block=2)(total, np.array([1, 2], "i4"))
    assert total == 16


def test_a_constant_that_the_host_replaces_is_a_parameter():
    source = """__constant__ float taps[3] = {0};
    __global__ void k(float* y) { *y = taps[1]; }"""
    assert signature(source) == [("y", wb.RW)]
    host = "int main() { cudaMemcpyToSymbol(taps, 0, 12); }"
    assert signature(source + host) == [("y", wb.RW), ("taps", wb.R)]


@pytest.mark.parametrize(
    ("source", "name", "words"),
    [
        (PROGRAM, "sample", "texture<float.*textures"),
        (PROGRAM, None, "several kernels: sample, twice"),
        ("__global__ void k(cudaTextureObject_t t, float* y) {}", None, "textures"),
        ("__global__ void k(float** rows) {}", None, "'rows' points to pointers"),
        ("struct V { float* at; };\n__global__ void k(V v) { *v.at = 1; }", None, "pointer 'at'"),
        ("__global__ void k(int n) { if (n) k<<<1, 1>>>(n - 1); }", None, "from the device"),
        (
            "template <int N> __global__ void k() {}\nint main() { k<32><<<1, 1>>>(); }",
            None,
            "k<32>'",
        ),
        (SCALE, "scale<float, 1, 2>", "cannot take the arguments"),
        (SCALE, "scale<float", "never closed"),
        ("__global__ void k() {}", "k<float>", "k is no template"),
        ("struct P { int a; }\n__global__ void k(P p) {}", None, "expected ';' after struct"),
    ],
    ids=range(11),
)
def test_what_cannot_be_used_is_named(source, name, words):
    with pytest.raises(wb.CompileError, match=f"(?s){words}"):
        signature(source, name=name)
