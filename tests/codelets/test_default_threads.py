"""The launch that a call gets with no `threads`. The tables need no device, and compile nothing."""

import itertools
import textwrap
import types

import numpy as np
import pytest

import workbench as wb
from workbench.codelets.calling.argument_types import ArrayType, Usage
from workbench.codelets.calling.arguments import Arguments
from workbench.codelets.calling.default_launch import DefaultLaunch
from workbench.codelets.calling.plan import Plan


@pytest.fixture(scope="module")
def launch_of():
    """Give the threads and block of a codelet's newest variant. A tuple is an array's shape."""

    def launch_of(codelet, given, block=(), dtype="f4"):
        variant = codelet._caller.variants[-1]
        parameters = {p.name: p for p in codelet._caller.parameters}
        values = [given[name] for name in parameters]
        values = [wb.empty(v, dtype) if isinstance(v, tuple) else v for v in values]
        kinds = [ArrayType(v.dtype, v.ndim) if hasattr(v, "ndim") else type(v) for v in values]
        usage = Usage(parameters, dict(zip(parameters, kinds, strict=True)))
        stand_in = wb.codelet("def k(): pass", target="python")._caller.variants
        plan = Plan("k", stand_in, usage, None, runtime._executor)
        return DefaultLaunch(Arguments(plan, values), variant, 1024)(block)

    with wb.Runtime(cpus=1, devices=[]) as runtime:
        yield launch_of


CUDA = """
#define ID(axis) (blockIdx.axis * blockDim.axis + threadIdx.axis)
#include <cooperative_groups.h>
#include <cub/block/block_reduce.cuh>
namespace cg = cooperative_groups;
__device__ int id() { return ID(x); }
template <class T> __device__ void put(T* to, int at, T value) { to[at] = value; }
__device__ void add(float& to, float value) { to += value; }
__device__ bool outside(int at, int n) { if (at < 0) return true; return at >= n; }
__global__ void k(%s) {
    int i = ID(x), j = ID(y), l = ID(z), t = threadIdx.x, b = blockIdx.x;
    %s
}"""
OPENCL = """kernel void k(%s) {
    int i = get_global_id(0), j = get_global_id(1), l = get_global_id(2);
    int t = get_local_id(0), b = get_group_id(0);
    %s
}"""


def kernel_of(target, body, given):
    space = "global " * (target == "opencl")
    declared = [
        f"{space}float* {name}" if isinstance(value, tuple) else f"int {name}"
        for name, value in given.items()
    ]
    source = (CUDA if target == "cuda" else OPENCL) % (", ".join(declared), body)
    return wb.codelet(source, target=target, check=False)


def case(body, expected, block=(), **given):
    return pytest.param(body, given, block, expected, id=body)


