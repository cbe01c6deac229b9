"""`wb.parallel`, as plain Python sees it."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, SupportsIndex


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
