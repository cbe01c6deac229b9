"""The package works once installed, costs nothing to import, and needs no compiler."""

import graphlib
import importlib.metadata
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import grimp
import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import workbench as wb
from workbench.devices.detection import detect
from workbench.devices.opencl import pocl
from workbench.engine.binding import store_bitcode
from workbench.ui.cli import main

ROOT = Path(__file__).resolve().parents[1]
# Each folder of source, and where it is installed.
PACKAGES = {name: Path("workbench", name) for name in ("kernels", "notebooks")}
PACKAGES["workbench"] = Path("workbench")
LITTER = {"__pycache__", ".ipynb_checkpoints"}
# The tutorials write these when they are run in the checkout.
LITTER |= {"tour.wbrun", "mine.wbrun", "example.rec", "planck.rec"}

LAB_WITHOUT_JUPYTER = """
import os, sys
from workbench.ui.cli import main
os.execv = lambda program, arguments: print(*arguments[1:])
sys.exit(main(["lab", "--no-browser"]))
"""

DEMO_AND_ITS_MODULES = """
import json, runpy, sys
try:
    runpy.run_path(sys.argv.pop(1), run_name="__main__")
finally:
    ours = [module for name, module in sys.modules.items() if name.split(".")[0] == "workbench"]
    print(json.dumps({module.__name__: getattr(module, "__file__", "") for module in ours}))
"""

EXPONENTIAL = """
exponential = wb.codelet('''
    __kernel void exponential(__global double* x) {
        size_t i = get_global_id(0);
        x[i] = exp(x[i]);
        if (i == 1) printf("e is %.3f\\\\n", x[i]);
    }''', target="opencl")
x = np.arange(3.0)
with wb.Runtime(cpus=1, devices=["opencl"]):
    exponential(x)
assert np.allclose(x, np.exp([0, 1, 2])), x
"""


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    found = (path for path in folder.rglob("*") if LITTER.isdisjoint(path.parts))
    return {path.relative_to(folder) for path in found if path.is_file()}


