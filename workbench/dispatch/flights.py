"""The operations that are with the drivers, from being issued until they are seen to have ended."""

import threading
from collections.abc import Callable

from workbench.clock import now
from workbench.core.model import HOST, Lane, Operation, Queue
from workbench.dispatch.lanes import Feeder, Flight
from workbench.dispatch.machine import Topology
from workbench.drivers.base import Fence
from workbench.engine.binding import Engine

FOREVER = -1
# Devices are polled, since a thread that blocks in a driver cannot be stopped. The pause grows
# with the time that an operation has taken so far, which bounds both the delay and the cost.
_SHORTEST_PAUSE_US, _LONGEST_PAUSE_US = 20, 2000
_PAUSE_SHARE = 16


class Flights:
    def __init__(
        self,
        machine: Topology,
        engine: Engine,
        on_lead: Callable[[Operation], None],
        on_landing: Callable[[Flight], None],
    ) -> None:
        self._machine, self._engine = machine, engine
        self._on_lead, self._on_landing = on_lead, on_landing
        self._lanes: dict[Queue, Feeder] = {}

    def put(self, operation: Operation, enqueue: Callable[[], Fence] | None) -> None:
        assert operation.queue is not None
        if operation.queue not in self._lanes:
            node, lane = operation.queue
            name = f"{self._machine.nodes[node].name} {lane.name.lower()}"
            threaded = not self._engine.state.stepping
            self._lanes[node, lane] = Feeder(name, self._engine.poke, threaded=threaded)
        self._lanes[operation.queue].put(Flight(operation, enqueue))

    def __bool__(self) -> bool:
        return any(lane.flights for lane in list(self._lanes.values()))

    def poll(self) -> int:
        """Land what has ended, and return how many microseconds may pass until the next poll."""
        pause, budget = FOREVER, self._machine.cpus
        for (node, kind), lane in list(self._lanes.items()):
            while lane.flights and lane.has_landed(lane.flights[0]):
                self._on_landing(lane.flights.popleft())
                pause = 0
            if not lane.flights:
                continue
            head = lane.flights[0]
            if not head.leading_since and (lane.thread or head.enqueued):
                head.leading_since = now()
                self._on_lead(head.operation)
            if node != HOST and kind is Lane.KERNELS:
                budget -= self._machine.nodes[node].cores
            if head.enqueued:  # Until then, the lane's thread will poke us.
                waited = (now() - head.leading_since) // 1000
                wanted = min(_SHORTEST_PAUSE_US + waited // _PAUSE_SHARE, _LONGEST_PAUSE_US)
                pause = wanted if pause == FOREVER else min(pause, wanted)
        # While a CPU OpenCL device is busy, as many CPU workers stand back as it has cores.
        if max(budget, 1) != self._engine.state.budget:
            self._engine.set_budget(max(budget, 1))
        return pause

    def feed_one(self) -> bool:
        """With no threads: enqueue one operation, if there is one."""
        lane = next((lane for lane in self._lanes.values() if lane.flights), None)
        return lane is not None and lane.feed_one()

    def stop(self) -> list[threading.Thread]:
        for lane in self._lanes.values():
            lane.stop()
        return [lane.thread for lane in self._lanes.values() if lane.thread]
