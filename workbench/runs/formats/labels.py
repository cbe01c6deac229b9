"""What the exports say about tasks and data, and how they write it out."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from workbench.basics.files import replacing
from workbench.modes import Mode
from workbench.runs.analysis.tables import format_box
from workbench.traces.graph import grouped, rows_of
from workbench.traces.trace import OWN_SHARE, SCRATCH, Outcome, Table, Trace, array_name

OUTCOMES = {int(outcome): outcome.name.lower() for outcome in Outcome}
_MODES = {mode.value: mode.name for mode in Mode} | {SCRATCH: "Scratch", OWN_SHARE: "Reduce"}
_CHUNK_ROWS = 1 << 14


class Notes(NamedTuple):
    """What other tables hold on a task. `data` has a mode and a region for each argument."""

    tag: str | int | None
    iterations: list[int]
    data: list[str]


@contextmanager
def text_file(path: Path) -> Iterator[TextIO]:
    """Yield a UTF-8 file that takes the place of `path` once it is complete."""
    with replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        try:
            yield text
        finally:
            text.detach()


def encodable(text: str) -> str:
    """Spell out the lone surrogates, which no other program would take."""
    return text.encode("utf-8", "backslashreplace").decode()


def title(trace: Trace) -> str:
    kind = "Predicted run" if trace.predicted else "StarPU trace" if trace.from_starpu else "Run"
    return f"{kind} under {trace.scheduler}" if trace.scheduler else kind


def tag_name(trace: Trace, tag: str | int) -> str:
    """StarPU's programs pack fields into the bits of a tag, and its files show them in hex."""
    return f"{tag:#x}" if trace.from_starpu and isinstance(tag, int) else str(tag)


def mode_name(mode: int) -> str:
    return _MODES.get(mode, "Commute")  # StarPU also lets a read or a plain write commute.


def region_name(trace: Trace, region: int) -> str:
    """Return `x`, or `x[0:4, 8:12]` for a part of it."""
    info = trace.regions.get(region)
    if info is None:
        return f"region {region}"
    name, array = array_name(trace, info.array), trace.arrays.get(info.array)
    if array and info.box == tuple((0, length) for length in array.shape):
        return name
    return name + format_box(info.box)


def each_row(*columns: NDArray[Any]) -> Iterator[tuple[Any, ...]]:
    """Yield rows of Python values, of which only a few exist at a time."""
    for first in range(0, len(columns[0]), _CHUNK_ROWS):
        parts = (column[first : first + _CHUNK_ROWS].tolist() for column in columns)
        yield from zip(*parts, strict=True)


def each_note(trace: Trace) -> Iterator[Notes]:
    """Yield the notes on each row of the tasks."""

    @cache
    def argument(region: int, mode: int) -> str:
        return f"{mode_name(mode)} {region_name(trace, region)}"

    iterations = _by_task(trace, trace.iterations[["task", "iteration"]])
    accesses = _by_task(trace, trace.accesses[["task", "region", "mode"]])
    for (task,), turns, uses in zip(each_row(trace.tasks["id"]), iterations, accesses, strict=True):
        data = [argument(region, mode) for _, region, mode in uses]
        yield Notes(trace.tags.get(task), [turn for _, turn in turns], data)


def _by_task(trace: Trace, table: Table) -> Iterator[list[Any]]:
    """Yield the rows of `table` that belong to each row of the tasks."""
    owners = rows_of(trace.tasks["id"], table["task"])
    known = np.flatnonzero(owners >= 0)
    starts, rows = grouped(owners[known], known, len(trace.tasks))
    for first in range(0, len(trace.tasks), _CHUNK_ROWS):
        bounds = starts[first : first + _CHUNK_ROWS + 1]
        chunk = table[rows[bounds[0] : bounds[-1]]].tolist()
        for start, stop in pairwise((bounds - bounds[0]).tolist()):
            yield chunk[start:stop]
