"""Frames of watched data, which need neither Bokeh nor IPython."""

import gc
import queue
import threading
import time
import weakref

import numpy as np
import pytest

import workbench as wb
from workbench.execution.arrays import frames
from workbench.ui.views.data import DataView, subject_of


class Seen(DataView):
    """It keeps every frame."""

    def __init__(self, handle, field=None):
        super().__init__(subject_of(handle, field, None))
        self.all = []
        frames.start_watching(handle._store, self)

    def take(self, frame):
        super().take(frame)
        if not self.all or self.all[-1][0] != frame.position:
            self.all.append((frame.position, self._numbers(frame)))

    def now(self):
        frames.catch_up(self)
        assert not self.problem
        return self.values()

    def moves_on(self):
        count = len(self.all)
        self.until(lambda: len(self.all) > count or not wb.runtime()._executor.engine.state.pending)
        self.now()

    def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline and not self.problem
            time.sleep(0.001)


@pytest.fixture(autouse=True)
def _often(monkeypatch):
    monkeypatch.setattr(frames, "PERIOD", 0.002)
    monkeypatch.setattr(frames, "_SCALAR_PERIOD", 0)
    monkeypatch.setattr(frames, "_REST", 0)


@wb.codelet(target="python")
def slowly_add(a: float, y: wb.RW):
    y += a / 2
    time.sleep(2e-4)
    y += a / 2


@wb.codelet(target="python")
def count(x: wb.R, total: wb.Reduce):
    time.sleep(2e-4)
    total += x.sum()


@pytest.mark.parametrize("seed", range(3))
def test_each_frame_is_the_state_after_some_call_of_a_random_program(device, add, seed):
    rng, expected = np.random.default_rng(seed), np.zeros((12, 12))
    u, states = wb.register(expected.copy()), {expected.tobytes()}
    seen = Seen(u)
    for step in range(200):
        if step % 50 == 49:
            seen.moves_on()
        (a, b), (c, d) = (np.sort(rng.choice(5, 2, replace=False)) * 3 for _ in "yx")
        amount = float(rng.integers(1, 1000))
        (slowly_add if rng.random() < 0.5 else add.options(on=device))(amount, u[a:b, c:d])
        expected[a:b, c:d] += amount
        states.add(expected.tobytes())
    wb.wait()
    assert (seen.now() == expected).all() and (u.read() == expected).all()
    assert len(seen.all) > 2
    assert all(values.tobytes() in states for _, values in seen.all)


@pytest.mark.parametrize("watches_first", [True, False])
def test_frames_follow_the_execution_and_are_not_queued_behind_it(cpu, gate, add, watches_first):
    u = wb.register(np.zeros((4, 4)))
    seen = Seen(u) if watches_first else None
    other = wb.zeros(1)
    for step in range(10_000):
        if step == 5000:  # The rest can start only when a frame has shown the middle.
            middle = gate.hold(other)
        add.options(after=[middle] if step == 5000 else [])(1.0, u)
    seen = seen or Seen(u)
    seen.until(lambda: (seen.values() == 5000).all())
    gate.open()
    wb.wait()
    assert (seen.now() == 10_000).all()


def test_a_writer_that_waits_for_the_user_holds_up_no_other(cpu, add):
    u = wb.register(np.zeros(8))
    seen = Seen(u)
    with u[:4].acquire() as first:
        first += 1
        for _ in range(30):
            add(1.0, u[4:]).wait()
            time.sleep(0.001)
        first += 1
    assert seen.now().tolist() == [2] * 4 + [30] * 4
    assert all(values[0] in (0, 2) for _, values in seen.all)


def test_a_commuting_task_goes_on_though_an_earlier_one_waits_for_it(cpu, monkeypatch):
    monkeypatch.setattr(frames, "_PATIENCE_SECONDS", 0.02)

    @wb.codelet(target="python")
    def bump(y: wb.Commute):
        y += 1

    u = wb.register(np.zeros(2))
    seen = Seen(u)
    bump.options(after=["last"])(u)
    bump(u).wait()
    seen.until(lambda: u._store.root.frame.position < 2**62)
    bump.options(tag="last")(u)
    wb.wait()
    assert (seen.now() == 3).all()


