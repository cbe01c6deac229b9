"""A run's arrays and regions, as the core sees them on another machine."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from workbench.boxes import Box, Partition, whole
from workbench.core.model import HOST, Area, ArraySpec, Converter, Form
from workbench.core.models import Work
from workbench.modes import Mode
from workbench.runs.descriptions import ArrayInfo, FormInfo
from workbench.runs.graph import Graph
from workbench.runs.trace import OWN_SHARE, SCRATCH, Errand, Trace
from workbench.simulation.platform import Platform

# StarPU also has commuting reads and plain writes, which are none and `RW` to the core.
_MODES = {int(mode): mode for mode in Mode} | {5: Mode.R, 6: Mode.Commute}


class Data:
    def __init__(self, trace: Trace, graph: Graph, platform: Platform) -> None:
        self._trace, self._platform = trace, platform
        self.arrays = {
            key: ArraySpec(key, array.shape, array.itemsize, self._home(array))
            for key, array in trace.arrays.items()
        }
        accesses = trace.accesses
        # Scratch space and a worker's share of a reduction are never moved or waited for.
        if (private := accesses["mode"] & (SCRATCH | OWN_SHARE) != 0).any():
            accesses = accesses[~private]
        self.rows, self.regions = graph.rows(accesses["task"]), accesses["region"].copy()
        self.modes = accesses["mode"].copy()
        self._starts = np.searchsorted(self.rows, np.arange(len(graph) + 1)).data
        self._areas: dict[int, Area] = {}

    def _home(self, array: ArrayInfo) -> int:
        name, disk = self._trace.nodes[array.home].name, self._platform.disk
        if disk is not None and array.blank:
            return disk
        return self._platform.find(name) or HOST

    def accesses(self, row: int) -> list[tuple[int, Mode]]:
        first, stop = self._starts[row], self._starts[row + 1]
        pairs = zip(self.regions.data[first:stop], self.modes.data[first:stop], strict=True)
        return [(region, _MODES[mode]) for region, mode in pairs]

    def arrays_of(self, row: int) -> set[int]:
        regions = self.regions.data[self._starts[row] : self._starts[row + 1]]
        return {self._trace.regions[region].array for region in regions}

    def area(self, region: int, errand: Errand | None = None) -> Area:
        """Return what a kernel uses, or else this errand."""
        if region not in self._areas:
            info = self._trace.regions[region]
            self._areas[region] = self.part(self.arrays[info.array], info.box, packed=info.packed)
        area = self._areas[region]
        if errand is Errand.HOMING:
            return Area(area.array, whole(area.array.shape), packed=False)
        if errand is Errand.HOLD and area.packed and area.array.home == HOST:
            return Area(area.array, area.box, packed=False)
        return area

    def part(self, array: ArraySpec, box: Box, *, packed: bool = False) -> Area:
        return Area(array, box, packed or array.home == self._platform.disk)

    @cached_property
    def _cut(self) -> tuple[dict[int, tuple[int, ...]], list[Area]]:
        regions = self._trace.regions
        partitions = {key: Partition(a.shape, 0, int) for key, a in self.arrays.items()}
        for info in regions.values():
            partitions[info.array].cover(info.box)
        areas: list[Area] = []
        for key, partition in partitions.items():
            for piece in partition:
                piece.state = len(areas)
                areas.append(self.part(self.arrays[key], piece.box))
        pieces = {
            region: tuple(piece.state for piece in partitions[info.array].cover(info.box))
            for region, info in regions.items()
        }
        return pieces, areas

    @property
    def pieces(self) -> Mapping[int, tuple[int, ...]]:
        """The numbers of the disjoint pieces that make up each region."""
        return self._cut[0]

    @property
    def piece_areas(self) -> list[Area]:
        return self._cut[1]

    def held(self) -> list[tuple[int, Mode, int]]:
        """Return the accesses, each with its node, that leave the data as the run found it."""
        trace, found = self._trace, dict[tuple[int, int], Mode]()
        rows = trace.holdings.tolist()
        at_home = {piece for piece, _, copy in rows if copy < 0}
        for piece, node, copy in rows:
            there = self._platform.find(trace.nodes[node].name)
            if copy >= 0 and there is not None and found.get((copy, there)) is not Mode.RW:
                found[copy, there] = Mode.R if piece in at_home else Mode.RW
                at_home.add(piece)  # Other copies of it are read from this one.
        return sorted(((copy, mode, node) for (copy, node), mode in found.items()), key=_reads_last)

    def form(self, info: FormInfo, works: list[dict[int, Work]]) -> Form:
        """Its converters have the codelet as their label, and the recipe as their launcher."""
        form = Form(info.name, info.sizes, {})
        for converter in info.converters:
            for index, node in enumerate(self._platform.infos):
                if node.kind == converter.kind:
                    into, back = (
                        Converter(works[recipe].get(index, _UNTIMED), codelet, recipe)
                        for codelet, recipe in zip(
                            converter.codelets, converter.recipes, strict=True
                        )
                    )
                    form.converters[index] = (into, back)
        return form


_UNTIMED = Work("", "", 0)


def _reads_last(access: tuple[int, Mode, int]) -> bool:
    return not access[1].writes
