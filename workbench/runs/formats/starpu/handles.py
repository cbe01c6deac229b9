"""The buffers in a `tasks.rec`. Each handle becomes an array of bytes with one region."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.models.descriptions import ArrayInfo, RegionInfo
from workbench.modes import Mode
from workbench.runs.formats.starpu.recutils import Records, spans
from workbench.traces.graph import Rows
from workbench.traces.trace import ACCESS, Mask, Table, distinct

NO_SHAPE = "-"


class Buffers(NamedTuple):
    # Of each handle.
    names: Iterator[str]
    sizes: NDArray[np.int64]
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

    users = np.searchsorted(firsts, uses, "right") - 1
    parameters = records.take_each("Parameters", 0)[rows[users]]
    names = _names(addresses[uses], texts, parameters, uses - firsts[users])
    return Buffers(names, sizes[uses], accesses, totals.clip(max=2**62).astype(np.int64))


def _names(
    addresses: NDArray[np.uint64], texts: list[str], parameters: Rows, places: Rows
) -> Iterator[str]:
    """Yield each address, with the shape at its place in a task's Parameters if there is one."""

    @lru_cache
    def shapes(text: int) -> list[str]:
        words = texts[text].split()
        return words[0].split("_") if len(words) == 1 else words

    for address, text, place in zip(addresses.data, parameters.data, places.data, strict=True):
        shape = "".join(shapes(text)[place : place + 1])
        yield f"{address:x}" if shape in ("", NO_SHAPE) else f"{address:x} {shape}"


def describe(buffers: Buffers) -> tuple[dict[int, ArrayInfo], dict[int, RegionInfo]]:
    # There may be a million handles, but of few sizes.
    extents = {size: ((size,), ((0, size),)) for size in set(buffers.sizes.data)}
    arrays, regions = {}, {}
    for key, (name, size) in enumerate(zip(buffers.names, buffers.sizes.data, strict=True)):
        shape, box = extents[size]
        arrays[key], regions[key] = ArrayInfo(name, shape, "uint8"), RegionInfo(key, box)
    return arrays, regions


def _one_for_each(
    records: Records, name: str, rows: Rows, handles: Rows, is_task: Mask
) -> NDArray[Any]:
    """Return the values of a field that has one for each handle of a task."""
    owners, values = records.take(name)
    listed = np.bincount(owners, minlength=len(records))
    if (wrong := is_task & (listed != handles)).any():
        record = wrong.argmax()
        raise records.mistake(
            record,
            f"the record has {handles[record]} in Handles but {listed[record]} in {name}. "
            + records.remedy(record, "Give one for each handle."),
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
