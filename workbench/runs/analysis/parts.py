"""One number for each part of an array, since several of a trace's regions may name the same."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.basics.boxes import Box, whole
from workbench.runs.analysis.paths import Indices
from workbench.traces.graph import rows_of
from workbench.traces.trace import Trace


class Parts:
    """Arrays are numbered in the trace's order, and the first parts are the whole arrays."""

    def __init__(self, trace: Trace) -> None:
        self._array_ids = np.fromiter(trace.arrays, np.int64)
        self._region_ids = np.fromiter(trace.regions, np.int64)
        places = {key: place for place, key in enumerate(trace.arrays)}
        numbers = {(places[key], whole(a.shape)): places[key] for key, a in trace.arrays.items()}
        regions = trace.regions.values()
        found = [numbers.setdefault((places[r.array], r.box), len(numbers)) for r in regions]
        self._numbers = np.array([*found, -1])
        self.array: Indices = np.array([array for array, _ in numbers], np.intp)
        self.boxes: list[Box] = [box for _, box in numbers]

    def of(self, regions: NDArray[Any]) -> Indices:
        """Return the part that each region is, or -1."""
        return self._numbers[rows_of(self._region_ids, regions)]

    def whole(self, arrays: NDArray[Any]) -> Indices:
        return rows_of(self._array_ids, arrays)
