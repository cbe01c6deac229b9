"""Registering other libraries' arrays where they lie."""

import numpy as np
import pytest

import workbench as wb

# Keeps a stream busy for a while, and then writes.
SLOW = """extern "C" __global__ void slow(double* y) {
    for (long long start = clock64(); clock64() - start < 300000000;) {}
    y[threadIdx.x] = 5;
}"""


class Exported:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture
def cupy():
    import cupy

    with wb.Runtime(cpus=2, devices=["cuda"]):
        yield cupy


def test_a_dlpack_array_on_the_host_is_used_in_place(cpu, add):
    array = np.zeros(4)
    y = wb.register(Exported(array))
    add(1, y)
    y.unregister()
    assert (array == 1).all()


@pytest.mark.gpu
def test_a_gpu_array_is_used_in_place_with_no_transfer(cupy, add):
    array = cupy.zeros((6, 8))
    y = wb.register(array)
    assert wb.register(array) is y
    with pytest.raises(wb.DataError, match="overlaps"):
        wb.register(array[1:])
    for handle in (y, y[2:4], y[:, 1:3], y[5, 1:]):
        add.options(on="cuda")(1, handle)
    assert y.unregister() is array
    assert float(array.sum()) == y.read().sum() == 48 + 16 + 12 + 7
    assert wb.runtime().statistics().transfers == 0


@pytest.mark.gpu
@pytest.mark.parametrize("wrap", [lambda array: array, Exported])
def test_tasks_follow_the_stream_that_produces_the_array(cupy, add, wrap):
    slow = cupy.RawKernel(SLOW, "slow")
    for on in ("cuda", "cpu"):
        with cupy.cuda.Stream(non_blocking=True):
            array = cupy.zeros(8)
            slow((1,), (8,), (array,))
            y = wb.register(wrap(array))
        add.options(on=on)(1, y)
        assert (y.read() == 6).all()


@pytest.mark.gpu
def test_what_the_host_writes_reaches_the_gpu_array_by_closing(add):
    import cupy

    array = cupy.zeros((4, 4))
    with wb.Runtime(devices=["cuda"], memory_limit={"cuda": 64, "host": 64}):
        y = wb.register(array)
        for on in ("cpu", "cuda", "cpu"):
            for tile in y.tiles(2):
                add.options(on=on)(1, tile)
        add.options(on="cuda")(1, y)
        with y[1].acquire() as row:
            row += 10
    assert array.get()[:, 0].tolist() == y.read()[:, 3].tolist() == [4, 14, 4, 4]


@pytest.mark.gpu
def test_a_gpu_array_needs_its_device(cpu):
    import cupy

    with pytest.raises(wb.DataError, match=r"devices=\['cuda:0'\]"):
        wb.register(cupy.zeros(1))
