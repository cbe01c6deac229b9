"""A rerun makes the user's calls again, with the same shape and the same results."""

import gc
import threading
import weakref

import numpy as np
import pytest
import scipy.sparse

import workbench as wb
from workbench.kernels import cholesky

SCHEDULERS = ["dmdas", "dmda", "lws", "prio", "eager"]


@wb.codelet
def axpy(a: float, x: wb.R, y: wb.RW):
    y += a * x


@wb.codelet(target="python")
def fill(value, y: wb.W):
    y[...] = value


def calls(run):
    """Return what the program asked for, as the runtime's own log has it."""
    trace = run._trace
    tasks = trace.tasks[trace.tasks["codelet"] >= 0]
    iterations = dict(trace.iterations.tolist())
    used = {}
    for task, region, mode in trace.accesses.tolist():
        place = trace.regions[region]
        used.setdefault(task, []).append((trace.arrays[place.array].name, place.box, mode))
    return [
        (trace.codelets[codelet], *rest, used.get(id), trace.tags.get(id), iterations.get(id))
        for id, codelet, *rest in tasks[["id", "codelet", "priority", "flops", "outcome"]].tolist()
    ]


def edges(run):
    trace = run._trace
    ids = trace.tasks["id"][trace.tasks["codelet"] >= 0].tolist()
    return {(ids.index(a), ids.index(b)) for a, b in trace.edges.tolist() if {a, b} <= set(ids)}


def spy():
    """Return a codelet that shows what it is given in a rerun in this process, and that list."""
    seen = []

    @wb.codelet(target="python")
    def look(x: wb.R):
        seen.append(x.copy())

    return look, seen


def positive_definite(n):
    a = np.random.default_rng(0).random((n, n))
    return a @ a.T + n * np.eye(n)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_factorisation_is_the_same_under_every_scheduler(opencl, scheduler):
    look, seen = spy()
    matrix = positive_definite(96)
    a = wb.register(matrix.copy(), name="a")
    with wb.record(data=True) as run:
        cholesky(a, tile=32)
        look(a)
    again = run.rerun(scheduler=scheduler)
    assert again.scheduler == scheduler and not again.predicted
    assert calls(again) == calls(run) and edges(again) == edges(run)
    np.testing.assert_allclose(np.tril(seen[1]), np.linalg.cholesky(matrix))


def test_the_users_runtime_and_data_are_left_alone(cpu):
    current = []

    @wb.codelet(target="python")
    def increment(y: wb.RW):
        current.append(wb.runtime())
        y += 1

    y = wb.register(np.zeros(3))
    with wb.record() as run:
        increment(y)
    run.rerun()
    assert current == [cpu, cpu] and wb.runtime() is cpu
    assert y.read().tolist() == [1, 1, 1] and cpu.statistics().tasks == 1


def test_every_sort_of_argument_and_option_comes_back(cpu, either):
    @wb.codelet(target="python")
    def gather(parts: list[wb.R], y: wb.W, y_offset0: int, scale: float, *, how=None):
        y[...] = scale * sum(part.sum() for part in parts) + y_offset0 + how["shift"][1]

    grid = wb.register(np.arange(24.0).reshape(4, 6), name="grid")
    out, scale = wb.empty((3, 3), name="out"), wb.register(np.array(2.5), name="scale")
    with wb.record(data=True) as run:
        first = axpy.options(priority=3, flops=12, tag="first")(2, grid[0], grid[1])
        axpy.options(after=first, iteration=4)(np.float32(0.1), np.ones(4), grid[:, 2])
        axpy(10**30, grid[2, :2], np.zeros(2))
        axpy(scale, grid[3], grid[3])
        how = {"shift": [0, 1j.imag]}
        gather.options(after="first", on="cpu:1")(grid.tiles(2), out[1:2, 2], scale, how=how)
        how["shift"][1] = 100
        gather([], out[2, 1:2], True, how=how)
    again = either(run).rerun()
    assert calls(again) == calls(run) and edges(again) == edges(run)
    assert again.tasks["worker"][4] == "cpu:1"


def test_quick_calls_keep_their_own_scalars_across_pages_of_the_log(cpu, either):
    look, seen = spy()
    x, y = wb.register(np.ones(2), name="x"), wb.register(np.zeros((3, 2)), name="y")
    rows = [y[0], y[1], y[2]]
    axpy(1.0, x, rows[0])
    with wb.record(data=True) as run:
        for step in range(9000):
            axpy(float(step), x, rows[step % 3])
        axpy(1.0, rows[0], x)  # What has only been read is now written.
    with wb.record(data=True) as looking:
        look(y)
    assert calls(either(run).rerun()) == calls(run)
    looking.rerun()
    assert seen[1][:, 0].tolist() == [sum(range(k, 9000, 3)) + (k == 0) for k in range(3)]


