"""Which copies make room."""

import random

import numpy as np
import pytest

import workbench as wb
from tests.conftest import require
from tests.devices.ports import allocate_with
from tests.remote.herd import until

BYTES = 256


@pytest.fixture
def start(look, add):
    require("opencl")

    class Tiles:
        """A device with room for some of ten arrays, which are named by numbers."""

        def __init__(self, room):
            self.runtime = wb.Runtime(cpus=1, devices=["opencl:0"], memory_limit=room * BYTES)
            self.all = [wb.empty(BYTES // 8, name=str(number)) for number in range(10)]
            for tile in self.all:
                with tile.acquire(wb.W) as values:
                    values[...] = 0

        def read(self, *numbers):
            for number in numbers:
                look(self.all[number]).wait()

        def change(self, *numbers, on="opencl"):
            for number in numbers:
                add.options(on=on)(1, self.all[number]).wait()

    return Tiles


def evicted(run):
    return [int(row["data"]) for row in run.allocations if row["event"] == "evicted"]


def moved(run, target):
    return [int(row["data"]) for row in run.transfers if row["target"] == target]


def test_of_the_oldest_copies_invalid_ones_go_first_and_modified_ones_last(start):
    tiles = start(6)
    tiles.change(0)
    tiles.read(1, 2)
    tiles.change(3, 4, 5)
    tiles.change(2, on="cpu")
    with wb.record() as run:
        tiles.change(6, 7, 8)
    assert (evicted(run), moved(run, "host")) == ([2, 1, 0], [0])


def test_an_input_that_is_used_all_the_time_stays(start):
    tiles = start(4)
    with wb.record() as run:
        for number in range(1, 10):
            tiles.read(0)
            tiles.change(number)
    assert evicted(run) == [1, 2, 3, 4, 5, 6]


def test_data_that_will_not_be_used_is_saved_at_once_and_goes_first(start):
    tiles = start(3)
    tiles.read(0, 1)
    tiles.change(2)
    with wb.record() as run:
        tiles.all[2].wont_use()
        until(lambda: tiles.runtime.statistics().transfers == 4)
        assert not tiles.runtime.statistics().evictions
        tiles.read(3)
    assert (evicted(run), moved(run, "host")) == ([2], [2])


def test_one_prefetch_never_evicts_another_but_a_task_may(start):
    tiles = start(2)
    tiles.read(0)
    with wb.record() as run:
        for number in (1, 2, 3):
            tiles.all[number].prefetch("opencl:0")
            wb.wait()
        tiles.read(4)
    assert (evicted(run), moved(run, "opencl:0")) == ([0, 1], [1, 2, 4])


def test_a_task_leaves_a_device_that_has_no_memory_at_all_or_else_fails(start, add, monkeypatch):
    def refuse(create, nbytes):
        raise MemoryError("taken by another process")

    tiles = start(8)
    tiles.runtime.scheduler = "eager"
    allocate_with(monkeypatch, refuse)
    tasks = [add(1, tile) for tile in tiles.all]
    wb.wait()
    assert {task.worker for task in tasks} == {"cpu:0"}
    with pytest.raises(wb.TaskError, match=r"no room.*another process"):
        tiles.change(0)


def test_a_write_back_behind_a_failed_task_does_not_keep_its_copy_for_ever(start, c_codelet):
    fail = c_codelet("opencl", "fail(double* y)", 'wb_fail("planted");', threads=1)
    clear = c_codelet("opencl", "clear(double* y)", "y[i] = 7;", modes="y=W")
    tiles = start(1)
    failed = fail(tiles.all[0])
    tiles.all[0].wont_use()
    with pytest.raises(wb.TaskError, match="planted"):
        failed.wait()
    clear(tiles.all[0])
    tiles.read(1)
    assert (tiles.all[0].read() == 7).all()


@pytest.mark.parametrize("seed", range(8))
def test_two_full_nodes_do_not_hand_a_copy_back_and_forth(seed, c_codelet, tmp_path):
    @wb.codelet(target="python")
    def put(a: float, y: wb.W):
        y[...] = a

    require("opencl")
    c_codelet("opencl", "put(double a, double* y)", "y[i] = a;", into=put)
    chance, limits = random.Random(seed), dict.fromkeys(["host", "opencl"], 32)
    with wb.Runtime(
        cpus=2, devices=["opencl:0"], memory_limit=limits, spill_folder=tmp_path
    ) as runtime:
        arrays = [wb.empty(chance.randint(1, 4)) for _ in range(30)]
        for number, array in enumerate(arrays):
            put.options(on=chance.choice(["cpu", "opencl"]))(number, array)
        wb.wait()
        # At most, each goes to the host and on to the disk.
        assert runtime.statistics().transfers <= 60
        for number, array in enumerate(arrays):
            np.testing.assert_array_equal(array.read(), number)
