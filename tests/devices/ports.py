"""Whether the engine or Python makes a device's calls, which a user can tell only by the speed."""

import ctypes
from functools import partial

import workbench as wb
from workbench.execution.loops.operations import Operations


def feed_from_python(monkeypatch, driver="workbench.devices.opencl.driver.OpenCLDriver"):
    monkeypatch.delattr(f"{driver}.open_port")


def watch_python(monkeypatch):
    """Return a list that gets the action of each operation that Python enqueues."""
    actions = []

    def noting(method):
        def noted(operations, it, *args):
            actions.append(it.action)
            return method(operations, it, *args)

        return noted

    for name in ("enqueue", "launch"):
        monkeypatch.setattr(Operations, name, noting(getattr(Operations, name)))
    return actions


def _replace(monkeypatch, names, function):
    """Have the engine call `function` in place of these of the first device's C functions."""
    port = wb.runtime()._executor.ports[1].record
    calls = port.cuda or port.opencl
    for name in set(names) & set(calls.FIELDS):
        monkeypatch.setattr(calls, name, ctypes.cast(function, ctypes.c_void_p).value)


@ctypes.CFUNCTYPE(ctypes.c_int)
def _out_of_resources():
    return 701 if wb.runtime()._executor.ports[1].record.cuda else -5


def refuse_copies(monkeypatch):
    names = ["cuMemcpyAsync", "clEnqueueReadBuffer", "clEnqueueWriteBuffer"]
    _replace(monkeypatch, names, _out_of_resources)


def allocate_with(monkeypatch, function):
    """`function(create, nbytes)` makes the first device's buffers."""
    port = wb.runtime()._executor.ports[1]
    _replace(monkeypatch, ["cuMemAlloc_v2"], _out_of_resources)
    monkeypatch.setattr(port.record, "buffer_flags", 0)
    monkeypatch.setattr(port, "create", partial(function, port.create))
