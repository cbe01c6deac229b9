"""Drives the core on a virtual clock, with no thread or device: arrays stand for the buffers."""

import heapq
import itertools
from collections import deque

import numpy as np

from workbench.boxes import extent, slices, whole
from workbench.core import messages, model
from workbench.core.core import Core
from workbench.core.models import Models, Work
from workbench.core.policies import POLICIES
from workbench.modes import Mode

WORK = Work("kernel", "shape", 8)
GARBAGE = 10**9


def device(name, limit=2**40, **settings):
    return model.Node(name, 1, limit, name, **settings)


HOST = model.Node("host", 2, None, "cpu")
NODES = [HOST, device("a"), device("b")]


def independent_task(number, nodes, priority=0, elements=1, mode=Mode.W, work=WORK):
    array = model.ArraySpec(number, (elements,), 8)
    accesses = [(model.Area(array, whole(array.shape), False), mode)]
    return model.Task(number, accesses, dict.fromkeys(nodes, work), priority)


class Machine:
    """Only a queue keeps its order, and the host runs as many tasks at once as it has workers.

    A copy in another form holds its values negated.
    """

    def __init__(self, duration, nodes=NODES, policy="dmda", models=None, keep_host_copy=False):
        policy = POLICIES[policy]() if isinstance(policy, str) else policy
        self.core, self.duration = (
            Core(nodes, policy, models or Models(), keep_host_copy=keep_host_copy),
            duration,
        )
        self.now, self.free_at, self.due, self.order = 0.0, {}, [], itertools.count()
        self.workers = [0.0] * nodes[0].workers
        self.buffers, self.homes, self.launches, self.transfers = {}, {}, {}, []
        self.evicted, self.complaints, self.ends = [], [], {}
        self.run = lambda launch: None
        self.has_memory = lambda copy: True
        self.failure = lambda transfer: None
        self.obey = lambda consequence: None
        self.lost = set()

    def offer(self, *tasks):
        self.send(messages.Offered(tasks))

    def send(self, event):
        events = deque([event])
        while events:
            for command in self.core.handle(events.popleft(), self.now):
                if isinstance(command, messages.Allocate):
                    answer = self._allocate(command)
                    events += [answer] if command.node else []
                elif isinstance(command, messages.Free):
                    assert not command.copy.pins or command.copy.node in self.lost
                    self.buffers.pop(command.copy, None)
                    self.evicted += [command.copy] * command.evicted
                elif isinstance(command, messages.PolicyFailed):
                    self.complaints.append(command.error)
                elif isinstance(command, messages.Consequence):
                    self.obey(command)
                else:
                    self._start(command)
            self.core.check()
            for index, node in enumerate(self.core.nodes):
                assert node.limit is None or self.held(index) <= node.limit

    def held(self, node):
        return sum(copy.nbytes for copy in self.buffers if copy.node == node and not copy.passing)

    def lose(self, nodes, error):
        """What was under way there never ends, and any copy from there may be half done."""
        self.lost.update(nodes)
        stopped = [due for due in self.due if due[2].queue and due[2].queue[0] in nodes]
        self.due = sorted(due for due in self.due if due not in stopped)
        for _, _, operation, _ in stopped:
            if isinstance(operation, model.Transfer) and operation.target.node not in self.lost:
                self.view(operation.target, operation.box)[...] = GARBAGE
        for copy, buffer in self.buffers.items():
            if copy.node in nodes:
                buffer[...] = GARBAGE
        self.send(messages.Lost(nodes, error))

    def _allocate(self, command):
        for index, copy in enumerate(command.copies):
            if copy.node and not self.has_memory(copy):
                return messages.Allocated(copy.node, command.copies[index:], MemoryError("taken"))
            self.buffers[copy] = np.full(extent(copy.box), GARBAGE)
        return messages.Allocated(command.node)

    def _start(self, operation):
        seconds = self.duration(operation)
        if isinstance(operation, model.Commit):
            end = self.now
        elif operation.chained:
            # Its lanes keep no order.
            start = max([self.now, *(self.ends[earlier] for earlier in operation.after)])
            end = self.ends[operation] = start + seconds
        elif operation.queue:
            end = max(self.now, self.free_at.get(operation.queue, 0)) + seconds
            self.free_at[operation.queue] = end
        else:
            end = max(self.now, heapq.heappop(self.workers)) + seconds
            heapq.heappush(self.workers, end)
        if isinstance(operation, model.Launch):
            self.launches[operation.task.id] = operation
        heapq.heappush(self.due, (end, next(self.order), operation, seconds))

    def view(self, copy, box):
        if copy.passing and copy not in self.buffers:
            self.buffers[copy] = np.full(extent(copy.box), GARBAGE)
        buffer = self.homes[copy.array] if copy.home else self.buffers[copy]
        return buffer[slices(box, copy.box)]

    def step(self):
        self.now, _, operation, seconds = heapq.heappop(self.due)
        if isinstance(operation, model.Transfer):
            self._transfer(operation)
        else:
            self.run(operation)
        self.send(messages.Finished(operation, seconds))

    def _transfer(self, transfer):
        transfer.error = transfer.inherited_error() or self.failure(transfer)
        source, target = transfer.copies
        assert bool(transfer.converter) == (source.form is not target.form)
        if not transfer.error and target.node not in self.lost:
            self.transfers.append(transfer)
            if source.array in self.homes:
                values = self.view(source, transfer.box)
                self.view(target, transfer.box)[...] = -values if transfer.converter else values

    def finish(self):
        while self.due:
            self.step()

    def placed(self):
        return [launch.node for launch in self.launches.values()]
