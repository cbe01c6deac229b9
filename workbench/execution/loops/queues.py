"""The loop for the nodes that Python feeds: disk, files, remote nodes, devices with no port."""

import threading
from collections.abc import Mapping
from functools import partial
from typing import cast

from workbench.basics.clock import now
from workbench.devices.base import ChainingDriver, Driver
from workbench.devices.cpu import usable_cores
from workbench.engine.constants import FOREVER, HOST, Action, Lane
from workbench.engine.entries import serving
from workbench.execution.engines import Engine
from workbench.execution.loops.lanes import Chain, Feeder, FileQueue, Line, PendingOperation
from workbench.execution.loops.operations import Operations
from workbench.execution.topology import Topology

# Devices are polled, since a thread that blocks in a driver cannot be stopped. The pause grows
# with the time that an operation has taken so far, which bounds both the delay and the cost.
_SHORTEST_PAUSE_US, _LONGEST_PAUSE_US = 20, 2000
_PAUSE_SHARE = 16
# For files, beside one for each core that may decode them.
_SPARE_THREADS = 6
# The key of what is put aside for the lineage, from whichever node.
_VAULT, _VAULT_THREADS = (HOST, None), 6


class PythonQueues:
    def __init__(
        self,
        machine: Topology,
        engine: Engine,
        drivers: Mapping[int, Driver],
        operations: Operations,
    ) -> None:
        self._machine, self._engine, self._drivers = machine, engine, drivers
        self._operations = operations
        self._take, self._complete = (
            engine.bind(serving.take_operation),
            engine.bind(serving.complete),
        )
        self._mark_running = engine.bind(serving.mark_running)
        self._feeders: dict[tuple[int, Lane], Feeder] = {}
        # By node and lane, or with no lane for all that is chained on a node.
        self._groups: dict[tuple[int, Lane | None], Line | Chain | FileQueue] = {}
        # The drivers that never block. They wake the loop themselves.
        self._prompt: dict[int, ChainingDriver] = {}
        # How many have been taken, and the serial number of the last task that ran.
        self.count = self.last_run = 0
        if any(node.perishable for node in machine.nodes):
            self._serve_vault()

    def _take_all(self) -> None:
        while self._engine.state.for_python.first and (it := self._take()):
            if it.action in (Action.ALLOCATE, Action.FREE):
                self._operations.do_chore(it)
                self._complete(it, 0, 0, 0)
                continue
            self.count += 1
            key = (it.node.index, None if it.is_chained else Lane(it.lane))
            files = self._machine.files_node
            if files and it.source and files in (it.source.node.index, it.target.node.index):
                key = (files, None)
            if it.entry and _VAULT not in self._groups:
                self._serve_vault()
            if it.action == Action.KEEP:
                key = _VAULT
            if key not in self._groups:
                self._groups[key] = self._new_group(*key)
            self._groups[key].put(PendingOperation(it, self._operations, Lane(it.lane)))

    def serve_files(self, node: int) -> None:
        """Start their threads now, which Python may refuse once the program has ended."""
        feeder = self._feeder(node, Lane.COPIES_OUT, usable_cores() + _SPARE_THREADS)
        self._groups[node, None] = FileQueue(feeder, usable_cores())

    def _serve_vault(self) -> None:
        """As for files. A cluster's first workers are there from the start."""
        feeder = self._feeder(HOST, Lane.COPIES_IN, _VAULT_THREADS)
        self._groups[_VAULT] = FileQueue(feeder, _VAULT_THREADS // 2)
        self._operations.backups.run_soon = feeder.put

    def _new_group(self, node: int, lane: Lane | None) -> Line | Chain:
        if lane is not None:
            return Line(self._feeder(node, lane))
        driver = cast(ChainingDriver, self._drivers[node])
        if not driver.blocks:
            self._prompt[node] = driver
        feeder = partial(self._feeder, node) if driver.blocks else None
        return Chain(driver, self._machine.nodes[node].workers, feeder)

    def _feeder(self, node: int, lane: Lane, threads: int = 1) -> Feeder:
        if (node, lane) not in self._feeders:
            name = f"{self._machine.nodes[node].name} {lane.name.lower()}"
            threads *= not self._engine.state.stepping
            self._feeders[node, lane] = Feeder(name, self._engine.poke, threads)
        return self._feeders[node, lane]

    def _land(self, op: PendingOperation) -> None:
        it = op.operation
        self._operations.note_end(it)
        if it.action == Action.LAUNCH and op.fence:
            self.last_run = it.task.serial
            it.task.losses += bool(it.node.is_sinking and op.leading_since)
        self._complete(it, *op.times, op.worker)

    def poll(self) -> int:
        """Do what can be done, and return how many microseconds may pass until the next poll."""
        pause, stepping = FOREVER, self._engine.state.stepping
        self._take_all()
        for (node, lane), group in list(self._groups.items()):
            for op in group.take_ended() if group.pending else ():
                self._land(op)
                pause = 0
            for head in group.leaders():
                if not head.leading_since and (head.enqueued or not stepping):
                    head.leading_since = now()
                    self._mark_running(head.operation, head.worker)
                # Until it is enqueued, the lane's thread will poke us.
                if head.enqueued and (stepping or lane is not None or node not in self._prompt):
                    waited = (now() - head.leading_since) // 1000
                    wanted = min(_SHORTEST_PAUSE_US + waited // _PAUSE_SHARE, _LONGEST_PAUSE_US)
                    pause = wanted if pause == FOREVER else min(pause, wanted)
        if self._engine.state.for_python.first:
            return 0
        for driver in self._prompt.values():
            driver.flush()
        return pause

    def feed_one(self) -> bool:
        """With no threads: enqueue one operation, if there is one."""
        return any(feeder.feed_one() for feeder in self._feeders.values() if feeder)

    def stop(self) -> list[threading.Thread]:
        for feeder in self._feeders.values():
            for _ in feeder.threads:
                feeder.put(None)
        return [thread for feeder in self._feeders.values() for thread in feeder.threads]
