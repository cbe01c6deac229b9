import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.devices.windows import download, upload, wait
from workbench.devices.cuda.pinning import is_whole_allocation
from workbench.engine.constants import Lane


def is_pinned(array):
    import cupy

    return cupy.cuda.runtime.pointerGetAttributes(array.ctypes.data).type == 1


def test_only_whole_allocations_are_safe_to_pin(tmp_path):
    base = np.zeros((6, 6))
    base.flags.writeable = False
    assert all(map(is_whole_allocation, [base, base.T, base[::-1], base.ravel().view("u1")]))
    mapped = np.memmap(tmp_path / "file", "f8", "w+", shape=36)
    parts = [base[1:], base[:, ::5], np.broadcast_to(base[0], (6, 6)), np.zeros(0)]
    borrowed = [mapped, np.asarray(mapped), np.frombuffer(bytearray(64))]
    assert not any(map(is_whole_allocation, parts + borrowed))


@pytest.mark.gpu
def test_an_array_is_pinned_until_it_is_unpinned_or_the_driver_closes(cuda):
    first, second = np.arange(10.0**6), np.ones(10**6)
    first.flags.writeable = False
    assert cuda.pin(first)
    assert cuda.pin(second[::-1])
    assert np.array_equal(download(cuda, upload(cuda, first)), first)
    cuda.unpin(first)
    assert (is_pinned(first), is_pinned(second)) == (False, True)
    cuda.close()
    assert not cuda.pin(first)
    assert not is_pinned(second)


@pytest.mark.gpu
def test_what_others_have_pinned_is_left_alone(cuda, gpu, open_driver):
    import cupy
    import cupyx

    theirs, partly = np.ones(10**6), np.ones(10**6)
    assert open_driver(gpu).pin(theirs)
    middle = partly[10**5 : 2 * 10**5]
    cupy.cuda.runtime.hostRegister(middle.ctypes.data, middle.nbytes, 0)
    for array in (theirs, middle, partly, cupyx.zeros_pinned(100)):
        assert not cuda.pin(array)
        cuda.unpin(array)
    assert is_pinned(theirs)
    cupy.cuda.runtime.hostUnregister(middle.ctypes.data)
    assert cupy.arange(4).sum() == 6


@pytest.mark.gpu
@pytest.mark.parametrize("length", [130, 1000, 9000])
def test_arrays_that_share_a_page_with_a_pinned_one_are_copied_as_ever(cuda, length):
    arrays = [np.full(length, float(n)) for n in range(60)]
    arrays.sort(key=lambda array: array.ctypes.data)
    ends = {(array.ctypes.data + array.nbytes) // 4096 for array in arrays[::2]}
    assert ends & {array.ctypes.data // 4096 for array in arrays[1::2]}
    steps = [(cuda.pin, arrays[::2]), (cuda.pin, arrays[1::2]), (cuda.unpin, arrays[::2])]
    for step, chosen in steps:
        for array in chosen:
            assert step(array) is not False
        for array in arrays:
            for view in (array, array.reshape(10, -1)[:, 1:]):
                expected, window = view.copy(), upload(cuda, view)
                view[...] = -1
                wait(cuda.copy(window, view, Lane.COPIES_OUT))
                assert np.array_equal(view, expected)


@pytest.mark.gpu
def test_pinning_does_not_disturb_copies_in_flight(cuda):
    array = np.arange(2.0**24).reshape(4096, 4096)
    tile = array[:, 1000:3000]
    expected, window = array.copy(), upload(cuda, tile)

    def churn():
        for _ in range(20):
            wait(cuda.copy(tile, window, Lane.COPIES_IN))
            wait(cuda.copy(window, tile, Lane.COPIES_OUT))

    with ThreadPoolExecutor(1) as thread:
        copies = thread.submit(churn)
        assert cuda.pin(array)
        copies.result()
    assert np.array_equal(array, expected)


@pytest.mark.gpu
def test_a_thread_keeps_its_own_context(cuda):
    def current():
        context = ctypes.c_void_p()
        assert not ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
        return context.value

    def work():
        before, array = current(), np.ones(10**5)
        assert cuda.pin(array)
        download(cuda, upload(cuda, array))
        cuda.unpin(array)
        assert current() == before

    work()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(work).result()