@pytest.mark.parametrize("dtype", ["f8", "f4", "u1", "c16"])
@pytest.mark.parametrize("tile", [1200, 400])
def test_data_is_sampled_on_its_device_and_leaves_no_trace(accelerator, dtype, tile):
    array = np.random.default_rng(0).integers(0, 200, (1100, 1200)).astype(dtype)
    source, u = wb.register(array), wb.empty(array.shape, dtype)
    source.prefetch(f"{accelerator}:0")
    wb.wait()
    for old, new in zip(source.tiles(tile), u.tiles(tile), strict=True):
        new[...] = old
    wb.wait()
    before = wb.runtime().statistics()
    assert before.workers[f"{accelerator}:0"].tasks
    with wb.record() as run:
        assert (Seen(u).now() == abs(array[::3, ::3])).all()
        assert (Seen(u[7:, 5]).now() == abs(array[7:, 5])).all()
        assert (Seen(u[1:40, 3:]).now() == abs(array[1:40, 3::3])).all()
        assert Seen(u[9, 8]).now() == [abs(array[9, 8])]
    after = wb.runtime().statistics()
    assert (after.tasks, after.transfers) == (before.tasks, before.transfers)
    assert after.nodes["host"].bytes_used == before.nodes["host"].bytes_used
    assert len(run.tasks) == len(run.transfers) == 0


def test_a_plane_of_three_axes_is_sampled_on_its_device(accelerator, add):
    array = np.random.default_rng(0).random((600, 30, 5))
    u = wb.register(array.copy())
    add.options(on=accelerator)(1.0, u)
    wb.wait()
    assert (Seen(u).now() == array[::2, :, 2] + 1).all()


@pytest.mark.parametrize("most_bytes", [0, 2**30])
def test_data_that_has_been_spilled_is_sampled_on_the_disk(tmp_path, add, monkeypatch, most_bytes):
    monkeypatch.setattr("workbench.execution.arrays.samples.MOST_FILE_BYTES", most_bytes)
    with wb.Runtime(
        cpus=2, devices=[], memory_limit={"host": 2**20}, spill_folder=tmp_path
    ) as runtime:
        u, expected = wb.zeros((600, 600)), np.zeros((600, 600))
        seen = Seen(u)
        for number, tile in enumerate(u.tiles(150)):
            add(float(number), tile)
            expected[tuple(slice(at, at + 150) for at in tile.offset)] = number
        wb.wait()
        assert runtime.statistics().evictions
        assert (seen.now() == expected[::2, ::2]).all()
        assert (Seen(u[1:, 1:]).now() == expected[1::2, 1::2]).all()


@pytest.mark.parametrize(("most_bytes", "unwritten"), [(2**30, 1), (0, np.nan)])
def test_a_file_is_read_unless_it_is_large(cpu, add, tmp_path, monkeypatch, most_bytes, unwritten):
    monkeypatch.setattr("workbench.execution.arrays.samples.MOST_FILE_BYTES", most_bytes)
    np.save(tmp_path / "u.npy", np.ones((600, 4), ">f8"))
    seen = Seen(u := wb.open(tmp_path / "u.npy", "r+"))
    add(1.0, u[:300])
    wb.wait()
    np.testing.assert_equal(seen.now(), np.repeat([[2] * 4, [unwritten] * 4], 150, axis=0))
    assert ("its file" in seen.picture()["note"]) == (not most_bytes)


def test_data_in_another_layout_is_converted_for_a_frame(accelerator, c_codelet):
    header, body = (
        "move(double* p_x, double* p_y, long p_size)",
        "if (i < p_size) p_y[i] += p_x[i];",
    )
    move = c_codelet(accelerator, header, body, layouts={"p": "soa"})
    array = np.zeros(5, [("x", "f8"), ("y", "f8")])
    array["x"] = np.arange(5)
    p = wb.register(array.copy())
    seen = Seen(p, "y")
    for _ in range(20):
        move(p)
    wb.wait()
    assert (seen.now() == 20 * array["x"]).all() and (p.read()["y"] == 20 * array["x"]).all()


def test_a_layout_that_cannot_be_converted_back_holds_up_no_task(cpu, monkeypatch):
    monkeypatch.setattr(frames, "_PATIENCE_SECONDS", 0.01)
    is_broken, tries = threading.Event(), queue.SimpleQueue()

    @wb.codelet(target="python")
    def convert(source: wb.R, target: wb.W):
        if is_broken.is_set():
            tries.put(None)
            raise ValueError("not now")
        target[...] = source

    @wb.codelet(target="python", layouts={"y": wb.Layout(np.float32, convert, convert)})
    def double(y: wb.RW):
        y *= 2

    double(u := wb.ones(3)).wait()
    is_broken.set()
    seen = Seen(u)
    tries.get(timeout=30)
    for _ in range(3):
        double(u).wait()
    is_broken.clear()
    assert (u.read() == 16).all() and (seen.now() == 16).all()


