// What the two 16-bit types have in common. Each is computed as a float, and rounded once.
#pragma once

// A number with 16 bits, of which `DIGITS` are the fraction's. `how` rounds to a whole number.
template <int DIGITS, double (*how)(double)> unsigned short __wb_narrow(double x) {
    constexpr int bias = (1 << (14 - DIGITS)) - 1, infinity = (2 * bias + 1) << DIGITS;
    if (x != x) return 0x7fff;
    int sign = signbit(x) << 15, exponent = max(int(__wb_bits<__wb_u64>(x) >> 52 & 2047) - 1023, 1 - bias);
    if (exponent > bias)  // Rounding towards zero stops at the largest number.
        return sign | (infinity - (isfinite(x) && fabs(how(copysign(0.75, x))) < 1));
    // The leading bit adds one to the exponent's field, as does a carry.
    return sign | (((exponent + bias - 1) << DIGITS) + int(fabs(how(ldexp(x, DIGITS - exponent)))));
}
template <int DIGITS> float __wb_widen(unsigned short bits) {
    constexpr int bias = (1 << (14 - DIGITS)) - 1;
    int field = (bits & 0x7fff) >> DIGITS, fraction = bits & ((1 << DIGITS) - 1);
    double size = field == 2 * bias + 1 ? (fraction ? nan("") : __builtin_inf())
        : ldexp(double(fraction | (field != 0) << DIGITS), max(field, 1) - bias - DIGITS);
    return bits >> 15 ? -size : size;
}

