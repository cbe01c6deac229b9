"""The array that a user has registered: up to date after a wait, and closed to writes."""

import asyncio
import types

import numpy as np
import pytest

import workbench as wb


def moved():
    return wb.runtime().statistics().bytes_transferred


@pytest.fixture
def inc(device, add):
    return lambda y: add.options(on=device)(1.0, y)


def test_a_wait_brings_home_only_what_changed_and_leaves_the_devices_copy(accelerator, add):
    inc, array = add.options(on=accelerator), np.zeros((8, 8))
    tiles = wb.register(array).tiles(4)
    for tile in tiles:
        inc(1.0, tile)
    wb.wait()
    assert (array == 1).all() and moved() == 2 * array.nbytes
    for count in range(2, 9):
        inc(1.0, tiles[0, 1])
        inc(0.0, tiles[0, 1])
        wb.wait()
        wb.wait()
        assert (array[:4, 4:] == count).all()
    assert moved() == 2 * array.nbytes + 7 * tiles[0, 1].nbytes


@pytest.mark.parametrize("kept", ["base", "sibling", "file"])
def test_the_array_may_be_reachable_in_other_ways(inc, kept, tmp_path):
    np.save(path := tmp_path / "a.npy", np.zeros(16))
    flat = np.load(path, mmap_mode="r+" if kept == "file" else None)
    handle = wb.register(flat.reshape(4, 4))
    flat = {"base": flat, "sibling": flat[::-1], "file": None}[kept]
    for tile in handle.tiles(2):
        inc(tile)
    wb.wait()
    assert ((np.load(path) if flat is None else flat) == 1).all()


def test_data_with_no_array_stays_where_it_is(accelerator, add):
    handles = [wb.register(np.zeros(64)), wb.register(np.zeros(64).reshape(8, 8)[1:])]
    for handle in handles:
        add.options(on=accelerator)(1.0, handle).wait()
    wb.wait()
    assert moved() == (sent := sum(handle.nbytes for handle in handles))
    assert handles[0][:2].read().tolist() == [1, 1] and moved() == sent + 16


def test_a_task_brings_home_what_no_later_one_writes(inc, gate):
    array = np.zeros((4, 4))
    handle = wb.register(array)
    task = inc(handle[:, :2])
    gate.hold(handle[:2, :2])
    task.wait()
    assert (array[2:, :2] == 1).all()


def test_it_does_so_for_a_handle_that_has_been_dropped(inc):
    array = np.zeros((4, 4))
    for count in range(1, 20):
        inc(wb.register(array)[:, :2]).wait()
        assert (array[:, :2] == count).all()


def test_every_kind_of_wait_does(inc):
    array = np.zeros((4, 4))
    tile = wb.register(array)[:, :2]
    with wb.capture() as graph:
        for _ in range(3):
            inc(tile)

    async def awaited(submit):
        await submit()

    async def with_asyncio():
        await asyncio.wait([inc(tile)])

    def recorded():
        with wb.record():
            inc(tile)

    waits = [
        (1, lambda: asyncio.run(awaited(lambda: inc(tile)))),
        (1, lambda: asyncio.run(with_asyncio())),
        (1, recorded),
        *[(3, lambda: graph.launch().wait())] * 3,
        (3, lambda: asyncio.run(awaited(graph.launch))),
    ]
    for steps, wait in waits:
        expected = array[0, 0] + steps
        wait()
        assert (array[:, :2] == expected).all()


@pytest.mark.parametrize("mode", [wb.Reduce, wb.Commute])
def test_the_last_task_of_a_group_brings_home_all_its_shares(cpu, mode):
    def add(x, y):
        y += x

    add = wb.codelet(add, target="python", modes={"x": wb.R, "y": mode})
    array, x = np.zeros((2, 2)), wb.register(np.ones((2, 1)))
    column = wb.register(array)[:, :1]
    for total in (5, 10):
        [add(x, column) for _ in range(5)][-1].wait()
        assert (array[:, 0] == total).all()


def test_a_wait_inside_acquire_still_ends(inc):
    array = np.zeros((4, 4))
    left, right = wb.register(array).tiles((4, 2))
    inc(left), inc(right)
    with left.acquire() as view:
        wb.wait()
        view += 1
    assert array[0].tolist() == [2, 2, 1, 1]


@pytest.mark.gpu
def test_a_gpu_array_that_the_cpu_wrote_is_up_to_date_too(add):
    import cupy

    array = cupy.zeros((4, 4))
    handle = wb.register(array)
    add.options(on="cpu")(1.0, handle[:2]).wait()
    assert array.sum() == 8
    add.options(on="cuda")(1.0, handle[:, :2])
    wb.wait()
    assert array.sum() == 16


def test_the_base_is_locked_until_the_last_of_its_views_is_back(cpu, add):
    base = np.zeros((2, 3))
    first, second = wb.register(base[0]), wb.register(base[1])
    add(1.0, first), add(2.0, second)
    row = second.unregister()
    with pytest.raises(ValueError, match="read-only"):
        base[0] = 7
    row += 1
    add(1.0, base[1])
    first.unregister()
    base *= 2
    assert base[:, 0].tolist() == [2, 8]


def test_views_that_outlive_acquire_are_locked(cpu):
    handle, holder = wb.register(np.zeros((4, 4))), types.SimpleNamespace()
    history = [[float(n)] for n in range(50_000)]
    table = dict(enumerate(history))
    with handle.acquire() as view:
        row, flat, holder.rows = view[0], np.asarray(view).reshape(-1), list(view)
        history.append(view[1])
        table[-1] = view[2]
        copy = view.copy()
    for kept in (view, row, flat, holder.rows[3], history[-1], table[-1]):
        with pytest.raises(ValueError, match="read-only"):
            kept[0] = 1
    copy[0] = 1


@pytest.mark.parametrize("next_step", ["call", "wait", "read", "unregister"])
def test_debug_mode_notices_a_write_through_a_view_that_cannot_be_locked(add, next_step):
    array = np.zeros((4, 4))
    alias = array[0]
    with wb.Runtime(cpus=1, devices=[], debug=True):
        handle = wb.register(array, "field")
        add(1.0, handle[:, :2]).wait()
        with handle[1].acquire() as row:
            row += 1
        assert array.sum() == 12
        alias[0] = 5
        steps = {"call": lambda: add(1.0, handle), "wait": wb.wait}
        with pytest.raises(wb.DataError, match="'field' was written while it was registered"):
            (steps.get(next_step) or getattr(handle, next_step))()


def test_a_handle_is_not_compared_with_a_number(cpu):
    a, b = wb.register(np.zeros(())), wb.register(np.zeros(()))
    for comparison in (lambda: a == 0, lambda: a != 0.5, lambda: 0 == a):  # noqa: SIM300
        with pytest.raises(TypeError, match=r"\.read\(\)"):
            comparison()
    assert [a, b].index(b) == 1 and {a: 1}[a] == 1 and a != None  # noqa: E711
