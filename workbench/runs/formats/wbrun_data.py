"""A run's arrays and regions as columns, since there can be one of each for every task."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any

import numpy as np

from workbench.models.codec import fields_of
from workbench.models.descriptions import ArrayInfo, RegionInfo
from workbench.models.machine_checks import require
from workbench.traces.trace import Table

TABLES = {
    # `pattern` is the index of an `ArrayInfo` that has all but the name.
    "arrays": np.dtype([("id", "<i8"), ("pattern", "<i8")]),
    "regions": np.dtype([("id", "<i8"), ("array", "<i8"), ("packed", "?"), ("axes", "<u1")]),
    # Each region's axes in turn.
    "spans": np.dtype([("start", "<i8"), ("stop", "<i8")]),
}
# About what a row takes once it is Python objects.
OBJECT_BYTES = 200
_ROWS_AT_ONCE = 4096

_all_but_name = attrgetter(*list(fields_of(ArrayInfo))[1:])


def split_arrays(arrays: Mapping[int, ArrayInfo]) -> tuple[Table, list[ArrayInfo], list[str]]:
    """Return the table, its patterns and its names."""
    patterns: dict[tuple[Any, ...], int] = {}
    rows = (
        (key, patterns.setdefault(_all_but_name(array), len(patterns)))
        for key, array in arrays.items()
    )
    table = np.fromiter(rows, TABLES["arrays"], len(arrays))
    names = [array.name for array in arrays.values()]
    return table, [ArrayInfo("", *pattern) for pattern in patterns], names


def join_arrays(
    table: Table, patterns: Sequence[ArrayInfo], names: Sequence[str]
) -> dict[int, ArrayInfo]:
    indices, rests = table["pattern"], [_all_but_name(pattern) for pattern in patterns]
    require(len(names) == len(table), "its arrays and their names differ in number")
    require(((indices >= 0) & (indices < len(rests))).all(), "an array has no known pattern")
    rows = zip(table["id"].tolist(), names, indices.tolist(), strict=True)
    arrays = {key: ArrayInfo(name, *rests[index]) for key, name, index in rows}
    require(len(arrays) == len(table), "two of its arrays have the same id")
    return arrays


def split_regions(regions: Mapping[int, RegionInfo]) -> tuple[Table, Table]:
    """Return the tables of the regions and of their spans."""
    rows = ((key, region.array, region.packed, len(region.box)) for key, region in regions.items())
    spans = (span for region in regions.values() for span in region.box)
    return np.fromiter(rows, TABLES["regions"], len(regions)), np.fromiter(spans, TABLES["spans"])


def join_regions(table: Table, spans: Table) -> dict[int, RegionInfo]:
    require(table["axes"].sum() == len(spans), "its regions' axes and spans differ in number")
    # Tiles have few distinct spans, and share one object for each.
    shared: dict[tuple[int, int], tuple[int, int]] = {}
    remaining = (shared.setdefault(span, span) for span in _rows(spans))
    regions = {
        key: RegionInfo(array, tuple(islice(remaining, axes)), packed)
        for key, array, packed, axes in _rows(table)
    }
    require(len(regions) == len(table), "two of its regions have the same id")
    return regions


def _rows(table: Table) -> Iterator[Any]:
    """Yield the rows as tuples, without the memory that all of them at once would take."""
    for first in range(0, len(table), _ROWS_AT_ONCE):
        yield from table[first : first + _ROWS_AT_ONCE].tolist()
