import errno
import gc
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from workbench.basics.boxes import extent, slices, whole
from workbench.devices import sparse_file
from workbench.devices.disk import Disk

RECORD = np.dtype([("mass", "f4"), ("at", "f8", 3), ("kind", "i1")], align=True)


def contents(home, box=None):
    box = whole(home.shape) if box is None else box
    result = np.empty(extent(box), home.dtype)
    home.read(box, result)
    return result


def filled(disk, values):
    home = disk.array(values.shape, values.dtype)
    home.write(whole(values.shape), values)
    return home


def oddly_strided(rng, shape, dtype):
    steps = rng.choice([1, 1, 2, -1], len(shape))
    lengths = [length * abs(step) for length, step in zip(shape, steps, strict=True)]
    base = np.zeros(lengths, dtype, order=rng.choice(["C", "F"]))
    return base[*(slice(None, None, step) for step in steps), ...]


def random_box(rng, shape):
    return tuple(
        (0, n) if rng.random() < 0.3 else tuple(sorted(map(int, rng.integers(0, n + 1, 2))))
        for n in shape
    )


@pytest.mark.parametrize("shape", [(), (0, 3), (3000,), (9, 1500), (200, 3), (5, 1, 30, 40)])
@pytest.mark.parametrize("dtype", ["u1", "f8", "M8[s]", RECORD])
@pytest.mark.parametrize("share", [None, 0.5, 0])
def test_boxes_read_back_as_numpy_has_them(tmp_path, monkeypatch, shape, dtype, share):
    monkeypatch.setattr(sparse_file, "_LARGEST_TEMPORARY", 1000)
    rng, expected, written = np.random.default_rng(0), np.zeros(shape, dtype), np.zeros(shape, bool)
    disk = Disk(tmp_path, None if share is None else 8 + int(share * expected.nbytes))
    neighbour, home = filled(disk, np.array([7])), disk.array(shape, dtype)
    for _ in range(25):
        box = random_box(rng, shape)
        source = oddly_strided(rng, extent(box), dtype)
        source[...] = rng.integers(1, 100, extent(box))
        home.write(box, source, must=share is not None)
        expected[slices(box)], written[slices(box)] = source, True
        source[...] = 0
        box = random_box(rng, shape)
        target, known = oddly_strided(rng, extent(box), dtype), written[slices(box)]
        home.read(box, target)
        assert np.array_equal(target[known], expected[slices(box)][known])
        assert home.stored == written.sum() * expected.itemsize
        assert disk.used <= disk.capacity
    assert contents(neighbour) == 7


def test_passing_the_limit_is_an_error_that_loses_nothing(tmp_path):
    disk = Disk(tmp_path, 1024)
    home = disk.array((200,), "f8")
    home.write(((0, 100),), np.ones(100))
    with pytest.raises(OSError, match=r"limit is 1 KiB.*holds 800 B.*spill_folder") as caught:
        home.write(((50, 200),), np.zeros(150))
    assert str(tmp_path) in str(caught.value)
    assert (disk.capacity, disk.used, home.stored) == (1024, 800, 800)
    assert (contents(home, ((0, 100),)) == 1).all()


def test_a_box_kept_in_memory_goes_to_the_disk_once_there_is_room(tmp_path):
    disk = Disk(tmp_path, 800)
    other, home = filled(disk, np.ones(100)), disk.array((100,), "f8")
    home.write(((0, 100),), np.full(100, 2.0), must=True)
    other.discard()
    home.write(((0, 50),), np.full(50, 3.0))
    assert disk.used == 400
    assert np.array_equal(contents(home), np.repeat([3, 2], 50))