def test_unwritten_and_dropped_values_are_unknown_and_a_constant_needs_no_fill(cpu, gate):
    blank, ones = wb.empty(4), wb.ones(4)
    seen = Seen(blank)
    assert np.isnan(seen.now()).all() and (Seen(ones).now() == 1).all()
    assert cpu.statistics().tasks == 0
    blank[:2] = 5
    blank[:1].invalidate()
    wb.wait()
    np.testing.assert_equal(seen.now(), [np.nan, 5, np.nan, np.nan])


def test_spoiled_data_shows_as_such_until_it_is_written_and_the_failure_is_still_raised(cpu):
    @wb.codelet(target="python")
    def fail(y: wb.RW):
        y[...] = 9
        raise ValueError("too hot")

    u = wb.register(np.zeros((4, 6)), name="u")
    seen = Seen(u)
    fail(u[:2, 3:])
    seen.until(lambda: seen.picture()["spoiled"])
    assert (
        seen.picture()["spoiled"] == [[[0, 2], [3, 6]]] and "too hot" in seen.picture()["problem"]
    )
    assert np.isnan(seen.values()[:2, 3:]).all() and np.nansum(seen.values()) == 0
    with pytest.raises(wb.TaskError, match="too hot"):
        wb.wait()
    u[...] = 1
    wb.wait()
    assert (seen.now() == 1).all() and not seen.picture()["problem"]


def test_a_dropped_array_is_freed_and_leaves_its_last_state(device, add):
    u = wb.zeros((64, 64))
    seen, store = Seen(u), weakref.ref(u._store)
    for _ in range(50):
        add.options(on=device)(1.0, u)
    del u
    wb.wait()
    seen.until(lambda: seen.has_ended)
    assert (seen.values() == 50).all()
    seen.until(lambda: gc.collect() is None or store() is None)
    seen.until(lambda: not any("frames" in each.name for each in threading.enumerate()))


def test_closing_the_runtime_leaves_the_last_state(add):
    with wb.Runtime(cpus=2, devices=[]):
        seen = Seen(u := wb.register(array := np.zeros(3)))
        for _ in range(100):
            add(1.0, u)
    assert (seen.values() == 100).all() and (array == 100).all()


def test_a_runtime_that_goes_step_by_step_runs_every_task():
    with wb.Runtime(cpus=1, devices=[], mode="step") as runtime:
        seen = Seen(u := wb.register(np.zeros(3)))
        for _ in range(100):
            slowly_add(1.0, u)
        assert len(list(iter(runtime.step, None))) == 100
        assert (seen.now() == 100).all()


def test_a_graph_is_shown_between_its_launches(cpu):
    u = wb.register(np.zeros(4))
    seen = Seen(u)
    with wb.capture() as graph:
        for tile in [*u.tiles(1)] * 3:
            slowly_add(1.0, tile)
    assert len(graph) == 12
    for step in range(30):
        graph.launch()
        if step % 10 == 0:
            seen.moves_on()
    wb.wait()
    assert (seen.now() == 90).all() and len(seen.all) > 2
    assert all(len(set(values)) == 1 and values[0] % 3 == 0 for _, values in seen.all)


@pytest.mark.parametrize("reads", [True, False])
def test_the_history_of_a_residual_has_only_complete_sums(cpu, reads):
    x, residual = wb.ones(4), wb.zeros(())
    x.read()
    seen = Seen(residual)
    seen.now()
    seen.until(lambda: residual._store.root.frame.awaits_overwrite)
    for step in range(1, 41):
        residual[...], x[...] = 0, 1 / step
        for tile in x.tiles(1):
            count(tile, residual)
        assert not reads or residual.read() == pytest.approx(4 / step)
    wb.wait()
    steps = 4 / seen.now()
    assert len(steps) > 3 and steps[-1] == pytest.approx(40) and (np.diff(steps) > 0).all()
    np.testing.assert_allclose(steps, steps.round())


def test_a_total_grows_while_its_reduction_is_open(cpu, gate):
    x, total = wb.ones(1), wb.full(3, 100.0)
    seen = Seen(total)
    for step in range(100):
        if step == 60:
            gate.hold(x)
        count(x, total)
    seen.until(lambda: (seen.values() == 160).all())
    gate.open()
    wb.wait()
    assert (seen.now() == 200).all()
    assert (np.diff([values[0] for _, values in seen.all]) >= 0).all()
