"""Regions are used where they lie by kernels that cannot tell, and packed for all others."""

import contextlib
import itertools

import numba
import numpy as np
import pytest

import workbench as wb

RELAX = "relax(const long* u, int u_stride0, long* v, long v_stride0, long v_shape1, long v_size)"
RELAX_BODY = """if (i >= v_size) return;
    long row = i / v_shape1, column = i % v_shape1, at = (row + 1) * u_stride0 + column + 1;
    v[row * v_stride0 + column] =
        (u[at - u_stride0] + 2 * u[at + u_stride0] + 3 * u[at - 1] + u[at + 1]) % 1001;"""


def relax(u: wb.R, v: wb.W):
    for i in range(v.shape[0]):
        for j in range(v.shape[1]):
            v[i, j] = (u[i, j + 1] + 2 * u[i + 2, j + 1] + 3 * u[i + 1, j] + u[i + 1, j + 2]) % 1001


def sweep(call, old, new):
    for i, j in itertools.product(*(range(1, n - 1, 4) for n in old.shape)):
        call(old[i - 1 : i + 5, j - 1 : j + 5], new[i : i + 4, j : j + 4])


def numbers(*shape):
    return np.random.default_rng(0).integers(0, 1000, shape)


def copies_in(run):
    return len(run._trace.packings) + len(run._trace.transfers)


@pytest.fixture
def stencil(device, c_codelet):
    if device == "cpu":
        return wb.codelet(relax)
    return c_codelet(device, RELAX, RELAX_BODY, modes={"v": wb.W}, threads="v_size")


def on_device(device, *arrays):
    """Register copies, each of which is one buffer on the device from the start."""
    handles = [wb.register(array.copy()) for array in arrays]
    for handle in handles if device != "cpu" else ():
        handle.prefetch(f"{device}:0")
    wb.wait()
    return handles


@pytest.mark.parametrize("captured", [False, True])
def test_tiles_with_halos_copy_nothing(device, stencil, captured):
    def steps(call, u, v):
        sweep(call, u, v)
        sweep(call, v, u)

    arrays = numbers(2, 10, 14)
    handles = [wb.register(array.copy()) for array in arrays]
    with wb.capture() if captured else contextlib.nullcontext() as graph:
        steps(stencil, *handles)
    go = graph.launch if captured else lambda: steps(stencil, *handles)
    # A device takes the whole array once it has seen that most of it is used.
    for _ in range(1 + captured):
        go()
    wb.wait()
    with wb.record() as run:
        for _ in range(3):
            go()
    for _ in range(5):
        steps(relax, *arrays)
    assert copies_in(run) == 0
    np.testing.assert_array_equal([handle.read() for handle in handles], arrays)


def test_the_first_task_is_checked_where_its_tile_lies(device, c_codelet):
    def lazy(y: wb.W):
        for i in range(y.shape[0] - 1):
            y[i] = 1

    if device == "cpu":
        codelet = wb.codelet(lazy)
    else:
        body = "if (i < y_size - y_shape1) y[i / y_shape1 * y_stride0 + i % y_shape1] = 1;"
        header = "lazy(double* y, long y_stride0, long y_shape1, long y_size)"
        codelet = c_codelet(device, header, body, modes={"y": wb.W}, threads="y_size")
    (handle,) = on_device(device, np.zeros((700, 500)))
    with wb.record() as run, pytest.raises(wb.TaskError, match=r"leaves y\[599, 0\] unwritten"):
        codelet(handle[50:650, 7:407]).wait()
    assert len(run._trace.packings) == 0
    assert not handle[:, :7].read().any() and not handle[:, 407:].read().any()


def test_an_index_is_checked_against_the_tile_and_not_its_array(cpu):
    @wb.codelet
    def beyond(y: wb.RW):
        y[0, y.shape[1]] = 1

    handle = wb.register(np.zeros((4, 6)))
    with pytest.raises(wb.TaskError, match="Index 2"):
        beyond(handle[1:3, 1:3]).wait()
    assert not handle[:, 3:].read().any()


@numba.njit
def corner(x):
    return x[-1, -1]


@numba.njit
def flat_corner(x):
    return x.ravel()[-1]


@numba.njit("int64(int64[:, ::1])")
def dense_corner(x):
    return x[-1, -1]


