"""Pinning the host's buffers, once they have carried enough to repay it."""

from weakref import WeakKeyDictionary

from workbench.core.model import HOST, Copy, Transfer
from workbench.dispatch.buffers import Buffers
from workbench.drivers.base import Driver
from workbench.modes import Array

_SMALLEST_BYTES, _NEEDLESS_BYTES = 2**20, 2**30
# The traffic after which a buffer is pinned, as a share of its size. Pinning a whole array costs
# about what a quarter of it takes to copy unpinned. A tile is pinned once it moves again.
_HOME_SHARE, _TILE_SHARE = 0.25, 2.0


class Pinning:
    def __init__(self, buffers: Buffers, *, tiles: bool) -> None:
        """Without `tiles`, packed copies are left alone, so that their pages can be given back."""
        self._buffers, self._tiles = buffers, tiles
        self._traffic: dict[int, WeakKeyDictionary[Copy, int]] = {}
        self._pinned: dict[int, dict[tuple[Copy, Driver], Array]] = {}
        self.needless: list[tuple[Driver, Array]] = []

    def note(self, transfer: Transfer, driver: Driver) -> Array | None:
        """Return the array that `driver` should pin before this transfer, if any."""
        copy = next((copy for copy in transfer.copies if copy.node == HOST), None)
        if (
            copy is None
            or copy.passing
            or copy.nbytes < _SMALLEST_BYTES
            or not (copy.home or self._tiles)
        ):
            return None
        traffic = self._traffic.setdefault(copy.array.id, WeakKeyDictionary())
        moved = traffic[copy] = traffic.get(copy, 0) + transfer.nbytes
        pinned = self._pinned.setdefault(copy.array.id, {})
        if (copy, driver) in pinned or moved < copy.nbytes * (
            _HOME_SHARE if copy.home else _TILE_SHARE
        ):
            return None
        return pinned.setdefault((copy, driver), self._buffers.on_host(copy))

    def forget(self, array_id: int) -> None:
        self._traffic.pop(array_id, None)
        self.needless += [(d, array) for (_, d), array in self._pinned.pop(array_id, {}).items()]

    def unpin(self, *, idle: bool) -> None:
        """Unpin what was forgotten. That waits for the whole device, so it is put off."""
        if self.needless and (idle or sum(a.nbytes for _, a in self.needless) > _NEEDLESS_BYTES):
            while self.needless:
                driver, array = self.needless.pop()
                driver.unpin(array)
