"""Which copies to evict: those with no use in sight, and then those whose use is furthest off."""

from collections.abc import Callable, Collection, Iterable, Iterator
from enum import IntEnum, auto
from itertools import chain, islice

from workbench.core.coherence import Coherence
from workbench.core.foresight import Foresight
from workbench.core.model import ArraySpec, Copy
from workbench.core.room import Room

# With no use in sight, victims are chosen among this many of the least recently used, or half of
# all if that is fewer. Among all, the copies that are only read would always go first.
_CANDIDATES = 16
# Of a great many copies, the next use is looked up for this many of the oldest and of the newest.
# A loop over more data than fits needs its newest last.
_SAMPLE = 128


class _Worth(IntEnum):
    INVALID = auto()
    SHARED = auto()
    MODIFIED = auto()


class Victims:
    def __init__(self, foresight: Foresight, coherence: Callable[[ArraySpec], Coherence]) -> None:
        self._foresight, self._coherence = foresight, coherence

    def choose(self, room: Room, excess: int, kept: Collection[Copy]) -> list[Copy]:
        """Return copies of at least `excess` bytes if there are such, the best victim first."""
        if not self._foresight.refresh():
            return self._by_age(room, room.copies, excess, kept)
        unforeseen, foreseen = [], []
        for copy in _sample(room):
            if copy.pins:
                continue
            if copy in room.retired or (use := self._foresight.next_use(copy)) is None:
                unforeseen.append(copy)
            else:
                foreseen.append((use, copy))
        found = self._by_age(room, unforeseen, excess, kept)
        excess -= sum(copy.nbytes for copy in found)
        if excess <= 0:
            return found
        foreseen.sort(key=lambda pair: (pair[1] in room.prefetched, -pair[0]))
        chosen = {*found}
        for _, copy in self._free(room, chain((c for _, c in foreseen), room.copies), kept):
            if copy not in chosen:
                chosen.add(copy)
                found.append(copy)
                if (excess := excess - copy.nbytes) <= 0:
                    break
        return found

    def _by_age(
        self, room: Room, copies: Iterable[Copy], excess: int, kept: Collection[Copy]
    ) -> list[Copy]:
        found: list[tuple[_Worth, Copy]] = []
        enough = min(_CANDIDATES, (len(room.copies) + 1) // 2)
        for worth, copy in self._free(room, copies, kept):
            found.append((worth, copy))
            excess -= copy.nbytes
            if excess <= 0 and (len(found) >= enough or found[0][1] in room.retired):
                break
        found.sort(key=lambda victim: (victim[1] in room.prefetched, victim[0]))
        return [copy for _, copy in found]

    def _free(
        self, room: Room, copies: Iterable[Copy], kept: Collection[Copy]
    ) -> Iterator[tuple[_Worth, Copy]]:
        """Yield those that may be evicted."""
        for copy in copies:
            if copy.pins or copy.twins or copy in kept or copy in room.saving:
                continue
            coherence = self._coherence(copy.array)
            if not coherence.unsaved(copy):
                yield _Worth.SHARED if copy in coherence.holders(copy.box) else _Worth.INVALID, copy
            elif copy not in room.stuck:
                yield _Worth.MODIFIED, copy


def _sample(room: Room) -> Iterable[Copy]:
    if len(room.copies) <= 2 * _SAMPLE:
        return room.copies
    newest = list(islice(reversed(room.copies), _SAMPLE))
    return chain(islice(room.copies, _SAMPLE), reversed(newest))
