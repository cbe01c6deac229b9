"""`wb.Commute` and `wb.Reduce`."""

import threading
import time

import numpy as np
import pytest

import workbench as wb
from workbench.codelets.calling import reductions


@pytest.fixture
def accumulate(c_codelet):
    def make(mode):
        def accumulate(x: wb.R, y):
            y.reshape(-1)[0] += x.sum()

        made = wb.codelet(accumulate, modes={"y": mode})
        header = "accumulate(const double* x, double* y, long x_size)"
        body = "for (long j = 0; j < x_size; j++) y[0] += x[j];"
        for target in ("opencl", "cuda"):
            c_codelet(target, header, body, into=made, threads=1, block=1, check=False)
        return made

    return make


def test_a_commuting_task_overtakes_one_that_is_not_ready_but_no_other(
    device, gate, accumulate, add
):
    commute = accumulate(wb.Commute).options(on=device)
    late, early, y = (wb.register(np.full(1, value)) for value in (1.0, 10.0, 0.0))
    before = y.read()
    gate.hold(late)
    first, second = commute(late, y), commute(early, y)
    after = add.options(on=device)(100, y)
    second.wait()
    assert not first.done() and not after.done()
    gate.open()
    assert (before, y.read()) == (0, 111)


def test_commuting_tasks_never_overlap_on_overlapping_regions():
    @wb.codelet(target="python")
    def slowly(a: wb.Commute, b: wb.Commute):
        old = a.copy(), b.copy()
        time.sleep(1e-4)
        a[:], b[:] = old[0] + 1, old[1] + 1

    expected, numbers = np.zeros((2, 12)), np.random.default_rng(0)
    with wb.Runtime(cpus=4, devices=[]):
        x = wb.register(expected.copy())
        for i, j, row in numbers.integers(0, [10, 10, 2], (400, 3)):
            slowly(x[row, i : i + 3], x[1 - row, j : j + 3])
            expected[row, i : i + 3] += 1
            expected[1 - row, j : j + 3] += 1
        np.testing.assert_array_equal(x.read(), expected)


def test_many_readers_after_many_commuting_tasks_need_no_edge_per_pair(cpu, gate, accumulate):
    commute, ordered = accumulate(wb.Commute), accumulate(wb.RW)
    one, y, totals = wb.register(np.ones(1)), wb.register(np.zeros(1)), wb.register(np.zeros(500))
    with wb.record() as run:
        gate.hold(y)
        for _ in range(500):
            commute(one, y)
        for total in totals.tiles(1):
            ordered(y, total)
        gate.open()
    assert (totals.read() == 500).all()
    assert len(run._trace.edges) < 2000


def test_data_given_as_commuting_and_in_another_mode_keeps_its_place(cpu, gate, accumulate):
    commute = accumulate(wb.Commute)
    late, y = wb.register(np.ones(1)), wb.register(np.ones(1))
    gate.hold(late)
    commute(late, y), commute(y, y)
    gate.open()
    assert y.read() == 4


def test_a_failed_commuting_task_spoils_what_follows_its_group_and_not_its_peers(cpu, accumulate):
    fail = wb.codelet("def fail(y: wb.Commute): raise ValueError('planted')", target="python")
    commute, one, y = accumulate(wb.Commute), wb.register(np.ones(1)), wb.register(np.zeros(1))
    with pytest.raises(wb.TaskError, match="planted"):
        fail(y).wait()
    commute(one, y).wait()
    with pytest.raises(wb.TaskError, match="spoiled"):
        y.read()
    with pytest.raises(wb.TaskError, match="cancelled"):
        commute(one, y).wait()


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
def test_a_reduction_adds_to_the_earlier_value(device, accumulate, shape):
    reduce, values = accumulate(wb.Reduce), np.arange(40.0)
    x, y = wb.register(values), wb.register(np.full(shape, 5.0))
    for rounds in (1, 2):
        for number, tile in enumerate(x.tiles(4)):
            reduce.options(on=device if number % 3 else None)(tile, y)
        assert y.read().ravel().tolist() == [5 + rounds * values.sum()] + [5] * (y.size - 1)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i1", "u8", "?"])
@pytest.mark.parametrize(
    ("name", "function"), [("min", np.minimum), ("max", np.maximum), ("sum", np.add)]
)
def test_built_in_reductions_match_numpy(opencl, dtype, name, function):
    def fold(x: wb.R, y: wb.Reduce(name)):
        function(y, x, out=y)

    fold = wb.codelet(fold, target="python")
    rows = np.random.default_rng(0).integers(0, 9, (7, 5)).astype(dtype)
    if rows.dtype.kind == "f":
        rows[3, 0], rows[:, 1] = np.nan, -rows[:, 1] - 1
    y = wb.register(rows[0].copy())
    for row in rows[1:]:
        fold(row, y)
    np.testing.assert_array_equal(y.read(), function.reduce(rows, dtype=dtype))


