"""Where each piece of each array is valid now, for a live view."""

import heapq
from collections.abc import Mapping, Sequence
from typing import TypeAlias
from weakref import WeakKeyDictionary

from workbench.analysis.holders import ABSENT, ARRIVING, MODIFIED, SHARED
from workbench.boxes import Box
from workbench.core.coherence import Coherence
from workbench.data.latch import Latch
from workbench.data.store import Store
from workbench.dispatch.executor import Executor

Tiles: TypeAlias = Mapping[int, Sequence[tuple[Box, Sequence[int]]]]

# These bound the time that a sample takes from the dispatcher.
MOST_ARRAYS, MOST_PIECES = 400, 5000
_PATIENCE_SECONDS = 0.1

_answers: WeakKeyDictionary[Executor, Tiles] = WeakKeyDictionary()


def tiles_now(executor: Executor) -> Tiles:
    """Return the pieces of the largest arrays, or the last answer if the dispatcher is held up."""
    # The stores know all the pieces, and the core only those that did not take the direct path.
    stores = {store: store.pieces() for store in _followed(executor)}
    memory, nodes, answered = executor.core.memory, len(executor.core.nodes), Latch()

    def survey() -> None:
        _answers[executor] = {
            store.id: _states(store, pieces, memory.known(store.spec), nodes)
            for store, pieces in stores.items()
        }
        answered.set()

    has_thread = not (executor.stepper or executor.engine.state.closed)
    if has_thread and any(memory.known(store.spec) for store in stores):
        executor.run_soon(survey)
        answered.wait(_PATIENCE_SECONDS)
    else:
        survey()
    return _answers.get(executor, {})


def _followed(executor: Executor) -> list[Store]:
    stores, room, chosen = list(executor.custody.stores.values()), MOST_PIECES, []
    for store in heapq.nlargest(MOST_ARRAYS, stores, key=lambda store: store.nbytes):
        if store.nbytes and store.piece_count <= room:
            room -= store.piece_count
            chosen.append(store)
    return chosen


def _states(
    store: Store, pieces: list[tuple[Box, bool]], coherence: Coherence | None, nodes: int
) -> list[tuple[Box, Sequence[int]]]:
    nowhere = bytes([ABSENT] * nodes)
    at_home = bytes(MODIFIED if node == store.spec.home else ABSENT for node in range(nodes))
    found: list[tuple[Box, Sequence[int]]] = []
    for box, written in pieces:
        if not (written and coherence):
            found.append((box, at_home if written else nowhere))
            continue
        valid, arriving = coherence.whereabouts(box)
        states = bytearray(nowhere)
        for node in arriving:
            states[node] = ARRIVING
        for node in valid:
            states[node] = MODIFIED if len(valid) == 1 else SHARED
        found.append((box, states))
    return found
