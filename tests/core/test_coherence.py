"""Random tasks read what program order says, whatever the policy, limits, layouts and faults."""

import random

import numpy as np
import pytest

from tests.core.machine import WORK, Machine, device
from workbench.boxes import overlap, slices, volume, whole
from workbench.core import messages, model
from workbench.core.model import Purpose
from workbench.core.policies import POLICIES
from workbench.modes import Mode

SIDE = 6
# The most that one task needs: two accesses, each with its twin, and the form a little larger.
WORKING_SET = 2 * (8 + 12) * 4 * 4


class Program:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        limit, spills = chance.choice([1, 1, 2, 100]) * WORKING_SET, chance.random() < 0.5
        peers = frozenset({1, 2} if chance.random() < 0.5 else ())
        nodes = [model.Node("host", 2, chance.choice([limit, 256]) if spills else None, "cpu")]
        nodes += [
            device(name, limit, peers=peers, chains=seed % 3 > i) for i, name in enumerate("ab")
        ]
        nodes += [model.Node("disk", 0, None, "disk")] * spills
        policy = list(POLICIES)[seed % len(POLICIES)]
        self.machine = machine = Machine(lambda operation: chance.expovariate(100), nodes, policy)
        homes = [0, 1, 3 if spills else 0]
        self.arrays = [model.ArraySpec(i, (SIDE, SIDE), 8, home) for i, home in enumerate(homes)]
        self.oracle = {array: np.arange(SIDE**2).reshape(SIDE, SIDE) for array in self.arrays}
        machine.homes = {array: values.copy() for array, values in self.oracle.items()}
        machine.run = self.run
        # Another process takes the memory at times, though never all, and the disk fills up.
        machine.has_memory = lambda c: (
            machine.held(c.node) + c.nbytes <= WORKING_SET or chance.random() < 0.7
        )
        machine.failure = self.refuse_some_write_backs
        self.boxes = [self.box() for _ in range(8)]
        self.areas, self.forms, self.expected, self.pending = {}, {}, {}, {}

    def refuse_some_write_backs(self, transfer):
        refused = transfer.saves and transfer.target.node == 3 and self.chance.random() < 0.3
        return OSError("full") if refused else None

    def box(self):
        starts = [self.chance.randrange(SIDE) for _ in range(2)]
        return tuple((at, min(at + self.chance.randint(1, 4), SIDE)) for at in starts)

    def access(self):
        array, box = self.chance.choice(self.arrays), self.chance.choice(self.boxes)
        area = model.Area(array, box, array.home == 3 or self.chance.random() < 0.5)
        return self.areas.setdefault((array, box), area), self.chance.choice(list(Mode)[:3])

    def form(self, area):
        converter, size = model.Converter(WORK, 0, None), 12 * volume(area.box)
        form = model.Form("other", (size,), dict.fromkeys((1, 2), (converter, converter)))
        return self.forms.setdefault(size, form) if self.chance.random() < 0.5 else None

    def task(self, number):
        chance, (area, mode) = self.chance, self.access()
        kind = chance.random()
        if kind < 0.06:
            return model.Task(number, [(area, Mode.RW)], {0: None}, purpose=Purpose.RETIRE)
        if kind < 0.12:
            choices = {chance.randrange(3): None}
            return model.Task(number, [(area, Mode.R)], choices, purpose=Purpose.PREFETCH)
        if kind < 0.15:
            return self.homing(number, area.array)
        accesses, other = [(area, mode)], self.access()
        if other[0].array is not area.array or not overlap(other[0].box, area.box):
            accesses.append(other)
        nodes = chance.sample(range(3), chance.randint(1, 3))
        forms = {node: [self.form(area) for area, _ in accesses] for node in nodes if node}
        return model.Task(number, accesses, dict.fromkeys(nodes, WORK), kind * 3 // 1, forms=forms)

    def homing(self, number, array):
        accesses = [(model.Area(array, whole(array.shape), False), Mode.RW)]
        return model.Task(number, accesses, {0: None}, purpose=Purpose.HOMING)

    def submit(self, task):
        """As the engine does, offer a task once those before it have ended or are enqueued."""
        while any(self.holds_back(earlier, task) for earlier in self.pending.values()):
            self.advance()
        self.expected[task.id] = [
            self.oracle[a.array][slices(a.box)].copy() for a, _ in task.accesses
        ]
        for area, mode in task.accesses:
            if mode.writes and task.purpose is Purpose.KERNEL:
                self.oracle[area.array][slices(area.box)] = 100 + task.id
        self.pending[task.id] = task
        self.machine.offer(task)

    def holds_back(self, earlier, task):
        launch = self.machine.launches.get(earlier.id)
        if launch and launch.queue and task.purpose is not Purpose.HOMING:
            return False
        return any(
            a.array is b.array and overlap(a.box, b.box) and (first.writes or second.writes)
            for a, first in earlier.accesses
            for b, second in task.accesses
        )

    def advance(self):
        assert len(self.machine.transfers) < 10_000, "data is going round in circles"
        if self.machine.due:
            self.machine.step()
        else:
            assert self.machine.core.obstruction
            self.machine.send(messages.Retried())

    def run(self, launch):
        task = self.pending.pop(launch.task.id)
        if task.purpose in (Purpose.RETIRE, Purpose.PREFETCH):
            return
        assert not launch.error and not launch.inherited_error()
        for (area, mode), copy, wanted in zip(
            task.accesses, launch.copies, self.expected[task.id], strict=True
        ):
            view, sign = self.machine.view(copy, area.box), -1 if copy.form else 1
            if mode.reads:
                np.testing.assert_array_equal(sign * view, wanted)
            if mode.writes and task.purpose is Purpose.KERNEL:
                view[...] = sign * (100 + task.id)


@pytest.mark.parametrize("seed", range(100))
def test_every_task_reads_what_program_order_says(seed):
    program = Program(seed)
    machine = program.machine
    for number in range(100):
        program.submit(program.task(number))
        while machine.due and program.chance.random() < 0.5:
            machine.step()
    for number, array in enumerate(program.arrays, start=100):
        program.submit(program.homing(number, array))
    while program.pending:
        program.advance()
    for array in program.arrays:
        np.testing.assert_array_equal(machine.homes[array], program.oracle[array])
        machine.send(messages.Dropped(array))
    assert not machine.buffers and not machine.due
