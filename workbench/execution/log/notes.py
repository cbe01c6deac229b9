"""What the log notes beside the engine's pages, in the form that is cheapest to write."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from workbench.basics.boxes import Box, extent
from workbench.execution.log.pages import Page
from workbench.models.descriptions import ArrayInfo


@dataclass(frozen=True, eq=False)
class LoggedArray:
    id: int
    info: ArrayInfo
    boxes: Mapping[int, Box]
    # Those of its home, or None if no kernel can use it where it lies.
    strides: tuple[int, ...] | None

    def is_packed(self, box: Box) -> bool:
        if self.strides is None:
            return True
        dense = self.info.itemsize
        for length, stride in zip(extent(box)[::-1], self.strides[::-1], strict=True):
            if length > 1 and stride != dense:
                return 0 not in extent(box)
            dense *= length
        return False


# Times are the clock's nanoseconds. The fields are the columns of the trace's tables.
Transfer: TypeAlias = tuple[LoggedArray, int, int, int, int, int, Box]
Allocation: TypeAlias = tuple[int, int, LoggedArray, int, Box | None, bool]
Wait: TypeAlias = tuple[int, int, int, int, int]


@dataclass(eq=False)
class Recording:
    """All that the log has seen since some moment. It is not bounded."""

    began: int
    first_serial: int
    pages: list[Page]
    arrays: list[LoggedArray]
    allocations: list[Allocation]
    # The arrays that had been written when it began, though they began blank.
    filled: set[LoggedArray]
    transfers: list[Transfer] = field(default_factory=list)
    # The pages that had unfinished tasks when it began.
    earlier: list[Page] = field(default_factory=list)
    # Only this thread's waits hold up the program.
    thread: int = field(default_factory=threading.get_ident)
    waits: list[Wait] = field(default_factory=list)
    compilations: list[tuple[int, int, str]] = field(default_factory=list)
    # An array, a piece of it, a node on which that was valid, and the box of the copy there.
    holdings: list[tuple[int, Box, int, Box | None]] = field(default_factory=list)
