"""The copies that calls make of plain arrays, whose bytes hold the caller back."""

import threading

from workbench.data.store import Store
from workbench.engine.constants import HOST
from workbench.execution.tasks.waiting import Waiting
from workbench.execution.topology import Topology

_ALLOWED_BYTES = 128 * 2**20
_PATIENCE_SECONDS = 1.0


class PlainCopies:
    def __init__(self, machine: Topology, waiting: Waiting) -> None:
        self._machine, self._waiting = machine, waiting
        # Those whose tasks have yet to end.
        self.stores: set[Store] = set()
        self.nbytes, self._lock = 0, threading.RLock()
        # Each wait in vain doubles the allowance and the patience. Long tasks then soon set the
        # pace, and tasks that wait for the caller delay it only a few times.
        self._slack = 1

    def make_way(self, nbytes: int) -> None:
        """Wait, if need be, before a call copies this much."""
        nodes = self._machine.nodes
        allowed = max(_ALLOWED_BYTES, nbytes * (2 + sum(node.workers for node in nodes)))
        if limit := nodes[HOST].limit:
            allowed = min(allowed, limit // 2)
        if not self.stores:
            self._slack = 1
        level = max(allowed * self._slack - nbytes, 0)
        if self.nbytes > level:
            patience = _PATIENCE_SECONDS * self._slack
            if not self._waiting.hold_back(lambda: self.nbytes - level, patience):
                self._slack *= 2 if self._waiting.is_running else 1

    def add(self, store: Store) -> None:
        with self._lock:
            self.stores.add(store)
            self.nbytes += store.nbytes

    def discard(self, store: Store) -> None:
        with self._lock:
            if store in self.stores:
                self.stores.remove(store)
                self.nbytes -= store.nbytes
