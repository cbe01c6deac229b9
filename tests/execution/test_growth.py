"""Bookkeeping and memory grow no faster than the job. These count things, and time nothing."""

import mmap
import threading
import time

import numpy as np
import psutil
import pytest

import workbench as wb
from workbench.data import fragmentation
from workbench.engine.constants import Kind
from workbench.execution.arrays import plain_copies
from workbench.execution.tasks import submission

MIB = 2**20
TILE = 2**14
TILE_BYTES = 8 * TILE


@wb.codelet
def shift(a: float, y: wb.RW):
    y += a


@wb.codelet
def add_sum(x: wb.R, y: wb.RW):
    y += x.sum()


@wb.codelet(target="python")
def add_sum_in_python(x: wb.R, y: wb.RW):
    y += x.sum()


@wb.codelet
def fill(a: float, y: wb.W):
    y[:] = a


def edges(runtime):
    """Count those that the engine has noted. Each row's accesses are among the notes too."""
    return sum(page.record.notes.size for page in runtime._executor.log._pages)


def most_pieces(handle, calls):
    return max(handle._store.piece_count for _ in calls)


@pytest.fixture
def few_pieces(monkeypatch):
    monkeypatch.setattr(fragmentation, "_FEWEST", 100)
    monkeypatch.setattr(submission, "_SWEEP_SECONDS", 600)


@pytest.mark.parametrize("has_failed", [False, True])
def test_reading_the_whole_after_its_tiles_takes_a_few_edges_for_each(cpu, has_failed):
    count = 300
    x, y = wb.register(np.zeros(count)), wb.register(np.zeros(count))
    if has_failed:
        with pytest.raises(wb.TaskError):
            wb.codelet("def fail(y: wb.RW): 1 / 0", target="python")(np.zeros(1))
    for turn in (1, 2):
        for tile in x.tiles(1):
            shift(1.0, tile)
        for tile in y.tiles(1):
            add_sum(x, tile)
        assert edges(cpu) < 20 * count * turn
    assert (y.read() == 3 * count).all()


@pytest.mark.parametrize("reads", [1, 2])
def test_a_reduction_is_merged_between_reads_of_many_pieces(cpu, reads):
    @wb.codelet
    def count(total: wb.Reduce("sum")):
        total += 1

    x, y = wb.register(np.zeros(300)), wb.register(np.zeros(1))
    for tile in x.tiles(1):
        shift(1.0, tile)
    for _ in range(reads):
        add_sum(x, y)
    count(x[:1])
    add_sum(x, y)
    assert y.read() == 300 * reads + 301


def test_a_gather_that_another_thread_has_overtaken_keeps_within_its_page(cpu):
    x, executor = wb.register(np.zeros(300)), cpu._executor
    for tile in x.tiles(1):
        shift(1.0, tile)
    add_sum(x, wb.register(np.zeros(1)))
    page = executor.log.page
    page.record.notes.capacity = page.record.notes.size + 10
    executor.submitter.submit(executor.submitter.errand(Kind.GATHER, x[:1]._region()))
    assert page.record.notes.size <= page.record.notes.capacity


def test_a_piece_that_keeps_leaving_home_is_listed_once(cpu):
    column = wb.register(np.zeros((2, 2)))[:, 0]
    for _ in range(10):
        shift(1.0, column)
        column.read()
    assert column._store.root.stale.size == 1


@pytest.mark.parametrize("reads", [False, True])
def test_cutting_up_what_many_have_read_takes_a_few_edges_for_each(cpu, gate, reads):
    count = 300
    x, y = wb.register(np.ones(count)), wb.register(np.zeros(count))
    gate.hold(y)
    with wb.record() as run:
        for tile in y.tiles(1):
            add_sum(x, tile)
        for tile in x.tiles(1):
            assert not reads or tile.read() == 1
            shift(1.0, tile)
        gate.open()
    assert edges(cpu) < 20 * count
    assert (y.read() == count).all() and (x.read() == 2).all()
    assert len(run.simulate().tasks) == len(run.tasks)


