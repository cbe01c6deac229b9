// CUDA's functions of numbers. The fast and approximate ones are exact here.
#pragma once

template <bool, class T> struct __wb_if {};
template <class T> struct __wb_if<true, T> { typedef T type; };
// As in C++, integers and mixed types count as doubles.
#define __WB_REAL(T) __is_arithmetic(T)
#define __WB_1(name, of_float, of_double) \
    inline float name##f(float x) { return of_float; } \
    inline float name(float x) { return of_float; } \
    inline double name(double x) { return of_double; } \
    template <class T> typename __wb_if<__is_integral(T), double>::type name(T x) { \
        return name(double(x)); \
    }
#define __WB_2(name, of_float, of_double) \
    inline float name##f(float x, float y) { return of_float; } \
    inline float name(float x, float y) { return of_float; } \
    inline double name(double x, double y) { return of_double; } \
    template <class T, class U> \
    typename __wb_if<__WB_REAL(T) && __WB_REAL(U), double>::type name(T x, U y) { \
        return name(double(x), double(y)); \
    }
#define __WB_C1(name) __WB_1(name, __builtin_##name##f(x), __builtin_##name(x))
#define __WB_C2(name) __WB_2(name, __builtin_##name##f(x, y), __builtin_##name(x, y))
#define __WB_OWN(name, value) __WB_1(name, value, value)
__WB_C1(sqrt) __WB_C1(cbrt) __WB_C1(exp) __WB_C1(exp2) __WB_C1(exp10) __WB_C1(expm1) __WB_C1(log)
__WB_C1(log2) __WB_C1(log10) __WB_C1(log1p) __WB_C1(logb) __WB_C1(sin) __WB_C1(cos) __WB_C1(tan)
__WB_C1(asin) __WB_C1(acos) __WB_C1(atan) __WB_C1(sinh) __WB_C1(cosh) __WB_C1(tanh) __WB_C1(asinh)
__WB_C1(acosh) __WB_C1(atanh) __WB_C1(erf) __WB_C1(erfc) __WB_C1(tgamma) __WB_C1(lgamma)
__WB_C1(fabs) __WB_C1(floor) __WB_C1(ceil) __WB_C1(trunc) __WB_C1(round) __WB_C1(rint)
__WB_C1(nearbyint) __WB_C2(pow) __WB_C2(atan2) __WB_C2(hypot) __WB_C2(fmod) __WB_C2(remainder)
__WB_C2(fmin) __WB_C2(fmax) __WB_C2(fdim) __WB_C2(copysign) __WB_C2(nextafter)
inline float pow(float x, int y) { return powf(x, y); }

