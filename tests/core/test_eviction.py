"""Which copies make room, on a virtual clock."""

import random

import pytest

from tests.core.machine import HOST, WORK, Machine, device
from workbench.boxes import whole
from workbench.core import model
from workbench.core.model import Purpose
from workbench.errors import TaskError
from workbench.modes import Mode


class Tiles(Machine):
    """A device with room for some tiles of eight bytes, which are named by numbers."""

    def __init__(self, room):
        super().__init__(lambda operation: 1.0, [HOST, device("a", 8 * room)])
        arrays = [model.ArraySpec(number, (1,), 8) for number in range(10)]
        self.areas = [model.Area(array, whole((1,)), False) for array in arrays]

    def use(self, tile, mode=Mode.R, nodes=(1,), purpose=Purpose.KERNEL):
        choices = dict.fromkeys(nodes, WORK if purpose is Purpose.KERNEL else None)
        task = model.Task(len(self.launches), [(self.areas[tile], mode)], choices, purpose=purpose)
        self.offer(task)
        self.finish()
        return self.launches[task.id]

    def gone(self):
        return [copy.array.id for copy in self.evicted]

    def written_back(self):
        return [transfer.source.array.id for transfer in self.transfers if transfer.saves]


def test_of_the_oldest_copies_invalid_ones_go_first_and_modified_ones_last():
    tiles = Tiles(6)
    for tile, mode in enumerate([Mode.RW, Mode.R, Mode.R, Mode.RW, Mode.RW, Mode.RW]):
        tiles.use(tile, mode)
    tiles.use(2, Mode.W, nodes=[0])
    for tile in (6, 7, 8):
        tiles.use(tile, Mode.RW)
    assert (tiles.gone(), tiles.written_back()) == ([2, 1, 0], [0])


def test_an_input_that_is_used_all_the_time_stays():
    tiles = Tiles(4)
    for tile in range(1, 10):
        tiles.use(0)
        tiles.use(tile, Mode.RW)
    assert tiles.gone() == [1, 2, 3, 4, 5, 6]


def test_data_that_will_not_be_used_is_saved_at_once_and_goes_first():
    tiles = Tiles(3)
    for tile in range(3):
        tiles.use(tile, Mode.RW if tile == 2 else Mode.R)
    tiles.use(2, Mode.RW, nodes=[0], purpose=Purpose.RETIRE)
    assert (tiles.gone(), tiles.written_back()) == ([], [2])
    tiles.use(3)
    assert tiles.gone() == [2]


def test_one_prefetch_never_evicts_another_but_a_task_may():
    tiles = Tiles(2)
    tiles.use(0)
    for tile in (1, 2, 3):
        tiles.use(tile, purpose=Purpose.PREFETCH)
    assert tiles.gone() == [0]
    assert [transfer.source.array.id for transfer in tiles.transfers] == [0, 1, 2]
    tiles.use(4)
    assert tiles.gone() == [0, 1]


def test_the_next_tasks_data_moves_while_one_runs():
    tiles = Tiles(2)
    tiles.offer(*(model.Task(n, [(tiles.areas[n], Mode.R)], {1: WORK}) for n in range(10)))
    tiles.finish()
    assert tiles.now == 11.0


def test_when_another_process_takes_the_memory_less_is_used():
    tiles = Tiles(8)
    tiles.has_memory = lambda copy: tiles.held(1) < 16
    assert not any(tiles.use(tile, Mode.RW).error for tile in range(6))
    assert tiles.written_back() == [0, 1, 2, 3]


def test_a_task_leaves_a_device_that_has_no_memory_at_all_or_else_fails():
    tiles = Tiles(8)
    tiles.has_memory = lambda copy: False
    assert [tiles.use(tile, nodes=[1, 0]).node for tile in range(5)] == [0] * 5
    assert isinstance(tiles.use(0).error, MemoryError)


def test_a_write_back_behind_a_failed_task_does_not_keep_its_copy_for_ever():
    tiles = Tiles(1)
    tiles.offer(model.Task(0, [(tiles.areas[0], Mode.W)], {1: WORK}))
    tiles.launches[0].error = TaskError("planted")
    tiles.use(0, Mode.RW, nodes=[0], purpose=Purpose.RETIRE)
    assert not tiles.core.memory.rooms[1].stuck
    tiles.use(0, Mode.W)
    assert not tiles.use(1).error
    assert tiles.written_back() == [0]


@pytest.mark.parametrize("seed", range(20))
def test_two_full_nodes_do_not_hand_a_copy_back_and_forth(seed):
    chance = random.Random(seed)
    nodes = [model.Node("host", 2, 32, "cpu"), device("a", 32), model.Node("disk", 0, None, "disk")]
    machine = Machine(lambda operation: chance.random(), nodes)
    for number in range(30):
        array = model.ArraySpec(number, (chance.randint(1, 4),), 8, home=2)
        area = model.Area(array, whole(array.shape), True)
        machine.offer(model.Task(number, [(area, Mode.W)], {chance.randrange(2): WORK}))
    while machine.due:
        machine.step()
        assert len(machine.transfers) <= 60
    assert len(machine.launches) == 30
