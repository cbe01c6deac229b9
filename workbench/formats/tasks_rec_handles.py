"""The buffers in a `tasks.rec`. Each handle becomes an array of bytes with one region."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.formats.recutils import Records, spans
from workbench.formats.recutils_text import CUT_SHORT
from workbench.modes import Mode
from workbench.runs.descriptions import ArrayInfo, RegionInfo
from workbench.runs.graph import Rows
from workbench.runs.trace import ACCESS, Table

NO_SHAPE = "-"
Mask = NDArray[np.bool_]


class Buffers(NamedTuple):
    arrays: dict[int, ArrayInfo]
    regions: dict[int, RegionInfo]
    accesses: Table
    # For each row, the sum of its sizes.
    totals: NDArray[np.int64]


def read_buffers(
    records: Records, texts: list[str], rows: Rows, tasks: Table, is_task: Mask, is_hint: Mask
) -> Buffers:
    """`rows` has the record of each row of `tasks`. The masks are by record."""
    owners, addresses = records.take("Handles")
    listed = np.bincount(owners, minlength=len(records))
    if (empty := is_hint & (listed == 0)).any():
        raise records.mistake(empty.argmax(), "this WontUse has no Handles. Add one, or remove it.")
    counts = (listed * (is_task | is_hint))[rows]
    firsts = np.cumsum(counts) - counts
    addresses = addresses[spans((np.cumsum(listed) - listed)[rows], counts)]
    hinted = np.repeat(is_hint[rows], counts)

    accesses = np.empty(len(addresses), ACCESS)
    accesses["task"], accesses["mode"] = np.repeat(tasks["id"], counts), Mode.R
    accesses["mode"][~hinted] = _one_for_each(records, "Modes", rows, listed, is_task)
    sizes = np.zeros(len(addresses), np.int64)
    sizes[~hinted] = _one_for_each(records, "Sizes", rows, listed, is_task)
    totals = np.bincount(np.repeat(np.arange(len(rows)), counts), sizes, len(rows))
    if hinted.any():
        _size_hints(addresses, sizes, hinted)
    accesses["region"], uses = distinct(addresses, sizes, prefer=~hinted)

    @cache
    def shapes(parameters: int) -> list[str]:
        words = texts[parameters].split()
        return words[0].split("_") if len(words) == 1 else words

    @cache
    def extent(size: int) -> tuple[tuple[int], tuple[tuple[int, int]]]:
        return (size,), ((0, size),)

    users = np.searchsorted(firsts, uses, "right") - 1
    described = records.take_each("Parameters", 0)[rows[users]]
    columns = addresses[uses], sizes[uses], described, uses - firsts[users]
    arrays, regions = {}, {}
    for key, (address, size, parameters, place) in enumerate(
        zip(*(c.data for c in columns), strict=True)
    ):
        shape = [word for word in shapes(parameters)[place : place + 1] if word != NO_SHAPE]
        arrays[key] = ArrayInfo(" ".join([f"{address:x}", *shape]), extent(size)[0], "uint8")
        regions[key] = RegionInfo(key, extent(size)[1])
    return Buffers(arrays, regions, accesses, totals.clip(max=2**62).astype(np.int64))


def distinct(*columns: NDArray[Any], prefer: Mask | None = None) -> tuple[Rows, Rows]:
    """Number the distinct rows of `columns` as they first occur. Return those, and one of each.

    That one is the first, among the rows that `prefer` marks if there are any.
    """
    order = np.lexsort(columns if prefer is None else (~prefer, *columns))
    new = np.arange(len(order)) == 0
    for column in columns:
        values = column[order]
        new[1:] |= values[1:] != values[:-1]
    firsts = order[new]
    numbers = np.empty(len(order), np.intp)
    numbers[order] = np.argsort(np.argsort(firsts))[np.cumsum(new) - 1]
    return numbers, np.sort(firsts)


def _one_for_each(
    records: Records, name: str, rows: Rows, handles: Rows, is_task: Mask
) -> NDArray[Any]:
    """Return the values of a field that has one for each handle of a task."""
    owners, values = records.take(name)
    listed = np.bincount(owners, minlength=len(records))
    if (wrong := is_task & (listed != handles)).any():
        record = wrong.argmax()
        cut = records.unclosed and record == len(records) - 1
        raise records.mistake(
            record,
            f"the record has {handles[record]} in Handles but {listed[record]} in {name}. "
            + (CUT_SHORT if cut else "Give one for each handle."),
        )
    return values[spans((np.cumsum(listed) - listed)[rows], (listed * is_task)[rows])]


def _size_hints(addresses: NDArray[np.uint64], sizes: NDArray[np.int64], hinted: Mask) -> None:
    """Give each hint the size that its address last had, or else will have next.

    An address is used again, perhaps for more or less data, once its handle has been freed.
    """
    order = np.argsort(addresses, kind="stable")
    uses, hints = order[~hinted[order]], order[hinted[order]]
    following = np.cumsum(~hinted[order])[hinted[order]]
    for neighbours in (following, following - 1) if len(uses) else ():
        use = uses[neighbours.clip(0, len(uses) - 1)]
        same = addresses[use] == addresses[hints]
        sizes[hints[same]] = sizes[use[same]]
