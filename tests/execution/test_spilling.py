"""A limit on the host, and the disk."""

import weakref

import numpy as np
import pytest

import workbench as wb

TILE = 2**14
TILE_BYTES = 8 * TILE


@pytest.fixture
def fill():
    @wb.codelet
    def fill(value: float, y: wb.W):
        y[:] = value

    return fill


def limited(tiles, tmp_path, disk=None, **settings):
    limits = {"host": tiles * TILE_BYTES, "disk": disk and disk * TILE_BYTES}
    return wb.Runtime(**{"devices": [], **settings}, memory_limit=limits, spill_folder=tmp_path)


def test_four_times_the_limit_is_computed_within_it(script, tmp_path):
    result = script(f"""
        import resource
        LIMIT = 96 * 2**20
        @wb.codelet
        def start(y: wb.W, y_offset0: int):
            for i in range(len(y)):
                y[i] = y_offset0 + i
        @wb.codelet
        def double(y: wb.RW):
            y *= 2
        @wb.codelet
        def total(y: wb.R, s: wb.Reduce):
            s[()] += y.sum()
        def compute(rows):
            a, s = wb.empty((rows, 4096)), wb.register(np.zeros(()))
            for step in (start, double, lambda tile: total(tile, s)):
                for tile in a.tiles(512):
                    step(tile)
            assert s.read() == 4096 * rows * (rows - 1)
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        with wb.Runtime(devices=[], memory_limit={{"host": LIMIT}}, spill_folder={str(tmp_path)!r}):
            compiled = compute(1)
            print((compute(4 * LIMIT // (8 * 4096)) - compiled) / LIMIT)
    """)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) < 1.25
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


def test_spilled_data_is_read_whole_also_after_closing(tmp_path, fill):
    with limited(2, tmp_path) as runtime:
        y = wb.empty((8, TILE), name="y")
        for row in range(8):
            fill(row, y[row])
        assert (range(8) == y.read().T).all()
        assert runtime.statistics().nodes["disk"].bytes_used == 6 * TILE_BYTES
        with y[0].acquire() as row:
            row += 10
        with pytest.raises(wb.TaskTooLargeError, match="Acquiring 'y'"):
            y.acquire()
        with pytest.raises(wb.TaskTooLargeError, match="1 MiB on host"):
            fill(0, y)
    assert y[:, 5].read().tolist() == [10, *range(1, 8)]
    assert runtime.statistics().nodes["host"].peak_bytes == 2 * TILE_BYTES


def test_packed_tiles_of_a_registered_array_count_and_go_back_to_it(tmp_path):
    @wb.codelet
    def add(a: int, y: wb.RW):
        y.ravel()[:] += a

    array = np.zeros((128, 1024))
    with limited(2, tmp_path) as runtime:
        y = wb.register(array)
        for tile in [*y.tiles(128)] * 2:
            add(1, tile)
        add(1, y)
    statistics = runtime.statistics()
    assert (array == 3).all()
    assert statistics.evictions >= 6 and statistics.nodes["disk"].peak_bytes == 0


def test_a_device_spills_past_the_host(accelerator, tmp_path, add, fill):
    limits = {"host": TILE_BYTES, accelerator: TILE_BYTES}
    with wb.Runtime(devices=[accelerator], memory_limit=limits, spill_folder=tmp_path):
        y = wb.empty((128, 1024))
        for number, tile in enumerate(y.tiles(128)):
            fill(number, tile)
        for tile in [*y.tiles(128), *y.tiles((64, 200))]:
            add.options(on=accelerator)(1, tile)
        assert (y.unregister() == np.arange(1024) // 128 + 2).all()


def test_a_full_disk_stops_the_tasks_until_there_is_room_and_loses_nothing(tmp_path, fill, add):
    with limited(1, tmp_path, disk=3):
        ballast, y = wb.empty((2, TILE)), wb.empty((3, TILE))
        for handle in (ballast[0], ballast[1], y[0], y[1]):
            fill(7, handle).wait()
        del handle
        fill(7, y[2]), add(1, y[0])
        for _ in range(2):
            with pytest.raises(wb.DiskFullError, match=f"(?s){tmp_path}.*Nothing is lost"):
                wb.wait()
        assert (ballast.read() == 7).all() and (y[1].read() == 7).all()
        with pytest.raises(wb.DiskFullError):
            y.read()
        del ballast
        wb.wait()
    assert y.read()[:, 0].tolist() == [8, 7, 7]


@pytest.mark.parametrize("told", [True, False])
def test_closing_with_a_full_disk_keeps_what_was_computed(tmp_path, fill, told):
    runtime = limited(1, tmp_path, disk=1)
    y = wb.empty((3, TILE))
    tasks = [fill(7, y[0]), fill(7, y[1])]
    wb.wait()
    tasks.append(fill(7, y[2]))
    if told:
        with pytest.raises(wb.DiskFullError):
            tasks[2].wait()
    with pytest.warns(RuntimeWarning, match="disk full. 1 task did not run"):
        if told:
            runtime.close()
        else:
            with pytest.raises(wb.TaskError, match="could not be written"):
                runtime.close()
    assert (y[:2].read() == 7).all()
    with pytest.raises(wb.TaskError, match="spoiled"):
        y[2].read()


def test_tasks_that_a_full_disk_holds_up_can_be_cancelled(tmp_path, fill):
    with limited(1, tmp_path, disk=1):
        y = wb.empty((3, TILE))
        tasks = [fill(7, row) for row in y.tiles((1, TILE))]
        with pytest.raises(wb.DiskFullError):
            wb.wait()
        assert [task.cancel() for task in tasks] == [False, False, True]
        wb.wait()


def test_waiting_for_room_that_only_the_caller_holds_raises(tmp_path, fill):
    with limited(1, tmp_path):
        x, y = wb.empty(TILE), wb.empty(TILE)
        with x.acquire(wb.W) as view:
            view[:] = 1
            task = fill(2, y)
            with pytest.raises(wb.DeadlockError, match="no room"):
                task.wait()
        assert (x.read()[0], y.read()[0]) == (1, 2)


def test_what_read_returns_is_the_users_alone(tmp_path, fill):
    with limited(1, tmp_path):
        fill(1, y := wb.empty(TILE))
        values = weakref.ref(y.read())
        wb.wait()
        fill(1, wb.empty(1)).wait()
        assert values() is None
