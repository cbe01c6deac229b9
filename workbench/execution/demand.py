"""How many workers a runtime could use, which an adaptive cluster asks about once a second."""

import math

from workbench.basics.clock import now
from workbench.engine.entries import nodes
from workbench.execution.engines import Engine
from workbench.execution.topology import Topology

# As Dask has them: the duration of a task that has never run, and how full a worker should be.
_UNKNOWN_NS, _SHARE_OF_MEMORY = 0.5e9, 0.6
# A program that waits after each step has no backlog, but keeps its workers this busy.
_BUSY_SHARE = 0.5


class Demand:
    def __init__(self, machine: Topology, engine: Engine) -> None:
        self._machine, self._engine = machine, engine
        self._asked_at, self._busy = now(), 0

    def __call__(self, seconds: float) -> tuple[int, list[str]]:
        """Return how many would end its backlog in this time, and the addresses that must stay."""
        remote = [(self._engine.nodes[n], d) for n, d in self._machine.present() if d.perishable]
        if not remote:
            return 1, []
        records = [record for record, _ in remote]
        count = len({getattr(device, "address", "") for _, device in remote})
        threads = sum(record.workers for record in records) / count
        wanted = self._engine.bind(nodes.backlog)(_UNKNOWN_NS, seconds * 1e9) / threads
        room = sum(record.limit for record in records) / count
        for_data = sum(record.used for record in records) / (_SHARE_OF_MEMORY * room)
        in_use = min(self._threads_in_use() / _BUSY_SHARE / threads, count)
        needed = {getattr(device, "address", "") for record, device in remote if record.tasks}
        return math.ceil(max(wanted, for_data, in_use, len(needed), 1)), list(needed)

    def _threads_in_use(self) -> float:
        """Return their mean since the last question."""
        pairs = zip(self._machine.workers, self._engine.workers, strict=False)
        busy = sum(its.busy for info, its in pairs if self._machine.nodes[info.node].perishable)
        more, elapsed = busy - self._busy, now() - self._asked_at
        self._asked_at, self._busy = now(), busy
        return more / elapsed
