"""Strided tiles on the host are packed, and written back, by several threads."""

import numpy as np
import pytest

import workbench as wb


@wb.codelet
def double(x: wb.RW):
    x.ravel()[:] *= 2  # Only a dense array can be flattened in place.


def test_tiles_are_copied_while_every_worker_is_busy(gate):
    array = np.arange(24.0).reshape(4, 6)
    with wb.Runtime(cpus=1, devices=[]):
        tile, other = wb.register(array)[:, 2:3], wb.register(np.zeros(1))
        gate.hold.options(after=double(tile))(other)
        assert gate.entered.wait(30)
        assert tile.read().ravel().tolist() == [4, 16, 28, 40]
        gate.open()


def test_a_tile_is_packed_only_after_those_that_it_overlaps_are_written_back():
    array, expected = np.ones((256, 256)), np.ones((256, 256))
    with wb.Runtime(cpus=4, devices=[]):
        handle = wb.register(array)
        for start in range(0, 200, 5):
            double(handle[:, start : start + 50])
            expected[:, start : start + 50] *= 2
    assert (array == expected).all()


@pytest.mark.parametrize("index", [np.s_[...], np.s_[1:, :, 3:], np.s_[:, 5], np.s_[..., :2]])
def test_a_large_copy_that_workers_share_has_every_element(index):
    array = np.random.default_rng(0).random(
        (601, 130, 23) if index != np.s_[:, 5] else (7, 6, 2**15)
    )
    with wb.Runtime(cpus=3, devices=[]):
        handle = wb.register(array.copy())[index]
        double(handle)
        assert np.array_equal(handle.read(), 2 * array[index])
