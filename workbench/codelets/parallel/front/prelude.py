"""The operations that C lacks or defines otherwise, in the Python that is translated.

Those that stand for an operator or a ufunc on real numbers become C functions, in which an integer
`//` or `%` is C's, and rounds towards zero. The others are inlined as a user's helpers are.
"""

import math
from typing import Any

import numpy as np

from workbench.codelets.parallel.iterator import parallel


def floor_divide(a: Any, b: Any) -> Any:
    if b == 0 or b == -1:
        return a * b
    return a // b - ((a % b != 0) & ((a < 0) != (b < 0)))


def remainder(a: Any, b: Any) -> Any:
    if a >= 0 and a < b:  # A periodic index seldom needs the division, which is slow.
        return a
    if b == 0 or b == -1:
        return b - b
    rest = a % b
    return rest + b if rest != 0 and (rest < 0) != (b < 0) else rest


def wrap_once(a: Any, b: Any) -> Any:
    return a + b if a < 0 else a - b if a >= b else a


def float_remainder(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    if rest == 0:
        return np.copysign(rest, b)
    return rest + b if (rest < 0) != (b < 0) else rest


def float_floor_divide(a: Any, b: Any) -> Any:
    if b == 0:
        return a / b
    rest = np.fmod(a, b)
    quotient = (a - rest) / b
    if rest != 0 and (rest < 0) != (b < 0):
        quotient -= 1
    whole = np.floor(quotient)
    return whole + 1 if quotient - whole > 0.5 else whole


def integer_power(base: Any, exponent: Any) -> Any:
    result = base - base + 1
    while exponent > 0:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


def gcd(a: Any, b: Any) -> Any:
    while b != 0:
        a, b = b, a % b
    return abs(a)


def lcm(a: Any, b: Any) -> Any:
    return abs(a // np.gcd(a, b) * b) if a else a


def sign(x: Any) -> Any:
    return type(x)(1) if x > 0 else -type(x)(1) if x < 0 else x


def logaddexp(a: Any, b: Any) -> Any:
    return a + math.log(2) if a == b else np.maximum(a, b) + np.log1p(np.exp(-abs(a - b)))


def fmin(a: Any, b: Any) -> Any:
    return b if b < a or a != a else a


def fmax(a: Any, b: Any) -> Any:
    return b if b > a or a != a else a


def heaviside(x: Any, at_zero: Any) -> Any:
    return at_zero if x == 0 else type(x)(x > 0) if x == x else x


def square(x: Any) -> Any:
    return x * x


def reciprocal(x: Any) -> Any:
    return type(x)(1 / x)


def radians(x: Any) -> Any:
    return x * (math.pi / 180)


def degrees(x: Any) -> Any:
    return x * (180 / math.pi)


def isnan(x: Any) -> Any:
    return x != x


def isinf(x: Any) -> Any:
    return abs(x) == math.inf


def isfinite(x: Any) -> Any:
    return abs(x) < math.inf


def signbit(x: Any) -> Any:
    return np.copysign(1, x) < 0


def clip(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


def angle(z: Any) -> Any:
    return np.arctan2(z.imag, z.real)


def sinc(x: Any) -> Any:
    return np.sin(math.pi * x) / (math.pi * x) if x else 1.0


def round_to(x: Any, digits: Any) -> Any:
    return np.rint(x * 10.0**digits) / 10.0**digits


def math_modf(x: Any) -> Any:
    return float(x - np.trunc(x)), float(np.trunc(x))


def math_ldexp(x: Any, exponent: Any) -> Any:
    return float(x) * 2.0 ** int(exponent)


def math_rect(length: Any, phase: Any) -> Any:
    return complex(length * math.cos(phase), length * math.sin(phase))


def fold(array: Any, result: Any, combine: Any) -> Any:
    for k in parallel(array.shape):
        result = combine(result, array[k])
    return result


def extreme(array: Any, result: Any, pick: Any) -> Any:
    """With NaN noted apart, the loop can be vectorised."""
    has_nan = False
    for k in parallel(array.shape):
        value = array[k]
        result = pick(result, value)
        has_nan |= value != value
    return math.nan if has_nan else result


def position(row: Any, best: Any, wins: Any) -> Any:
    """The first NaN wins. It is looked for apart, so that each step waits for one comparison."""
    found, has_nan = 0, False
    for at, value in enumerate(row):
        has_nan |= value != value
        if wins(value, best):
            found, best = at, value
    if has_nan:
        for at, value in enumerate(row):
            if value != value:
                found = at
                break
    return np.int64(found)


def mean(array: Any) -> Any:
    return fold(array, array.dtype.type(0) / 1, np.add) / array.size


def var(array: Any) -> Any:
    return mean(abs(array - mean(array)) ** 2)


def std(array: Any) -> Any:
    return np.sqrt(var(array))


def norm(array: Any, axis: Any = None) -> Any:
    return np.sqrt(np.sum(abs(array / 1) ** 2, axis))


# `type(z)(x, y)` is the complex number of that type with these parts.


def complex_multiply(a: Any, b: Any) -> Any:
    return type(a)(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def complex_square(z: Any) -> Any:
    return type(z)(z.real * z.real - z.imag * z.imag, 2 * z.real * z.imag)


def complex_divide(a: Any, b: Any) -> Any:
    """Dividing by the larger part first keeps the squares from overflowing."""
    if b.real == 0 and b.imag == 0:
        return type(a)(a.real / abs(b.real), a.imag / abs(b.real))
    if abs(b.real) >= abs(b.imag):
        ratio = b.imag / b.real
        scale = b.real + b.imag * ratio
        return type(a)((a.real + a.imag * ratio) / scale, (a.imag - a.real * ratio) / scale)
    ratio = b.real / b.imag
    scale = b.imag + b.real * ratio
    return type(a)((a.real * ratio + a.imag) / scale, (a.imag * ratio - a.real) / scale)


def complex_power(a: Any, b: Any) -> Any:
    return type(a)(b == 0) if a == 0 else np.exp(b * np.log(a))


def complex_absolute(z: Any) -> Any:
    return np.hypot(z.real, z.imag)


def complex_exp(z: Any) -> Any:
    length = np.exp(z.real)
    return type(z)(length * np.cos(z.imag), length * np.sin(z.imag))


def complex_log(z: Any) -> Any:
    return type(z)(np.log(abs(z)), np.arctan2(z.imag, z.real))


def complex_sqrt(z: Any) -> Any:
    larger = np.sqrt((abs(z) + abs(z.real)) / 2)
    smaller = abs(z.imag) / (2 * larger) if larger else larger
    if z.real >= 0:
        return type(z)(larger, np.copysign(smaller, z.imag))
    return type(z)(smaller, np.copysign(larger, z.imag))


def complex_sin(z: Any) -> Any:
    return type(z)(np.sin(z.real) * np.cosh(z.imag), np.cos(z.real) * np.sinh(z.imag))


def complex_cos(z: Any) -> Any:
    return type(z)(np.cos(z.real) * np.cosh(z.imag), -np.sin(z.real) * np.sinh(z.imag))


def complex_sinh(z: Any) -> Any:
    return type(z)(np.sinh(z.real) * np.cos(z.imag), np.cosh(z.real) * np.sin(z.imag))


def complex_cosh(z: Any) -> Any:
    return type(z)(np.cosh(z.real) * np.cos(z.imag), np.sinh(z.real) * np.sin(z.imag))


def complex_tanh(z: Any) -> Any:
    """This form cannot overflow."""
    a, b = np.tanh(z.real), np.tan(z.imag)
    return type(z)(a, b) / type(z)(1, a * b)


def complex_tan(z: Any) -> Any:
    return np.tanh(z * 1j) * -1j


def complex_isnan(z: Any) -> Any:
    return np.isnan(z.real) | np.isnan(z.imag)


def complex_isinf(z: Any) -> Any:
    return np.isinf(z.real) | np.isinf(z.imag)


def complex_isfinite(z: Any) -> Any:
    return np.isfinite(z.real) & np.isfinite(z.imag)


complex_reciprocal, deg2rad, rad2deg = reciprocal, radians, degrees