ROW_SUM = "float s = 0; for (int c = 0; c < w; c++) s += x[i * w + c]; y[i] = s;"
# Each has the threads that it must get, or words of the error.
COMMON = [
    case("y[i] = x[i];", (10,), x=(10,), y=(2, 5)),
    case("if (i < n) y[i] = 1;", (10,), y=(10,), n=0),
    case("if (i < n) y[2 * i] = 1;", (5,), y=(10,), n=5),
    case("if (i < n) y[i] = 1;", "past the end of 'y'", y=(10,), n=11),
    case("if (i < n) y[i] = 1; else y[i] = 0;", (10,), y=(10,), n=3),
    case("if (i < n) y[i] = 1; if (i < m) z[i] = 2;", (9,), y=(4,), z=(9,), n=4, m=9),
    case("if (i == 0) y[0] = 1;", (1,), y=(10,)),
    case("y[i] = x[i];", "past the end of 'x'", x=(9,), y=(10,)),
    case("y[i] = z[i] = 1;", "10 for 'z' and 9 for 'y'", y=(9,), z=(10,)),
    case("y[i] = x[i] + x[i + 2];", (8,), x=(10,), y=(8,)),
    case("y[i] = x[i + 1];", "past the end of 'x'", x=(10,), y=(10,)),
    case("y[i] = i != n - 1 ? x[i + 1] : 0;", (10,), x=(10,), y=(10,), n=10),
    case("y[i] = z[i] > 0 ? x[i + 1] : 0;", (10,), x=(10,), y=(10,), z=(10,)),
    case("y[i] = x[(i + 1) % n] + x[min(i + 1, n - 1)];", (10,), x=(10,), y=(10,), n=10),
    case("y[2 * i] = 1;", (4,), y=(7,)),
    case("y[2 * i] = y[2 * i + 1] = x[i];", (4,), x=(4,), y=(8,)),
    case("y[2 * i] = y[2 * i + 1] = 1;", "'y' ends in the middle", y=(7,)),
    case("y[n - 1 - i] = 1;", (6,), y=(10,), n=6),
    case("y[n + i] = x[i];", (3,), x=(3,), y=(10,), n=2),
    case("y[n + i] = 1;", "no guard and no array's size", y=(10,), n=2),
    case("y[i] = x[(int)z[i]];", (5,), x=(99,), y=(5,), z=(5,)),
    case("y[(int)z[i]] = x[i];", (5,), x=(5,), y=(99,), z=(5,)),
    case("y[(int)z[i]] = x[i];", "5 for 'z' and 6 for 'x'|6 for 'x'", x=(6,), y=(9,), z=(5,)),
    case("y[i * i] = 1;", "no guard and no array's size", y=(100,)),
    case("y[0] = i;", "no guard and no array's size", y=(1,)),
    case("if (i % 4 == 0) y[i / 4] = x[i];", (10,), x=(10,), y=(3,)),
    case("int r = i / w, c = i % w; y[r * w + c] = x[r];", (12,), x=(4,), y=(4, 3), w=3),
    case("if (i / w < h) y[i % w * h + i / w] = 1;", (12,), y=(3, 4), w=3, h=4),
    case("if (i < w && j < h) y[j * w + i] = 1;", (3, 4), y=(4, 3), w=3, h=4),
    case("if (j < w && i < h) y[i * w + j] = 1;", (4, 3), y=(4, 3), w=3, h=4),
    case("y[j * w + i] = x[i * h + j];", (3, 4), x=(3, 4), y=(4, 3), w=3, h=4),
    case("y[j * w + i] = 1;", (1, 4), y=(4, 1), w=1),
    case("if (i * w + j < n) y[i * w + j] += 1;", (4, 3), y=(4, 3), w=3, n=12),
    case("y[j * w + i] = x[(j + 2) * (w + 2) + i + 2];", (3, 4), x=(6, 5), y=(4, 3), w=3),
    case("y[(l * h + j) * w + i] = 1;", (2, 3, 5), y=(5, 3, 2), w=2, h=3),
    case("y[i + j] = 1;", "no guard and no array's size", y=(10,)),
    case("y[j] = 1;", (1, 6), y=(6,)),
    case(ROW_SUM, (4,), x=(4, 3), y=(4,), w=3),
    case(ROW_SUM, "past the end of 'x'", x=(4, 3), y=(5,), w=3),
    case("for (int c = 0; c < w; c++) y[i * w + c] = 1;", (4,), y=(4, 3), w=3),
    case("for (int r = 0; r < h; ++r) y[r * w + i] = 1;", (3,), y=(4, 3), w=3, h=4),
    case("for (int c = 4 * i; c < min(4 * i + 4, n); c++) y[c] = 1;", (3,), y=(10,), n=10),
    case("y += 3 * i; int c = 0; while (c < 3) { *y++ = 1; c++; }", (4,), y=(4, 3)),
    case("switch (n) { case 0: y[i] = 1; break; default: y[i] = 2; }", (5,), y=(5,), n=1),
    case("(n ? y : z)[i] = 1;", (5,), y=(5,), z=(5,), n=1),
    case("if (i >= n) goto end; y[i] = 1; end:;", "goto", y=(5,), n=3),
    case("for (int c = 0; c < n; c++) y[c] += 1;", (1,), y=(10,), n=10),
    case("y[0] = 1;", (0,), y=(0,)),
    case("y[t] = 1;", (48,), y=(48,)),
    case("y[t] = 1;", "one block", y=(2000,)),
    case("y[t] = 1;", "a larger `block`", (32,), y=(48,)),
    case("y[b] = x[b];", (48,), x=(48,), y=(48,)),
    case("y[b * 64 + t] = 1;", "Give `block`", y=(128,)),
    case("y[b * 64 + t] = 1;", (128,), (64,), y=(128,)),
    case("y[i] = 1;", "whole blocks of 4 would take it past the end of 'y'", (4,), y=(10,)),
    case("if (i < n) y[i] = 1;", (10,), (4,), y=(10,), n=10),
]
SUM = """__shared__ float s[%d]; s[t] = i < n ? x[i] : 0; __syncthreads();
    for (int d = blockDim.x / 2; d; d /= 2) { if (t < d) s[t] += s[t + d]; __syncthreads(); }
    if (t == 0) %s;"""