def test_a_quick_call_keeps_a_huge_integer_and_its_launch_rules(opencl, add):
    y = wb.register(np.zeros(4))
    with wb.record(data=True) as run:
        for number in (1, 1, 10**30):
            add.options(on="cpu")(number, y)
    assert len(run.rerun().tasks) == 3
    with wb.Runtime(cpus=1, devices=[]), wb.record(data=True) as run:
        y = wb.register(np.zeros(4), name="y")
        add(1, y), add(1, y), add.options(threads=1)(1, y)
    with pytest.raises(wb.RerunError, match="'y' differs in 3 of 4"):
        run.rerun(cpus=0, devices=["opencl"])


def test_calls_in_another_runtime_are_no_part_of_it(cpu):
    y = wb.register(np.ones(1))
    with wb.record(data=True) as run:
        axpy(1.0, y, y), axpy(1.0, y, y)
        with wb.Runtime(cpus=1, devices=[]):
            other = wb.register(np.ones(1))
            axpy(1.0, other, other), axpy(1.0, other, other)
        axpy(1.0, y, y)
    assert other.read() == 4 and y.read() == 8 and len(run.rerun().tasks) == 3


def test_a_call_keeps_the_variant_that_it_had(cpu, either):
    step = wb.codelet("def step(y: wb.RW):\n    y += 1", target="python")
    y = wb.register(np.zeros(2))
    with wb.record(data=True) as run:
        step(y)
        step.add_variant("python", "def step(y: wb.RW):\n    y *= 5")
        step(y)
    step.add_variant("python", "def step(y: wb.RW):\n    y -= 100")
    assert len(either(run).rerun().tasks) == 2


def test_the_program_waits_where_it_waited(cpu, either):
    @wb.codelet(target="python")
    def slow(y: wb.W):
        import time

        time.sleep(0.02)
        y[...] = 1

    ys = [wb.empty(1) for _ in range(6)]
    with wb.record(data=True) as run:
        slow(ys[0]).wait()
        slow(ys[1])
        wb.wait()
        slow(ys[2])
        ys[2].read()
        slow(ys[3])
        ys[3].unregister()
        slow(np.zeros(1))
        slow(ys[4])
    tasks = either(run).rerun().tasks
    assert (tasks["submitted"][1:] >= tasks["end"][:-1]).all()


def test_a_program_that_did_not_wait_does_not_now(cpu):
    @wb.codelet(target="python")
    def meet(y: wb.W):
        y[...] = 1
        both.wait(20)

    both = threading.Barrier(2)
    with wb.record() as run:
        meet(wb.empty(1)), meet(wb.empty(1))
    assert len(run.rerun().tasks) == 2


def test_values_from_acquire_are_inputs_too(cpu, either):
    x, y = wb.empty(4, name="x"), wb.register(np.zeros(2), name="y")
    fill(3, x[:1])
    with wb.record(data=True) as run:
        with x[1:3].acquire(wb.W) as view:
            axpy(1, x[:2], y)  # This waits for the block.
            view[:] = 7, 8
        with y.acquire() as view:
            view *= 2
        axpy(1, x[1:3], y)
    assert y.read().tolist() == [13, 22]
    assert calls(either(run).rerun()) == calls(run)


def test_reductions_make_their_own_copies_for_the_new_workers(cpu, either):
    @wb.codelet(target="python")
    def one(x: wb.W):
        x[...] = 1

    @wb.codelet(target="python")
    def times(x: wb.RW, other: wb.R):
        x *= other

    @wb.codelet(target="python")
    def fold(x: wb.R, total: wb.Reduce, product: wb.Reduce(one, times), count: wb.Commute):
        total += x.sum()
        product *= x.prod()
        count += 1

    x = wb.register(np.random.default_rng(0).random(80) + 0.5)
    with wb.record(data=True) as run:
        results = [wb.register(np.array(value)) for value in (1.0, 2.0, 0)]
        for tile in x.tiles(10):
            fold(tile, *results)
    names = [call[0] for call in calls(either(run).rerun(cpus=3))]
    assert names.count("fold") == 8 and names.count("one") == 3


def test_sparse_matrices_and_their_parts(cpu, either):
    @wb.codelet(target="python")
    def spmv(a: wb.R, x: wb.R, y: wb.W, a_offset0: int):
        y[:] = a @ x + a_offset0

    a = wb.register(scipy.sparse.csr_array(np.tri(12)), name="a")
    x, y = wb.register(np.arange(12.0), name="x"), wb.empty(12, name="y")
    with wb.record(data=True) as run:
        for rows, ys in zip(a.tiles(5), y.tiles(5), strict=True):
            spmv(rows, x, ys)
    assert calls(either(run).rerun()) == calls(run)


def test_tags_may_come_later_or_from_before_the_recording(cpu, either):
    a, b, c = (wb.empty(1, name=name) for name in "abc")
    earlier = fill.options(tag="old")(0, c)
    with wb.record(data=True) as run:
        fill.options(after=["late", "old", earlier])(1, a)
        with c.acquire() as view:
            view += 5
        fill.options(tag="late")(2, b)
        axpy(1, c, b)
    again = either(run).rerun()
    first, late = (again.tasks[[call[0] == "fill" for call in calls(again)]])[:2]
    assert first["start"] >= late["end"]


