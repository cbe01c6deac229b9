"""The operations that are with the drivers, from being issued until they are seen to have ended."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import cast

from workbench.clock import now
from workbench.core.model import HOST, Lane, Operation, Queue
from workbench.dispatch.chains import Chain
from workbench.dispatch.lanes import Feeder, Flight, Line
from workbench.dispatch.machine import Topology
from workbench.dispatch.packers import Packers
from workbench.drivers.base import ChainingDriver, Driver, Fence
from workbench.engine.binding import Engine

FOREVER = -1
# Devices are polled, since a thread that blocks in a driver cannot be stopped. The pause grows
# with the time that an operation has taken so far, which bounds both the delay and the cost.
_SHORTEST_PAUSE_US, _LONGEST_PAUSE_US = 20, 2000
_PAUSE_SHARE = 16
# Each poll takes the GIL from the thread that launches kernels, which then sleeps. A GPU with a
# backlog is in no hurry, so it is polled less often, by this much for each flight.
_BACKLOG_PAUSE_US, _LONGEST_BACKLOG_PAUSE_US = 25, 1000


class Flights:
    def __init__(
        self,
        machine: Topology,
        engine: Engine,
        drivers: Mapping[int, Driver],
        on_lead: Callable[[Flight], None],
        on_landing: Callable[[Flight], None],
    ) -> None:
        self._machine, self._engine, self._drivers = machine, engine, drivers
        self._on_lead, self._on_landing = on_lead, on_landing
        self._feeders: dict[Queue, Feeder] = {}
        # By node and lane, or with no lane for all that is chained on a node.
        self._groups: dict[tuple[int, Lane | None], Line | Chain | Packers] = {}
        self._packers = Packers(machine.nodes[HOST].workers, engine.poke)
        # The drivers that never block. They wake the dispatcher themselves.
        self._prompt: dict[int, ChainingDriver] = {}

    def put(self, operation: Operation, enqueue: Callable[[], Fence] | None) -> None:
        assert operation.queue is not None
        key = (operation.queue[0], None) if operation.chained else operation.queue
        if key not in self._groups:
            self._groups[key] = self._new_group(*key)
        self._groups[key].put(operation, enqueue)

    def _new_group(self, node: int, lane: Lane | None) -> Line | Chain | Packers:
        if node == HOST and not self._engine.state.stepping:
            return self._packers
        if lane is not None:
            return Line(self._feeder(node, lane))
        driver = cast(ChainingDriver, self._drivers[node])
        if not driver.blocks:
            self._prompt[node] = driver
        feeder = partial(self._feeder, node) if driver.blocks else None
        return Chain(driver, self._machine.nodes[node].workers, feeder)

    def _feeder(self, node: int, lane: Lane) -> Feeder:
        if (node, lane) not in self._feeders:
            name = f"{self._machine.nodes[node].name} {lane.name.lower()}"
            threaded = not self._engine.state.stepping
            quiet = threaded and lane is Lane.KERNELS and self._machine.nodes[node].chains
            self._feeders[node, lane] = Feeder(
                name, self._engine.poke, threaded=threaded, quiet=quiet
            )
        return self._feeders[node, lane]

    def __bool__(self) -> bool:
        return any(group.flights for group in list(self._groups.values()))

    def is_flying(self, node: int) -> bool:
        return any(group.flights for (own, _), group in self._groups.items() if own == node)

    def poll(self) -> int:
        """Land what has ended, and return how many microseconds may pass until the next poll."""
        pause, budget, stepping = FOREVER, self._machine.cpus, self._engine.state.stepping
        for (node, lane), group in list(self._groups.items()):
            if not group.flights:
                continue
            for flight in group.take_landed():
                self._on_landing(flight)
                pause = 0
            if group.flights and node != HOST and lane is Lane.KERNELS:
                budget -= self._machine.nodes[node].cores
            is_polled = stepping or lane is not None or node not in self._prompt
            shortest = _SHORTEST_PAUSE_US
            if lane is None:
                shortest = min(_BACKLOG_PAUSE_US * len(group.flights), _LONGEST_BACKLOG_PAUSE_US)
            for head in group.leaders():
                if not head.leading_since and (head.enqueued or not stepping):
                    head.leading_since = now()
                    self._on_lead(head)
                # Until it is enqueued, the lane's thread will poke us.
                if head.enqueued and is_polled:
                    waited = (now() - head.leading_since) // 1000
                    pause = _sooner(
                        pause, min(shortest + waited // _PAUSE_SHARE, _LONGEST_PAUSE_US)
                    )
        if any(feeder.quiet and feeder for feeder in self._feeders.values()):
            pause = _sooner(pause, _LONGEST_BACKLOG_PAUSE_US)
        for driver in self._prompt.values():
            driver.flush()
        # While a CPU OpenCL device is busy, as many CPU workers stand back as it has cores.
        if max(budget, 1) != self._engine.state.allowed:
            self._engine.set_budget(max(budget, 1))
        return pause

    def feed_one(self) -> bool:
        """With no threads: enqueue one operation, if there is one."""
        return any(feeder.feed_one() for feeder in self._feeders.values() if feeder)

    def stop(self) -> list[threading.Thread]:
        for feeder in self._feeders.values():
            feeder.stop()
        threads = [feeder.thread for feeder in self._feeders.values() if feeder.thread]
        return threads + self._packers.stop()


def _sooner(pause: int, other: int) -> int:
    return other if pause == FOREVER else min(pause, other)
