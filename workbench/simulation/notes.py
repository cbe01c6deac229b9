"""What a simulation writes down as it goes."""

import array
from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np
from numpy.typing import NDArray

from workbench.boxes import Box
from workbench.core.memory import Memory
from workbench.core.model import Copy, Launch, Transfer


class Notes:
    """Tasks are named by their rows."""

    def __init__(self, rows: int) -> None:
        self.worker: memoryview[int] = np.full(rows, -1, np.int16).data
        self.submitted, self.start, self.end = (floats(np.full(rows, np.nan)) for _ in range(3))
        self.hold_ends: dict[int, float] = {}
        self.homings: dict[int, float] = {}
        # For each node that was compared, the columns of `ESTIMATE`, with a row for the task.
        self.estimates = array.array("d")
        # As the columns of the tables, with a box for a region.
        self.transfers: list[tuple[int, int, int, int, float, float, Box]] = []
        self.allocations: list[tuple[float, int, int, int, Box, bool]] = []
        self.holdings: list[tuple[int, Box, int, Box | None]] = []
        self.waits: list[tuple[float, float, int, int, int]] = []
        # The transfers that filled an array's home, by their places among all.
        self.homecomings: list[int] = []
        # A codelet, a recipe, a worker, a start and an end.
        self.conversions: list[tuple[int, int, int, float, float]] = []
        # From each instant of the recorded run on, how much later the program is.
        self.delays: list[tuple[float, float]] = [(0.0, 0.0)]

    def note_placement(self, launch: Launch, nodes: Mapping[str, int]) -> None:
        row, reason = launch.task.id, launch.placement.reason
        for option in launch.placement.options:
            node = nodes[option[0]]
            self.estimates.extend((row, node, reason if node == launch.node else 0, *option[1:]))

    def note_beginning(self, memory: Memory) -> None:
        self.holdings = memory.holdings()
        self.allocations.clear()
        for room in memory.rooms:
            self.note_copies(0.0, room.copies, 1, evicted=False)

    def note_copies(self, now: float, copies: Iterable[Copy], sign: int, *, evicted: bool) -> None:
        for copy in copies:
            nbytes = sign * copy.nbytes
            self.allocations.append((now, copy.node, copy.array.id, nbytes, copy.box, evicted))

    def note_transfer(
        self, transfer: Transfer, source: int, target: int, start: float, end: float
    ) -> None:
        if transfer.target.home and target == transfer.target.node:
            self.homecomings.append(len(self.transfers))
        key = transfer.source.array.id
        self.transfers.append((key, source, target, transfer.nbytes, start, end, transfer.box))


def floats(values: NDArray[np.float64]) -> "memoryview[float]":
    """Python indexes such a view several times faster than the array."""
    return cast("memoryview[float]", values.data)