ON_CUDA = [
    case("if (i < n) y[i] = x[i];", (7,), x=(7,), y=(10,), n=7),
    case("if (i >= n || i < 1) return; y[i] = x[i + 1];", (9,), x=(10,), y=(10,), n=9),
    case("if (i <= n) { if (x[i] > 0) y[i] = 1; }", (4,), x=(10,), y=(10,), n=3),
    case("do { if (i >= n) return; } while (0); y[i] = x[i];", (3,), x=(3,), y=(5,), n=3),
    case("int at = id(); if (!outside(at, n)) put(y, at, x[at]);", (7,), x=(7,), y=(10,), n=7),
    case("add(y[id()], sqrtf(x[i]) * CUDART_PI_F);", (10,), x=(10,), y=(10,)),
    case("auto at = [&](int r) { return r * w + i; }; y[at(j)] = 1;", (3, 4), y=(4, 3), w=3),
    case("((float4*)y)[i] = make_float4(1, 2, 3, 4);", (3,), y=(12,)),
    case("atomicAdd(&y[(int)x[i]], 1);", (1000,), x=(1000,), y=(8,)),
    case("atomicAdd(y, x[i + 1] - x[i]);", (9,), x=(10,), y=(1,)),
    case("atomicAdd(y + j, x[j * w + i]);", (3, 4), x=(4, 3), y=(4,), w=3),
    case("y[(int)atomicAdd(z, 1)] = 1;", "atomic operations", y=(10,), z=(1,)),
    case("for (; i < n; i += gridDim.x * blockDim.x) y[i] = 1;", (700,), y=(700,), n=700),
    case("for (; t < w; t += blockDim.x) y[b * w + t] = 1;", (768,), y=(3, 999), w=999),
    case("for (; t < n; t += blockDim.x) y[t] = 1;", (256,), y=(999,), n=999),
    case("if (t < w) y[b * w + t] = 1;", "Give `block`", y=(3, 999), w=999),
    case(SUM % (256, "y[b] = s[0]"), (1024,), x=(1000,), y=(4,), n=1000),
    case(SUM % (256, "y[b] = s[0]"), "768 for 'y' and 1000 for", x=(1000,), y=(3,), n=1000),
    case(SUM % (256, "atomicAdd(y, s[0])"), (1000,), x=(1000,), y=(1,), n=1000),
    case(SUM % (64, "atomicAdd(y, s[0])"), "smaller block", x=(1000,), y=(1,), n=1000),
    case(SUM % (64, "y[b] = s[0]"), (1024,), (64,), x=(1000,), y=(16,), n=1000),
    case("y[i] = __shfl_down_sync(~0u, x[i], 1);", "whole blocks of 256", x=(300,), y=(300,)),
    case("auto g = cg::this_grid(); y[g.thread_rank()] = 1;", (512,), y=(512,)),
    case(
        "float v = i < n ? x[i] : 0;\nv = cub::BlockReduce<float, 256>().Sum(v);\n"
        "if (!t) y[b] = v;",
        (512,),
        x=(300,),
        y=(2,),
        n=300,
    ),
    case("cub::Store(y + i, 1);", r"can read `cub::Store\(y \+ i, 1\);`", y=(10,)),
    case('int at; asm("mov.u32 %0, %%tid.x;" : "=r"(at)); y[at] = 1;', "plain to see", y=(10,)),
]
ON_OPENCL = [
    case("if (i < n) y[i] = x[i];", (10,), x=(7,), y=(10,), n=7),
    case("float v = x[i]; if (i < n) y[i] = v;", (7,), x=(7,), y=(10,), n=7),
    case("vstore4(vload4(i, x), i, y);", (3,), x=(12,), y=(12,)),
    case("((global float4*)y)[i].x = M_PI;", "'y' ends in the middle", y=(14,)),
    case("y[get_global_size(0) - 1 - i] = x[i];", (10,), x=(10,), y=(10,)),
    case("for (; i < n; i += get_global_size(0)) y[i] = 1;", (700,), y=(700,), n=700),
    case("if (!t) y[b] = x[i];", "Give `block`", x=(512,), y=(2,)),
]


def check(launch_of, codelet, given, block, expected):
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            launch_of(codelet, given, block)
    else:
        assert launch_of(codelet, given, block)[0] == expected


@pytest.mark.parametrize(("body", "given", "block", "expected"), COMMON + ON_CUDA)
def test_cuda(launch_of, body, given, block, expected):
    check(launch_of, kernel_of("cuda", body, given), given, block, expected)


@pytest.mark.parametrize(("body", "given", "block", "expected"), COMMON + ON_OPENCL)
def test_opencl(launch_of, body, given, block, expected):
    check(launch_of, kernel_of("opencl", body, given), given, block, expected)


@pytest.mark.parametrize(
    ("body", "given", "block"),
    [
        ("if (i < n) y[i] = 1;", {"y": (1001,), "n": 1001}, (256,)),
        ("y[i] = 1;", {"y": (1001,)}, (143,)),
        ("y[j * w + i] = 1;", {"y": (9, 35), "w": 35}, (7, 3)),
        ("if (i < w) y[j * w + i] = 1;", {"y": (9, 35), "w": 35}, (32, 3)),
        ("y[0] += 1;", {"y": (1001,)}, (1,)),
        ("y[b] += 1;", {"y": (1001,)}, (1,)),
    ],
)
def test_whole_blocks_add_only_threads_that_a_guard_stops(launch_of, body, given, block):
    assert launch_of(kernel_of("cuda", body, given), given)[1] == block


