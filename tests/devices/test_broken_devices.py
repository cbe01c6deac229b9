"""A device that does not work is left out or passed over, the job goes on, and the user is told."""

import contextlib
import json
import os
import resource
import signal
import weakref

import numpy as np
import pyopencl as cl
import pytest

import workbench as wb
from tests.conftest import require
from tests.devices.ports import feed_from_python
from tests.devices.twins import add_twin
from workbench.devices import detection, trial
from workbench.devices.base import BuildError
from workbench.devices.opencl import device as opencl
from workbench.devices.opencl import signals
from workbench.ui.cli import main


@pytest.fixture
def untried(monkeypatch):
    """PoCL's device, as the only one, and as if this process had not used it yet."""
    require("opencl")
    device = detection.choose(["opencl:cpu"])[0]
    monkeypatch.setattr(detection, "_found", {"cuda": ([], []), "opencl": ([device], [])})
    monkeypatch.setattr(trial, "_passed", weakref.WeakSet())
    monkeypatch.setattr(device, "_kernels", {})
    return device


def failing(owner, name, error):
    def fail(*args):
        raise error

    @contextlib.contextmanager
    def patched():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, name, fail)
            yield

    return patched


@contextlib.contextmanager
def no_room(nbytes=2**19):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


NO_BUILDS = failing(opencl.OpenCLDevice, "compile", BuildError("in x:\nerror: too new\nmore"))
CANNOT_BUILD = (NO_BUILDS, "cannot build a trial kernel (error: too new). Update or reinstall")
CANNOT_WRITE = (no_room, "(File too large). Make room there, or start Python with POCL_CACHE_DIR")


@pytest.mark.parametrize(
    ("breakage", "words"),
    [
        CANNOT_BUILD,
        CANNOT_WRITE,
        (failing(opencl.OpenCLDevice, "open", OSError("full")), "no memory (full). Another"),
        (failing(cl, "enqueue_nd_range_kernel", OSError("hung")), "cannot run a trial kernel"),
    ],
)
def test_a_broken_device_is_left_out_until_it_is_mended(untried, add, capsys, breakage, words):
    with breakage():
        with pytest.warns(RuntimeWarning, match="leaves a device out"):
            runtime = wb.Runtime(cpus=1)
        with pytest.raises(wb.NoWorkerError) as refusal:
            add.options(on="opencl")(1.0, np.zeros(1))
        main(["devices"])
    add(1.0, y := np.zeros(1))
    assert y[0] == 1 and repr(runtime) == "<Runtime: 1 CPU worker>"
    for shown in (str(refusal.value), capsys.readouterr().out, runtime._repr_html_()):
        assert words in shown
    assert untried.name in repr(wb.Runtime(cpus=1))


@pytest.mark.parametrize(("breakage", "words"), [CANNOT_BUILD, CANNOT_WRITE])
def test_a_device_whose_builds_begin_to_fail_is_passed_over(untried, add, breakage, words):
    runtime, y = wb.Runtime(cpus=1), np.zeros(1)
    with breakage():
        add(1.0, y)
    assert y[0] == 1
    assert "Passed over by add" in runtime._repr_html_() and words in add._repr_html_()


@pytest.mark.parametrize("breakage", [NO_BUILDS, no_room])
@pytest.mark.parametrize("has_runtime", [False, True])
def test_a_variant_can_be_defined_beside_a_broken_device(untried, c_codelet, breakage, has_runtime):
    with wb.Runtime(cpus=1) if has_runtime else contextlib.nullcontext(), breakage():
        assert "opencl" in repr(c_codelet("opencl", "one(double* y)", "y[i] = 1;"))


def test_a_device_with_no_doubles_says_that_it_is_passed_over(untried, add, monkeypatch, capsys):
    monkeypatch.setattr(untried, "doubles", False)
    runtime = wb.Runtime(cpus=1)
    add(1.0, np.zeros(1))
    main(["devices", "--json"])
    assert "no double precision" in json.loads(capsys.readouterr().out)["devices"][1]["notes"][0]
    assert f"by add: {untried.name} has no double precision" in runtime._repr_html_()


