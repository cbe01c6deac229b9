"""Arrays as people really have them, registered or as plain arguments."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import workbench as wb


@wb.codelet(target="python")
def copy(x: wb.R, y: wb.W):
    y[...] = x


def uses(array):
    return [
        lambda: wb.register(array),
        lambda: copy(array, np.zeros(2)),
        lambda: copy(np.zeros(2), array),
    ]


@pytest.mark.parametrize(
    ("array", "said"),
    [
        (np.ones(2, ">f8"), "byte order"),
        (np.ones(2, [("position", ">f8", 3)]), "byte order"),
        (np.ma.masked_equal([1.0, 2.0], 1), "masked.*filled"),
        (np.array([1, None]), "Python objects"),
        (pd.Series([1.0, 2.0]), r"not Series.*to_numpy\(copy=True\)"),
        ([1.0, 2.0], r"not list.*np\.array"),
    ],
)
def test_what_kernels_cannot_take_is_refused_with_a_remedy(cpu, array, said):
    for use in uses(array):
        with pytest.raises(TypeError, match=said):
            use()


@pytest.mark.parametrize("dtype", [bool, np.complex64, np.float16, "m8[s]"])
def test_any_plain_dtype_survives_a_visit_to_a_device(accelerator, dtype):
    values = np.arange(6).astype(dtype)
    handle = wb.register(np.zeros(12, dtype)[::-2])
    copy(values, handle)
    handle.prefetch(f"{accelerator}:0")
    np.testing.assert_array_equal(handle.unregister(), values, strict=True)


def test_a_mapped_file_gets_the_result(device, add, tmp_path):
    path = tmp_path / "grid.npy"
    np.save(path, np.ones((5, 4)))
    grid = np.load(path, mmap_mode="r+")
    handle = wb.register(grid)
    for tile in handle.tiles(3):
        add.options(on=device)(1, tile)
    assert handle.unregister() is grid
    add.options(on=device)(1, grid)
    assert (np.load(path) == 3).all()
    with pytest.raises(wb.DataError, match="read-only"):
        add(1, np.load(path, mmap_mode="r"))


def test_an_unaligned_field_is_written_and_its_neighbours_are_not(device, add):
    table = np.ones(5, [("flag", "i1"), ("value", "f8")])
    add.options(on=device)(2, table["value"])
    assert table.tolist() == [(1, 3.0)] * 5


def test_the_values_of_a_pandas_column_can_be_read(cpu):
    frame, y = pd.DataFrame(np.arange(6.0).reshape(3, 2)), np.zeros(3)
    copy(wb.register(frame[1].to_numpy()), y)
    assert y.tolist() == [1, 3, 5]


@pytest.mark.parametrize(
    "alias",
    [lambda a: as_strided(a, (2, 3), (0, 8)), lambda a: sliding_window_view(a, 3, writeable=True)],
    ids=["repeated", "windows"],
)
def test_elements_that_share_memory_are_read_but_never_written(cpu, alias):
    array, y = alias(np.arange(4.0)), np.zeros((2, 3))
    handle = wb.register(array)
    copy(handle, y)
    np.testing.assert_array_equal(y, array)
    with pytest.raises(wb.DataError, match="share memory"):
        copy(y, handle)
    assert handle.unregister().flags.writeable
    with pytest.raises(wb.DataError, match="share memory"):
        copy(y, array)
