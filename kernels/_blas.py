"""SciPy's BLAS and LAPACK for numba variants: in place, and without the GIL.

They expect Fortran order, so they see each of our C-ordered tiles as its transpose. Our lower
triangle is their upper one. The functions here also take blocks of tiles, and check nothing.
"""

import math
from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address

_KINDS = {"c": types.uint8, "i": types.int32, "d": types.float64}


def _routine(library: str, name: str, parameters: str) -> Any:
    """Declare a routine whose parameters point to a `c`haracter, an `i`nteger or `d`oubles."""
    # Code that calls a name, unlike code that holds an address, can be cached on disk.
    symbol = f"workbench_{library}_{name}"
    add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    pointers = [types.CPointer(_KINDS[kind]) for kind in parameters]
    return types.ExternalFunction(symbol, types.void(*pointers))


dgemm = _routine("blas", "dgemm", "cciiiddididdi")
dsyrk = _routine("blas", "dsyrk", "cciiddiddi")
dpotrf = _routine("lapack", "dpotrf", "cidii")

UPPER, PLAIN, TRANSPOSED = b"UNT"


def flag(code: int) -> Any:
    return np.full(1, code, np.uint8).ctypes


def integer(value: int) -> Any:
    return np.full(1, value, np.int32).ctypes


def double(value: float) -> Any:
    return np.full(1, value, np.float64).ctypes


def pitch(block: Any) -> Any:
    return integer(block.strides[0] // 8)


def subtract_product(a: Any, b: Any, c: Any) -> None:
    """Subtract `a @ b.T` from `c`."""
    dgemm(
        flag(TRANSPOSED), flag(PLAIN), integer(len(b)), integer(len(a)), integer(a.shape[1]),
        double(-1), b.ctypes, pitch(b), a.ctypes, pitch(a), double(1), c.ctypes, pitch(c),
    )  # fmt: skip


def subtract_square(a: Any, c: Any) -> None:
    """Subtract `a @ a.T` from the lower triangle of `c`."""
    dsyrk(
        flag(UPPER), flag(TRANSPOSED), integer(len(a)), integer(a.shape[1]),
        double(-1), a.ctypes, pitch(a), double(1), c.ctypes, pitch(c),
    )  # fmt: skip


def factorise(a: Any) -> bool:
    """Replace the lower triangle of `a` with its Cholesky factor, and say if it has one."""
    info = np.zeros(1, np.int32)
    dpotrf(flag(UPPER), integer(len(a)), a.ctypes, pitch(a), info.ctypes)
    # OpenBLAS lets a NaN through. Wherever one starts, it reaches the diagonal.
    for i in range(len(a)):
        if not math.isfinite(a[i, i]):
            return False
    return bool(info[0] == 0)