def test_a_driver_that_aborts_ends_only_a_child(untried, tmp_path, monkeypatch):
    (tmp_path / "ld").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "ld").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    # Or the child would bring a linker of its own, on a machine with no compiler.
    (tmp_path / "gcc").write_text("#!/bin/sh\necho /\n")
    (tmp_path / "gcc").chmod(0o700)
    with pytest.warns(RuntimeWarning, match="crashes on a trial kernel .*linking.* Install gcc"):
        assert detection.choose(None) == []


def test_a_driver_that_has_passed_once_needs_no_child_again(untried, monkeypatch):
    trial._ending_of_child.cache_clear()
    monkeypatch.delattr("subprocess.run")
    assert detection.choose(None) == [untried]


def test_a_bad_build_option_is_a_compile_error_with_pyopencls_own_cache(untried, monkeypatch):
    monkeypatch.setattr("pyopencl.characterize.has_src_build_cache", lambda device: None)
    with wb.Runtime(cpus=1), pytest.raises(wb.CompileError, match="-no-such-option"):
        source = "__kernel void one(__global int* y) { y[0] = 1; }"
        wb.codelet(source, target="opencl", build_options=["-no-such-option"])


def test_a_clock_that_counts_ticks_gives_true_durations(untried, monkeypatch, c_codelet):
    assert untried._tick == 1
    feed_from_python(monkeypatch)
    usual, spans = cl.Event.get_profiling_info, []

    def in_ticks(event, which):
        if event.command_type == cl.command_type.NDRANGE_KERNEL:
            spans.append(
                usual(event, cl.profiling_info.END) - usual(event, cl.profiling_info.START)
            )
        return usual(event, which) * 3 // 125

    monkeypatch.setattr(cl.Event, "get_profiling_info", in_ticks)
    spin = c_codelet("opencl", "spin(float* y)", "for (int k = 0; k < 9999; k++) *y = cos(*y);")
    with wb.Runtime(cpus=1, devices=[add_twin(monkeypatch, "opencl", direct=False)]) as runtime:
        spin(wb.register(np.zeros(1, np.float32))).wait()
        busy = sum(worker.busy_seconds for worker in runtime.statistics().workers.values())
    assert busy == pytest.approx(spans[-1] * 1e-9, rel=0.2)


def test_opencl_leaves_the_signal_handlers_alone_and_still_survives_a_division_by_zero(script):
    require("opencl")
    done = script("""
    import ctypes, signal

    def handler(number):
        action = (ctypes.c_void_p * 32)()
        ctypes.CDLL(None).sigaction(number, None, action)
        return action[0]

    before = {number: handler(number) for number in signal.Signals}
    source = "__kernel void halve(__global int* y) { y[0] /= y[1]; }"
    wb.codelet(source, target="opencl", threads=1)(np.zeros(2, np.int32))
    print(*[number.name for number in before if handler(number) != before[number]])
    """)
    assert done.returncode == 0 and done.stdout.split() in ([], ["SIGFPE"])


def test_a_handler_that_is_set_during_a_build_stays():
    caught, before = [], signal.getsignal(signal.SIGWINCH)
    with signals.handlers_kept():
        signal.signal(signal.SIGWINCH, lambda *_: caught.append(True))
    signal.raise_signal(signal.SIGWINCH)
    signal.signal(signal.SIGWINCH, before)
    assert caught


@pytest.mark.gpu
def test_a_gpu_passes_its_trial_through_each_driver(hardware, monkeypatch):
    monkeypatch.setattr(trial, "_passed", weakref.WeakSet())
    assert trial.problem_of(hardware) is None and trial.build_problem_of(hardware) is None
    assert getattr(hardware, "_tick", 1) == 1


@pytest.mark.gpu
def test_a_gpu_that_gives_no_context_is_left_out(script):
    done = script("""
    from workbench.devices.cuda import libcuda

    libcuda.library().slow.cuDevicePrimaryCtxRetain = lambda *args: 2
    print(wb.Runtime(cpus=1, devices=["cuda"]))
    """)
    assert done.stdout == "<Runtime: 1 CPU worker>\n"
    assert "cuda:0 gives no context or no memory (CUDA_ERROR_OUT_OF_MEMORY" in done.stderr
