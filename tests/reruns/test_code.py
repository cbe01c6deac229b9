"""A saved run has its codelets, with all that they bind."""

import collections
import enum
import functools
import importlib
import linecache
import math
import sys
import textwrap
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

import numba
import numpy as np
import pytest
import scipy.special

import workbench as wb
from workbench.runs.reruns import names

Pair = collections.namedtuple("Pair", "low high")
TABLE = np.arange(6.0).reshape(2, 3).T
LIMITS = Pair(np.float32(0.5), (2, 3j))


class Colour(enum.IntEnum):
    RED = 7


@numba.njit("f8(f8)", fastmath=True)
def halve(x):
    return x / 2


@numba.vectorize
def negated(x):
    return -x


@numba.vectorize(["i8(i8)"])
def same(x):
    return x


class Step(NamedTuple):
    size: int = 2

    def doubled(self):
        return Step(2 * self.size)


def plain(x):
    return halve(x) - negated(TABLE[2, 1]) + same(0)


@functools.cache
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


@dataclass(frozen=True)
class Cloud(wb.DataType):
    buffers = ("points", "weights")
    read_only = ("points",)

    points: np.ndarray
    weights: np.ndarray
    unit: float = 1.0
    notes: list = field(default_factory=list)

    @property
    def lengths(self):
        return self.unit * np.abs(self.points)

    def rows(self, start, stop):
        return Cloud(self.points[start:stop], self.weights[start:stop], self.unit)


@pytest.fixture
def repeats(reloaded):
    """Record a call, and rerun it from its file, which compares the results."""

    def check(codelet, *args, **settings):
        with wb.record(data=True) as run:
            codelet(*args)
        assert len(reloaded(run).rerun(**settings).tasks)

    return check


def test_a_numba_variant_keeps_its_helpers_and_constants(cpu, repeats):
    shift = 3

    @wb.codelet
    def mix(y: wb.W, n: numba.int32, y_size, step=0.25):
        y[0] = (
            plain(n)
            + LIMITS.low
            + LIMITS.high[0]
            + Colour.RED.value
            + math.pi
            + shift
            + step * y_size
        )

    repeats(mix, y := np.zeros(1), 4)
    assert y[0] == 7 + 0.5 + 2 + 7 + math.pi + 3 + 0.25


def test_a_python_variant_keeps_the_objects_that_it_uses(cpu, repeats):
    class Scale:
        __slots__ = ("factor",)

        def __init__(self, factor):
            self.factor = factor

        @staticmethod
        def offset():
            return 1

    class Twice(Scale):
        def __call__(self, x):
            return 2 * self.factor * x + super().offset()

    loop = {"nan": math.nan, b"key": {1, 2}, "span": slice(1, None), "add": np.add}
    loop["self"] = loop
    square, power = (lambda x: x * x), functools.partial(pow, exp=3)

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)

        return wrapper

    @wb.codelet(target="python")
    @logged
    def mix(y: wb.W, scale, seed: np.random.SeedSequence):
        assert loop["self"] is loop and math.isnan(loop["nan"]) and loop[b"key"] == {1, 2}
        y[0] = (
            scale(square(3))
            + power(Step().doubled().size / 2)
            + factorial(4)
            + plain(1.0)
            + scipy.special.gamma(4)
        )
        y[loop["span"]] = loop["add"](np.random.default_rng(seed).random(2), Colour(7))

    repeats(mix, y := np.zeros(3), Twice(5), np.random.SeedSequence(1))
    assert y[0] == 91 + 8 + 24 + 5.5 + 6


@pytest.mark.parametrize("target", ["python", "numba"])
def test_a_data_type_of_the_users(cpu, repeats, target):
    def by_property(cloud: wb.W):
        cloud.weights[:] = cloud.lengths + cloud.rows(0, 1).unit + len(cloud.rows(0, 1).notes)

    def by_tuple(cloud: wb.W):
        cloud.weights[:] = cloud.points

    weigh = wb.codelet(by_property if target == "python" else by_tuple, target=target)
    repeats(weigh, wb.register(Cloud(-np.arange(6.0), np.zeros(6), 2.0))[2:5])