# Each adds 1 to all of `y`, once.
IN_PYTHON = [
    "i = cuda.grid(1)\nif i < y.shape[0]:\n    for j in range(y.shape[1]):\n        y[i, j] += 1",
    "i, j = cuda.grid(2)\nif 0 <= i < len(y) and j < y.shape[1]:\n    y[i][j] += 1",
    "j, i = cuda.grid(2)\nrow = y[i]\nrow[j] += 1",
    "i = cuda.threadIdx.x + cuda.blockIdx.x * cuda.blockDim.x\ny.ravel()[i] += 1",
    "i = cuda.grid(1)\nh, w = y.shape\nif i >= y.size:\n    return\ny[i // w, i % w] += 1",
    "for i in range(cuda.grid(1), y.size, cuda.gridsize(1)):\n    y.flat[i] += 1",
    "bump(y, at=place())",
    "i, j = cuda.grid(2)\ncuda.atomic.add(y, (i, j), 1)",
    "y[cuda.blockIdx.x, cuda.threadIdx.y] += 1",
    "i = cuda.grid(1)\nfor k in range(STEP):\n    y.flat[STEP * i + k] += 1",
    "i = cuda.grid(1)\ny.flat[int(x.flat[i])] += 1",
    "for i in range(y.size):\n    y.flat[i] += 1",
]
HELPERS = """
STEP = 5
def place():
    return cuda.grid(2)
def bump(array, at, by=1):
    array[at] += by
def k(x: wb.R, y: wb.RW):
"""


@pytest.mark.parametrize("body", IN_PYTHON)
def test_numba_cuda_kernels_do_all_their_work_once(launch_of, body, tmp_path):
    """The kernel runs as plain Python, once for each thread of the whole blocks."""
    cuda = types.ModuleType("numba.cuda")
    names = {"cuda": cuda, "wb": wb}
    (path := tmp_path / "kernel.py").write_text(HELPERS + textwrap.indent(body, "    "))
    exec(compile(path.read_text(), path, "exec"), names)
    x, y = np.arange(9.0 * 35)[::-1].reshape(9, 35), np.zeros((9, 35))
    codelet = wb.codelet(names["k"], target="numba-cuda")
    threads, block = launch_of(codelet, {"x": x.shape, "y": y.shape})
    counts = [-(-count // size) * size for count, size in zip(threads, block, strict=True)]

    def triple(values):
        return types.SimpleNamespace(**dict(zip("xyz", map(int, values), strict=False)))

    cuda.atomic, cuda.blockDim = types.SimpleNamespace(add=np.add.at), triple(block)
    cuda.gridsize = lambda _: counts[0]
    for at in itertools.product(*map(range, counts)):
        cuda.blockIdx, cuda.threadIdx = map(triple, np.divmod(at, block))
        cuda.grid = lambda axes, at=at: at if axes > 1 else at[0]
        names["k"](x, y)
    assert (y == 1).all()


@pytest.mark.parametrize(
    ("body", "step"),
    [("if (i < 50 && j < n) y[j * 50 + i] += 1;", 1), ("if (i < n) y[i] += 1;", 50)],
)
def test_a_launch_on_a_device_follows_the_scalars_of_each_call(accelerator, body, step):
    y, expected = wb.register(np.zeros(40 * 50, "f4")), np.zeros(40 * 50)
    count = kernel_of(accelerator, body, {"y": (), "n": 0})
    for rows in range(1, 41):  # Calls that repeat go a quicker way.
        count(y, rows * step).wait()
        expected[: 50 * rows] += 1
    assert (y.read() == expected).all()
    with pytest.raises(ValueError, match=r"variant of k .* past the end of 'y'.*`threads`"):
        count(y, 41 * step)


def test_a_histogram_of_vectors_counts_every_sample_once(accelerator, c_codelet):
    add = "atomicAdd" if accelerator == "cuda" else "atomic_add"
    body = f"{add}(bins + x[i].x, 1); {add}(bins + x[i].y, 1);"
    x, bins = np.random.default_rng(0).integers(8, size=2002, dtype="i4"), np.zeros(8, "i4")
    c_codelet(accelerator, "count(const int2* x, int* bins)", body)(x, bins)
    assert (bins == np.bincount(x)).all()


@pytest.mark.gpu
def test_an_unguarded_numba_cuda_kernel_covers_two_axes():
    pytest.importorskip("numba_cuda")
    source = """
    from numba import cuda
    def count(y: wb.RW):
        j, i = cuda.grid(2)
        y[i, j] += 1
    """
    with wb.Runtime(cpus=1, devices=["cuda"]):
        wb.codelet(source, target="numba-cuda")(y := np.zeros((9, 35)))
    assert (y == 1).all()
