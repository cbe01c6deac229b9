import numpy as np
import pytest
import scipy.sparse

import workbench as wb


def test_each_snapshot_is_taken_in_its_turn_and_none_blocks(device, add, gate):
    u, snapshots = wb.register(np.zeros((4, 6))), []
    gate.hold(u)
    for _ in range(5):
        add.options(on=device)(1.0, u)
        snapshots.append((u.read_async(), u[1:3, 2].read_async(), u[0, 0].read_async()))
    assert not any(task.done() for tasks in snapshots for task in tasks)
    gate.open()
    for step, tasks in enumerate(snapshots, start=1):
        for task, shape in zip(tasks, [(4, 6), (2,), ()], strict=True):
            np.testing.assert_array_equal(task.result(), np.full(shape, float(step)), strict=True)


def test_the_copy_is_the_users_own_and_outlives_its_runtime():
    with wb.Runtime(cpus=1, devices=[]):
        u = wb.register(array := np.arange(4.0))
        snapshot = u.read_async()
    snapshot.result()[:] = 9
    assert type(snapshot.result()) is np.ndarray and array.tolist() == [0, 1, 2, 3]


def test_a_runtime_with_no_cpu_worker_takes_it_on_its_device(accelerator, add):
    with wb.Runtime(cpus=0, devices=[accelerator]):
        add(2.0, u := wb.ones((3, 4)))
        assert (u[1:, 1:3].read_async().result() == np.full((2, 2), 3)).all()


def test_new_data_halos_reductions_and_sparse_matrices_are_read_whole(cpu):
    @wb.codelet(target="python")
    def count(total: wb.Reduce):
        total += 1

    total, matrix = wb.zeros(()), scipy.sparse.csr_array(np.eye(3))
    for _ in range(5):
        count(total)
    assert total.read_async().result() == 5
    assert wb.full(2, 7).read_async().result().tolist() == [7, 7]
    tile = wb.register(np.arange(4)).tiles(2, halo=1, boundary="wrap")[0]
    assert tile.read_async().result().tolist() == [3, 0, 1, 2]
    copy = wb.register(matrix).read_async().result()
    assert (copy.toarray() == np.eye(3)).all() and not np.shares_memory(copy.data, matrix.data)


def test_what_cannot_be_read_says_why(cpu):
    @wb.codelet(target="python")
    def fail(y: wb.RW):
        raise ValueError("too hot")

    fail(u := wb.zeros(2))
    with pytest.raises(wb.TaskError, match="too hot"):
        u.read_async().result()
    with pytest.raises(wb.DataError, match="no task has written"):
        wb.empty(2).read_async()
    with pytest.raises(wb.DeadlockError, match="cannot read data"), wb.capture():
        u.read_async()


def test_a_snapshot_stands_for_its_array_in_a_call_and_in_a_saved_run(cpu, add, tmp_path):
    @wb.codelet(target="python")
    def total(values, out: wb.W):
        out[...] = values.sum()

    u, out = wb.register(np.arange(4.0), name="u"), wb.register(np.zeros(()), name="out")
    with wb.record(data=True) as run:
        add(1.0, u)
        total(u.read_async(), out)
        add(1.0, u)
    assert out.read() == 10
    run.save(tmp_path / "run.wbrun")
    assert len(wb.load(tmp_path / "run.wbrun").rerun().tasks) == 4
