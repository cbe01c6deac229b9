"""SciPy's BLAS and LAPACK for numba variants: in place, and without the GIL.

They expect Fortran order, so they see each of our C-ordered tiles as its transpose. Our lower
triangle is their upper one. The functions here also take blocks of tiles, and check nothing:
all must be float32, or all float64.
"""

import math
from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address

_POINTERS = {"c": types.CPointer(types.uint8), "i": types.CPointer(types.int32), "r": types.voidptr}


def _routine(library: str, name: str, parameters: str) -> Any:
    """Declare a routine whose parameters point to a `c`haracter, an `i`nteger or `r`eals."""
    # Code that calls a name, unlike code that holds an address, can be cached on disk.
    symbol = f"workbench_{library}_{name}"
    add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    pointers = [_POINTERS[kind] for kind in parameters]
    return types.ExternalFunction(symbol, types.void(*pointers))


sgemm, dgemm = (_routine("blas", name, "cciiirririrri") for name in ("sgemm", "dgemm"))
ssyrk, dsyrk = (_routine("blas", name, "cciirrirri") for name in ("ssyrk", "dsyrk"))
strsm, dtrsm = (_routine("blas", name, "cccciirriri") for name in ("strsm", "dtrsm"))
spotrf, dpotrf = (_routine("lapack", name, "cirii") for name in ("spotrf", "dpotrf"))

UPPER, LOWER, PLAIN, TRANSPOSED, LEFT, RIGHT, UNIT = b"ULNTLRU"


def flag(code: int) -> Any:
    return _cell(np.empty(1, np.uint8), code)


def integer(value: int) -> Any:
    return _cell(np.empty(1, np.int32), value)


def real(value: float, like: Any) -> Any:
    return _cell(np.empty(1, like.dtype), value)


def _cell(array: Any, value: float) -> Any:
    array[0] = value
    return array.ctypes


def pitch(block: Any) -> Any:
    return integer(block.strides[0] // block.itemsize)


def multiply(a: Any, b: Any, c: Any, factor: float, form: int) -> None:
    """Add `factor * a @ b` to `c`, where `b` is `PLAIN` or is first `TRANSPOSED`."""
    arguments = (
        flag(form), flag(PLAIN), integer(c.shape[1]), integer(len(a)), integer(a.shape[1]),
        real(factor, c), b.ctypes, pitch(b), a.ctypes, pitch(a), real(1.0, c), c.ctypes, pitch(c),
    )  # fmt: skip
    dgemm(*arguments) if c.itemsize == 8 else sgemm(*arguments)


def subtract_square(a: Any, c: Any) -> None:
    """Subtract `a @ a.T` from the lower triangle of `c`."""
    arguments = (
        flag(UPPER), flag(TRANSPOSED), integer(len(a)), integer(a.shape[1]),
        real(-1.0, c), a.ctypes, pitch(a), real(1.0, c), c.ctypes, pitch(c),
    )  # fmt: skip
    dsyrk(*arguments) if c.itemsize == 8 else ssyrk(*arguments)


def solve_triangle(a: Any, b: Any, left: int, lower: int, unit: int) -> None:
    """Multiply `b` by the inverse of a triangle of `a`, as the codelet `divide` does."""
    arguments = (
        flag(RIGHT if left else LEFT), flag(UPPER if lower else LOWER), flag(PLAIN),
        flag(UNIT if unit else PLAIN), integer(b.shape[1]), integer(len(b)),
        real(1.0, b), a.ctypes, pitch(a), b.ctypes, pitch(b),
    )  # fmt: skip
    dtrsm(*arguments) if b.itemsize == 8 else strsm(*arguments)


def factorise(a: Any) -> bool:
    """Replace the lower triangle of `a` with its Cholesky factor, and say if it has one."""
    info = np.empty(1, np.int32)
    arguments = (flag(UPPER), integer(len(a)), a.ctypes, pitch(a), info.ctypes)
    dpotrf(*arguments) if a.itemsize == 8 else spotrf(*arguments)
    # OpenBLAS lets a NaN through. Wherever one starts, it reaches the diagonal.
    for i in range(len(a)):
        if not math.isfinite(a[i, i]):
            return False
    return bool(info[0] == 0)