def test_a_write_that_the_system_refuses_loses_nothing(script, tmp_path):
    result = script(f"""
        import resource
        from workbench.devices.disk import Disk
        disk = Disk({str(tmp_path)!r}, None)
        home, values = disk.array((2**18,), "f8"), np.empty(2**18)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
        home.write(((0, 1000),), np.ones(1000))
        try:
            home.write(((0, 2**18),), np.zeros(2**18))
        except OSError as error:
            print(error)
        assert disk.used == home.stored == 8000
        home.write(((500, 2**18),), np.full(2**18 - 500, 2.0), must=True)
        home.read(((0, 2**18),), values)
        assert (values[:500] == 1).all() and (values[500:] == 2).all()
    """)
    assert result.returncode == 0, result.stderr
    for part in (str(tmp_path), "2 MiB", os.strerror(errno.EFBIG), "spill_folder"):
        assert part in result.stdout


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"file/spill.*spill_folder"):
        filled(Disk(tmp_path / "file/spill", None), np.ones(3))


def test_thousands_of_arrays_share_one_nameless_file(tmp_path):
    gc.collect()
    disk, descriptors = Disk(tmp_path / "new", None), psutil.Process().num_fds
    before = descriptors()
    unwritten = disk.array((2**40,), "f8")
    assert descriptors() == before
    homes = {n: filled(disk, np.full(1 + n % 1500, n)) for n in range(3000)}
    for n in range(0, 3000, 3):
        del homes[n], homes[n + 1]
        homes[-n] = filled(disk, np.full(700, -n))
    assert descriptors() == before + 1
    assert not list((tmp_path / "new").iterdir())
    assert all((contents(home) == n).all() for n, home in homes.items())
    homes.clear()
    assert (descriptors(), disk.used, unwritten.stored) == (before, 0, 0)


def test_only_what_is_written_and_alive_takes_room(tmp_path):
    disk = Disk(tmp_path, None)
    first, second = filled(disk, np.ones(2**20)), disk.array((2**26,), "f8")
    second.write(((2**26 - 1, 2**26),), np.ones(1))
    del first
    assert os.fstat(disk._shared._descriptor).st_blocks * 512 < 2**20
    huge = disk.array((2**17, 2**17), "f8")
    huge.write(corner := ((2**17 - 2, 2**17),) * 2, np.eye(2))
    assert np.array_equal(contents(huge, corner), np.eye(2))


def test_runs_take_few_calls_and_strides_little_memory(tmp_path, monkeypatch):
    values, calls, pwrite = np.random.default_rng(0).random((2**19, 4)), [], os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *args: calls.append(1) or pwrite(*args))
    home = filled(Disk(tmp_path, None), values)
    assert len(calls) == 1
    tracemalloc.start()
    home.write(((0, 2**19), (1, 2)), values[:, 2:3])
    home.read(whole(home.shape), values[::-1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(calls) < 20
    assert peak < values.nbytes / 4
    assert np.array_equal(values[:, 1], values[:, 2])


def test_threads_may_write_neighbouring_columns(tmp_path):
    disk = Disk(tmp_path, None)
    home = disk.array((500, 64), "i8")

    def write(column):
        home.write(((0, 500), (column, column + 1)), np.full((500, 1), column))
        assert (contents(filled(disk, np.full(900, column))) == column).all()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(64)))
    assert (contents(home) == np.arange(64)).all()
    assert disk.used == home.stored == 500 * 64 * 8


def test_a_forked_child_leaves_the_data_alone(script, tmp_path):
    result = script(f"""
        import os
        from workbench.devices.disk import Disk
        disk = Disk({str(tmp_path)!r}, None)
        homes, value = [disk.array((), "f8") for _ in range(2)], np.zeros(())
        for home in homes:
            home.write((), np.ones(()))
        if not os.fork():
            homes[0].discard()
            os._exit(0)
        os.wait()
        homes[0].read((), value)
        print(value)
    """)
    assert result.stdout.strip() == "1.0"


@pytest.mark.parametrize(("box", "values"), [(((2, 5),), np.ones(3)), (((0, 2),), np.ones(3))])
def test_a_box_that_does_not_fit_is_refused(tmp_path, box, values):
    with pytest.raises(ValueError, match="The box"):
        Disk(tmp_path, None).array((4,), "f8").write(box, values)
