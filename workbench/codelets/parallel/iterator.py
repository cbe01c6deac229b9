"""`wb.parallel`, as plain Python sees it."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, SupportsIndex

import numba
import numpy as np
from numba import types
from numba.extending import overload


def parallel(*extents: SupportsIndex | Sequence[SupportsIndex]) -> Iterator[Any]:
    """The indices of a loop whose iterations may run in any order and at once.

    `parallel(n)` gives integers, and `parallel(n, m)` or `parallel(x.shape)` gives tuples. A
    codelet with such loops runs on CPU workers, CUDA and OpenCL. Elsewhere it is a plain iterator.
    """
    if not extents:
        raise TypeError("wb.parallel takes the loop's extents, as in wb.parallel(n, m).")
    if len(extents) == 1 and not isinstance(extents[0], Sequence):
        return iter(range(extents[0]))
    sizes: Any = extents[0] if len(extents) == 1 else extents
    return itertools.product(*(range(operator.index(size)) for size in sizes))


@overload(parallel, strict=False)  # type: ignore[untyped-decorator]
def _in_numba(*extents: Any) -> Any:
    """For a kernel that has no translation."""
    if len(extents) == 1 and not isinstance(extents[0], types.BaseTuple):
        return lambda *extents: range(extents[0])
    own, count = ("extents[0]", len(extents[0])) if len(extents) == 1 else ("extents", len(extents))
    sizes = ", ".join(f"np.int64({own}[{axis}])" for axis in range(count))
    return eval(f"lambda *extents: indices({sizes})", {"np": np, "indices": _generator(count)})


@functools.cache
def _generator(count: int) -> Any:
    """No function can return numba's own `np.ndindex`."""
    axes, names = range(count), dict[str, Any]()
    lines = [f"def indices({', '.join(f'n{axis}' for axis in axes)}):"]
    lines += [f"for i{axis} in range(n{axis}):" for axis in axes]
    lines += [f"yield ({''.join(f'i{axis}, ' for axis in axes)})"]
    exec("\n".join(" " * depth + line for depth, line in enumerate(lines)), globals(), names)
    return numba.njit(names["indices"])