@pytest.mark.parametrize("name", ["min", "max"])
def test_a_reduction_needs_no_cpu_worker(accelerator, c_codelet, name):
    header, body = "fold(const float* x, float* y)", f"if (i < 3) y[i] = f{name}(y[i], x[i]);"
    rows = np.array([[1, np.nan, 9], [-4, 2, 3], [7, 1, 5]], np.float32)
    with wb.Runtime(cpus=0, devices=[accelerator]):
        fold, y = (
            c_codelet(accelerator, header, body, modes=f"y=Reduce({name})"),
            wb.register(rows[0].copy()),
        )
        fold(rows[1], y), fold(rows[2], y)
        np.testing.assert_array_equal(y.read(), getattr(rows, name)(axis=0))


def test_reducing_tasks_run_at_once_each_on_a_free_copy_and_merge_in_a_tree(gate):
    together, addresses = threading.Barrier(3, timeout=30), set()

    @wb.codelet(target="python")
    def one(x: wb.W):
        x[...] = 1

    @wb.codelet(target="python")
    def times(other: wb.R, x: wb.RW):
        x *= other

    @wb.codelet(target="python")
    def scale(meet, late: wb.R, y: wb.Reduce(one, times)):
        addresses.add(y.ctypes.data)
        together.wait() if meet else None
        y *= 2

    with wb.Runtime(cpus=4, devices=[]), wb.record() as run:
        late, ready, y = (wb.register(np.full(1, 3.0)) for _ in range(3))
        gate.hold(late)
        scale(False, late, y)
        for task in [scale(True, ready, y) for _ in range(30)]:
            task.wait()
        gate.open()
    assert y.read() == 3 * 2.0**31
    assert len(addresses) == 4
    names = [run._trace.codelets[index] for index in run._trace.tasks["codelet"] if index >= 0]
    assert (names.count("one"), names.count("times")) == (4, 4)


def test_reductions_on_overlapping_regions_and_of_other_kinds_keep_their_order(cpu):
    @wb.codelet
    def more(value: float, y: wb.Reduce):
        y += value

    @wb.codelet
    def cap(value: float, y: wb.Reduce("min")):
        y[:] = np.minimum(y, value)

    array = np.zeros(4)
    y = wb.register(array)
    more(5, y[:2]), more(1, y[2:]), more(1, y[1:3]), cap(4, y), more(1, y)
    del y
    wb.wait()
    assert array.tolist() == [5, 5, 3, 2] and array.flags.writeable
    more(1, array)
    assert array.tolist() == [6, 6, 4, 3]


def test_a_failed_reducing_task_spoils_the_result(cpu, accumulate):
    fail = wb.codelet("def fail(y: wb.Reduce): raise ValueError('planted')", target="python")
    one, y = wb.register(np.ones(1)), wb.register(np.zeros(1))
    reduce = accumulate(wb.Reduce)
    for _ in range(3):
        reduce(one, y), reduce(one, y), fail(y)
    with pytest.raises(wb.TaskError, match="planted"):
        wb.wait()
    with pytest.raises(wb.TaskError, match="spoiled"):
        y.read()


def test_wrong_reductions_are_refused_at_the_call(cpu, accumulate, add):
    reduce, y = accumulate(wb.Reduce), wb.register(np.ones(4), name="y")
    for x in (y, y[1:]):
        with pytest.raises(ValueError, match="'y' is reduced"):
            reduce(x, y)
    with pytest.raises(ValueError, match=r"wb\.empty"):
        reduce(y, wb.empty(1))
    with pytest.raises(TypeError, match="complex128"):
        accumulate(wb.Reduce("min"))(y, wb.register(np.ones(1, complex)))
    with pytest.raises(TypeError, match=r"init\(x: wb.W\)"):
        accumulate(wb.Reduce(add, add))(np.ones(1), y)
    with pytest.raises(ValueError, match="'sum', 'min', 'max'"):
        wb.Reduce("mean")
    with pytest.raises(ValueError, match="is for tasks"):
        y.acquire(wb.Commute)
    assert y.read().tolist() == [1] * 4


def test_no_thread_sees_a_reduction_before_all_of_it_is_merged(cpu, accumulate, monkeypatch):
    reduce, one, y = accumulate(wb.Reduce), wb.register(np.ones(1)), wb.register(np.zeros(1))
    seen, merge = [], reductions.PrivateCopies._merge_two
    reader = threading.Thread(target=lambda: seen.append(y.read()[0]))

    def slowly(*args):
        if not reader.ident:
            reader.start()
            reader.join(0.2)
        merge(*args)

    monkeypatch.setattr(reductions.PrivateCopies, "_merge_two", slowly)
    for _ in range(5):
        reduce(one, y)
    assert y.read() == 5
    reader.join()
    assert seen == [5]