@numba.njit
def same(x):
    return x


IN_PLACE = [
    "for i, row in enumerate(y):\n        row[1:] += len(y) + i + row[0]",
    "y[1:] = np.maximum(y[:-1] * 2, np.ones_like(y)[1:]) - y.sum() + np.max(y[0])",
    "y = y[:, ::2]\n    y[1, 1] = corner(y) + corner(y[::-1, ::-1])",
    "y[0, 0] = corner(y) + corner(y[:, :2]) + round(np.ones(4).reshape(2, 2)[0, 0] * y[1, 1])",
]
PACKED = [
    "y.ravel()[4] = 7",
    "z = y if y[0, 0] >= 0 else y + 1\n    z[1:].reshape(-1)[0] = 7",
    "y[0, 0] = y[:, :2].strides[0]",
    "y[0, 0] = flat_corner(y)",
    "y[0, 0] = dense_corner(y)",
    "views = [y + 1]\n    views[0] = y\n    same(views[0]).ravel()[4] = 7",
    "same(y).ravel()[4] = 7",
    "y[0] = (y + np.arange(9).reshape(3, 3).T).reshape(-1)[:3]",
]


@pytest.mark.parametrize("body", IN_PLACE + PACKED)
def test_only_a_kernel_that_could_tell_gets_a_packed_copy(cpu, body):
    exec(source := f"def kernel(y: wb.RW):\n    {body}", names := dict(globals()))
    array = numbers(5, 8)
    handle, tile = wb.register(array.copy()), array[1:4, 2:5].copy()
    with wb.record() as run:
        wb.codelet(names["kernel"])(handle[1:4, 2:5])
    names["kernel"](tile)
    array[1:4, 2:5] = tile
    assert (copies_in(run) == 0) == (body in IN_PLACE), source
    np.testing.assert_array_equal(handle.read(), array)


def mix(a: wb.RW, b: wb.RW):
    """It takes `a` with strides and `b` dense, and each sees what the other has written."""
    flat = b.reshape(-1)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] = (a[i, j] * 3 + 1) % 1001
            flat[i * a.shape[1] + j] = (flat[i * a.shape[1] + j] + 2 * a[i, j]) % 1001


MIX = "mix(long* const a, long a_stride0, long* b, long a_shape1, long a_size)"
MIX_BODY = """if (i >= a_size) return;
    long at = i / a_shape1 * a_stride0 + i % a_shape1;
    a[at] = (a[at] * 3 + 1) % 1001;
    b[i] = (b[i] + 2 * a[at]) % 1001;"""


def mix_by_numpy(a, b):
    a[...] = (a * 3 + 1) % 1001
    b[...] = (b + 2 * a) % 1001


@pytest.mark.parametrize("captured", [False, True])
def test_views_and_packed_copies_of_one_array_stay_coherent(
    device, c_codelet, stencil, captured, monkeypatch
):
    monkeypatch.setattr("workbench.codelets.graphs.on_host.OnHost._is_tiny", True)
    codelet = (
        wb.codelet(mix) if device == "cpu" else c_codelet(device, MIX, MIX_BODY, threads="a_size")
    )

    def program(mix, relax, x, y):
        rng = np.random.default_rng(1)

        def tile(array, side):
            i, j, k = rng.integers(0, 3, 3).tolist()
            spans = [slice(2 * i, 2 * i + side), slice(2 * j, 2 * j + side)]
            spans.insert(k, int(rng.integers(2)))
            return array[*spans]

        for _ in range(20):
            x, y = y, x
            mix(first := tile(x, 4), first if rng.random() < 0.3 else tile(y, 4))
            relax(tile(x, 6), tile(y, 4))

    arrays = numbers(2, 10, 10, 10)
    handles = on_device(device, *arrays)
    with wb.capture() if captured else contextlib.nullcontext() as graph:
        program(codelet, stencil, *handles)
    for _ in range(3):
        program(mix_by_numpy, relax, *arrays)
    for _ in range(2 + captured):
        graph.launch() if captured else program(codelet, stencil, *handles)
    np.testing.assert_array_equal([handle.read() for handle in handles], arrays)