def test_threads_callbacks_and_nested_recordings(cpu):
    x, y = wb.register(np.ones(1), name="x"), wb.register(np.ones(1), name="y")

    def submit(sign):
        for _ in range(1500):
            axpy(sign * 1e-3, x, y)
            axpy(1e-3, y, x)

    with wb.record(data=True) as outer:
        threads = [threading.Thread(target=submit, args=[sign]) for sign in (1, -3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        with wb.record(data=True) as inner:
            axpy(2, x, y).add_done_callback(lambda _: axpy(3, y, x))
            wb.wait()
        axpy(4, x, y)
    assert len(inner.rerun().tasks) == 2
    assert calls(outer.rerun()) == calls(outer)


def test_a_recording_keeps_no_handle_or_array_alive(cpu):
    for data in (False, True):
        array = np.zeros(4)
        with wb.record(data=data) as run:
            y = wb.register(array)
            axpy(1, np.ones(2), y[:2]).wait()
            watches = [weakref.ref(y), weakref.ref(array)]
            del y
            wb.wait()
            assert array.flags.writeable
            del array
            gc.collect()
            assert [watch() for watch in watches] == [None, None]
        assert len(run.rerun().tasks) == 1


def test_a_rerun_can_be_saved_and_rerun_and_keeps_its_settings(cpu, reloaded):
    with wb.record(data=True) as run:
        axpy(2, np.ones(3), np.ones(3))
    again = reloaded(run.rerun(scheduler="eager", cpus=1)).rerun().rerun()
    assert again.scheduler == "eager" and len(again._trace.workers) == 1
    assert calls(again) == calls(run)


def test_a_policy_of_the_users_is_used_again(cpu):
    class Mine(wb.Policy):
        pass

    cpu.scheduler = Mine
    with wb.record() as run:
        fill(1, wb.empty(1))
    assert run.rerun().scheduler == "Mine"


def test_devices_and_limits_are_the_recorded_ones_unless_given(accelerator, add, either):
    tiles = list(wb.register(np.arange(4096.0), name="y").tiles(1024))
    with wb.record(data=True) as run:
        for tile in tiles * 2:
            add.options(on=accelerator)(1, tile)
        tiles[0].wont_use()
    run = either(run)
    assert set(run.rerun().tasks["node"]) == set(run.tasks["node"]) != {"host"}
    assert not run.rerun()._trace.allocations["evicted"].any()
    tight = run.rerun(memory_limit=2 * 8192)
    assert tight._trace.allocations["evicted"].any()
    assert tight.rerun()._trace.nodes[1].limit == 2 * 8192
    assert [node.name for node in run.rerun(devices=[])._trace.nodes] == ["host"]


def test_data_that_was_on_a_device_starts_there(accelerator, add, either):
    y = wb.register(np.zeros(64))
    add.options(on=accelerator)(1, y)
    wb.wait()
    with wb.record(data=True) as run:
        add.options(on=accelerator)(2, y)
        add.options(on="cpu")(3, y)
    # Taking the input has neither shown in the run, nor spared it the transfer.
    for each in (run, either(run).rerun()):
        assert each._trace.transfers[["source", "target"]].tolist() == [(1, 0)]


def test_a_temporary_that_is_dropped_on_a_device_is_checked(accelerator, add, c_codelet):
    header = "zero(double* y, long y_size)"
    zero = c_codelet(accelerator, header, "if (i < y_size) y[i] = 5;", modes={"y": wb.W})
    zero.add_variant("python", "def zero(y: wb.W):\n    y[:] = 0")
    with wb.record(data=True) as run:
        zero.options(on=accelerator)(wb.empty(8, name="temporary"))
        wb.wait()
    run.rerun()
    with pytest.raises(wb.RerunError, match=r"'temporary' differs in 8 of 8.* is 0.0 and was 5.0"):
        run.rerun(devices=[])


def test_data_larger_than_the_hosts_limit(either, tmp_path):
    with wb.Runtime(cpus=1, devices=[], memory_limit={"host": "256KiB"}):
        y = wb.empty(2**16, name="y")
        for number, tile in enumerate(y.tiles(2**12)):
            fill(number, tile)
        with wb.record(data=True) as run:
            for tile in y.tiles(2**12):
                axpy(2, tile, tile)
    again = either(run).rerun()
    assert again._trace.nodes[-1].name == "disk" and calls(again) == calls(run)


def test_compilation_comes_before_the_clock(cpu, reloaded):
    novel = wb.codelet(f"def novel(y: wb.RW):\n    y += {np.random.default_rng().random()}")
    with wb.record(data=True) as run:
        novel(np.zeros(2))
    assert len(run._trace.compilations) and not len(reloaded(run).rerun()._trace.compilations)
