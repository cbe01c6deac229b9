"""A run's arrays and regions, as the engine's records on another machine."""

from collections import Counter
from functools import cached_property

import numpy as np

from workbench.basics.boxes import Box, Partition, contains, volume, whole
from workbench.data.records import Records, new_region, runs_of
from workbench.data.store import lies_densely
from workbench.engine.binding import native
from workbench.engine.constants import DENSE, HOST, STRIDED
from workbench.engine.records import Piece, Region
from workbench.engine.simulation.loop import restore_copy
from workbench.modes import Mode
from workbench.runs.simulation.simulator import Simulator
from workbench.traces.graph import Graph, rows_of
from workbench.traces.trace import OWN_SHARE, SCRATCH, Trace

# The engine gives back the pages of a copy on the host, so these lie where no process has any.
_NOWHERE = -(2**62)


class Data:
    def __init__(self, trace: Trace, graph: Graph, simulator: Simulator) -> None:
        self._trace, self._platform, self.engine = trace, simulator.platform, simulator.engine
        accesses = trace.accesses
        # Scratch space and a worker's share of a reduction are never moved or waited for.
        if (private := accesses["mode"] & (SCRATCH | OWN_SHARE) != 0).any():
            accesses = accesses[~private]
        self.rows, self.regions = graph.rows(accesses["task"]), accesses["region"].copy()
        self.modes = accesses["mode"].copy()
        self._starts = np.searchsorted(self.rows, np.arange(len(graph) + 1))
        self.homes: dict[int, int] = {}
        self._arrays: dict[int, tuple[Records, Partition[Piece]]] = {}
        self._boxes: dict[tuple[int, Box], Region] = {}
        self._kept: list[Region] = []
        for key in trace.arrays:
            self._add_array(key)
        self.records = {
            key: self._region(r.array, r.box, r.packed) for key, r in trace.regions.items()
        }
        # The region's address and its bytes, for each access.
        self._keys = np.fromiter(trace.regions, np.int64)
        self._places = rows_of(self._keys, self.regions)
        table = np.array([*((r.address, r.nbytes) for r in self.records.values()), (0, 0)])
        self._addresses, (self.addresses, self.nbytes) = table[:, 0], table[self._places].T
        self.holdings = self._restore(simulator)

    def _add_array(self, key: int) -> None:
        array, disk = self._trace.arrays[key], self._platform.disk
        home = self._platform.find(self._trace.nodes[array.home].name) or HOST
        home = self.homes[key] = disk if disk is not None and array.blank else home
        records = Records(
            self.engine, key, whole(array.shape), array.itemsize, (home, 0, ()), written=True
        )
        records.root.recorder = self.engine.state
        records.root.is_lent = not (array.blank or self._trace.from_starpu)
        self._arrays[key] = records, Partition(array.shape, records.first, records.cut)

    def _region(self, key: int, box: Box, packed: bool) -> Region:
        if (key, box) not in self._boxes:
            (records, partition), array = self._arrays[key], self._trace.arrays[key]
            region = records.whole
            if box != whole(array.shape):
                pieces = [piece.state for piece in partition.cover(box)]
                region = new_region(
                    records.root, box, runs_of(pieces or [records.add_hollow_piece()])
                )
            region.data, is_on_disk = _NOWHERE, self.homes[key] == self._platform.disk
            region.fits_home = 0 if is_on_disk else STRIDED if packed else DENSE
            region.fits_whole = STRIDED | DENSE * lies_densely(box, array.shape, array.itemsize)
            self._boxes[key, box] = region
        return self._boxes[key, box]

    def private_copies(self, region: int, count: int) -> Region:
        """A machine with more workers would have made more of them. Those move no data here."""
        info = self._trace.regions[region]
        records, partition = self._arrays[info.array]
        copies = {
            p.state: self._region(info.array, p.box, False) for p in partition.cover(info.box)
        }
        while len(copies) < max(count, 1):
            piece, nothing = records.add_hollow_piece(), ((0, 0),) * len(info.box)
            copies[piece] = new_region(records.root, nothing, runs_of([piece]), fits_home=DENSE)
            copies[piece].nbytes = 0
        for piece, copy in copies.items():
            piece.private_copy = copy
        self._kept += [*copies.values(), new_region(records.root, info.box, runs_of(copies))]
        return self._kept[-1]

    def regions_of(self, row: int) -> list[Region]:
        """A reducing task has only one of the private copies."""
        own = slice(*self._starts[row : row + 2])
        pairs = zip(self.regions[own].tolist(), self.modes[own].tolist(), strict=True)
        return [self._largest_copy(r) if m == Mode.Reduce else self.records[r] for r, m in pairs]

    def _largest_copy(self, region: int) -> Region:
        info = self._trace.regions[region]
        boxes = (piece.box for piece in self._arrays[info.array][1].cover(info.box))
        return self._region(info.array, max(boxes, key=volume, default=info.box), False)

    @cached_property
    def strided(self) -> set[tuple[int, str]]:
        """The recipes and kinds of node whose kernels used a tile with no copy of it."""
        trace, nodes = self._trace, self._trace.nodes_of(self._trace.tasks["worker"][self.rows])
        copies = [
            self._addresses[rows_of(self._keys, table[of])] * len(trace.nodes) + table[on]
            for table, of, on in (
                (trace.allocations, "region", "node"),
                (trace.holdings, "copy", "node"),
                (trace.packings, "region", "target"),
            )
        ]
        packed = np.array([info.packed for info in trace.regions.values()], bool)[self._places]
        found = np.flatnonzero(packed & (nodes >= 0) & (self.nbytes > 0))
        uses = self.addresses[found] * len(trace.nodes) + nodes[found]
        # A copy proves nothing if the task's copies could not all have been there at once.
        _, once = np.unique([self.rows[found], uses], return_index=True, axis=1)
        needs = np.bincount(self.rows[found[once]], self.nbytes[found[once]])[self.rows[found]]
        limits = np.array([node.limit or np.inf for node in trace.nodes])[nodes[found]]
        found = found[~np.isin(uses, np.concatenate(copies)) | (needs > limits)]
        pairs = zip(
            trace.tasks["recipe"][self.rows[found]].tolist(), nodes[found].tolist(), strict=True
        )
        return {(recipe, trace.nodes[node].kind) for recipe, node in set(pairs)}

    def _restore(self, simulator: Simulator) -> list[tuple[int, int, int]]:
        """Put the data where the run found it, as far as there is room, and return the holdings."""
        trace, kept, copies, used = self._trace, [], set[tuple[Region, int]](), Counter[int]()
        seen: set[Region] = set()
        for region, node, copy in trace.holdings.tolist():
            info, of = trace.regions[region], self.records.get(copy, Region())
            there = self._platform.find(trace.nodes[node].name) if of else self.homes[info.array]
            if there is None or (of and there == self._platform.disk) or not volume(info.box):
                continue
            nbytes = of.nbytes if of and (of, there) not in copies else 0
            is_within = not of or contains(trace.regions[copy].box, info.box)
            if is_within and self._platform.nodes[there].fits(used[there] + nbytes):
                valid, record = self.records[region], self.engine.nodes[there]
                native(restore_copy)(simulator.record, valid, record, of, valid not in seen)
                used[there] += nbytes
                copies.add((of, there))
                seen.add(valid)
                kept.append((region, there, copy))
        return kept
