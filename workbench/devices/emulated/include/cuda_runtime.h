// What CUDA C++ has built in. Every kernel for cuda:cpu begins with this.
//
// Functions named `__wb_` are in blocks.c, but for `__wb_wait`, where a thread is suspended.
#pragma once
// As for CuPy, a function with no attribute is for the device. This lasts to the source's end.
#pragma clang force_cuda_host_device begin

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 0
#define CUDART_VERSION 12000
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __device__
#define __grid_constant__
#define __forceinline__ inline
#define __wb_first(first, ...) first
#define __launch_bounds__(...) __attribute__((launch_bounds(__wb_first(__VA_ARGS__, 0))))
#define __maxnreg__(...)
#define __align__(n) __attribute__((aligned(n)))
#define NULL __null
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) ((__VA_ARGS__) ? (void)0 : __wb_fail("The assertion `" #__VA_ARGS__ "` fails"))
#endif

typedef unsigned long size_t;
typedef long ptrdiff_t, clock_t;
typedef unsigned __wb_u32;
typedef unsigned long long __wb_u64;

extern "C" {
__device__ void __wb_wait(int), __wb_fence(), __wb_vote(int), __wb_offer(__wb_u32, __wb_u64);
__device__ __wb_u32 __wb_tally(), __wb_present(), __wb_votes();
__device__ __wb_u64 __wb_offered(__wb_u32), __wb_nanoseconds();
[[noreturn]] __device__ void __wb_fail(const char*);
__device__ int printf(const char*, ...);
}
inline void* operator new(size_t, void* place) noexcept { return place; }
inline void* memcpy(void* to, const void* from, size_t n) { return __builtin_memcpy(to, from, n); }
inline void* memset(void* to, int byte, size_t n) { return __builtin_memset(to, byte, n); }
[[noreturn]] inline void __trap() { __wb_fail("__trap() is called"); }
inline long long clock64() { return __wb_nanoseconds(); }
inline clock_t clock() { return clock64(); }
inline void __nanosleep(unsigned) {}
template <class To, class From> To __wb_bits(From from) { return __builtin_bit_cast(To, from); }

// Vectors

#define __WB_VECTORS(N, T) \
    struct N##1 { T x; }; \
    struct alignas(2 * sizeof(T)) N##2 { T x, y; }; \
    struct N##3 { T x, y, z; }; \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) N##4 { T x, y, z, w; }; \
    constexpr N##1 make_##N##1(T x) { return {x}; } \
    constexpr N##2 make_##N##2(T x, T y) { return {x, y}; } \
    constexpr N##3 make_##N##3(T x, T y, T z) { return {x, y, z}; } \
    constexpr N##4 make_##N##4(T x, T y, T z, T w) { return {x, y, z, w}; }
__WB_VECTORS(char, signed char) __WB_VECTORS(uchar, unsigned char)
__WB_VECTORS(short, short) __WB_VECTORS(ushort, unsigned short)
__WB_VECTORS(int, int) __WB_VECTORS(uint, unsigned)
__WB_VECTORS(long, long) __WB_VECTORS(ulong, unsigned long)
__WB_VECTORS(longlong, long long) __WB_VECTORS(ulonglong, unsigned long long)
__WB_VECTORS(float, float) __WB_VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};
extern const __device__ uint3 threadIdx, blockIdx;
extern const __device__ dim3 blockDim, gridDim;
constexpr int warpSize = 32;

// Barriers and warps

inline unsigned __wb_rank() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
inline unsigned __wb_lane() { return __wb_rank() % 32; }
#define __syncthreads __wb_syncthreads  // Clang has its own, which cannot be defined.
inline void __syncthreads() { __wb_wait(2); }
inline int __syncthreads_count(int p) { return __wb_vote(p != 0), __wb_wait(2), __wb_tally(); }
inline int __syncthreads_or(int p) { return __syncthreads_count(p) != 0; }
inline int __syncthreads_and(int p) { return __syncthreads_count(!p) == 0; }
inline void __threadfence() { __wb_fence(); }
inline void __threadfence_block() { __wb_fence(); }
inline void __threadfence_system() { __wb_fence(); }

template <class T> void __wb_meet(unsigned mask, T value) {
    static_assert(sizeof(T) <= 8, "a warp exchanges at most 8 bytes at once");
    __wb_u64 bits = 0;
    __builtin_memcpy(&bits, &value, sizeof(T));
    __wb_offer(mask, bits);
    __wb_wait(3);
}
template <class T> T __wb_value_of(unsigned lane, T like) {
    __wb_u64 bits = __wb_offered(lane);
    __builtin_memcpy(&like, &bits, sizeof(T));
    return like;
}
template <class T> T __wb_shuffle(unsigned mask, T value, unsigned lane) {
    return __wb_meet(mask, value), __wb_value_of(lane, value);
}
template <class T> T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
    return __wb_shuffle(mask, value, (__wb_lane() & -width) | (lane & (width - 1)));
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32) {
    unsigned lane = __wb_lane();
    return by %= 32, __wb_shuffle(mask, value, (lane & (width - 1)) < by ? lane : lane - by);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32) {
    unsigned lane = __wb_lane();
    return by %= 32, __wb_shuffle(mask, value, (lane & (width - 1)) + by < width ? lane + by : lane);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
    unsigned lane = __wb_lane(), other = lane ^ (bits & 31);
    return __wb_shuffle(mask, value, other > (lane | (width - 1)) ? lane : other);
}
inline void __syncwarp(unsigned mask = ~0u) { __wb_meet(mask, 0); }
inline unsigned __activemask() { return __wb_meet(0, 0), __wb_present(); }
inline unsigned __ballot_sync(unsigned mask, int p) { return __wb_meet(mask, p), __wb_votes(); }
inline int __any_sync(unsigned mask, int p) { return __ballot_sync(mask, p) != 0; }
inline int __all_sync(unsigned mask, int p) { return __ballot_sync(mask, !p) == 0; }
inline int __uni_sync(unsigned mask, int p) {
    unsigned votes = __ballot_sync(mask, p);
    return !votes || votes == __wb_present();
}
template <class T> unsigned __match_any_sync(unsigned mask, T value) {
    __wb_meet(mask, value);
    unsigned same = 0;
    for (int i = 0; i < 32; i++) same |= unsigned(__wb_offered(i) == __wb_offered(__wb_lane())) << i;
    return same & __wb_present();
}
template <class T> unsigned __match_all_sync(unsigned mask, T value, int* all) {
    unsigned same = __match_any_sync(mask, value);
    return (*all = same == __wb_present()) ? mask : 0;
}
#define __WB_REDUCE(name, combined) \
    template <class T> T __reduce_##name##_sync(unsigned mask, T a) { \
        __wb_meet(mask, a); \
        for (unsigned rest = __wb_present() & ~(1u << __wb_lane()); rest; rest &= rest - 1) { \
            T b = __wb_value_of(__builtin_ctz(rest), a); \
            a = combined; \
        } \
        return a; \
    }
