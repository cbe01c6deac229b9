"""The conjugate gradient method on a CSR matrix. Its scalars stay on the device, as 0-d handles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import workbench as wb

from ._arguments import Data, as_array, check_count, numbers, real_dtype
from ._sources import add_c_variants
from ._tiling import default_rows
from .reductions import DOT, Folder

# Reading the residual makes the devices wait. Steps beyond the goal change nothing.
_STEPS_BETWEEN_READS = 8


def conjugate_gradient(
    a: Any,
    b: Data,
    *,
    tolerance: float | None = None,
    steps: int | None = None,
    tile: int | None = None,
    on: str | None = None,
) -> NDArray[Any]:
    """Return the `x` for which `a @ x = b`, where `a` is sparse, symmetric and positive definite.

    It ends when the residual's norm is within `tolerance` of `b`'s: by default, the square root of
    the dtype's precision. If `steps` are not enough, by default 10 for each row, it raises
    `LinAlgError`. `tile` is the number of rows in a tile.
    """
    matrix, dtype = _as_csr(a)
    given, n = np.asarray(numbers(as_array(b, "b"), "b"), np.float64), matrix.shape[0]
    if matrix.shape != (n, n) or given.shape != (n,):
        raise ValueError(
            f"Expected the shapes (n, n) and (n,), not {matrix.shape} and {given.shape}."
        )
    if not np.isfinite(given).all():
        raise ValueError("Some elements of b are not finite.")
    precision = float(np.finfo(dtype).eps)
    tolerance = precision**0.5 if tolerance is None else tolerance
    if not precision <= tolerance < 1:
        raise ValueError(f"In {dtype}, tolerance is from {precision:.1e} to 1, not {tolerance}.")
    steps = 10 * n if steps is None else check_count(steps, "steps", 1)
    tile = (
        default_rows(n, matrix.nbytes // 4, matrix.nbytes, on, iterates=True)
        if tile is None
        else tile
    )
    if not given.any():
        return np.zeros(n, dtype)
    # With a `b` of norm 1, no square overflows or vanishes.
    largest = np.abs(given).max()
    norm = largest * np.linalg.norm(given / largest)
    x = _solve(matrix, (given / norm).astype(dtype), tolerance**2, steps, tile, on)
    return np.asarray(x * norm, dtype)


def _solve(
    a: wb.CompositeHandle, b: NDArray[Any], goal: float, steps: int, tile: int, on: str | None
) -> NDArray[Any]:
    """`r` is the residual, `p` the direction, `q` is `a @ p`, and `rr`, `pq` are dot products."""
    x, r, p = wb.register(0 * b, "x"), wb.register(b, "r"), wb.register(b.copy(), "p")
    xs, rs, ps, qs = (list(v.tiles(tile)) for v in (x, r, p, wb.empty(b.size, b.dtype, "q")))
    rr = wb.register(np.ones((), b.dtype), "rr")
    last_rr, pq, stride = (wb.empty((), b.dtype, name) for name in ("rr'", "pq", "stride"))
    rows, folder = a.tiles(tile), Folder(xs, on)
    for step in range(1, steps + 1):
        for part, q in zip(rows, qs, strict=True):
            spmv.options(on=on)(part, p, q)
        folder.submit(ps, qs, pq, DOT)
        aim.options(on=on)(stride, rr, pq, goal)
        for parts in zip(xs, rs, ps, qs, strict=True):
            descend.options(on=on)(*parts, stride)
        rr, last_rr = last_rr, rr
        folder.submit(rs, rs, rr, DOT)
        for pair in zip(ps, rs, strict=True):
            turn.options(on=on)(*pair, rr, last_rr, goal)
        if (step % _STEPS_BETWEEN_READS == 0 or step == steps) and rr.read() <= goal:
            return np.asarray(x)
    raise np.linalg.LinAlgError(
        f"After {steps} steps the residual is still {rr.read() ** 0.5:.1e} of b. Check that the "
        "matrix is symmetric, or allow more `steps` or a larger `tolerance`."
    )


def _as_csr(a: Any) -> tuple[wb.CompositeHandle, np.dtype[Any]]:
    import scipy.sparse

    if isinstance(a, wb.CompositeHandle):
        sample = a[:0].read()
        if not scipy.sparse.issparse(sample) or sample.dtype != real_dtype(sample.dtype):
            raise TypeError(f"{a!r} must be a CSR matrix of float64 or float32. Convert it.")
        return a, sample.dtype
    if not scipy.sparse.issparse(a):
        a = np.asarray(numbers(a, "a"))
    elif a.format == "csr" and not a.data.flags.writeable:  # It may be registered.
        a = wb.register(a).read()
    if a.ndim != 2:
        raise ValueError(f"a must have two axes, not the shape {a.shape}.")
    dtype = real_dtype(numbers(np.empty(0, a.dtype), "a").dtype)
    matrix = scipy.sparse.csr_array(a.astype(dtype))
    matrix.check_format()
    return wb.register(matrix, "a"), dtype


@wb.codelet(modes={"a": wb.R})
def spmv(a: Any, x: wb.R, y: wb.W) -> None:
    """Set `y` to `a @ x`."""
    for i in range(y.size):
        total = 0.0
        for k in range(a.indptr[i], a.indptr[i + 1]):
            total += a.data[k] * x[a.indices[k]]
        y[i] = total


@wb.codelet
def aim(stride: wb.W, rr: float, pq: float, goal: float) -> None:
    """Set `stride` to the length of the step to the lowest point along `p`."""
    if not (rr <= goal or 0 < pq < np.inf):
        raise np.linalg.LinAlgError("The matrix is not positive definite, or not finite.")
    stride[()] = 0 if rr <= goal else rr / pq


@wb.codelet
def descend(x: wb.RW, r: wb.RW, p: wb.R, q: wb.R, stride: float) -> None:
    """Take a step along `p`."""
    for i in range(x.size):
        x[i] += stride * p[i]
        r[i] -= stride * q[i]


@wb.codelet
def turn(p: wb.RW, r: wb.R, rr: float, last_rr: float, goal: float) -> None:
    """Make `p` the next direction."""
    if rr > goal:
        for i in range(p.size):
            p[i] = r[i] + rr / last_rr * p[i]


add_c_variants(spmv, "sparse.cl", indices=["long", "int"], threads="y_size", block=128)
add_c_variants(aim, "sparse.cl", threads=1, block=1)
add_c_variants(descend, "sparse.cl", threads="x_size", block=128)
add_c_variants(turn, "sparse.cl", threads="p_size", block=128)
