"""What the CPU and CUDA variants of the tile codelets check. BLAS itself trusts its caller."""

from typing import Any

import numpy as np

NOT_POSITIVE_DEFINITE = (
    "The matrix is not positive definite, or not finite. If it is only singular to rounding, "
    "add a small number to its diagonal."
)
SINGULAR = (
    "The matrix is singular, or not finite. If it is finite, `numpy.linalg.lstsq` gives a "
    "least-squares solution."
)
_MISFIT = "The shapes of the tiles do not fit each other. See `help` on the codelet."
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


def check_tile(tile: Any, rows: int, columns: int, like: Any) -> None:
    if tile.shape != (rows, columns):
        raise ValueError(_MISFIT)
    if not (tile.dtype == like.dtype and (tile.dtype == _DOUBLE or tile.dtype == _SINGLE)):
        raise TypeError("The tiles must all be float32, or all float64.")