__WB_REDUCE(add, a + b) __WB_REDUCE(min, b < a ? b : a) __WB_REDUCE(max, b > a ? b : a)
__WB_REDUCE(and, a & b) __WB_REDUCE(or, a | b) __WB_REDUCE(xor, a ^ b)

// Atomics. They are ordered, since a block that waits for another may run on another core.

#define __WB_SCOPES(T, name, parameters, ...) \
    inline T name parameters { __VA_ARGS__; } \
    inline T name##_block parameters { __VA_ARGS__; } \
    inline T name##_system parameters { __VA_ARGS__; }
#define __WB_ATOMIC(T, name, how) \
    __WB_SCOPES(T, atomic##name, (T* p, T v), return __atomic_##how(p, v, __ATOMIC_SEQ_CST))
#define __WB_CAS(T) \
    __WB_SCOPES(T, atomicCAS, (T* p, T old, T v), return __sync_val_compare_and_swap(p, old, v))
#define __WB_ATOMICS(T) \
    __WB_ATOMIC(T, Min, fetch_min) __WB_ATOMIC(T, Max, fetch_max) __WB_ATOMIC(T, And, fetch_and) \
    __WB_ATOMIC(T, Or, fetch_or) __WB_ATOMIC(T, Xor, fetch_xor)
#define __WB_COUNTERS(T) \
    __WB_ATOMICS(T) __WB_ATOMIC(T, Add, fetch_add) __WB_ATOMIC(T, Exch, exchange_n) __WB_CAS(T)
__WB_COUNTERS(int) __WB_COUNTERS(unsigned) __WB_COUNTERS(__wb_u64) __WB_ATOMICS(long long)
__WB_ATOMIC(int, Sub, fetch_sub) __WB_ATOMIC(unsigned, Sub, fetch_sub) __WB_CAS(unsigned short)
__WB_ATOMIC(float, Add, fetch_add) __WB_ATOMIC(double, Add, fetch_add)
__WB_SCOPES(float, atomicExch, (float* p, float v),
            return __wb_bits<float>(atomicExch((int*)p, __wb_bits<int>(v))))
template <class T, class F> T __wb_update(T* p, F next) {
    for (T old = __atomic_load_n(p, __ATOMIC_SEQ_CST);;)
        if (__atomic_compare_exchange_n(p, &old, next(old), false, 5, 5)) return old;
}
__WB_SCOPES(unsigned, atomicInc, (unsigned* p, unsigned v),
            return __wb_update(p, [=](unsigned old) { return old >= v ? 0 : old + 1; }))
__WB_SCOPES(unsigned, atomicDec, (unsigned* p, unsigned v),
            return __wb_update(p, [=](unsigned old) { return !old || old > v ? v : old - 1; }))

#define __WB_LOAD(name) template <class T> T name(const T* p) { return *p; }
#define __WB_STORE(name) template <class T, class V> void name(T* p, V v) { *p = v; }
__WB_LOAD(__ldg) __WB_LOAD(__ldca) __WB_LOAD(__ldcg) __WB_LOAD(__ldcs) __WB_LOAD(__ldlu)
__WB_LOAD(__ldcv) __WB_STORE(__stwb) __WB_STORE(__stcg) __WB_STORE(__stcs) __WB_STORE(__stwt)

#include "math_functions.h"
