"""Correct kernels, each with what NumPy makes of its input. They run on real GPUs too.

Every one has `const int* x` of N elements, and `int* y` of as many zeros. `i` is the thread's place
in the launch, `t` that in its block of 64, and `lane` that in its warp.
"""

import numpy as np
import scipy.special

N, BLOCK = 256, 64
X = np.random.default_rng(0).integers(1, 100, N).astype(np.int32)
ROWS, WARPS, ALL = X.reshape(-1, BLOCK), X.reshape(-1, 32), np.arange(N)
LANE, REALS = ALL % 32, X / np.float32(100)

PRELUDE = """
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
namespace cg = cooperative_groups;
struct Pair { char c; double d; };
__device__ int table[3] = {5, 6, 7};
__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ int twice(int n) { return 2 * n; }
template <int LANES, class T> __device__ T sum_of(T v) {
    for (int by = LANES / 2; by; by /= 2) v += __shfl_xor_sync(~0u, v, by, LANES);
    return v;
}
"""


def source(body, prelude=PRELUDE):
    return (
        f"{prelude}__global__ void example(const int* x, int* y) {{ "
        "int t = threadIdx.x, i = blockIdx.x * blockDim.x + t, lane = t % 32;\n"
        f"{body.strip()}\n}}"
    )


def first(*values):
    return np.pad(np.ravel(values), (0, N - np.size(values)))


def each(values, width):
    return np.repeat(np.ravel(values), width)


def bits(flags):
    return each((flags.reshape(-1, 32) << np.arange(32)).sum(1).astype(np.int32), 32)


def as_bfloat16(values):
    words = values.view(np.uint32)
    return (words + 0x7FFF + (words >> 16 & 1)) >> 16


