"""A run's rows, prepared for one platform: what each does, what it waits for, and its path."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from workbench.core.model import HOST, Area
from workbench.modes import Mode
from workbench.runs.graph import Graph, Neighbours, grouped
from workbench.runs.trace import Errand, Trace
from workbench.simulation.choices import Choices
from workbench.simulation.data import Data
from workbench.simulation.durations import Durations
from workbench.simulation.orders import Orders
from workbench.simulation.platform import Platform

_HOME, _AWAY = 0, -1


class Program:
    """After the trace's own `shown` rows comes one for each prefetch that `orders` ask for."""

    def __init__(
        self, trace: Trace, graph: Graph, platform: Platform, durations: Durations, orders: Orders
    ) -> None:
        self.trace, self.platform, self.durations = trace, platform, durations
        self.data = Data(trace, graph, platform)
        self.followers, self.shown = orders.followers, len(graph)
        self.choices = Choices(trace, platform, self.data, durations).of_tasks(orders.workers)
        self.priorities = trace.tasks["priority"].copy().data
        self.urgent = orders.urgent
        for row in self.urgent:
            self.priorities[row] = 2**62
        # What a row that runs no kernel does, and where. The others only synchronise.
        self.errands: dict[int, tuple[Errand, int]] = {}
        self._added: dict[int, int] = {}
        rows, errands = graph.rows(trace.errands["task"]).tolist(), trace.errands.tolist()
        for row, (_, errand, node, _) in zip(rows, errands, strict=True):
            if not self.choices[row] and len(self.data.accesses(row)) == 1:
                self._add_errand(row, Errand(errand), platform.find(trace.nodes[node].name))
        edges = self._before_hints(graph) if trace.from_starpu else []
        for region, node, after in orders.prefetches:
            row = len(self.choices)
            self.choices.append(None)
            self._added[row] = region
            self._add_errand(row, Errand.PREFETCH, node)
            edges += [(earlier, row) for earlier in set(after)]
        self._before, self._after = graph.before, graph.after
        if edges:
            self._before, self._after = np.hstack([(graph.before, graph.after), np.array(edges).T])

    def __len__(self) -> int:
        return len(self.choices)

    def _add_errand(self, row: int, errand: Errand, node: int | None) -> None:
        ((region, _),) = self.accesses(row)
        area, nodes = self.data.area(region), self.platform.nodes
        if errand is Errand.READ and area.array.home == HOST:
            errand = Errand.HOLD
        limit = np.inf if node is None else nodes[node].limit or np.inf
        if errand in (Errand.HOLD, Errand.PREFETCH) and area.elements * area.array.itemsize > limit:
            if errand is Errand.PREFETCH:
                return
            errand = Errand.HOLD if area.array.home == HOST else Errand.READ
        useless = errand is Errand.RETIRE and not any(node.limit for node in nodes)
        if node is not None and not useless and errand is not Errand.CONVERSION:
            self.errands[row] = (errand, node)

    def _before_hints(self, graph: Graph) -> list[tuple[int, int]]:
        """StarPU's `WontUse` has no edges, and yet holds only after the uses before it."""
        has_successors, edges = np.bincount(graph.before, minlength=len(graph)) > 0, []
        users: dict[int, list[int]] = {}
        for row in range(self.shown) if self.errands else ():
            for region in dict(self.data.accesses(row)):
                if row not in self.errands:
                    users.setdefault(region, []).append(row)
                elif not has_successors[row]:
                    edges += [(user, row) for user in users.pop(region, ())]
        return edges

    def accesses(self, row: int) -> list[tuple[int, Mode]]:
        return self.data.accesses(row) if row < self.shown else [(self._added[row], Mode.R)]

    def may_queue_behind(self, row: int, successors: Iterable[int]) -> list[bool]:
        """Say which successors may join a queue as soon as `row` has: those with a data edge.

        StarPU itself places a task only once it is ready.
        """
        if self.trace.from_starpu:
            return [False for _ in successors]
        own = self.data.arrays_of(row)
        return [s < self.shown and not own.isdisjoint(self.data.arrays_of(s)) for s in successors]

    def successors(self) -> Neighbours:
        return grouped(self._before, self._after, len(self))

    @cached_property
    def predecessors(self) -> Neighbours:
        return grouped(self._after, self._before, len(self))

    def waiting(self) -> list[int]:
        """Return for each row how many things it waits for, its submission among them."""
        counts = np.bincount(self._after, minlength=len(self)) + 1
        counts[list(self.followers.values())] += 1
        waiting: list[int] = counts.tolist()
        return waiting

    def commuting(self) -> set[int]:
        rows = np.unique(self.data.rows[self.data.modes & 6 == 6]).tolist()
        return {row for row in rows if self.choices[row]}

    def dispatched(self, *, direct: bool) -> bytearray:
        """Say for each row whether it passes through the core, by the engine's own rule."""
        if not direct or self._added or self.platform.disk is not None:
            return bytearray(bool(c) or row in self.errands for row, c in enumerate(self.choices))
        if not self._stays_at_home():
            return self._follow_the_data()
        flags = bytearray(len(self))
        for row, (errand, _) in self.errands.items():
            flags[row] = errand is Errand.HOMING
        return flags

    def _stays_at_home(self) -> bool:
        distinct = {id(choice): choice for choice in self.choices}.values()
        return (
            all(choice is None or choice.host_only for choice in distinct)
            and all(errand in (Errand.HOLD, Errand.HOMING) for errand, _ in self.errands.values())
            and all(array.home == HOST for array in self.data.arrays.values())
            and not any(region.packed for region in self.trace.regions.values())
            and not len(self.trace.holdings)
        )

    def _follow_the_data(self) -> bytearray:
        """Track, in program order, which host copy of each piece will be valid, and if alone."""
        data, flags = self.data, bytearray(len(self))
        pieces, count = data.pieces, len(data.piece_areas)
        places, shared = [_HOME] * count, bytearray(count)
        copies: dict[object, int] = {}

        def copy_of(area: Area) -> int:
            if area.array.home == HOST and not area.packed:
                return _HOME
            return copies.setdefault((area.array, area.box), len(copies) + 1)

        def use(uses: list[tuple[int, Mode, int]], host_only: bool, direct: bool) -> bool:
            direct = direct and not any(
                places[piece] != copy or (mode.writes and shared[piece])
                for region, mode, copy in uses
                for piece in pieces[region]
            )
            for region, mode, copy in uses:
                for piece in pieces[region]:
                    if mode.writes:
                        stays = host_only and (places[piece] == copy or not mode.commutes)
                        places[piece], shared[piece] = copy if stays else _AWAY, False
                    elif not direct:
                        shared[piece] = True
            return not direct

        for region, mode, node in data.held():
            use([(region, mode, copy_of(data.area(region)))], node == HOST, False)
        for row, choice in enumerate(self.choices):
            errand = self.errands[row][0] if row in self.errands else None
            if choice or errand:
                uses = [(r, mode, copy_of(data.area(r, errand))) for r, mode in data.accesses(row)]
                host_only = choice.host_only if choice else errand in (Errand.HOLD, Errand.HOMING)
                flags[row] = use(uses, host_only, host_only and errand is not Errand.HOMING)
        return flags
