"""Where each piece of each array is valid now, for a live view."""

import heapq
import time
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from workbench.analysis.holders import ABSENT, ARRIVING, MODIFIED, SHARED
from workbench.boxes import Box
from workbench.core.coherence import Coherence
from workbench.data.latch import Latch
from workbench.data.store import Store
from workbench.dispatch.executor import Executor
from workbench.engine import records

Tiles: TypeAlias = Mapping[int, Sequence[tuple[Box, Sequence[int]]]]

# These bound the time that one survey takes from the dispatcher.
MOST_ARRAYS, MOST_PIECES = 400, 5000
# While tasks run, a survey is followed by a pause this many times as long.
_REST = 100
_PATIENCE_SECONDS = 0.1


class _Survey(NamedTuple):
    tiles: Tiles
    good_until: float


_surveys: WeakKeyDictionary[Executor, _Survey] = WeakKeyDictionary()


def tiles_now(executor: Executor) -> Tiles:
    """Return the pieces of the largest arrays, or the last answer if the dispatcher is held up."""
    last, state = _surveys.get(executor), executor.engine.state
    # A runtime at rest may not be drawn again, so its picture must be up to date.
    is_moving = state.active and not (state.paused or executor.stepper)
    if last and is_moving and time.monotonic() < last.good_until:
        return last.tiles
    began = time.thread_time()
    # The stores know all the pieces, and the core only those that did not take the direct path.
    stores = {store: store.pieces() for store in _followed(executor)}
    unstarted = _unstarted(executor, {task for own in stores.values() for _, task in own if task})
    memory, nodes, answered = executor.core.memory, len(executor.core.nodes), Latch()
    preparation = time.thread_time() - began

    def survey() -> None:
        began = time.thread_time()
        tiles = {
            store.id: _states(store, pieces, memory.known(store.spec), unstarted, nodes)
            for store, pieces in stores.items()
        }
        cost = preparation + time.thread_time() - began
        _surveys[executor] = _Survey(tiles, time.monotonic() + _REST * cost)
        answered.set()

    has_thread = not (executor.stepper or state.closed)
    if has_thread and any(memory.known(store.spec) for store in stores):
        executor.run_soon(survey)
        answered.wait(_PATIENCE_SECONDS)
    else:
        survey()
    return _surveys[executor].tiles if executor in _surveys else {}


def written_by(executor: Executor, tasks: Sequence[int]) -> list[tuple[int, int, Box]]:
    """Return a task, an array and a box for each region that these unfinished tasks write."""
    pages, stores = executor.log.unfinished_pages(), executor.custody.stores
    writes = [write for page in pages for write in page.regions_written(tasks)]
    surveyed = _surveys[executor].tiles if executor in _surveys else {}
    return [
        (task, store.id, box)
        for store in filter(None, map(stores.get, surveyed))
        for task, region in writes
        if (box := store.boxes.get(region)) is not None
    ]


def _followed(executor: Executor) -> list[Store]:
    stores, room, chosen = list(executor.custody.stores.values()), MOST_PIECES, []
    for store in heapq.nlargest(MOST_ARRAYS, stores, key=lambda store: store.nbytes):
        if store.nbytes and store.piece_count <= room:
            room -= store.piece_count
            chosen.append(store)
    return chosen


def _unstarted(executor: Executor, tasks: set[int]) -> set[int]:
    found, latest = set[int](), max(tasks, default=0)
    for page in executor.log.unfinished_pages() if tasks else ():
        rows = page.used_rows()
        if len(rows) and rows["serial"][0] <= latest:
            found |= tasks.intersection(rows["serial"][rows["status"] == records.PENDING].tolist())
    return found


def _states(
    store: Store,
    pieces: list[tuple[Box, int | None]],
    coherence: Coherence | None,
    unstarted: Collection[int],
    nodes: int,
) -> list[tuple[Box, Sequence[int]]]:
    found: list[tuple[Box, Sequence[int]]] = []
    nowhere, at_home = _by_node(nodes, (), ()), _by_node(nodes, (store.spec.home,), ())
    for box, first_writer in pieces:
        if first_writer == 0 or first_writer in unstarted:
            found.append((box, nowhere))
        else:
            states = _by_node(nodes, *coherence.whereabouts(box)) if coherence else at_home
            found.append((box, states))
    return found


@lru_cache(maxsize=1024)
def _by_node(nodes: int, valid: tuple[int, ...], arriving: tuple[int, ...]) -> bytes:
    held = MODIFIED if len(set(valid)) == 1 else SHARED
    return bytes(
        held if node in valid else ARRIVING if node in arriving else ABSENT for node in range(nodes)
    )