def test_dropping_a_reduced_handle_gives_its_array_back_merged(cpu, accumulate):
    array, reduce = np.ones(1), accumulate(wb.Reduce)
    reduce(np.ones(3), y := wb.register(array)).wait()
    store = y._store
    del y
    assert store.given_back.wait(30)
    assert array == 4 and array.flags.writeable


@pytest.mark.parametrize("cpus", [1, 3])
def test_a_handle_that_is_reduced_twice_in_a_call_is_one_buffer(cpus):
    @wb.codelet(target="python")
    def both(a: wb.Reduce, b: wb.Reduce):
        assert a.ctypes.data == b.ctypes.data
        a += 1
        b += 10

    with wb.Runtime(cpus=cpus, devices=[]):
        y = wb.register(np.zeros(1))
        both.options(after="last")(y, y)
        for _ in range(5):
            both(y, y)
        both.options(tag="last")(y, y)
    assert y.read() == 77


def test_a_kernel_with_only_a_reduced_array_gets_a_thread_for_each_element(accelerator, c_codelet):
    more = c_codelet(
        accelerator, "more(double* y, long y_size)", "if (i < y_size) y[i] += 1;", modes="y=Reduce"
    )
    more(y := wb.register(np.zeros(600)))
    assert (y.read() == 1).all()


def test_a_loop_of_large_reductions_starts_one_round_of_copies_at_a_time(
    cpu, gate, accumulate, add
):
    reduce, one, y = (
        accumulate(wb.Reduce).options(on="cpu"),
        np.ones(1),
        wb.register(np.zeros(2**17)),
    )
    gate.hold(y)
    for _ in range(10):
        reduce(one, y), add.options(on="cpu")(1, y)
    add.options(on="cpu", priority=-1)(1, np.zeros(1))
    assert cpu.statistics().tasks == 1
    gate.open()
    assert y.read()[0] == 20


def test_a_read_of_other_elements_does_not_put_commuting_tasks_in_order(cpu, gate, accumulate):
    commute, late, y = accumulate(wb.Commute), wb.register(np.ones(1)), wb.register(np.zeros(3))
    y[2:].read()
    gate.hold(late)
    commute(late, y[:2])
    commute(np.ones(2), y[1:]).wait()
    gate.open()
    assert y.read().tolist() == [1, 2, 0]


def test_a_reduction_is_merged_with_room_for_only_one_private_copy(tmp_path):
    @wb.codelet(target="python")
    def count(total: wb.Reduce):
        total += 1

    with wb.Runtime(cpus=3, devices=[], memory_limit={"host": 1000}, spill_folder=tmp_path):
        total = wb.register(np.zeros(100))
        for _ in range(7):
            count(total)
        assert (total.read() == 7).all()


@pytest.mark.parametrize(("how", "combine"), [("sum", np.add), ("max", np.maximum)])
def test_a_lone_reducing_task_needs_no_other_and_a_row_of_them_is_merged(device, how, combine):
    source = "def fold(x: wb.R, s: wb.Reduce({how!r})):\n    for i in wb.parallel(x.size):\n"
    update = "s[i % 2] += x[i]" if how == "sum" else "s[i % 2] = max(s[i % 2], x[i])"
    fold = wb.codelet(source.format(how=how) + " " * 8 + update).options(on=device)
    values = np.random.default_rng(0).integers(0, 99, 64).astype(float)
    x, total, expected = wb.register(values), wb.full(2, 7.0), np.full(2, 7.0)
    for length in (64, 64, 8, 64):
        with wb.record() as run:
            for tile in x.tiles(length):
                fold(tile, total)
            found = total.read()
        expected = combine(expected, combine.reduce(values.reshape(-1, 2)))
        assert found.tolist() == expected.tolist()
        assert (f"merge_{how}" in {*run.tasks["codelet"]}) == (length == 8)


@pytest.mark.parametrize("on", [None, ["cpu:0", "cpu:1"]])
@pytest.mark.parametrize("length", [1, 2**17])
def test_reducing_tasks_run_at_once_from_the_first(length, on):
    both = threading.Barrier(2)

    @wb.codelet(target="python")
    def meet(total: wb.Reduce):
        both.wait(60)
        total += 1

    with wb.Runtime(cpus=2, devices=[]):
        total = wb.zeros(length)
        for rounds in (1, 2):
            for _ in range(2):
                meet.options(on=on)(total)
            assert (total.read() == 2 * rounds).all()