def test_c_source_keeps_its_headers_options_and_launch(accelerator, reloaded, tmp_path):
    kernel, space, index = {
        "cuda": ("__global__", "", "blockIdx.x * blockDim.x + threadIdx.x"),
        "opencl": ("__kernel", "__global", "get_global_id(0)"),
    }[accelerator]
    header, file = tmp_path / "real.h", tmp_path / "ramp.c"
    header.write_text(f"typedef REAL real;\n{kernel} void other({space} real* y) {{}}")
    file.write_text(f"""#include "real.h"
        {kernel} void ramp({space} real* y, int n) {{ int i = {index}; if (i < n) y[i] += i; }}""")
    ramp = wb.codelet(file, target=accelerator, build_options="-DREAL=float", threads="n", block=2)
    y = wb.register(np.ones(8, np.float32))
    with wb.record(data=True) as run:
        ramp(y, 4)
        ramp.options(threads=2, block=1)(y, 8)
    header.unlink(), file.unlink()
    assert y.read().tolist() == [1, 3, 3, 4, 1, 1, 1, 1]
    assert len(reloaded(run).rerun().tasks) == 2


def test_layouts_convert_again(accelerator, c_codelet, reloaded):
    def cast(name, source, target):
        header = f"{name}(const {source}* a, {target}* b, long b_size)"
        return c_codelet(accelerator, header, "if (i < b_size) b[i] = a[i];", modes={"b": wb.W})

    @wb.codelet(target="python")
    def drift(p: wb.RW, y: wb.RW):
        p["x"] += 1
        y *= 3

    single = wb.Layout(np.float32, cast("down", "double", "float"), cast("up", "float", "double"))
    header, body = "drift(double* p_x, float* y, long y_size)", "p_x[i] += 1; y[i] *= 3;"
    layouts = {"p": "soa", "y": single}
    c_codelet(accelerator, header, f"if (i < y_size) {{ {body} }}", into=drift, layouts=layouts)
    p = np.ones(8, np.dtype([("id", "i1"), ("x", "f8")], align=True))
    with wb.record(data=True) as run:
        drift.options(on=accelerator)(p, np.full(8, 0.1))
    assert {"to soa", "down", "up"} <= set(reloaded(run).rerun()._trace.codelets)
    assert len(reloaded(run).rerun(devices=[]).tasks) == 1  # Doubles keep more digits.


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cupy", "numba-cuda"])
def test_python_variants_for_cuda(repeats, target):
    import cupy

    def with_cupy(y: wb.RW):
        y += cupy.asarray(TABLE[:, 0])

    if target == "numba-cuda":
        pytest.importorskip("numba_cuda")
        from workbench.codelets.compiled.numba_cuda import load

        cuda = load()

        @cuda.jit(device=True)
        def third(x):
            return x / 3

        @cuda.jit(fastmath=True)
        def with_numba(y: wb.RW):
            i = cuda.grid(1)
            if i < y.size:
                y[i] += third(i)

    with wb.Runtime(cpus=1, devices=["cuda"]):
        kernel = wb.codelet(with_cupy if target == "cupy" else with_numba, target=target)
        repeats(kernel, np.ones(3))
        repeats(kernel, wb.register(cupy.ones(3)))


def test_a_public_name_is_found_under_the_module_that_a_released_version_saved():
    assert names.load("workbench.dispatch.task", "Task.wait") is wb.Task.wait


def test_an_installed_kernel_that_has_gained_a_parameter_is_named(cpu, reloaded, monkeypatch):
    def bump(y: wb.RW):
        y += 1

    bump.__module__, bump.__qualname__ = "textwrap", "bump"
    monkeypatch.setattr(textwrap, "bump", bump, raising=False)
    with wb.record(data=True) as run:
        wb.codelet(bump, target="python")(np.ones(3))
    run = reloaded(run)
    monkeypatch.setattr(textwrap, "bump", lambda y, step: None)
    with pytest.raises(wb.RerunError, match="takes more parameters than it did"):
        run.rerun()


