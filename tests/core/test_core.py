"""The core, driven with no thread or device: NumPy arrays stand for the nodes' buffers."""

import heapq
import itertools
import random

import numpy as np
import pytest

from workbench.boxes import extent, slices, whole
from workbench.core import model
from workbench.core.core import Core
from workbench.core.policies import EarliestFinish
from workbench.modes import Mode

NODES = [model.Node("host", 2, 2**40), model.Node("a", 1, 2**40), model.Node("b", 1, 2**40)]


class Machine:
    """Carries out commands on a virtual clock. Only a queue keeps its order."""

    def __init__(self, duration, nodes=NODES):
        self.core, self.duration = Core(nodes, EarliestFinish()), duration
        self.now, self.free_at, self.due, self.order = 0.0, {}, [], itertools.count()
        self.buffers, self.homes, self.launches, self.transfers = {}, {}, {}, []
        self.run = lambda launch: None

    def send(self, event):
        for command in self.core.handle(event, self.now):
            if isinstance(command, model.Allocate):
                self.buffers[command.copy] = np.full(extent(command.copy.box), -1)
            elif isinstance(command, model.Free):
                del self.buffers[command.copy]
            else:
                seconds = self.duration(command)
                end = max(self.now, self.free_at.get(command.queue, 0)) + seconds
                if command.queue:
                    self.free_at[command.queue] = end
                if isinstance(command, model.Launch):
                    self.launches[command.task.id] = command
                heapq.heappush(self.due, (end, next(self.order), command, seconds))
        self.core.check()

    def view(self, copy, box):
        buffer = self.homes[copy.array] if copy.home else self.buffers[copy]
        return buffer[slices(box, copy.box)]

    def step(self):
        self.now, _, operation, seconds = heapq.heappop(self.due)
        if isinstance(operation, model.Transfer):
            self.transfers.append(operation)
            if operation.source.array in self.homes:
                box = operation.box
                self.view(operation.target, box)[...] = self.view(operation.source, box)
        else:
            self.run(operation)
        self.send(model.Finished(operation, seconds))

    def finish(self):
        while self.due:
            self.step()


@pytest.mark.parametrize("seed", range(30))
def test_every_task_reads_what_program_order_says(seed):
    chance = random.Random(seed)
    machine = Machine(lambda operation: chance.expovariate(100))
    array = model.Layout(1, (8, 8), 8)
    oracle = np.arange(64).reshape(8, 8)
    machine.homes[array] = oracle.copy()
    expected = {}

    def run(launch):
        ((area, mode),), (copy,) = launch.task.accesses, launch.copies
        wanted, view = expected.pop(launch.task.id), machine.view(copy, area.box)
        if mode.reads:
            np.testing.assert_array_equal(view, wanted)
        if mode.writes:
            view[...] = 100 + launch.task.id

    machine.run = run
    for number in range(80):
        box = tuple(tuple(sorted(chance.sample(range(9), 2))) for _ in range(2))
        area, mode = model.Area(array, box, chance.random() < 0.5), chance.choice(list(Mode)[:3])
        expected[number] = oracle[slices(box)].copy()
        if mode.writes:
            oracle[slices(box)] = 100 + number
        nodes = chance.sample(range(3), chance.randint(1, 3))
        machine.send(model.Offered(model.Task(number, [(area, mode)], dict.fromkeys(nodes, "k"))))
        # As the engine does, offer the next task only once this one is enqueued.
        while number not in machine.launches or (machine.due and chance.random() < 0.4):
            machine.step()
    machine.finish()
    assert not expected
    machine.send(model.Dropped(array))
    assert not machine.buffers


def independent_task(number, choices, priority=0, elements=1, mode=Mode.W):
    array = model.Layout(number, (elements,), 8)
    accesses = [(model.Area(array, whole(array.shape), False), mode)]
    return model.Task(number, accesses, choices, priority)


@pytest.mark.parametrize("fast", [0, 1])
def test_most_tasks_go_where_they_were_measured_to_be_fast(fast):
    machine = Machine(lambda launch: 0.001 if launch.node == fast else 0.1)
    for number in range(300):
        machine.send(model.Offered(independent_task(number, {0: "k", 1: "k"})))
    machine.finish()
    nodes = [launch.node for launch in machine.launches.values()]
    assert len(nodes) == 300
    assert 270 < nodes.count(fast) < 300


def test_a_slightly_faster_device_is_not_worth_a_long_transfer():
    machine = Machine(lambda op: 0.0009 if getattr(op, "node", 0) == 1 else 0.001)
    for number in range(20):
        task = independent_task(number, {0: "k", 1: "k"}, elements=10**6, mode=Mode.R)
        machine.send(model.Offered(task))
        machine.finish()
    assert {machine.launches[number].node for number in range(4, 20)} == {0}


def test_a_busy_device_takes_its_queued_tasks_by_priority():
    machine = Machine(lambda launch: 1.0)
    machine.core.costs.record_duration(1, "k", 1.0)
    for number, priority in enumerate([0, 0, 1, 5, 3]):
        machine.send(model.Offered(independent_task(number, {1: "k"}, priority)))
    machine.finish()
    assert list(machine.launches) == [0, 1, 3, 4, 2]


def test_a_task_that_would_overfill_a_device_stays_on_the_host():
    machine = Machine(lambda launch: 0.001, [NODES[0], model.Node("small", 1, 100)])
    for number in range(10):
        machine.send(model.Offered(independent_task(number, {0: "k", 1: "k"}, elements=20)))
    machine.finish()
    assert [launch.node for launch in machine.launches.values()] == [0] * 10


@pytest.mark.parametrize(("seconds", "fewest", "most"), [(0.003, 2, 3), (0.0001, 230, 299)])
def test_a_device_on_the_hosts_cores_gets_work_only_if_it_is_faster(seconds, fewest, most):
    nodes = [NODES[0], model.Node("pocl", 1, 2**40, shares_cores=True)]
    machine = Machine(lambda launch: seconds if launch.node else 0.001, nodes)
    for number in range(300):
        machine.send(model.Offered(independent_task(number, {0: "k", 1: "k"})))
    machine.finish()
    assert fewest <= sum(launch.node for launch in machine.launches.values()) <= most
