"""Putting values aside for the lineage: for a `KEEP`, or as a kernel that runs only once ends.

Such a kernel ends only when all that it wrote is in the vault. So nothing can have seen its results
and then be given those of a second run.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from workbench.basics.boxes import Box, extent, volume
from workbench.basics.clock import now
from workbench.data.store import Store
from workbench.devices.base import Ended, Fence
from workbench.engine.constants import HOST, Origin
from workbench.engine.records import Copy, Operation
from workbench.execution.log.log import Log
from workbench.execution.loops.buffers import Buffers, box_at
from workbench.execution.loops.movers import Movers
from workbench.execution.recovery.vault import Kept, Vault, home_reader, within
from workbench.modes import Array


class Backups:
    def __init__(
        self,
        movers: Movers,
        buffers: Buffers,
        stores: Mapping[int, Store],
        vault: Vault,
        log: Log,
    ) -> None:
        self._movers, self._buffers, self._stores = movers, buffers, stores
        self._vault, self._log = vault, log
        # Gives something to the vault's feeder.
        self.run_soon: Callable[[Any], None]
        self._lock, self._copying, self._since = threading.Lock(), 0, 0

    def keep(self, it: Operation) -> Fence:
        began, kept = now(), self._copy(it.source, box_at(it.box.data, it.source.root.ndim))
        if it.origin == Origin.REPLACED:
            self._vault.put_replaced(it.entry, kept)
        else:
            self._vault.put(it.entry, [kept])
        return Ended(began, now())

    def after(self, kernel: Fence, position: int, results: Sequence[tuple[Copy, Box]]) -> Fence:
        def keep() -> None:
            self._vault.put(position, [self._copy(*each) for each in results])

        return _BackedUp(kernel, keep, self.run_soon)

    def _copy(self, copy: Copy, box: Box) -> Kept:
        store, node, began = self._stores[copy.root.id], copy.node.index, now()

        def read(part: Box) -> Array:
            if copy.is_home:
                return home_reader(store)(part)
            if node == HOST:
                return self._buffers.on_host(copy, part)
            ((_, step),), values = self._movers.ends(copy, box), np.empty(extent(part), store.dtype)
            step(within(part, box), values)
            return values

        with self._timed():
            kept = self._vault.copy(store, box, read)
        if node != HOST:
            nbytes = volume(box) * store.dtype.itemsize
            self._log.note_transfers([(store.id, node, HOST, nbytes, began, now(), box)])
        return kept

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            self._vault.busy += (now() - self._since) * bool(self._copying)
            self._copying, self._since = self._copying + change, now()


class _BackedUp:
    def __init__(
        self, kernel: Fence, keep: Callable[[], None], run_soon: Callable[[Any], None]
    ) -> None:
        self._kernel, self._keep, self._run_soon = kernel, keep, run_soon
        self._times: tuple[int, int] | None = None
        self._kept = Future[None]()

    def enqueue(self) -> None:
        """A feeder calls this, as it does for an operation."""
        try:
            self._kept.set_result(self._keep())
        except Exception as error:
            self._kept.set_exception(error)

    def poll(self) -> tuple[int, int] | None:
        if not self._times:
            if not (times := self._kernel.poll()):
                return None
            self._times, self.worker = times, getattr(self._kernel, "worker", 0)
            self._run_soon(self)
        return self._kept.result() or self._times if self._kept.done() else None
