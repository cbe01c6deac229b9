"""Commuting tasks take turns on each piece, as they do in the engine."""

import heapq
from collections.abc import Callable

from workbench.core.model import Area
from workbench.modes import Mode
from workbench.simulation.program import Program


class Turns:
    def __init__(self, program: Program, rank: Callable[[int], float]) -> None:
        self._program, self._rank = program, rank
        self.rows = program.commuting()
        self._owned: set[object] = set()
        self._held: dict[int, list[tuple[object, object]]] = {}
        # By a piece, or for any private copy by their array.
        self._contenders: dict[object, list[tuple[float, int]]] = {}
        # The private copy that a task has, by the region of them all.
        self._copies: dict[int, dict[int, Area | None]] = {}

    def take(self, row: int) -> bool:
        """Give a task all its pieces, or queue it for one that another has."""
        if row in self._held:
            return True
        data, copies = self._program.data, dict[int, Area | None]()
        wanted: list[tuple[object, object]] = []
        for region, mode in dict.fromkeys(self._program.accesses(row)):
            pieces, array = data.pieces[region], data.area(region).array
            if mode is Mode.Reduce:
                # A machine with more workers would have made more copies. They move no data here.
                spare = range(len(pieces), self._workers_of(row))
                candidates = (*pieces, *((array, number) for number in spare))
                free = next((piece for piece in candidates if piece not in self._owned), None)
                if free is None and candidates:
                    return self._queue(row, array)
                wanted.append((free, array))
                copies[region] = data.piece_areas[free] if isinstance(free, int) else None
            elif mode.commutes:
                for piece in pieces:
                    if piece in self._owned:
                        return self._queue(row, piece)
                    wanted.append((piece, array))
        self._owned.update(piece for piece, _ in wanted)
        self._held[row], self._copies[row] = wanted, copies
        return True

    def _workers_of(self, row: int) -> int:
        choice, crews = self._program.choices[row], self._program.platform.crews
        return sum(len(crews[node]) for node in choice.nodes) if choice else 0

    def _queue(self, row: int, key: object) -> bool:
        heapq.heappush(self._contenders.setdefault(key, []), (self._rank(row), row))
        return False

    def private_copy(self, row: int, region: int) -> Area | None:
        return self._copies[row][region]

    def end(self, row: int, advance: Callable[[int], None]) -> None:
        del self._copies[row]
        held = self._held.pop(row)
        self._owned.difference_update(piece for piece, _ in held)
        for piece, array in held:
            for key in (piece, array):
                contenders = self._contenders.get(key)
                while contenders and piece not in self._owned:
                    advance(heapq.heappop(contenders)[1])
