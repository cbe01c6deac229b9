"""Tiles with halos, against `np.pad`, and slices of a grid."""

import gc
import random

import numpy as np
import pytest

import workbench as wb
from workbench.codelets.assignments import calls
from workbench.codelets.assignments.variants import variants_of

BOUNDARIES = ["wrap", "edge", "reflect", -7, "cut"]


def expected_tiles(array, tile, halo, boundary):
    """Yield the offset and the values of each."""
    widths = [(width, width) for width in halo]
    if not array.ndim:
        padded = array
    elif boundary in BOUNDARIES[:3]:
        padded = np.pad(array, widths, boundary)
    else:
        padded = np.pad(array, widths, constant_values=0 if boundary == "cut" else boundary)
    for place in np.ndindex(*(-(-n // t) for n, t in zip(array.shape, tile, strict=True))):
        spans = []
        for i, t, h, n in zip(place, tile, halo, array.shape, strict=True):
            a, b = i * t - h, min((i + 1) * t, n) + h
            spans.append((max(a, 0), min(b, n)) if boundary == "cut" else (a, b))
        index = tuple(slice(a + h, b + h) for (a, b), h in zip(spans, halo, strict=True))
        yield tuple(a for a, _ in spans), padded[index]


def check_at_random(chance, ndim, dtype, boundary, node="host"):
    shape = [chance.randint(1, 7 if ndim < 3 else 4) for _ in range(ndim)]
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    tile = [chance.randint(-(-n // 3), n + 1) for n in shape]
    halo = [chance.choice([0, 1, 1, 2, 2 * n + 1]) for n in shape]
    handle = wb.register(array.copy(chance.choice("CF")))
    grid = handle.tiles(tile, halo, boundary)
    for made, (offset, values) in zip(
        grid, expected_tiles(array, tile, halo, boundary), strict=True
    ):
        assert made.offset == offset
        handle.prefetch(node)
        np.testing.assert_array_equal(made.copy().read(), values, strict=True)
        if node == "host":
            np.testing.assert_array_equal(made.read(), values, strict=True)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("debug", [False, True])
def test_tiles_equal_those_of_the_padded_array(boundary, debug):
    chance = random.Random(0)
    with wb.Runtime(cpus=2, devices=[], debug=debug):
        for case in range(6 if debug else 30):
            check_at_random(chance, case % 4, chance.choice(["f8", "i1", "f4", "c16"]), boundary)


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_halos_on_a_device(accelerator, as_on_a_gpu, monkeypatch):
    if as_on_a_gpu:
        monkeypatch.setattr(calls, "variants_of", lambda *args, on_cpu: variants_of(*args))
    chance = random.Random(1)
    for boundary in BOUNDARIES * 3:
        check_at_random(chance, 2, "f8", boundary, accelerator)


@pytest.fixture(scope="module")
def on_cpus():
    @wb.codelet
    def relax(u: wb.R, v: wb.W):
        for i in range(v.shape[0]):
            for j in range(v.shape[1]):
                v[i, j] = (u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]) / 4

    return relax


@pytest.fixture
def relax(on_cpus, c_codelet):
    header = """relax(const double* u, long u_stride0,
    double* v, long v_stride0, long v_shape1, long v_size)"""
    body = """if (i >= v_size) return;
    long row = u_stride0, at = (i / v_shape1 + 1) * row + i % v_shape1 + 1;
    v[i / v_shape1 * v_stride0 + i % v_shape1] =
        (u[at - row] + u[at + row] + u[at - 1] + u[at + 1]) / 4;"""
    for target in ("opencl", "cuda"):
        c_codelet(target, header, body, into=on_cpus, threads="v_size", check=False)
    return on_cpus


START = np.random.default_rng(0).random((12, 14))


def relaxed(steps):
    u = START
    for _ in range(steps):
        u = (np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)) / 4
    return u


def steps_of(relax, u, v, count):
    for _ in range(count):
        for old, new in zip(u.tiles(4, halo=1, boundary="wrap"), v.tiles(4), strict=True):
            relax(old, new)
        u, v = v, u


def test_a_periodic_stencil_takes_one_more_task_for_each_edge_tile(device, relax):
    u, v, relax = wb.register(START.copy()), wb.zeros(START.shape), relax.options(on=device)
    steps_of(relax, u, v, 4)
    wb.wait()
    before = wb.runtime().statistics()
    steps_of(relax, u, v, 4)
    wb.wait()
    after = wb.runtime().statistics()
    assert after.tasks - before.tasks == 4 * (12 + 10)
    assert after.transfers == before.transfers
    assert all(n.peak_bytes == before.nodes[name].peak_bytes for name, n in after.nodes.items())
    np.testing.assert_array_equal(u.read(), relaxed(8))


def test_a_stencil_in_a_graph_and_in_a_saved_recording(device, relax, tmp_path):
    u, v = wb.register(START.copy()), wb.zeros(START.shape)
    with wb.capture() as graph:
        steps_of(relax.options(on=device), u, v, 2)
    for _ in range(5):
        graph.launch().wait()
    with wb.record(data=True) as run:
        graph.launch()
        steps_of(relax, u, v, 4)
    np.testing.assert_array_equal(u.read(), relaxed(16))
    run.save(tmp_path / "run.wbrun")
    assert len(wb.load(tmp_path / "run.wbrun").rerun().tasks) == len(run.simulate().tasks) == 6 * 22


@pytest.mark.parametrize("on", ["cpu", "opencl", None])
def test_a_stencil_under_memory_limits(relax, on):
    with wb.Runtime(cpus=2, devices=["opencl"], memory_limit={"host": 900, "opencl": 900}):
        u, v = wb.register(START.copy()), wb.zeros(START.shape)
        steps_of(relax.options(on=on), u, v, 4)
        np.testing.assert_array_equal(u.read(), relaxed(4))


def test_a_kept_tile_shows_the_data_as_it_is_at_each_use(cpu):
    @wb.codelet(target="python")
    def total(parts: list[wb.R], out: wb.W):
        out[...] = sum(part.sum() for part in parts)

    a, out = wb.ones(6), wb.empty(())
    grid = a.tiles(3, halo=1, boundary=10)
    for value in (1, 2):
        a[...] = value
        total(grid, out)
        assert out.read() == 20 + 8 * value
        assert grid[1][3:].read().tolist() == [value, 10]
        with grid[0].acquire(wb.R) as view:
            assert view[:2].tolist() == [10, value]
    a[:5] = a.tiles(3, halo=1, boundary="wrap")[0]
    assert a.read().tolist() == [2] * 6


def test_readers_of_an_edge_tile_do_not_wait_for_each_other(cpu):
    @wb.codelet(target="python")
    def total(x: wb.R, out: wb.Reduce):
        out += x.sum()

    a, first, second = wb.ones(4), wb.zeros(()), wb.zeros(())
    tile = a.tiles(2, halo=1, boundary="edge")[0]
    total.options(after="second")(tile, first)
    total.options(tag="second")(tile, second)
    assert first.read() == second.read() == 4
    total(first, a)
    assert tile.read().tolist() == [5] * 4


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_tiles_can_be_read_after_the_runtime_has_closed(boundary):
    with wb.Runtime(cpus=1, devices=[]):
        grid = wb.register(START.copy()).tiles(8, halo=2, boundary=boundary)
        grid[0, 0].read()
    for tile, (_, values) in zip(
        grid, expected_tiles(START, (8, 8), (2, 2), boundary), strict=True
    ):
        np.testing.assert_array_equal(tile[1:, 0].read(), values[1:, 0])


def test_the_edge_of_a_region_is_its_own(cpu, tmp_path):
    @wb.codelet(target="python")
    def where(x: wb.R, out: wb.W, x_offset0):
        out[...] = x_offset0

    a, out = wb.register(np.arange(40.0).reshape(4, 10)), wb.empty(2)
    grid = a[1, 2:8].tiles(3, halo=1, boundary="wrap")
    assert [tile.read().tolist() for tile in grid] == [[17, 12, 13, 14, 15], [14, 15, 16, 17, 12]]
    with wb.record(data=True) as run:
        for index, tile in enumerate(grid):
            where(tile, out[index])
    assert out.read().tolist() == [1, 4]
    run.rerun()


@pytest.mark.parametrize("boundary", ["wrap", "cut"])
def test_tiles_with_a_halo_can_only_be_read(cpu, add, boundary):
    a = wb.zeros(12)
    for _ in range(3):  # These open the quick way for the same regions.
        for region in (a[:5], a[3:9]):
            add(1.0, region)
    for tile in a.tiles(4, halo=1, boundary=boundary)[:2]:
        for write in (
            lambda t: add(1.0, t),
            lambda t: add(1.0, t[1:]),
            wb.Handle.invalidate,
            wb.Handle.acquire,
            lambda t: t.__setitem__(0, 1),
        ):
            with pytest.raises(wb.DataError, match="has a halo, so it can only be read"):
                write(tile)


def test_wrong_halos_name_the_remedy(cpu):
    a = wb.zeros((4, 4))
    for settings, error, words in [
        ({"halo": 1}, ValueError, "needs a `boundary`.*'wrap'"),
        ({"halo": 1, "boundary": "periodic"}, ValueError, "no boundary 'periodic'"),
        ({"halo": -1, "boundary": 0}, ValueError, "0 or more"),
        ({"halo": (1, 1, 1), "boundary": 0}, ValueError, "for each axis"),
        ({"halo": 1.0, "boundary": 0}, TypeError, "integer"),
    ]:
        with pytest.raises(error, match=words):
            a.tiles(2, **settings)


def test_dropping_the_handle_frees_its_halos_with_no_collection(cpu):
    array = np.ones(1000)
    gc.disable()
    try:
        a = wb.register(array)
        tile = a.tiles(500, halo=1, boundary="edge")[0]
        del a
        assert tile.read().sum() == 502
        del tile
        wb.wait()
        assert array.flags.writeable
        assert cpu.statistics().nodes["host"].bytes_used == 0
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "index", [np.s_[1:], np.s_[:, 1], np.s_[::2, ::-1], np.s_[..., 1:3], 2, np.s_[2:2]]
)
def test_a_slice_of_a_grid_is_a_grid(cpu, index):
    grid = wb.zeros((6, 11)).tiles((2, 3))
    same = np.empty(grid.shape, object)
    for place in np.ndindex(grid.shape):
        same[place] = grid[place].name
    part = grid[index]
    assert (part.shape, len(part)) == (same[index].shape, same[index].size)
    assert [tile.name for tile in part] == same[index].ravel().tolist()
    for place in np.ndindex(part.shape):
        assert part[place].name == same[index][place]
    assert [tile.name for tile in part[1:]] == same[index][1:].ravel().tolist()