#define __WB_BESSEL(name) \
    extern "C" __device__ double __wb_libm_##name(double); \
    __WB_OWN(name, __wb_libm_##name(x))
__WB_BESSEL(j0) __WB_BESSEL(j1) __WB_BESSEL(y0) __WB_BESSEL(y1)

// The nearest half turn is taken out first, so that these are exact at its multiples.
inline double __wb_sinpi(double x, int quarters) {
    double turns = rint(2 * x), rest = (x - turns / 2) * 3.141592653589793;
    int quadrant = (int(fmod(turns, 4.0)) + quarters) & 3;
    return (quadrant & 2 ? -1 : 1) * (quadrant & 1 ? cos(rest) : sin(rest)) + 0.0;
}
// Newton's method on the logarithm, which is concave, so it converges from anywhere.
inline double __wb_erfcinv(double y) {
    double tail = y > 1 ? 2 - y : y, x = sqrt(-log(tail));
    for (int i = 0; i < 12 && tail > 0; i++)
        x += log(erfc(x) / tail) * erfc(x) * exp(x * x) * 0.886226925452758;
    return y > 1 ? -x : x;
}
inline double __wb_erfinv(double y) {
    double x = __wb_erfcinv(1 - fabs(y));
    return copysign(fabs(y) < 0.5 ? x - (erf(x) - fabs(y)) * exp(x * x) * 0.886226925452758 : x, y);
}
__WB_OWN(rsqrt, 1 / sqrt(double(x))) __WB_OWN(rcbrt, 1 / cbrt(double(x)))
__WB_OWN(sinpi, __wb_sinpi(x, 0)) __WB_OWN(cospi, __wb_sinpi(x, 1))
__WB_OWN(erfinv, __wb_erfinv(x)) __WB_OWN(erfcinv, __wb_erfcinv(x))
__WB_OWN(normcdf, erfc(-x * 0.7071067811865476) / 2)
__WB_OWN(normcdfinv, -1.4142135623730951 * __wb_erfcinv(2.0 * x))
__WB_2(rhypot, 1 / hypot(x, y), 1 / hypot(x, y))

#define __WB_OTHERS(T, f, c) \
    inline T fma##f(T x, T y, T z) { return __builtin_fma##c(x, y, z); } \
    inline T ldexp##f(T x, int n) { return __builtin_ldexp##c(x, n); } \
    inline T scalbn##f(T x, int n) { return __builtin_ldexp##c(x, n); } \
    inline T frexp##f(T x, int* n) { return __builtin_frexp##c(x, n); } \
    inline T modf##f(T x, T* whole) { return __builtin_modf##c(x, whole); } \
    inline int ilogb##f(T x) { return __builtin_ilogb##c(x); } \
    inline long lrint##f(T x) { return rint(x); } \
    inline long lround##f(T x) { return round(x); } \
    inline long long llrint##f(T x) { return rint(x); } \
    inline long long llround##f(T x) { return round(x); } \
    inline T norm3d##f(T x, T y, T z) { return hypot(hypot(x, y), z); } \
    inline T rnorm3d##f(T x, T y, T z) { return 1 / hypot(hypot(x, y), z); } \
    inline void sincos##f(T x, T* s, T* k) { *s = sin(x), *k = cos(x); } \
    inline void sincospi##f(T x, T* s, T* k) { *s = sinpi(x), *k = cospi(x); }
__WB_OTHERS(float, f, f) __WB_OTHERS(float, , f) __WB_OTHERS(double, , )
inline float nanf(const char*) { return __builtin_nanf(""); }
inline double nan(const char*) { return __builtin_nan(""); }

#define __WB_TEST(name) \
    inline bool name(float x) { return __builtin_##name(x); } \
    inline bool name(double x) { return __builtin_##name(x); }
__WB_TEST(isnan) __WB_TEST(isinf) __WB_TEST(isfinite) __WB_TEST(signbit)

#define __WB_ORDER(R, T, U) \
    inline R min(T a, U b) { return (R)b < (R)a ? (R)b : (R)a; } \
    inline R max(T a, U b) { return (R)b > (R)a ? (R)b : (R)a; }
#define __WB_INTEGER(T) \
    __WB_ORDER(T, T, T) __WB_ORDER(unsigned T, unsigned T, unsigned T) \
    __WB_ORDER(unsigned T, T, unsigned T) __WB_ORDER(unsigned T, unsigned T, T) \
    inline T abs(T x) { return x < 0 ? -x : x; }
__WB_INTEGER(int) __WB_INTEGER(long) __WB_INTEGER(long long)
#define __WB_REAL_ORDER(R, T, U) \
    inline R min(T a, U b) { return fmin(a, b); } \
    inline R max(T a, U b) { return fmax(a, b); }
__WB_REAL_ORDER(float, float, float) __WB_REAL_ORDER(double, double, double)
__WB_REAL_ORDER(double, float, double) __WB_REAL_ORDER(double, double, float)
#define __WB_NAMED_ORDER(T, prefix) \
    inline T prefix##min(T a, T b) { return min(a, b); } \
    inline T prefix##max(T a, T b) { return max(a, b); }
__WB_NAMED_ORDER(unsigned, u) __WB_NAMED_ORDER(long long, ll) __WB_NAMED_ORDER(__wb_u64, ull)
inline float abs(float x) { return fabs(x); }
inline double abs(double x) { return fabs(x); }
inline long labs(long x) { return abs(x); }
inline long long llabs(long long x) { return abs(x); }

#define __WB_FAST(name) inline float __##name(float x) { return name(x); }
__WB_FAST(expf) __WB_FAST(exp10f) __WB_FAST(logf) __WB_FAST(log2f) __WB_FAST(log10f)
__WB_FAST(sinf) __WB_FAST(cosf) __WB_FAST(tanf) __WB_FAST(tanhf)
inline float __powf(float x, float y) { return powf(x, y); }
inline void __sincosf(float x, float* s, float* c) { sincosf(x, s, c); }
inline float __fdividef(float x, float y) { return x / y; }
inline float fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }

// These are never fused with their neighbours.
#define __WB_ROUNDED(T, name, op) \
    inline T name(T x, T y) { _Pragma("clang fp contract(off)") return x op y; }
#define __WB_ARITHMETIC(T, t) \
    __WB_ROUNDED(T, __##t##add_rn, +) __WB_ROUNDED(T, __##t##sub_rn, -) \
    __WB_ROUNDED(T, __##t##mul_rn, *) __WB_ROUNDED(T, __##t##div_rn, /) \
    inline T __##t##rcp_rn(T x) { return 1 / x; } \
    inline T __##t##sqrt_rn(T x) { return sqrt(x); }
__WB_ARITHMETIC(float, f) __WB_ARITHMETIC(double, d)
inline float __fmaf_rn(float x, float y, float z) { return fma(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

#define __WB_CONVERT(T, I, name) \
    inline I __##T##2##name##_rn(T x) { return rint(x); } \
    inline I __##T##2##name##_rz(T x) { return x; } \
    inline I __##T##2##name##_rd(T x) { return floor(x); } \
    inline I __##T##2##name##_ru(T x) { return ceil(x); } \
    inline T __##name##2##T##_rn(I x) { return x; }
#define __WB_CONVERSIONS(T) \
    __WB_CONVERT(T, int, int) __WB_CONVERT(T, unsigned, uint) \
    __WB_CONVERT(T, long long, ll) __WB_CONVERT(T, __wb_u64, ull)
__WB_CONVERSIONS(float) __WB_CONVERSIONS(double)
inline float __double2float_rn(double x) { return x; }
#define __WB_AS(A, a, B, b) \
    inline B __##a##_as_##b(A x) { return __wb_bits<B>(x); } \
    inline A __##b##_as_##a(B x) { return __wb_bits<A>(x); }
__WB_AS(float, float, int, int) __WB_AS(float, float, unsigned, uint)
__WB_AS(double, double, long long, longlong)
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline __wb_u64 __wb_join(unsigned high, unsigned low) { return __wb_u64(high) << 32 | low; }
inline double __hiloint2double(int high, int low) { return __wb_bits<double>(__wb_join(high, low)); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(__wb_u64 x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
inline __wb_u64 __brevll(__wb_u64 x) { return __builtin_bitreverse64(x); }
inline int __mul24(int x, int y) { return (x << 8 >> 8) * (y << 8 >> 8); }
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
inline int __mulhi(int x, int y) { return (long long)x * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return __wb_u64(x) * y >> 32; }
inline long long __mul64hi(long long x, long long y) { return (__int128)x * y >> 64; }
inline __wb_u64 __umul64hi(__wb_u64 x, __wb_u64 y) { return (unsigned __int128)x * y >> 64; }
inline int __hadd(int x, int y) { return ((long long)x + y) >> 1; }
inline int __rhadd(int x, int y) { return ((long long)x + y + 1) >> 1; }
inline unsigned __sad(int x, int y, unsigned z) { return (x > y ? x - y : y - x) + z; }
inline unsigned __usad(unsigned x, unsigned y, unsigned z) { return (x > y ? x - y : y - x) + z; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
    return __wb_join(high, low) << by % 32 >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
    return __wb_join(high, low) >> by % 32;
}
inline unsigned __byte_perm(unsigned x, unsigned y, unsigned s) {
    unsigned bytes = 0;
    for (int i = 0; i < 4; i++) bytes |= (__wb_join(y, x) >> 8 * (s >> 4 * i & 7) & 255) << 8 * i;
    return bytes;
}
