"""Data that stays away from the notebook."""

import numpy as np
import pytest

import workbench as wb
from tests.remote.herd import until
from tests.remote.test_faults import address_of, gone, herd, shared_herd, start  # noqa: F401
from tests.simulation.checks import assert_possible
from workbench.devices import cpu

VALUES = np.arange(24 * 20.0).reshape(24, 20)


def _twice(x: wb.R, y: wb.W):
    y[...] = 2 * x[1:-1, 1:-1]


def _add_one(y: wb.RW):
    y += 1


def opened(kind, folder, cleanup):
    if kind == "npy":
        np.save(folder / "x.npy", VALUES)
        return folder / "x.npy"
    library = pytest.importorskip(kind)
    if kind == "zarr":
        return library.create_array(folder / "x.zarr", name="g/x", data=VALUES, chunks=(8, 10))
    xarray = pytest.importorskip("xarray")
    xarray.DataArray(VALUES, name="x").to_netcdf(path := folder / "x.nc", engine="netcdf4")
    opener = {"h5py": "File", "netCDF4": "Dataset", "xarray": "open_dataset"}[kind]
    cleanup((file := getattr(library, opener)(path)).close)
    return file["x"]


def doubled(x):
    y, twice = wb.empty(x.shape), wb.codelet(_twice, target="python")
    pairs = zip(x.tiles((8, 10), halo=1, boundary=0), y.tiles((8, 10)), strict=True)
    tasks = [twice.options(on=f"remote:{at % 2}")(*pair) for at, pair in enumerate(pairs)]
    wb.wait(tasks)
    return y


def nodes_of(run):
    transfers = run._trace.transfers
    return {run._trace.nodes[n].name for end in ("source", "target") for n in transfers[end]}


@pytest.mark.parametrize("kind", ["npy", "zarr", "h5py", "netCDF4", "xarray"])
def test_workers_read_a_file_themselves(herd, tmp_path, request, kind):  # noqa: F811
    with start(herd) as runtime:
        x = wb.open(opened(kind, tmp_path, request.addfinalizer))
        with wb.record() as run:
            y = doubled(x)
        assert "files" in nodes_of(run) and "host" not in nodes_of(run)
        if kind == "npy":
            assert_possible(run.simulate(), run)
            run.save(tmp_path / "run.wbrun")
            assert wb.load(tmp_path / "run.wbrun").explain()
            herd.kill(address_of(runtime, "remote:0"))
        np.testing.assert_array_equal(y.read(), 2 * VALUES)


def test_a_file_that_a_worker_sees_otherwise_comes_by_way_of_the_notebook(herd, tmp_path):  # noqa: F811
    with start(herd):
        x = wb.open(path := opened("npy", tmp_path, None))
        # To a worker it is now another file of the same name.
        (other := tmp_path / "other").write_bytes(path.read_bytes())
        other.replace(path)
        with wb.record() as run:
            y = doubled(x)
        assert "host" in nodes_of(run)
        np.testing.assert_array_equal(y.read(), 2 * VALUES)


def test_arrays_that_do_not_fit_here_stay_with_the_workers_to_the_end(herd, monkeypatch):  # noqa: F811
    add_one = wb.codelet(_add_one, target="python")
    with start(herd) as runtime:
        monkeypatch.setattr(cpu, "available_bytes", lambda: 6 * 2**20)
        small, large = wb.zeros((4, 2**16)), wb.zeros((16, 2**16), name="large")
        with wb.record() as run:
            wb.wait([add_one(row) for _ in range(3) for row in (*small, *large)])
            herd.client.retire_workers([leaver := address_of(runtime, "remote:0")])
            herd.kill(leaver)
            until(lambda: gone(runtime, "remote:0"))
        assert "host" not in nodes_of(run) and not runtime.statistics().workers["cpu:0"].tasks
        assert all((row.read() == 3).all() for row in large)
    assert (small.read() == 3).all()
    with pytest.raises(wb.DataError, match="'large' did not fit"):
        large.read()