#define __WB_SMALL_BINARY(T, op, name) \
    inline T __h##name(T a, T b) { return float(a) op float(b); } \
    inline T##2 __h##name##2(T##2 a, T##2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; } \
    inline T __h##name##_rn(T a, T b) { return __h##name(a, b); } \
    inline T operator op(const T& a, const T& b) { return __h##name(a, b); } \
    inline T##2 operator op(const T##2& a, const T##2& b) { return __h##name##2(a, b); } \
    inline T& operator op##=(T& a, const T& b) { return a = a op b; } \
    inline T##2& operator op##=(T##2& a, const T##2& b) { return a = a op b; }
#define __WB_SMALL_TEST(T, op, name) \
    inline bool __h##name(T a, T b) { return float(a) op float(b); } \
    inline T##2 __h##name##2(T##2 a, T##2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; } \
    inline bool operator op(const T& a, const T& b) { return __h##name(a, b); }
#define __WB_SMALL_MATH(T, name, value) \
    inline T h##name(T a) { float x = a; return value; } \
    inline T##2 h2##name(T##2 a) { return {h##name(a.x), h##name(a.y)}; }
#define __WB_SMALL_INTEGER(T, t, DIGITS, mode, how, I, i) \
    inline T __##i##2##t##_##mode(I x) { return T##_raw{__wb_narrow<DIGITS, how>(x)}; } \
    inline I __##t##2##i##_##mode(T x) { return how(float(x)); }
#define __WB_SMALL_ROUNDING(T, t, DIGITS, mode, how) \
    inline T __float2##t##_##mode(float x) { return T##_raw{__wb_narrow<DIGITS, how>(x)}; } \
    __WB_SMALL_INTEGER(T, t, DIGITS, mode, how, int, int) \
    __WB_SMALL_INTEGER(T, t, DIGITS, mode, how, unsigned, uint) \
    __WB_SMALL_INTEGER(T, t, DIGITS, mode, how, long long, ll) \
    __WB_SMALL_INTEGER(T, t, DIGITS, mode, how, short, short) \
    __WB_SMALL_INTEGER(T, t, DIGITS, mode, how, unsigned short, ushort)

#define __WB_SMALL_FLOAT(T, t, DIGITS) \
    struct T##_raw { unsigned short x; }; \
    struct T { \
        unsigned short __x; \
        T() = default; \
        constexpr T(T##_raw raw) : __x(raw.x) {} \
        template <class N, class = typename __wb_if<__is_arithmetic(N), N>::type> \
        T(N x) : __x(__wb_narrow<DIGITS, rint>(x)) {} \
        operator float() const { return __wb_widen<DIGITS>(__x); } \
        operator T##_raw() const { return {__x}; } \
    }; \
    struct alignas(4) T##2 { \
        T x, y; \
        T##2() = default; \
        T##2(T x, T y) : x(x), y(y) {} \
    }; \
    __WB_SMALL_BINARY(T, +, add) __WB_SMALL_BINARY(T, -, sub) \
    __WB_SMALL_BINARY(T, *, mul) __WB_SMALL_BINARY(T, /, div) \
    __WB_SMALL_TEST(T, ==, eq) __WB_SMALL_TEST(T, !=, neu) __WB_SMALL_TEST(T, <, lt) \
    __WB_SMALL_TEST(T, <=, le) __WB_SMALL_TEST(T, >, gt) __WB_SMALL_TEST(T, >=, ge) \
    __WB_SMALL_MATH(T, sqrt, sqrtf(x)) __WB_SMALL_MATH(T, rsqrt, rsqrtf(x)) \
    __WB_SMALL_MATH(T, rcp, 1 / x) __WB_SMALL_MATH(T, exp, expf(x)) \
    __WB_SMALL_MATH(T, exp2, exp2f(x)) __WB_SMALL_MATH(T, exp10, exp10f(x)) \
    __WB_SMALL_MATH(T, log, logf(x)) __WB_SMALL_MATH(T, log2, log2f(x)) \
    __WB_SMALL_MATH(T, log10, log10f(x)) __WB_SMALL_MATH(T, sin, sinf(x)) \
    __WB_SMALL_MATH(T, cos, cosf(x)) __WB_SMALL_MATH(T, tanh, tanhf(x)) \
    __WB_SMALL_MATH(T, floor, floorf(x)) __WB_SMALL_MATH(T, ceil, ceilf(x)) \
    __WB_SMALL_MATH(T, trunc, truncf(x)) __WB_SMALL_MATH(T, rint, rintf(x)) \
    __WB_SMALL_ROUNDING(T, t, DIGITS, rn, rint) __WB_SMALL_ROUNDING(T, t, DIGITS, rz, trunc) \
    __WB_SMALL_ROUNDING(T, t, DIGITS, rd, floor) __WB_SMALL_ROUNDING(T, t, DIGITS, ru, ceil) \
    inline bool __hne(T a, T b) { return a < b || a > b; } \
    inline T __hneg(T a) { return -float(a); } \
    inline T operator-(const T& a) { return __hneg(a); } \
    inline T& operator++(T& a) { return a += T(1); } \
    inline T& operator--(T& a) { return a -= T(1); } \
    inline T operator++(T& a, int) { T old = a; return ++a, old; } \
    inline T operator--(T& a, int) { T old = a; return --a, old; } \
    inline T __habs(T a) { return fabsf(a); } \
    inline T __hmin(T a, T b) { return fminf(a, b); } \
    inline T __hmax(T a, T b) { return fmaxf(a, b); } \
    inline T __hfma(T a, T b, T c) { return fma(double(a), double(b), double(c)); } \
    inline bool __hisnan(T a) { return isnan(float(a)); } \
    inline int __hisinf(T a) { return isinf(float(a)) ? (float(a) > 0 ? 1 : -1) : 0; } \
    inline T##2 __h2div(T##2 a, T##2 b) { return a / b; } \
    inline T##2 __hneg2(T##2 a) { return {-a.x, -a.y}; } \
    inline T##2 operator-(const T##2& a) { return __hneg2(a); } \
    inline T##2 __habs2(T##2 a) { return {__habs(a.x), __habs(a.y)}; } \
    inline T##2 __hmin2(T##2 a, T##2 b) { return {__hmin(a.x, b.x), __hmin(a.y, b.y)}; } \
    inline T##2 __hmax2(T##2 a, T##2 b) { return {__hmax(a.x, b.x), __hmax(a.y, b.y)}; } \
    inline T##2 __hfma2(T##2 a, T##2 b, T##2 c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
    inline T __float2##t(float x) { return x; } \
    inline T __double2##t(double x) { return x; } \
    inline float __##t##2float(T x) { return x; } \
    inline T##2 make_##t##2(T x, T y) { return {x, y}; } \
    inline T##2 __halves2##t##2(T x, T y) { return {x, y}; } \
    inline T##2 __##t##2##t##2(T x) { return {x, x}; } \
    inline T##2 __float2##t##2_rn(float x) { return {x, x}; } \
    inline T##2 __floats2##t##2_rn(float x, float y) { return {x, y}; } \
    inline T##2 __float22##t##2_rn(float2 v) { return {v.x, v.y}; } \
    inline float2 __##t##22float2(T##2 v) { return {v.x, v.y}; } \
    inline T __low2##t(T##2 v) { return v.x; } \
    inline T __high2##t(T##2 v) { return v.y; } \
    inline float __low2float(T##2 v) { return v.x; } \
    inline float __high2float(T##2 v) { return v.y; } \
    inline short __##t##_as_short(T x) { return x.__x; } \
    inline unsigned short __##t##_as_ushort(T x) { return x.__x; } \
    inline T __short_as_##t(short x) { return __wb_bits<T>(x); } \
    inline T __ushort_as_##t(unsigned short x) { return __wb_bits<T>(x); } \
    inline T atomicAdd(T* p, T v) { \
        auto sum = [=](unsigned short old) { return (__wb_bits<T>(old) + v).__x; }; \
        return __wb_bits<T>(__wb_update((unsigned short*)p, sum)); \
    } \
    inline T##2 atomicAdd(T##2* p, T##2 v) { return {atomicAdd(&p->x, v.x), atomicAdd(&p->y, v.y)}; }
