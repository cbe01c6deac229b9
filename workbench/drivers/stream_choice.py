"""Which of a GPU's streams a kernel joins. A stream keeps its order, and has one priority."""

from collections import deque
from collections.abc import Collection, Sequence
from typing import Generic, Protocol, TypeVar

STREAMS_BY_URGENCY = (3, 2, 1)
"""How many streams are ordinary, urgent and most urgent. CUDA has 8 queues, and copies need two."""

# Tasks have any priorities and a GPU has few, so a kernel is judged against this many before it.
_RECENT = 64


class Ordered(Protocol):
    @property
    def last(self) -> object:
        """The fence of its last operation, or None if that is known to have ended."""


StreamT = TypeVar("StreamT", bound=Ordered)


class StreamChoice(Generic[StreamT]):
    def __init__(self, by_urgency: Sequence[Sequence[StreamT]]) -> None:
        # In each, the least recently used comes first.
        self._levels = [list(streams) for streams in by_urgency]
        self._recent: deque[int] = deque(maxlen=_RECENT)

    def choose(self, fences: Collection[object], priority: int) -> StreamT:
        """Prefer a stream whose last kernel must be waited for anyway, and then an idle one."""
        streams = self._levels[self._urgency(priority)]
        for chosen in streams:
            if chosen.last in fences:
                break
        else:
            chosen = next((stream for stream in streams if stream.last is None), streams[0])
        if chosen is not streams[-1]:
            streams.remove(chosen)
            streams.append(chosen)
        return chosen

    def _urgency(self, priority: int) -> int:
        recent = self._recent
        recent.append(priority)
        if recent.count(priority) == len(recent):
            return 0
        share = sum(other >= priority for other in recent) / len(recent)
        return 2 if share <= 1 / 8 else 1 if share <= 1 / 2 else 0