def test_what_cannot_be_stored_is_named_at_the_rerun(cpu, reloaded):
    lock = threading.Lock()

    def guarded():
        with lock:
            return 1

    @wb.codelet(target="python")
    def locked(y: wb.W, extra=None):
        y[...] = guarded()

    @wb.codelet(target="python")
    def takes(y: wb.W, extra):
        y[...] = 1

    for codelet, extra, message in [
        (locked, None, "python variant of locked .*'guarded'.*'lock'.* lock cannot be stored"),
        (takes, [lock], "an argument of a call: a lock cannot be stored"),
    ]:
        with wb.record(data=True) as run:
            codelet(wb.empty(1), extra)
        assert len(run.rerun().tasks) == len(reloaded(run).tasks) == 1
        with pytest.raises(wb.RerunError, match=message):
            reloaded(run).rerun()


def test_a_variant_for_an_absent_device_need_not_be_stored(cpu, repeats):
    lock = threading.Lock()
    clear = wb.codelet("def clear(y: wb.W):\n    y[...] = 0", target="python")
    clear.add_variant("cupy", lambda y: lock.locked() or None)
    repeats(clear, np.ones(1))


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Write and import a module of the user's own."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = []

    def make(name, source):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        names.append(name)
        return importlib.import_module(name)

    yield make
    for name in names:
        sys.modules.pop(name, None)


def test_what_numba_has_been_taught_comes_from_its_module(cpu, module, repeats):
    source = """
        from numba.extending import overload
        def answer():
            return 0
        overload(answer)(lambda: lambda: 42)
    """
    answer = module("taught", source).answer
    names = {"answer": answer, "wb": wb}
    exec("def ask(y: wb.W):\n    y[0] = answer()", names)
    repeats(wb.codelet(names["ask"]), y := np.zeros(1))
    assert y[0] == 42


def test_the_code_that_ran_is_kept_though_its_file_has_changed(cpu, module, repeats, tmp_path):
    own = module("edited", "def step(y):\n    y += 1")
    step = wb.codelet(own.step, target="python", modes={"y": wb.RW})
    (tmp_path / "edited.py").write_text("def step(y):\n    y += 200")
    linecache.clearcache()
    repeats(step, np.zeros(1))


def test_only_a_rerun_runs_a_files_code(cpu, module, script, tmp_path):
    module("constants", "SHIFT = 4\nSECRET = 'not for the file'")
    source = f"""
        import pathlib, threading, constants, workbench as wb
        pathlib.Path({str(tmp_path / "imported")!r}).touch()
        lock = threading.Lock()

        @wb.codelet(target="python")
        def marks(y: wb.RW):
            with lock:
                pathlib.Path({str(tmp_path / "ran")!r}).touch()
            y += constants.SHIFT
    """
    with wb.record(data=True) as run:
        module("loud", source).marks(np.zeros(1))
    assert not any(b"not for the file" in bytes(part) for part in run._trace.attachments.values())
    run.save(tmp_path / "loud.wbrun")
    (tmp_path / "imported").unlink(), (tmp_path / "ran").unlink()
    result = script(f"""
        import os, pathlib
        os.chdir({str(tmp_path)!r})
        def marks():
            return [pathlib.Path(name).exists() for name in ("imported", "ran")]
        run = wb.load("loud.wbrun")
        run.summary(), run.explain(), run.simulate(), run.sources, run.machine, run.tasks
        for ending in ("wbrun", "rec", "json", "dot", "csv", "html"):
            run.save(f"copy.{{ending}}")
        assert marks() == [False, False]
        os.rename("loud.py", "away.py")
        try:
            run.rerun()
        except wb.RerunError as error:
            print(error)
        os.rename("away.py", "loud.py")
        __import__("importlib").invalidate_caches()
        wb.load("copy.wbrun").rerun()
        assert marks() == [True, True]
    """)
    assert result.returncode == 0, result.stderr
    assert "python variant of marks" in result.stdout and "named 'loud'" in result.stdout