@pytest.mark.parametrize("keeps_handles", [False, True])
def test_rows_and_then_columns_do_not_leave_a_piece_per_element(
    device, add, few_pieces, monkeypatch, keeps_handles
):
    monkeypatch.setattr(fragmentation, "_CUTS_IN_A_LOOP", 20)
    side = 60
    array = np.zeros((side, side))
    a, on = wb.register(array), add.options(on=device)
    places = [*(np.s_[i] for i in range(side)), *(np.s_[:, i] for i in range(side))]
    kept = [a[place] for place in places] * keeps_handles
    for _ in range(2):
        lines = enumerate(kept or map(a.__getitem__, places))
        assert most_pieces(a, (on(float(k), line) for k, line in lines)) < side * side // 2
    wb.wait()
    assert (array == 2 * np.add.outer(np.arange(side), side + np.arange(side))).all()


def test_a_loop_over_a_few_rows_and_columns_soon_keeps_its_pieces(cpu, few_pieces):
    a, joins = wb.register(np.zeros((40, 40))), []
    for _ in range(4):
        for i in range(80):
            shift(1.0, a[i] if i < 40 else a[:, i - 40])
        joins.append(a._store.root.joins)
    assert joins[1] == joins[-1] > 0
    assert (a.read() == 8).all()


def test_crops_at_random_places_leave_a_bounded_number_of_pieces(cpu, few_pieces):
    array = np.random.default_rng(0).integers(0, 9, (200, 200)).astype(float)
    corners = np.random.default_rng(1).integers(0, 160, (400, 2))
    crops = [np.s_[i : i + 40, j : j + 40] for i, j in corners]
    image, total = wb.register(array), wb.register(np.zeros(1))
    assert most_pieces(image, (add_sum(image[crop], total) for crop in crops)) < 1500
    assert total.read() == sum(array[crop].sum() for crop in crops)


def cross(a):
    for i in range(40):
        shift(1.0, a[i, :40])
    for i in range(40):
        shift(1.0, a[:40, i])


def test_joining_pieces_forgets_neither_poison_nor_what_is_unwritten(cpu, few_pieces):
    spoiled, partial = wb.register(np.zeros((41, 40))), wb.empty((41, 40))
    wb.codelet("def fail(y: wb.RW): 1 / 0", target="python")(spoiled[40])
    fill(0.0, partial[:40])
    for a, error in ((spoiled, wb.TaskError), (partial, wb.DataError)):
        cross(a)
        assert (a[:40].read() == 2).all()
        with pytest.raises(error):
            a[40].read()


def test_a_graph_still_launches_after_other_regions_have_crossed_its_array(cpu, few_pieces):
    a = wb.register(np.zeros((40, 40)))
    row = a[3]
    shift(1.0, row)
    cross(a)
    with wb.capture() as graph:
        for _ in range(3):
            shift(1.0, row)
    for _ in range(2):
        graph.launch()
        cross(a)
    assert (a.read() == 6 + 7 * (np.arange(40) == 3)[:, None]).all()


def test_a_graph_keeps_the_order_of_regions_that_were_made_before_a_join(cpu, few_pieces):
    a, one, total = (wb.register(np.zeros(shape)) for shape in ((40, 40), 1, 1))
    band, row = a[2:6], a[4:5]
    add_sum_in_python(one, band), add_sum(row, total), shift(1.0, one)
    cross(a)
    while a._store.piece_count > 1:
        a._store.needs_sweep = a._store._is_fragmented = True
        shift(0.0, a).wait()
    with wb.capture() as graph:
        shift(0.0, total)
        add_sum_in_python(one, band)
        add_sum(row, total)
    graph.launch()
    assert total.read() == 3 * 40


