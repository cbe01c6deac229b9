"""With a part missing, or a home that cannot be written, the rest still works."""

import os
import textwrap

import pytest

from tests.conftest import require
from workbench.basics import files, native
from workbench.engine import binding

ADD = """
    @wb.codelet
    def add(y: wb.RW):
        y += 1

    add.add_variant("opencl", "__kernel void add(__global double* y) { y[0] += 1; }")
    add.add_variant("cuda", "__global__ void add(double* y) { y[0] += 1; }", block=1)

    def added(on):
        add.options(on=on)(y := np.zeros(1))
        return y.tolist()
"""


@pytest.fixture
def homeless(tmp_path, monkeypatch):
    """Give this process and its children a home that is a file, which stops root too."""
    binding.store_bitcode()
    (tmp_path / "home").touch()
    for name in list(os.environ):
        if name.startswith(("WORKBENCH_", "XDG_")) or name.endswith(("_CACHE_DIR", "_NO_CACHE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    files._stand_in.cache_clear()
    yield
    files._stand_in.cache_clear()


def test_with_no_home_code_is_compiled_and_kept_and_data_spills(homeless, script):
    require("opencl")
    done = script(f"""{ADD}
    print(added("cpu"), added("opencl"))
    with wb.Runtime(devices=[], memory_limit={{"host": 2**20}}) as runtime:
        parts = [wb.empty(2**16) for _ in range(4)]
        for part in parts:
            with part.acquire(wb.W) as values:
                values[:] = 1
        print(sum(part.read().sum() for part in parts), runtime.statistics().evictions > 0)
    """)
    assert (done.stdout, done.stderr) == (f"[1.0] [1.0]\n{2.0**18} True\n", "")
    assert all(any((files.writable_cache_folder() / n).iterdir()) for n in ("engine", "native"))


def test_code_in_a_home_that_cannot_be_written_is_used(homeless, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(native, "_loaded", {})
    native.cached("key", lambda: ([], "built"))
    monkeypatch.setattr(native, "_loaded", {})
    monkeypatch.setattr(files, "is_writable", lambda folder: False)
    assert native.cached("key", lambda: ([], "built again")) == ([], "built")


@pytest.mark.parametrize("flaw", ["open to all", "a link"])
def test_no_code_is_kept_where_others_could_change_it(homeless, tmp_path, flaw):
    usual = tmp_path / f"codelet-workbench-{os.geteuid()}"
    if flaw == "a link":
        usual.symlink_to(tmp_path)
    else:
        usual.mkdir()
        usual.chmod(0o777)
    folder = files.writable_cache_folder()
    assert folder != usual
    assert folder.stat().st_mode & 0o777 == 0o700


def test_a_user_with_no_home_at_all_gets_no_cache_in_the_current_folder(
    homeless, tmp_path, monkeypatch
):
    monkeypatch.delenv("HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert files.cache_folder().parent == tmp_path


def test_without_cupy_an_opencl_driver_and_dask_each_says_what_to_install(script, tmp_path):
    for name in ("cupy", "dask", "distributed", "cloudpickle"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError('gone', name={name!r})")
    setting = """
    from workbench.devices import detection
    detection.cuda_driver_version = lambda: 12
    import pyopencl

    def no_platforms():
        raise pyopencl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")

    pyopencl.get_platforms = no_platforms
    """
    use = """
    y = wb.register(np.zeros(1))
    with wb.record() as run:
        add(y)
    assert added(None) == y.read().tolist() == [1] and run.simulate().makespan > 0
    run.rerun()
    for action in (lambda: added("cuda"), lambda: added("opencl"), lambda: wb.Runtime(remote=1)):
        try:
            action()
        except wb.WorkbenchError as error:
            print(error)
    """
    done = script(textwrap.dedent(setting + ADD + use))
    assert done.stderr == ""
    cuda, opencl, remote = done.stdout.splitlines()
    assert "pip install 'cupy-cuda12x" in cuda
    assert "No OpenCL driver is installed" in opencl
    assert "pip install 'codelet-workbench[remote]'" in remote
