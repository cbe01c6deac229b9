"""Turn any number of intervals into about one bar per pixel."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# A trace of StarPU's may name every task differently, and a table of bars by kinds is then huge.
_FEW_KINDS = 256


@dataclass(frozen=True)
class Bars:
    """Bars that each stand for one interval, or for several too narrow to tell apart."""

    lane: Indices
    start: Floats
    end: Floats
    kind: Indices
    """The kind that takes the most time in the bar."""
    count: Indices
    busy: Floats
    """The sum of the bar's intervals, which leaves out the gaps between them."""
    member: Indices
    """The index of one of the bar's intervals."""
    bar_of: Indices
    """The bar of each interval."""

    def total(self, values: NDArray[np.generic]) -> Floats:
        """Sum a value per interval into a value per bar."""
        return sum_by(self.bar_of, values, len(self.lane))


def sum_by(group: Indices, values: NDArray[np.generic], groups: int) -> Floats:
    """Sum `values` into the groups numbered from 0 to `groups`."""
    return np.bincount(group, values.astype(np.float64), groups).astype(np.float64)


def merge(
    lane: Indices,
    start: Floats,
    end: Floats,
    kind: Indices,
    *,
    window: tuple[float, float],
    columns: int,
) -> Bars:
    """Cut `window` into columns, and merge the narrow intervals that share a lane and a column.

    An interval at least one column wide keeps a bar of its own. Unless there are very many
    kinds, nothing is sorted, so the cost is linear.
    """
    width = (window[1] - window[0]) / columns
    length = end - start
    middle = (start + end) / 2 - window[0]
    cell = lane * columns + np.clip(middle / width, 0, columns - 1).astype(np.intp)
    wide = np.flatnonzero(length >= width)
    cell[wide] = cell.max(initial=0) + 1 + np.arange(len(wide))
    bar_of, cells = _renumber(cell)
    size = len(cells)

    first, last = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(first, bar_of, start)
    np.maximum.at(last, bar_of, end)
    member = np.empty(size, np.intp)
    member[bar_of] = np.arange(len(bar_of))

    return Bars(
        lane=lane[member],
        start=first,
        end=last,
        kind=_dominant(bar_of, size, kind, length),
        count=np.bincount(bar_of, minlength=size),
        busy=sum_by(bar_of, length, size),
        member=member,
        bar_of=bar_of,
    )


def _dominant(bar_of: Indices, bars: int, kind: Indices, length: Floats) -> Indices:
    """Return the kind that takes the most time in each bar."""
    dense_kind, kinds = _renumber(kind)
    if not bars:
        return kinds
    # Every interval weighs something, so that one of no length still gives its bar a kind.
    pair, weight = bar_of * len(kinds) + dense_kind, length + 1e-15
    if len(kinds) <= _FEW_KINDS:
        shares = sum_by(pair, weight, bars * len(kinds)).reshape(bars, -1)
        longest: Indices = shares.argmax(axis=1)
        return kinds[longest]
    pairs, which = np.unique(pair, return_inverse=True)
    bar, dense_kind = np.divmod(pairs, len(kinds))
    order = np.lexsort((-sum_by(which, weight, len(pairs)), bar))
    longest = dense_kind[order[np.searchsorted(bar, np.arange(bars))]]
    return kinds[longest]


def _renumber(values: Indices) -> tuple[Indices, Indices]:
    """Return each value's rank among the distinct values, and those values."""
    used = np.bincount(values) > 0
    return (np.cumsum(used) - 1)[values], np.flatnonzero(used)