HALVES = REALS.astype(np.float16)
EXAMPLES = {
    "a barrier between writing and reading": (
        "__shared__ int s[64]; s[t] = x[i]; __syncthreads(); y[i] = s[63 - t];",
        ROWS[:, ::-1].ravel(),
    ),
    "a tree in dynamic shared memory, and an atomic": (
        """extern __shared__ int s[]; s[t] = x[i];
        for (int by = 32; by; by /= 2) { __syncthreads(); if (t < by) s[t] += s[t + by]; }
        if (t == 0) atomicAdd(y, s[0]);""",
        first(X.sum()),
    ),
    "warps that synchronise by themselves": (
        """__shared__ int s[64]; s[t] = x[i];
        for (int by = 16; by; by /= 2) { __syncwarp(); if (lane < by) s[t] += s[t + by]; }
        __syncwarp(); y[i] = s[t - lane];""",
        each(WARPS.sum(1), 32),
    ),
    "a scan between two buffers": (
        """__shared__ int a[64], b[64]; int *from = a, *to = b; a[t] = x[i];
        for (int by = 1; by < 64; by *= 2) {
            __syncthreads(); to[t] = from[t] + (t >= by ? from[t - by] : 0);
            int* other = from; from = to; to = other;
        }
        y[i] = from[t];""",
        ROWS.cumsum(1).ravel(),
    ),
    "a grid-stride loop over bytes": (
        "for (int j = i; j < 1024; j += gridDim.x * blockDim.x) ((char*)y)[j] = j % 4 == 0;",
        np.ones(N),
    ),
    "the same value from every thread": (
        "__shared__ int s; s = x[0]; __syncwarp(); y[0] = 1; if (x[i] > 50) y[1] = s;",
        first(1, X[0]),
    ),
    "a histogram in shared memory": (
        """__shared__ int s[64]; s[t] = 0; __syncthreads();
        atomicAdd(&s[x[i] % 64], 1); __syncthreads(); atomicAdd(&y[t], s[t]);""",
        np.bincount(X % 64, minlength=N),
    ),
    "atomics of each kind, and looks before them": (
        """if (x[i] > y[0]) atomicMax(y, x[i]);
        int old = y[1], seen;
        do { seen = old; old = atomicCAS(y + 1, seen, seen + x[i]); } while (old != seen);
        atomicXor(y + 2, x[i]); atomicInc((unsigned*)y + 3, 9); atomicDec((unsigned*)y + 4, 9);
        atomicSub(y + 5, 2); atomicAdd((float*)y + 6, 0.5f);""",
        first(X.max(), X.sum(), np.bitwise_xor.reduce(X), 6, 4, -512, np.float32(128).view("i4")),
    ),
    "a lock": (
        """if (lane == 0) {
            while (atomicCAS(y + 1, 0, 1)) {}
            __threadfence(); y[0] += x[i]; __threadfence(); atomicExch(y + 1, 0);
        }""",
        first(X[::32].sum()),
    ),
    "the last block adds up what the others left": (
        """__shared__ bool is_last;
        if (t == 0) { y[2 + blockIdx.x] = x[i]; __threadfence();
            is_last = atomicAdd(y + 1, 1) == 3; }
        __syncthreads();
        if (is_last && t == 5) y[0] = y[2] + y[3] + y[4] + y[5], y[1] = 0;""",
        first(X[::64].sum(), 0, *X[::64]),
    ),
    "waiting for a later thread's flag": (
        """__shared__ volatile int flag; __shared__ int value;
        if (t == 0) flag = 0;
        __syncthreads();
        if (t == 63) { value = x[i]; __threadfence_block(); flag = 1; }
        if (t == 0) { while (!flag) {} __threadfence_block(); y[blockIdx.x] = value; }""",
        first(ROWS[:, 63]),
    ),
    "shuffles": (
        """y[i] = __shfl_sync(~0u, x[i], 3, 8) + 100 * __shfl_up_sync(~0u, x[i], 2, 16)
            + 10000 * __shfl_down_sync(~0u, x[i], 5) + 1000000 * int(sum_of<4>(double(x[i])));""",
        X[ALL // 8 * 8 + 3]
        + 100 * X[ALL - 2 * (LANE % 16 >= 2)]
        + 10000 * X[ALL + 5 * (LANE < 27)]
        + 1000000 * each(X.reshape(-1, 4).sum(1), 4),
    ),
    "votes": (
        """y[i] = __ballot_sync(~0u, x[i] > 50) ^ __any_sync(~0u, x[i] > 97)
            ^ __all_sync(~0u, x[i] > 2) ^ __match_any_sync(~0u, lane / 8)
            ^ __syncthreads_count(x[i] > 50);""",
        bits(X > 50)
        ^ each((WARPS > 97).any(1) ^ (WARPS > 2).all(1), 32)
        ^ (255 << LANE // 8 * 8).astype(np.int32)
        ^ each((ROWS > 50).sum(1), 64),
    ),
    "a part of a warp, after the rest has returned": (
        "if (lane >= 8) return; y[i] = __reduce_add_sync(0xff, x[i]);",
        each(WARPS[:, :8].sum(1), 32) * (LANE < 8),
    ),
    "cooperative groups": (
        """auto block = cg::this_thread_block(); auto tile = cg::tiled_partition<16>(block);
        int sum = cg::reduce(tile, x[i], cg::plus<int>()); cg::sync(block);
        y[cg::this_grid().thread_rank()] = sum + 2000 * cg::inclusive_scan(tile, x[i])
            + tile.shfl_down(x[i], 1) + tile.meta_group_rank() + tile.ballot(t % 2);""",
        each(X.reshape(-1, 16).sum(1), 16)
        + 2000 * X.reshape(-1, 16).cumsum(1).ravel()
        + X[ALL + (ALL % 16 < 15)]
        + ALL % 64 // 16
        + 0xAAAA,
    ),
    "a group's copy, and the lanes that are together": (
        """__shared__ int s[64]; auto block = cg::this_thread_block();
        cg::memcpy_async(block, s, x + i - t, sizeof s); cg::wait(block);
        auto side = cg::binary_partition(cg::tiled_partition<32>(block), t % 2);
        y[i] = side.shfl(s[63 - t], 1) + side.thread_rank();""",
        ROWS[:, ::-1].ravel()[ALL // 32 * 32 + 2 + ALL % 2] + LANE // 2,
    ),
    "half types": (
        """float v = __fdiv_rn(x[i], 100); __half2 h = __floats2half2_rn(v, 1e-6f);
        __half two = __ushort2half_rn(2); h = __hmul2(h, __half2half2(++two));
        y[i] = __half_as_ushort(__low2half(h) + h.y) << 16
            | __bfloat16_as_ushort(__float2bfloat16(v));""",
        (HALVES * 3 + np.float16(1e-6) * 3).view(np.uint16).astype(np.int32) << 16
        | as_bfloat16((X / 100).astype(np.float32)),
    ),
    "vectors, and structs with padding": (
        """__shared__ Pair s[64]; s[t].c = 1; s[t].d = x[i]; __syncthreads(); Pair p = s[t ^ 1];
        int4 v = ((const int4*)x)[i / 4]; y[i] = make_int2(v.w, 0).x + p.c + p.d;""",
        X[ALL // 4 * 4 + 3] + 1 + X[ALL ^ 1],
    ),
    "recursion, a function pointer, and arrays of a thread's and the module's": (
        """int own[4] = {1, 2, 3, 4}; int (*f)(int) = t % 2 ? twice : fibonacci;
        y[i] = f(x[i] % 8) + own[x[i] % 4] + table[x[i] % 3];""",
        np.where(ALL % 2, X % 8 * 2, np.take([0, 1, 1, 2, 3, 5, 8, 13], X % 8)) + X % 4 + X % 3 + 6,
    ),
    "maths": (
        """double v = x[i] / 100.0;
        y[i] = __double2int_rn(1e6 * (sinpi(3 * v) + erfinv(v) + normcdfinv(v)
            + rsqrt(v) + pow(v, 3) + j0(v)))
            + __popc(x[i]) + __clz(x[i]) + min(x[i], 50u) + (int(1e20f * x[i]) >> 30);""",
        np.rint(
            1e6
            * sum(
                f(X / 100)
                for f in (
                    *(lambda v: np.sin(3 * np.pi * v), scipy.special.erfinv, scipy.special.ndtri),
                    *(lambda v: v**-0.5 + v**3, scipy.special.j0),
                )
            )
        )
        + np.bitwise_count(X)
        + (32 - np.frexp(X)[1])
        + np.minimum(X, 50)
        + 1,
    ),
}
