"""The conjugate gradient method on a CSR matrix. Its scalars stay on the device, as 0-d handles."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import workbench as wb

from ._arguments import Data, as_array, check_count, numbers, real_dtype
from ._lending import lent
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
    with _as_csr(a) as (matrix, dtype):
        return _scale_and_solve(matrix, dtype, b, tolerance, steps, tile, on)


def _scale_and_solve(
    matrix: wb.CompositeHandle,
    dtype: np.dtype[Any],
    b: Data,
    tolerance: float | None,
    steps: int | None,
    tile: int | None,
    on: str | None,
) -> NDArray[Any]:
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
    norm = largest * np.square(given / largest).sum() ** 0.5
    x = _solve(matrix, (given / norm).astype(dtype), tolerance**2, steps, tile, on)
    return np.asarray(x * norm, dtype)


def _solve(
    a: wb.CompositeHandle, b: NDArray[Any], goal: float, steps: int, tile: int, on: str | None
) -> NDArray[Any]:
    """`r` is the residual, `p` the direction, `q` is `a @ p`, and `rr`, `pq` are dot products."""
    x, r, p = wb.zeros(b.size, b.dtype, name="x"), wb.register(b, "r"), wb.register(b.copy(), "p")
    xs, rs, ps, qs = (list(v.tiles(tile)) for v in (x, r, p, wb.empty(b.size, b.dtype, "q")))
    # The scalars have the dtype of the vectors, so a device with no doubles can do float32.
    goal = b.dtype.type(goal)
    rr = wb.register(np.ones((), b.dtype), "rr")
    last_rr, pq, stride = (wb.empty((), b.dtype, name) for name in ("rr'", "pq", "stride"))
    rows, folder = a.tiles(tile) if xs[1:] else [a], Folder(xs, on)
    multiply, measure, move, redirect = (each.options(on=on) for each in (spmv, aim, descend, turn))
    for step in range(1, steps + 1):
        for part, q in zip(rows, qs, strict=True):
            multiply(part, p, q)
        folder.submit(ps, qs, pq, DOT)
        measure(stride, rr, pq, goal)
        for parts in zip(xs, rs, ps, qs, strict=True):
            move(*parts, stride)
        rr, last_rr = last_rr, rr
        folder.submit(rs, rs, rr, DOT)
        for pair in zip(ps, rs, strict=True):
            redirect(*pair, rr, last_rr, goal)
        if step % _STEPS_BETWEEN_READS == 0 or step == steps:
            if np.isnan(residual := rr.read()):
                raise wb.TaskError("The matrix is not positive definite, or not finite.")
            if residual <= goal:
                return np.asarray(x)
    raise np.linalg.LinAlgError(
        f"After {steps} steps the residual is still {rr.read() ** 0.5:.1e} of b. Check that the "
        "matrix is symmetric, or allow more `steps` or a larger `tolerance`."
    )


@contextlib.contextmanager
def _as_csr(a: Any) -> Iterator[tuple[wb.CompositeHandle, np.dtype[Any]]]:
    import scipy.sparse

    if isinstance(a, wb.CompositeHandle):
        sample = a[:0].read()
        if not scipy.sparse.issparse(sample) or sample.dtype != real_dtype(sample.dtype):
            raise TypeError(f"{a!r} must be a CSR matrix of float64 or float32. Convert it.")
        yield a, sample.dtype
        return
    if not scipy.sparse.issparse(a):
        a = np.asarray(numbers(a, "a"))
    elif a.format == "csr" and not a.data.flags.writeable:  # It may be registered.
        a = wb.register(a).read()
    if a.ndim != 2:
        raise ValueError(f"a must have two axes, not the shape {a.shape}.")
    dtype = real_dtype(numbers(np.empty(0, a.dtype), "a").dtype)
    matrix = scipy.sparse.csr_array(a.astype(dtype, copy=False))
    matrix.check_format()
    with contextlib.ExitStack() as stack:
        # Registering the matrix finds the handles of the arrays that are lent.
        for name in ("data", "indices", "indptr"):
            array = getattr(matrix, name)
            if stack.enter_context(lent(array, f"a.{name}", array.dtype)) is None:
                setattr(matrix, name, array.copy())
        yield wb.register(matrix, "a"), dtype


@wb.codelet(modes={"a": wb.R})
def spmv(a: Any, x: wb.R, y: wb.W) -> None:
    """Set `y` to `a @ x`."""
    for i in wb.parallel(y.size):
        total = 0.0
        for k in range(a.indptr[i], a.indptr[i + 1]):
            total += a.data[k] * x[a.indices[k]]
        y[i] = total


# A translation checks each entry's column, and the next kernel must wait for the host's verdict.
add_c_variants(spmv, "sparse.cl", indices=["long", "int"], threads="y_size", block=128)


@wb.codelet
def aim(stride: wb.W, rr: Any, pq: Any, goal: Any) -> None:
    """Set `stride` to the length of the step to the lowest point along `p`."""
    for _ in wb.parallel(1):  # Without such a loop it would run only on CPUs.
        # A NaN shows in the next residual. A kernel that may raise would hold up the next.
        stride[()] = 0 if rr <= goal else rr / pq if 0 < pq < np.inf else np.nan


@wb.codelet
def descend(x: wb.RW, r: wb.RW, p: wb.R, q: wb.R, stride: Any) -> None:
    """Take a step along `p`."""
    for i in wb.parallel(x.size):
        x[i] += stride * p[i]
        r[i] -= stride * q[i]


@wb.codelet
def turn(p: wb.RW, r: wb.R, rr: Any, last_rr: Any, goal: Any) -> None:
    """Make `p` the next direction."""
    if rr > goal:
        for i in wb.parallel(p.size):
            p[i] = r[i] + rr / last_rr * p[i]
