"""Pinning the arrays that keep moving to a GPU, which then need no staging."""

from workbench.data.store import Store
from workbench.devices.base import Driver
from workbench.modes import Array

_NEEDLESS_BYTES = 2**30


class Pinning:
    def __init__(self) -> None:
        self._pinned: dict[Store, Driver] = {}
        self.needless: list[tuple[Driver, Array]] = []

    def pin(self, store: Store, driver: Driver) -> None:
        if store not in self._pinned and store.home.flags.c_contiguous and driver.pin(store.home):
            self._pinned[store], store.root.is_pinned = driver, True

    def forget(self, store: Store) -> None:
        if driver := self._pinned.pop(store, None):
            self.needless.append((driver, store.home))

    def unpin(self, *, idle: bool) -> None:
        """Unpin what was forgotten. That waits for the whole device, so it is put off."""
        if idle or sum(array.nbytes for _, array in self.needless) > _NEEDLESS_BYTES:
            while self.needless:
                driver, array = self.needless.pop()
                driver.unpin(array)
