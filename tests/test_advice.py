"""Each mistake gets a remedy, and doing as that says works."""

import importlib
import re
from pathlib import Path

import pytest

import workbench as wb

MODULES = {"np": "numpy", "pd": "pandas", "xr": "xarray", "da": "dask.array", "wb": "workbench"}
MODULES |= {"sparse": "scipy.sparse", "kernels": "workbench.kernels"}
MODULES |= {name: name for name in ("collections", "h5py", "zarr")}
KERNELS = [
    "def inc(y: wb.RW): y += 1",
    "def total(x: wb.R): return x.sum()",
    "def entries(a: wb.R): return a.data.sum()",
    "def copy(x: wb.R, y: wb.W): y[:] = x",
    "def count(n: int, y: wb.RW): y += n",
    "def ramp(n): return np.arange(n)",
]
_, *BLOCKS = Path(__file__).with_name("advice.txt").read_text().split("\n\n")


def helper(y):
    y += 1


def captured(codelet, *args):
    with wb.capture() as graph:
        codelet(*args)
    return graph


@pytest.fixture
def names(cpu, tmp_path):
    names = {alias: importlib.import_module(module) for alias, module in MODULES.items()}

    def define(source, target="python"):
        exec(source, names, found := {})
        return wb.codelet(*found.values(), target=target)

    names |= {"__name__": __name__, "name": "a", "path": tmp_path / "a.npy", "h": wb.ones(4)}
    names |= {made.name: made for made in map(define, KERNELS)}
    names["k"] = lambda body, target="numba": define(f"def k(y: wb.RW): {body}", target)
    names["scalar"] = lambda target: define("def scalar(x): return x[0]", target)
    names |= {"helper": helper, "captured": captured}
    return names


def message_of(mistake, names):
    with pytest.raises((wb.WorkbenchError, TypeError, ValueError)) as caught:
        exec(mistake, names)
    return str(caught.value)


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.partition("\n")[0][:60])
def test_doing_as_a_message_says_works(names, block):
    mistake, words, remedy = block.splitlines()
    message = message_of(mistake, names)
    assert words in message
    assert "`python` target" not in message or "calls this one" not in message
    exec(remedy, names)
    wb.wait()


@pytest.mark.parametrize("use", ["wb.register", "total"])
@pytest.mark.parametrize(
    "data",
    [
        "[1, 1]",
        "iter([1, 1])",
        "{name: np.ones(3)}",
        "np.ma.array([2, 5], mask=[0, 1])",
        "np.array([1, 1], object)",
        "np.ones(3, '>f8')",
        "pd.Series([1, 1])",
        "pd.DataFrame({'a': [1, 1], 'b': ['x', 'y']})",
        "xr.DataArray(np.ones(3))",
        "xr.Dataset({name: ('x', np.ones(3))})",
        "da.ones(10**12, chunks=10**8)",
        "zarr.ones(3)",
        "h5py.File(path, 'w'); data[name] = np.ones(3)",
        "path; np.save(path, np.ones(3))",
    ],
)
def test_the_code_in_the_message_for_what_is_no_array_makes_one(names, data, use):
    (code,) = re.findall("`(.+?)`", message_of(f"data = {data}; {use}(data)", names))
    made = eval("data" * code.startswith(".") + code, names)
    assert names["total"](made[:2]).result() == 2
