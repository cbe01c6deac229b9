import numpy as np
import pytest

import workbench as wb
from tests.devices.ports import allocate_with, refuse_copies


def moved():
    statistics = wb.runtime().statistics()
    return statistics.transfers, statistics.bytes_transferred


def test_a_chain_on_one_device_moves_its_data_once_each_way(accelerator, add):
    y = wb.register(np.zeros(1000))
    tasks = [add.options(on=accelerator)(1, y) for _ in range(100)]
    assert (y.read() == 100).all()
    assert (y.read() == 100).all()
    assert moved() == (2, 16_000)
    assert {task.worker for task in tasks} == {f"{accelerator}:0"}


def test_a_halo_costs_a_row_and_a_column_not_a_tile(accelerator, add):
    y = wb.register(np.zeros((100, 100)))
    add.options(on=accelerator)(1, y[:50, :50]).wait()
    add.options(on="cpu")(1, y[49:, :50])
    add.options(on="cpu")(1, y[:49, 49:])
    wb.wait()
    assert moved() == (3, 8 * (50 * 50 + 50 + 49))


def test_what_a_task_only_writes_is_not_sent_to_it(accelerator, c_codelet):
    header, body = "count(int* y, long y_size)", "if (i < y_size) y[i] = i;"
    count = c_codelet(accelerator, header, body, modes={"y": wb.W})
    y = wb.register(np.zeros(10, np.int32))
    count(y)
    assert y.read().tolist() == list(range(10))
    assert moved() == (1, 40)


def test_tiles_and_their_parent_meet_on_the_device(accelerator, add):
    y = wb.register(np.zeros((8, 8)))
    for handle in [*y.tiles(3), y, *y.tiles(5)]:
        add.options(on=accelerator)(1, handle)
    wb.wait()
    assert moved()[1] == 8 * 64
    assert (y.read() == 3).all()


def test_a_sliding_window_is_filled_from_the_last_one_and_the_host(accelerator, c_codelet):
    header = "total(const double* x, double* y, long x_size)"
    body = "for (long j = 0; j < x_size; j++) y[0] += x[j];"
    total = c_codelet(accelerator, header, body, threads=1, block=1)
    array = np.arange(8 * 400.0).reshape(8, 400)
    x, y = wb.register(array), wb.register(np.zeros(1))
    for start in range(371):
        total(x[:, start : start + 30], y)
    assert y.read() == sum(array[:, start : start + 30].sum() for start in range(371))
    assert moved()[1] == array.nbytes + 16


def test_device_times_are_in_order_and_inside_the_recording(accelerator, add):
    y = wb.register(np.zeros(2**20))
    with wb.record() as run:
        for on in [accelerator, "cpu"] * 5:
            add.options(on=on)(1, y)
    tasks, transfers = run._trace.tasks, run._trace.transfers
    spans = [span for pair in zip(transfers, tasks, strict=True) for span in pair]
    times = np.array([[span["start"], span["end"]] for span in spans])
    assert (times[:, 1] > times[:, 0]).all()
    # The device has its own clock, so the two agree only so far.
    assert (times[1:, 0] > times[:-1, 1] - 1e-3).all()
    assert 0 <= times.min() < times.max() < run._trace.duration


@pytest.mark.parametrize("failing", ["allocate", "copy"])
def test_a_device_that_fails_to_take_data_loses_nothing(accelerator, add, monkeypatch, failing):
    def refuse(*args):
        raise RuntimeError("out of resources")

    @wb.codelet
    def copy(x: wb.R, y: wb.W):
        y[:] = x

    source = "void copy(%s const double* x, %s double* y) { y[0] = x[0]; }"
    cuda, opencl = (
        "__global__ " + source % ("", ""),
        "__kernel " + source % ("__global", "__global"),
    )
    copy.add_variant(accelerator, cuda if accelerator == "cuda" else opencl, threads=1)
    x, y = wb.register(np.ones(1)), wb.register(np.zeros(1))
    with monkeypatch.context() as patch:
        allocate_with(patch, refuse) if failing == "allocate" else refuse_copies(patch)
        copy.options(on=accelerator)(x, y)
        add.options(on=accelerator)(1, y)
        with pytest.raises(wb.TaskError, match=r"(?i)out.of.resources") as caught:
            wb.wait()
    assert len(caught.value.errors) == 1
    with pytest.raises(wb.TaskError):
        y.read()
    copy.options(on=accelerator)(x, y)
    assert (x.read(), y.read()) == (1, 1)


def test_data_that_cannot_come_home_is_an_error_and_never_stale(accelerator, add, monkeypatch):
    y, z = wb.register(np.zeros(1)), wb.register(np.zeros(1))
    for handle in (y, z):
        add.options(on=accelerator)(1, handle).wait()
    with monkeypatch.context() as patch:
        refuse_copies(patch)
        for use in (y.read, z.unregister, z.read):
            with pytest.raises(wb.TaskError, match="OUT_OF_RESOURCES"):
                use()
    assert y.read() == 1


@pytest.mark.gpu
def test_closing_frees_the_gpu_memory(add):
    import cupy

    def use(elements):
        with wb.Runtime(devices=["cuda"]):
            y = wb.register(np.zeros(elements))
            add.options(on="cuda")(1, y).wait()
            during = cupy.cuda.runtime.memGetInfo()[0]
        return during, cupy.cuda.runtime.memGetInfo()[0]

    _, before = use(1)
    during, after = use(2**25)
    # The driver keeps a few MiB of its own for streams.
    assert before - after < 2**24 < 2**27 < before - during


@pytest.mark.parametrize("size", [0, 4])
def test_a_region_with_no_elements_lives_until_its_task_has_run(device, gate, c_codelet, size):
    @wb.codelet
    def count(x: wb.R, y: wb.RW, s: wb.Reduce):
        y[0] += 1 + x.size

    header = "count(const double* x, double* y, double* s, long x_size)"
    if device != "cpu":
        c_codelet(device, header, "y[0] += 1 + x_size;", into=count, threads=1, block=1)
    y = wb.register(np.zeros(1))
    gate.hold(y)
    count.options(on=device)(wb.register(np.zeros(size))[:0], y, wb.register(np.zeros(size))[:0])
    wb.runtime()._executor.submitter.merge_reductions()
    wb.runtime()._executor.registry.release_dropped()
    assert len(wb.runtime()._executor.registry.stores) >= 3
    gate.open()
    assert y.read() == 1
