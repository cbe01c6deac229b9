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
sgetrf, dgetrf = (_routine("lapack", name, "iiriii") for name in ("sgetrf", "dgetrf"))

UPPER, LOWER, PLAIN, TRANSPOSED, LEFT, RIGHT, UNIT = np.array([*b"ULNTLRU"], np.uint8)[:, None]


def integer(value: int) -> Any:
    cell = np.empty(1, np.int32)
    cell[0] = value
    return cell.ctypes


def multiply(a: Any, b: Any, c: Any, factor: float, form: Any) -> None:
    """Add `factor * a @ b` to `c`, where `b` is `PLAIN` or is first `TRANSPOSED`."""
    factors, size = np.empty(2, c.dtype), c.itemsize
    factors[0], factors[1] = factor, 1
    arguments = (
        form.ctypes, PLAIN.ctypes, integer(c.shape[1]), integer(len(a)), integer(a.shape[1]),
        factors.ctypes, b.ctypes, integer(b.strides[0] // size),
        a.ctypes, integer(a.strides[0] // size),
        factors[1:].ctypes, c.ctypes, integer(c.strides[0] // size),
    )  # fmt: skip
    dgemm(*arguments) if size == 8 else sgemm(*arguments)


def subtract_square(a: Any, c: Any) -> None:
    """Subtract `a @ a.T` from the lower triangle of `c`."""
    factors, size = np.empty(2, c.dtype), c.itemsize
    factors[0], factors[1] = -1, 1
    arguments = (
        UPPER.ctypes, TRANSPOSED.ctypes, integer(len(a)), integer(a.shape[1]),
        factors.ctypes, a.ctypes, integer(a.strides[0] // size),
        factors[1:].ctypes, c.ctypes, integer(c.strides[0] // size),
    )  # fmt: skip
    dsyrk(*arguments) if size == 8 else ssyrk(*arguments)


def solve_triangle(a: Any, b: Any, left: int, lower: int, unit: int) -> None:
    """Multiply `b` by the inverse of a triangle of `a`, as the codelet `divide` does."""
    one, size = np.empty(1, b.dtype), b.itemsize
    one[0] = 1
    arguments = (
        (RIGHT if left else LEFT).ctypes, (UPPER if lower else LOWER).ctypes, PLAIN.ctypes,
        (UNIT if unit else PLAIN).ctypes, integer(b.shape[1]), integer(len(b)), one.ctypes,
        a.ctypes, integer(a.strides[0] // size), b.ctypes, integer(b.strides[0] // size),
    )  # fmt: skip
    dtrsm(*arguments) if size == 8 else strsm(*arguments)


def factorise(a: Any) -> bool:
    """Replace the lower triangle of `a` with its Cholesky factor, and say if it has one."""
    info, size = np.empty(1, np.int32), a.itemsize
    arguments = (
        UPPER.ctypes,
        integer(len(a)),
        a.ctypes,
        integer(a.strides[0] // size),
        info.ctypes,
    )
    dpotrf(*arguments) if size == 8 else spotrf(*arguments)
    # OpenBLAS lets a NaN through. Wherever one starts, it reaches the diagonal.
    for i in range(len(a)):
        if not math.isfinite(a[i, i]):
            return False
    return bool(info[0] == 0)


def factorise_with_pivots(columns: Any, pivots: Any) -> bool:
    """Replace `columns.T` with its LU factors, and say if no pivot is zero. Rows count from 1."""
    info, (width, height) = np.empty(1, np.int32), columns.shape
    arguments = (
        integer(height), integer(width), columns.ctypes, integer(height), pivots.ctypes, info.ctypes
    )  # fmt: skip
    dgetrf(*arguments) if columns.itemsize == 8 else sgetrf(*arguments)
    return bool(info[0] == 0)
