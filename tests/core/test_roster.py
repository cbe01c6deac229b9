"""Nodes join, retire and are lost at random, and no task reads a wrong value."""

from collections import Counter
from dataclasses import replace

import numpy as np

from tests.core.machine import WORK, Machine, device
from tests.core.test_coherence import SIDE, Program
from workbench.boxes import slices, volume
from workbench.core import messages, model
from workbench.core.model import Purpose
from workbench.core.policies import POLICIES
from workbench.errors import TaskError

MOST_NODES = 12
# One array lies on this device, which stays.
STEADY = 1


class Upheaval(Program):
    """It also plays the engine, which offers tasks again and keeps the poison."""

    def __init__(self, seed, *, loses, keep_host_copy=False):
        super().__init__(seed)
        old, chance = self.machine, self.chance
        self.loses, self.keeps, self.happened = loses, keep_host_copy, Counter()
        self.limit, self.peers = old.core.nodes[1].limit, chance.choice([0, MOST_NODES])
        self.nodes = [replace(n, peers=self.peers_of(n)) for n in old.core.nodes]
        self.nodes[2], self.usable, self.emptied = self.new_node("b"), [0, 1, 2], []
        policy = list(POLICIES)[seed % len(POLICIES)]
        self.machine = machine = Machine(old.duration, self.nodes, policy, None, keep_host_copy)
        machine.homes, machine.run, machine.obey = old.homes, self.run, self.obey
        machine.failure = old.failure
        # The values after the tasks that have ended, and which of them are spoiled.
        self.ended = {array: values.copy() for array, values in self.oracle.items()}
        self.poison = {array: np.zeros((SIDE, SIDE), bool) for array in self.arrays}
        self.offered = set()

    def peers_of(self, node):
        has_disk = len(self.machine.core.nodes) > 3 and not self.machine.core.nodes[3].workers
        devices = set(range(1, self.peers)) - ({3} if has_disk else set())
        return frozenset(devices if node.workers and node.name != "host" else ())

    def new_node(self, name):
        chains, perishable = (self.chance.random() < 0.6 for _ in range(2))
        node = device(name, self.limit, chains=chains, perishable=perishable)
        return replace(node, peers=self.peers_of(node))

    def refuse_some_write_backs(self, transfer):
        to_disk = not self.machine.core.nodes[transfer.target.node].workers
        return super().refuse_some_write_backs(transfer) if to_disk else None

    def form(self, area):
        converter, size = model.Converter(WORK, 0, None), 12 * volume(area.box)
        converters = dict.fromkeys(range(MOST_NODES), (converter, converter))
        form = self.forms.setdefault(size, model.Form("other", (size,), converters))
        return form if self.chance.random() < 0.3 else None

    def task(self, number):
        task = super().task(number)
        if task.purpose is Purpose.KERNEL:
            nodes = self.chance.sample(self.usable, self.chance.randint(1, 2))
            task.choices = dict.fromkeys(nodes, WORK)
            task.forms = {n: [self.form(area) for area, _ in task.accesses] for n in nodes if n}
        return task

    def submit(self, task):
        while len(self.pending) > 12:
            self.advance()
        self.expected[task.id] = [
            self.oracle[a.array][slices(a.box)].copy() for a, _ in task.accesses
        ]
        for area, _ in self.writes(task):
            self.oracle[area.array][slices(area.box)] = 100 + task.id
        self.pending[task.id] = task
        self.offer_ready()

    def writes(self, task):
        is_kernel = task.purpose is Purpose.KERNEL
        return [(area, mode) for area, mode in task.accesses if mode.writes and is_kernel]

    def is_spoiled(self, task):
        read = (area for area, mode in task.accesses if mode.reads)
        return any(self.poison[area.array][slices(area.box)].any() for area in read)

    def offer_ready(self):
        for number, task in list(self.pending.items()):
            earlier = [other for other in self.pending.values() if other.id < number]
            if number in self.offered or any(self.holds_back(other, task) for other in earlier):
                continue
            choices = {node: work for node, work in task.choices.items() if node in self.usable}
            spare = {self.usable[-1]: next(iter(task.choices.values()))}
            cancelled = task.purpose is Purpose.KERNEL and self.is_spoiled(task)
            self.offered.add(number)
            self.machine.offer(replace(task, choices=choices or spare, cancelled=cancelled))

    def holds_back(self, earlier, task):
        launch = self.machine.launches.get(earlier.id)
        leads = launch and launch.queue and launch.copies and not launch.provisional
        if leads and task.purpose is not Purpose.HOMING and not self.is_spoiled(task):
            return False
        return super().holds_back(replace(earlier, id=-1), task)

    def advance(self):
        super().advance()
        while self.emptied:
            self.machine.lose([self.emptied.pop()], TaskError("retired"))
            self.happened["retirements"] += 1
        self.offer_ready()

    def run(self, operation):
        is_commit = isinstance(operation, model.Commit)
        launch = operation.launch if is_commit else operation
        task = launch.task
        is_sound = not (self.is_spoiled(task) or task.cancelled or (is_commit and operation.error))
        if task.purpose is Purpose.KERNEL and not is_commit:
            if is_sound:
                self.compute(launch)
            elif launch.copies:
                launch.error = TaskError("cancelled")
        if is_commit or not launch.provisional:
            del self.pending[task.id]
            for area, _ in self.writes(task):
                self.poison[area.array][slices(area.box)] = not is_sound
                self.ended[area.array][slices(area.box)] = 100 + task.id

    def compute(self, launch):
        assert not launch.error and not launch.inherited_error()
        task = launch.task
        for (area, mode), copy, wanted in zip(
            task.accesses, launch.copies, self.expected[task.id], strict=True
        ):
            view, sign = self.machine.view(copy, area.box), -1 if copy.form else 1
            if mode.reads:
                np.testing.assert_array_equal(sign * view, wanted)
            if mode.writes:
                view[...] = sign * (100 + task.id)

    def obey(self, command):
        if isinstance(command, messages.Emptied):
            self.emptied.append(command.node)
        elif isinstance(command, messages.Unplaced):
            for task in command.tasks:
                self.offered.remove(task.id)
                self.happened["reruns"] += bool(self.machine.launches.pop(task.id, None))
        else:
            for array, box in command.pieces:
                self.spoil(array, slices(box))

    def spoil(self, array, box):
        sound = ~self.poison[array][box]
        if sound.any():
            self.happened["spoiled"] += 1
            assert self.loses and (not self.keeps or array.home == STEADY), "data was lost"
            at_home = self.machine.homes[array][box] == self.ended[array][box]
            assert self.keeps or not at_home[sound].any(), "data at home was given up"
        self.poison[array][box] = True

    def disturb(self):
        chance, machine = self.chance, self.machine
        others = [node for node in self.usable if node > STEADY]
        if len(self.nodes) < MOST_NODES and (not others or chance.random() < 0.4):
            self.usable.append(len(self.nodes))
            self.nodes = [*self.nodes, self.new_node(f"node {len(self.nodes)}")]
            machine.send(messages.Regrouped(self.nodes))
        elif others and self.loses and chance.random() < 0.8:
            # A node may also be lost while it retires.
            present = sorted(set(range(2, len(self.nodes))) - machine.lost - {*self.emptied})
            present = [node for node in present if self.nodes[node].workers]
            lost = chance.sample(present, min(len(present), chance.choice([1, 1, 2])))
            self.usable = [node for node in self.usable if node not in lost]
            machine.lose(lost, TaskError("lost"))
        elif others:
            self.usable.remove(node := chance.choice(others))
            machine.send(messages.Retiring(node))
        self.offer_ready()

    def play(self):
        machine = self.machine
        for number in range(80):
            self.submit(self.task(number))
            if self.chance.random() < 0.15:
                self.disturb()
            while machine.due and self.chance.random() < 0.6:
                self.advance()
        for number, array in enumerate(self.arrays, start=100):
            self.submit(self.homing(number, array))
        while self.pending or machine.due:
            self.advance()
        for array in self.arrays:
            sound = ~self.poison[array]
            np.testing.assert_array_equal(machine.homes[array][sound], self.oracle[array][sound])
        # Whoever has left has let go of everything.
        assert {copy.node for copy in machine.buffers} <= {*self.usable}
        for array in self.arrays:
            machine.send(messages.Dropped(array))
        assert all(copy.passing for copy in machine.buffers)
        assert not any(load.tasks or load.issued for load in machine.core.loads)
        return self.happened


def play_all(request, **settings):
    count = request.config.getoption("--programs") // 2
    happened = Counter()
    for seed in range(count):
        try:
            happened += Upheaval(seed, **settings).play()
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
    return happened


def test_nodes_that_join_and_retire_lose_nothing(request):
    assert play_all(request, loses=False)["retirements"] > 5


def test_after_a_loss_each_value_is_right_or_is_known_to_be_lost(request):
    happened = play_all(request, loses=True)
    assert happened["reruns"] > 5 and happened["spoiled"] > 5


def test_with_a_host_copy_no_loss_loses_anything(request):
    assert play_all(request, loses=True, keep_host_copy=True)["reruns"] > 5


def test_a_write_back_by_way_of_the_host_outlasts_the_node_that_it_saves():
    assert Upheaval(25, loses=True, keep_host_copy=True).play()["reruns"]
