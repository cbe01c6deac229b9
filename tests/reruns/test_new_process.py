"""A run that a notebook or a script has saved is rerun by a process that has nothing else."""

import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from workbench import kernels

CELLS = [
    "%load_ext workbench\nimport numpy as np, workbench as wb\nWEIGHTS = np.arange(4.0)",
    "def weight(i):\n    return WEIGHTS[i % 4]",
    """%%codelet
def scaled(a, x):
    return a * x

def axpy(a: float, x: wb.R, y: wb.RW):
    for i in range(y.size):
        y[i] += scaled(a, x[i]) * weight(i)
""",
    """%%codelet opencl
__kernel void axpy(double a, __global const double* x, __global double* y) {
    size_t i = get_global_id(0);
    y[i] += a * x[i] * (i % 4);
}""",
    """%%codelet python
def largest(y: wb.R, top: wb.Reduce("max")):
    top[()] = max(top, y.max())
""",
    """x, y, top = wb.register(np.ones(64)), wb.register(np.zeros(64)), wb.register(np.zeros(()))
with wb.record(data=True) as run:
    for number, (xs, ys) in enumerate(zip(x.tiles(16), y.tiles(16))):
        axpy.options(on=["cpu", "opencl"][number % 2])(number, xs, ys)
        largest(ys, top)
WEIGHTS = None
assert top.read() == 9
run.save("notebook.wbrun")""",
]
SCRIPT = """
import numpy as np, workbench as wb

def helper(y):
    return [np.cos(v) for v in y]

@wb.codelet(target="python")
def wave(y: wb.RW):
    y[:] = helper(y)

with wb.Runtime(cpus=1, devices=[]), wb.record(data=True) as run:
    wave(np.arange(3.0))
run.save(NAME)
"""


def save_from_a_notebook(folder):
    manager = pytest.importorskip("jupyter_client.manager")
    kernel, client = manager.start_new_kernel(cwd=folder)
    try:
        for cell in CELLS:
            reply = client.execute_interactive(cell, timeout=120)["content"]
            assert reply["status"] == "ok", reply
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def save_a_likelihood(folder):
    times = np.linspace(0, 10, 90)
    with wb.record(data=True) as run:
        t, k = wb.register(times, name="t"), wb.empty((90, 90), name="k")
        spans, tiles = t.tiles(32), k.tiles(32)
        for i, j in zip(*np.tril_indices(3), strict=True):
            kernels.covariance(spans[i], spans[j], tiles[i, j], 1.0, 0.5, 1.0, 20.0, 0.1)
        kernels.log_likelihood(kernels.cholesky(k, tile=32), np.sin(times))
    run.save(folder / "likelihood.wbrun")
    return len(run.tasks)


def test_runs_from_a_notebook_a_script_and_the_ready_kernels(opencl, script, tmp_path):
    save_from_a_notebook(tmp_path)
    tasks = save_a_likelihood(tmp_path)
    (tmp_path / "own.py").write_text(SCRIPT.replace("NAME", "'script.wbrun'"))
    # Code that comes with `-c` has no source at all.
    typed = SCRIPT.replace("NAME", "'typed.wbrun'")
    typed += "import runpy; runpy.run_path('own.py', run_name='__main__')"
    subprocess.run([sys.executable, "-c", typed], cwd=tmp_path, check=True)
    (tmp_path / "own.py").unlink()
    for name in ("notebook", "script", "likelihood", "typed"):
        stored = wb.load(tmp_path / f"{name}.wbrun")._trace.attachments["program.json"]
        assert (b'"bytecode"' in stored) == (name == "typed")
    result = script(f"""
        import os
        os.chdir({str(tmp_path)!r})
        for name in ("script", "typed", "likelihood"):
            print(len(wb.load(name + ".wbrun").rerun(scheduler="lws").tasks))
        print(len(wb.load("likelihood.wbrun").rerun(devices=[], cpus=1).tasks))
        again = wb.load("notebook.wbrun").rerun()
        print(*sorted(again.sources["axpy"]), again.summary().to_dict()["tasks_by_name"]["axpy"])
    """)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == f"1 1 {tasks} {tasks} numba opencl 4".split()