def test_crossing_regions_do_not_wait_for_a_task_that_waits_for_the_caller(
    cpu, few_pieces, gate, monkeypatch
):
    monkeypatch.setattr(submission, "_SWEEP_SECONDS", 0.01)
    a = wb.register(np.zeros((40, 40)))
    gate.hold(a)
    cross(a)
    gate.open()
    assert (a.read() == 2).all()


def resident():
    return psutil.Process().memory_info().rss


@wb.codelet(target="python")
def note_resident(most: wb.RW, x: wb.R):
    most[0] = max(most[0], resident())


@pytest.fixture
def growth(cpu):
    """Return how much the process grows while some calls run that were all submitted first."""
    # Once such a block has been freed, malloc serves the next from its heap, and keeps their pages.
    np.ones(4 * MIB // 8)

    def measure(submit, x):
        most = wb.register(np.zeros(1))
        submit(1)
        wb.wait()
        cpu.pause()
        submit(100, lambda: note_resident(most, x))
        before = resident()
        cpu.resume()
        return most.read()[0] - before

    return measure


def test_a_chain_of_dropped_temporaries_holds_only_a_few(growth):
    x = wb.register(np.zeros(1))

    @wb.codelet
    def spread(x: wb.R, y: wb.W):
        y[:] = x[0] + 1

    @wb.codelet
    def keep_last(y: wb.R, x: wb.W):
        x[0] = y[-1]

    def submit(count, look=lambda: None):
        for _ in range(count):
            spread(x, temporary := wb.empty(MIB // 8))
            keep_last(temporary, x)
            look()

    assert growth(submit, x) < 40 * MIB
    assert x.read() == 101


def test_a_view_of_a_dropped_temporary_keeps_its_values(cpu, gate):
    temporary, other = wb.empty(8 * mmap.PAGESIZE), wb.register(np.zeros(1))
    fill(1.0, temporary)
    with temporary.acquire(wb.R) as values:
        store = temporary._store
    for _ in range(20):
        gate.hold(other)
    del temporary
    assert store.given_back.wait(60) and values.all()
    gate.open()


def test_the_packed_copies_of_a_sliding_window_are_freed_as_it_goes(growth, monkeypatch):
    monkeypatch.setattr("workbench.data.store._UNUSED_BYTES", 4 * MIB)
    array = np.arange(256 * 640.0).reshape(256, 640)
    a, total = wb.register(array), wb.register(np.zeros(1))

    def submit(count, look=lambda: None):
        for i in range(count):
            add_sum_in_python(a[:, i : i + 512], total)
            look()

    assert growth(submit, total) < 40 * MIB
    assert total.read() == sum(array[:, i : i + 512].sum() for i in [0, *range(100)])


def test_reading_a_sliding_window_keeps_a_bounded_number_of_regions(cpu, monkeypatch):
    monkeypatch.setattr("workbench.data.store._UNUSED_BYTES", 100_000)
    a = wb.register(np.arange(300.0))
    for i in range(290):
        assert a[i : i + 10].read()[0] == i
        wb.wait()
    assert len(a._store._regions) < 50


@pytest.fixture
def copies(cpu, monkeypatch):
    """With two workers, four copies may then wait for their tasks."""
    monkeypatch.setattr(plain_copies, "_ALLOWED_BYTES", 0)
    monkeypatch.setattr(plain_copies, "_PATIENCE_SECONDS", 600)
    return cpu._executor.registry.plain_copies


def test_the_bytes_of_plain_copies_hold_the_caller_back(copies):
    table, total, seen = np.zeros(TILE), wb.register(np.zeros(1)), []

    @wb.codelet(target="python")
    def add_slowly(x: wb.R, y: wb.RW):
        y += np.sort(np.tile(x, 50))[0]

    for i in range(30):
        table[:] = i
        add_slowly(table, total)
        seen.append(copies.nbytes)
    assert total.read() == sum(range(30))
    assert max(seen) <= 4 * TILE_BYTES
    wb.wait()
    assert copies.nbytes == 0


@pytest.mark.parametrize("obstacle", ["pause", "acquire", "tag", "callback", "kernel"])
def test_plain_copies_never_stop_a_caller_that_their_tasks_wait_for(
    cpu, copies, gate, monkeypatch, obstacle
):
    total, done = wb.register(np.zeros(1)), threading.Event()

    def submit(call=add_sum_in_python):
        for _ in range(20):
            call(np.ones(TILE), total)
        done.set()

    if obstacle == "pause":
        cpu.pause()
        submit()
        cpu.resume()
    elif obstacle == "acquire":
        with total.acquire():
            submit()
    elif obstacle == "tag":
        submit(add_sum_in_python.options(after="later"))
        shift.options(tag="later")(0.0, wb.register(np.zeros(1)))
    elif obstacle == "callback":
        gate.hold(total).add_done_callback(lambda _: submit())
    else:
        monkeypatch.setattr(plain_copies, "_PATIENCE_SECONDS", 0.01)
        gate.hold(total)
        submit()
    gate.open()
    assert done.wait(60)
    assert total.read() == 20 * TILE


def limited(tiles, tmp_path):
    limit = {"host": tiles * TILE_BYTES}
    return wb.Runtime(cpus=2, devices=[], memory_limit=limit, spill_folder=tmp_path)


def test_plain_copies_count_against_the_hosts_limit_and_spill(tmp_path):
    with limited(4, tmp_path) as runtime:
        total = wb.register(np.zeros(1))
        runtime.pause()
        for i in range(10):
            add_sum(np.full(2 * TILE, float(i))[::2], total)
        assert runtime.statistics().nodes["disk"].bytes_used >= 6 * TILE_BYTES
        runtime.resume()
        assert total.read() == TILE * sum(range(10))
        wb.wait()
        nodes = runtime.statistics().nodes
        assert nodes["host"].peak_bytes == 4 * TILE_BYTES and nodes["disk"].bytes_used == 0


def test_a_run_with_spilled_plain_copies_can_be_run_again(tmp_path):
    with limited(2, tmp_path):
        total = wb.register(np.zeros(1))
        with wb.record(data=True) as run:
            for i in range(4):
                add_sum(np.full(TILE, float(i)), total)
            assert total.read() == 6 * TILE
    assert len(run.rerun().tasks) == len(run.simulate().tasks) == 4


@pytest.mark.parametrize("is_dropped", [False, True])
def test_producers_under_a_limit_wait_for_their_consumer(tmp_path, is_dropped):
    @wb.codelet(target="python")
    def add_slowly(x: wb.R, y: wb.RW):
        y += np.sort(np.tile(x, 20))[0]

    count = 40
    with limited(6, tmp_path) as runtime:
        total, kept = wb.register(np.zeros(1)), []
        runtime.pause()
        for i in range(count):
            fill(float(i), tile := wb.empty(TILE))
            add_slowly(tile, total)
            kept += [] if is_dropped else [tile]
        del tile
        runtime._executor.registry.release_dropped()
        runtime.resume()
        assert total.read() == sum(range(count))
        # What is kept goes to the disk once, and nothing is read back.
        assert runtime.statistics().transfers <= len(kept)


def test_a_producer_does_not_wait_for_a_consumer_that_waits_for_the_user(tmp_path):
    with limited(3, tmp_path):
        total, tiles = wb.register(np.zeros(1)), [wb.empty(TILE) for _ in range(8)]
        with total.acquire():
            for tile in tiles:
                last = fill(1.0, tile)
                add_sum(tile, total)
            last.wait()
        assert total.read() == 8 * TILE


def test_small_arrays_that_were_dropped_do_not_pile_up_with_no_wait(cpu):
    stores = cpu._executor.registry.stores
    for _ in range(1000):
        wb.zeros(4)
    deadline = time.monotonic() + 30
    while len(stores) > 32 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert len(stores) <= 32
    wb.wait()
    assert not stores