def test_a_tile_that_is_given_twice_and_packed_comes_home_at_a_wait(cpu):
    def turned(b: wb.RW, a: wb.RW):
        b.ravel()[0] += 1
        a[0, 0] *= 5

    array = np.ones((4, 4))
    handle = wb.register(array)
    wb.codelet(turned)(handle[1:3, 1:3], handle[1:3, 1:3])
    wb.wait()
    assert array[1, 1] == 10


@pytest.mark.parametrize("view", [np.s_[::-1], np.s_[::2, 1:], np.s_[:, ::-1]])
def test_an_array_of_any_layout_gives_the_same(cpu, view):
    u, v = numbers(2, 12, 9)
    expected = v.copy()
    relax(u[view], expected[view][1:-1, 1:-1])
    wb.codelet(relax)(u[view], v[view][1:-1, 1:-1])
    np.testing.assert_array_equal(v, expected)


def test_a_tile_that_is_used_in_place_needs_no_room():
    u, v = numbers(2, 200, 200)
    expected = v.copy()
    relax(u[:, :150], expected[1:-1, 1:149])
    with wb.Runtime(cpus=1, devices=[], memory_limit={"host": 2**16}):
        wb.codelet(relax)(wb.register(u)[:, :150], wb.register(v)[1:-1, 1:149])
    np.testing.assert_array_equal(v, expected)


@pytest.mark.parametrize(
    ("declared", "middle", "copies"),
    [
        ("long x_stride0, unsigned x_stride1, int x_stride2", "x_stride1 * x_stride2", False),
        ("long x_stride0", "4", True),
        ("char x_stride0, char x_stride1", "x_stride1", True),
    ],
)
def test_c_needs_every_stride_but_the_last(accelerator, c_codelet, declared, middle, copies):
    body = f"if (i < 24) x[i / 12 * x_stride0 + i / 4 % 3 * {middle} + i % 4] += i;"
    codelet = c_codelet(accelerator, f"count(long* x, {declared})", body, threads=24)
    array = numbers(4, 20, 20)
    (handle,) = on_device(accelerator, array)
    with wb.record() as run:
        codelet(handle[1:3, 2:5, 3:7])
    array[1:3, 2:5, 3:7] += np.arange(24).reshape(2, 3, 4)
    assert bool(copies_in(run)) == copies
    np.testing.assert_array_equal(handle.read(), array)


@pytest.mark.parametrize("settings", [{"debug": True}, {"memory_limit": 1024}])
def test_strides_are_those_of_a_packed_copy_where_there_is_one(accelerator, c_codelet, settings):
    arrays = numbers(2, 10, 14)
    with wb.Runtime(cpus=1, devices=[accelerator], **settings):
        codelet = c_codelet(accelerator, RELAX, RELAX_BODY, modes={"v": wb.W}, threads="v_size")
        handles = [wb.register(array.copy()) for array in arrays]
        sweep(codelet, *handles)
        sweep(relax, *arrays)
        np.testing.assert_array_equal([handle.read() for handle in handles], arrays)


def test_new_tiles_take_their_memory_once_if_other_kernels_need_them_packed(cpu):
    @wb.codelet
    def fill(k: int, y: wb.W):
        y[:] = k

    @wb.codelet
    def double(y: wb.RW):
        y *= 2

    @wb.codelet
    def square(y: wb.RW):
        y[:] = y.copy().reshape(y.shape) * y.ravel()[0]

    matrix = wb.empty((8, 8), np.int64)
    with wb.record() as run:
        for k, tile in enumerate(matrix.tiles(4)):
            fill(k, tile), double(tile), square(tile), double(tile)
    assert not copies_in(run)
    expected = np.kron(8 * np.arange(4).reshape(2, 2) ** 2, np.ones((4, 4), np.int64))
    np.testing.assert_array_equal(matrix.read(), expected)
    with wb.record() as run:
        double(matrix[:4, :4]), double(matrix[2:6, 2:6])
    assert not copies_in(run)


def test_a_stencil_writes_new_data_in_place(cpu):
    old, new, call = wb.register(numbers(10, 10)), wb.empty((10, 10), np.int64), wb.codelet(relax)
    sweep(call, old, wb.empty((10, 10), np.int64))  # From now on its regions overlap.
    wb.wait()
    with wb.record() as run:
        sweep(call, old, new)
        new[1:-1, 1:-1].read()
    assert not copies_in(run)
