"""Keeping freed device buffers for the next allocation of their size."""

from collections.abc import Callable

from workbench.basics.units import format_bytes
from workbench.devices.base import Buffer
from workbench.engine.memory.copies import size_class

# Drivers keep a record per buffer, which the bytes of tiny ones do not show.
_MOST_CACHED_BUFFERS = 16384


class Pool:
    """Buffers are never split: a small live part would hold on to the rest, beyond any limit.

    `create` raises `MemoryError` when the device has no room. One thread at a time may call.
    """

    def __init__(
        self,
        create: Callable[[int], Buffer],
        release: Callable[[Buffer], None],
        *,
        limit: int | None,
        most_cached: int,
        largest: int,
    ) -> None:
        self._create, self._release = create, release
        self._limit, self._most_cached, self._largest = limit, most_cached, largest
        # Each is keyed by `id`. The cached ones are in the order in which they were freed.
        self._live: dict[int, tuple[Buffer, int]] = {}
        self._cached: dict[int, int] = {}
        self._by_size: dict[int, dict[int, Buffer]] = {}
        self.held_bytes = self.cached_bytes = 0

    def allocate(self, nbytes: int) -> Buffer:
        if nbytes > self._largest:
            raise MemoryError(f"its largest buffer is {format_bytes(self._largest)}")
        size = min(size_class(nbytes), self._largest)
        if size in self._by_size:
            buffer = self._take(next(reversed(self._by_size[size])))
        else:
            buffer = self._grow(size)
        self._live[id(buffer)] = (buffer, size)
        return buffer

    def share(self) -> Callable[[int], Buffer]:
        """Return what makes buffers that their caller frees, and that may fill the whole limit."""
        self._limit = 0  # So the cached ones go before any other is made.
        return self._create_apart

    def _create_apart(self, nbytes: int) -> Buffer:
        self.trim()
        return self._create(nbytes)

    def free(self, buffer: Buffer) -> None:
        if id(buffer) not in self._live:  # It was adopted, or the pool has been closed.
            return
        _, size = self._live.pop(id(buffer))
        if size > self._most_cached:
            self._give_back(buffer, size)
            return
        self._cached[id(buffer)] = size
        self._by_size.setdefault(size, {})[id(buffer)] = buffer
        self.cached_bytes += size
        while self.cached_bytes > self._most_cached or len(self._cached) > _MOST_CACHED_BUFFERS:
            self._give_back_oldest()

    def trim(self, to: int = 0) -> None:
        """Give back cached buffers until no more than `to` bytes are held, or none is left."""
        while self._cached and self.held_bytes > to:
            self._give_back_oldest()

    def close(self) -> None:
        self.trim()
        while self._live:
            self._give_back(*self._live.popitem()[1])

    def _grow(self, size: int) -> Buffer:
        if self._limit is not None:
            self.trim(self._limit - size)
        try:
            buffer = self._create(size)
        except MemoryError:
            if not self._cached:
                raise
            self.trim()
            buffer = self._create(size)
        self.held_bytes += size
        return buffer

    def _take(self, key: int) -> Buffer:
        size = self._cached.pop(key)
        self.cached_bytes -= size
        buffer = self._by_size[size].pop(key)
        if not self._by_size[size]:
            del self._by_size[size]
        return buffer

    def _give_back_oldest(self) -> None:
        key, size = next(iter(self._cached.items()))
        self._give_back(self._take(key), size)

    def _give_back(self, buffer: Buffer, size: int) -> None:
        self.held_bytes -= size
        self._release(buffer)
