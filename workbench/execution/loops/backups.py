"""`keep_host_copy`: a kernel on a device ends only once its results are at home too.

No result takes the place of the old values until all have reached the host. So whenever the device
is lost, the host has either all that the task needs or all that it has made.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from workbench.basics.boxes import Box, extent, slices, whole
from workbench.basics.clock import now
from workbench.data.store import Store
from workbench.devices.base import Fence
from workbench.engine.constants import HOST
from workbench.engine.records import Copy
from workbench.execution.arrays.homes import DiskHome, SourceHome
from workbench.execution.log.journal import Journal
from workbench.execution.log.log import Log
from workbench.execution.loops.movers import Movers

_THREADS = 8


class Backups:
    def __init__(
        self,
        movers: Movers,
        stores: Mapping[int, Store],
        log: Log,
        journal: Journal,
        wake: Callable[[], object],
    ) -> None:
        self._movers, self._stores, self._log, self._journal = movers, stores, log, journal
        self._wake, self._threads = wake, ThreadPoolExecutor(_THREADS, "workbench backups")

    def after(self, kernel: Fence, results: Sequence[tuple[Copy, Box]], is_sure: bool) -> Fence:
        """Unless it `is_sure`, the kernel may succeed and leave spoiled data all the same."""

        def begin() -> Future[None]:
            future = self._threads.submit(self._bring_home, results, is_sure)
            future.add_done_callback(lambda _: self._wake())
            return future

        return _BackedUp(kernel, begin)

    def _bring_home(self, results: Sequence[tuple[Copy, Box]], is_sure: bool) -> None:
        arrived = []
        for copy, box in results:
            ((like, read),), began = self._movers.ends(copy, box), now()
            read(whole(extent(box)), values := np.empty(like.shape, like.dtype))
            arrived.append((self._stores[copy.root.id], box, values))
            move = (copy.root.id, copy.node.index, HOST, values.nbytes, began, now(), box)
            self._log.note_transfers([move])
        for store, box, values in arrived:
            began, home = now(), store.elsewhere
            if isinstance(home, DiskHome):
                home.file.write(box, values, must=True)
            elif isinstance(home, SourceHome):
                for part in [box] if is_sure else store.sound_parts(box):
                    home.file.write(part, values[slices(part, box)])
            else:
                store.view(box)[...] = values
            if home:
                move = (store.id, HOST, home.node, values.nbytes, began, now(), box)
                self._log.note_transfers([move])
            self._journal.note_homecoming(store)

    def stop(self) -> None:
        self._threads.shutdown()


class _BackedUp:
    def __init__(self, kernel: Fence, begin: Callable[[], Future[None]]) -> None:
        self._kernel, self._begin = kernel, begin
        self._times: tuple[int, int] | None = None

    def poll(self) -> tuple[int, int] | None:
        if not self._times:
            if not (times := self._kernel.poll()):
                return None
            self._times, self.worker = times, getattr(self._kernel, "worker", 0)
            self._backup = self._begin()
        return self._backup.result() or self._times if self._backup.done() else None