def can_build_offline():
    found = importlib.util.find_spec("setuptools")
    return found and int(importlib.metadata.version("setuptools").split(".")[0]) >= 77


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder outside the checkout, with the wheel installed in it."""
    tree, wheels, target = map(tmp_path_factory.mktemp, ("tree", "wheels", "installed"))
    # Building leaves folders beside the source, so it is done in a copy.
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tree)
    store_bitcode()
    for name in [*PACKAGES, "scripts"]:
        shutil.copytree(ROOT / name, tree / name, ignore=shutil.ignore_patterns(*LITTER))
    offline = ["--no-build-isolation", "--no-index"] if can_build_offline() else []
    python("-m", "pip", "wheel", "--no-deps", *offline, "--wheel-dir", wheels, tree)
    (wheel,) = wheels.iterdir()
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", target, wheel)
    return target


def test_the_wheel_carries_every_module_kernel_and_asset(installed):
    expected = {place / file for name, place in PACKAGES.items() for file in files_in(ROOT / name)}
    assert {".js", ".css", ".cu", ".cl", ".ipynb", ".typed", ".bc"} <= {
        file.suffix for file in expected
    }
    assert {"workbench" / file for file in files_in(installed / "workbench")} == expected


def test_the_installed_command_runs_the_demo_outside_the_checkout(installed, tmp_path):
    command = [installed / "bin/workbench", "demo", "--readings", "600", "--json"]
    environment = {**os.environ, "PYTHONPATH": str(installed)}
    output = python("-c", DEMO_AND_ITS_MODULES, *command, cwd=tmp_path, env=environment)
    result, modules = map(json.loads, output.splitlines())
    assert result["readings"] == 600
    assert np.isfinite(result["log_likelihood"])
    # The checkout is installed too, and would stand in for anything that the wheel lacks.
    assert "workbench.kernels.demo" in modules
    assert not [file for file in modules.values() if not Path(file).is_relative_to(installed)]


def test_an_installed_engine_is_not_compiled_again(installed, script, tmp_path):
    done = script(
        """
        import sys
        wb.Runtime(devices=[]).close()
        print(wb.__file__, "workbench.engine.language.building" in sys.modules)
        """,
        PYTHONPATH=str(installed),
        WORKBENCH_CACHE_DIR=str(tmp_path),
    )
    assert done.stdout == f"{installed / 'workbench/__init__.py'} False\n", done.stderr


def test_lab_copies_out_the_tutorials_and_keeps_the_users_edits(installed, tmp_path, monkeypatch):
    environment = {**os.environ, "PYTHONPATH": str(installed)}
    started = python("-c", LAB_WITHOUT_JUPYTER, cwd=tmp_path, env=environment)
    assert started == "-m jupyterlab workbench-tutorials/01-tour.ipynb --no-browser\n"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execv", lambda program, arguments: None)
    copies = tmp_path / "workbench-tutorials"
    assert files_in(copies) == files_in(ROOT / "notebooks")
    (copies / "01-tour.ipynb").write_text("mine")
    main(["lab"])
    assert (copies / "01-tour.ipynb").read_text() == "mine"
    (copies / "01-tour.ipynb").unlink()
    main(["lab"])
    assert (copies / "01-tour.ipynb").read_text() == (ROOT / "notebooks/01-tour.ipynb").read_text()


def test_lab_says_so_if_it_cannot_copy_the_tutorials(tmp_path, monkeypatch, capsys):
    (tmp_path / "workbench-tutorials").write_text("a file is in the way")
    monkeypatch.chdir(tmp_path)
    assert main(["lab"]) == 1
    assert "Change to a folder that you can write to" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("lock", "extras"),
    [("binder/requirements.txt", ["lab", "remote"]), ("requirements/development.txt", ["dev"])],
)
def test_the_pins_meet_the_requirements(lock, extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"]]
    wanted += [line for extra in extras for line in project["optional-dependencies"][extra]]
    pins = [Requirement(line) for line in (ROOT / lock).read_text().splitlines()]
    versions = {pin.name: str(pin.specifier).removeprefix("==") for pin in pins}
    for need in map(Requirement, wanted):
        if need.name != project["name"]:
            assert versions[canonicalize_name(need.name)] in need.specifier, "Run `make lock`."


def test_installing_leaves_colabs_ipython_and_widgets_alone():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = {need.name: need.specifier for need in map(Requirement, project["dependencies"])}
    assert "7.34.0" in needs["ipython"] and "7.7.1" in needs["ipywidgets"]


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph("workbench", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


def test_importing_starts_no_thread_and_loads_no_notebook_or_device_library(script):
    done = script("""
        import sys, threading
        heavy = {"IPython", "anywidget", "bokeh", "cupy", "dask", "ipywidgets", "pyopencl"}
        print(threading.active_count(), sorted(heavy & set(sys.modules)))
    """)
    assert done.stdout == "1 []\n", done.stderr


@pytest.fixture
def no_compiler(tmp_path):
    """The environment of a machine with PoCL, no programs, and no kernels compiled earlier."""
    if [device.identity for device in detect("opencl")[0]] != ["cpu"]:
        pytest.skip("needs PoCL as the only OpenCL device")
    return {"PATH": str(tmp_path), "POCL_CACHE_DIR": str(tmp_path / "cache")}


def test_opencl_kernels_run_without_a_compiler(script, no_compiler):
    pytest.importorskip("ziglang")
    done = script(EXPONENTIAL, **no_compiler)
    assert (done.returncode, done.stdout) == (0, "e is 2.718\n"), done.stderr


def test_a_compiler_that_lacks_the_c_library_is_no_linker(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for found, is_linker in [("libc.so", False), ("/usr/lib/libc.so", True)]:
        for name in ("gcc", "ld"):
            (tmp_path / name).write_text(f"#!/bin/sh\necho {found}\n")
            (tmp_path / name).chmod(0o700)
        assert pocl.has_system_linker() == is_linker


def test_with_no_linker_at_all_the_device_is_left_out_and_the_remedy_given(
    no_compiler, monkeypatch, capsys
):
    monkeypatch.setenv("PATH", no_compiler["PATH"])
    monkeypatch.setitem(sys.modules, "ziglang", None)
    monkeypatch.setattr("workbench.devices.detection._found", {})
    assert main(["devices"]) == 0
    shown = capsys.readouterr().out
    assert "opencl    not available. PoCL needs a linker" in shown
    assert "codelet-workbench[compiler]" in shown
    assert "codelet-workbench[compiler]" in wb.Runtime()._repr_html_()
