"""GPUs for a machine that has none. All of the project's own code for CUDA runs on them."""

import contextlib
import ctypes
import functools
import gc
import importlib
import sys
import types

import pytest

from tests.devices.stand_ins.cupy import make_cupy
from tests.devices.stand_ins.libcuda import Cuda
from workbench.devices import detection
from workbench.devices.cuda import libcuda
from workbench.execution.runtimes import open_runtimes

# They keep the CuPy that they were imported with.
_USING_CUPY = ("device", "buffers", "c_calls", "driver", "graphs", "port", "streams")


@contextlib.contextmanager
def stand_in_gpus(count, capacity=2**30):
    """Yield the driver. At the end it must have seen no misuse, and have all its memory back."""
    cuda, before = Cuda(count, capacity), open_runtimes[:]
    with pytest.MonkeyPatch.context() as patch:
        _install(patch, cuda)
        try:
            yield cuda
        finally:
            for runtime in [each for each in open_runtimes if each not in before][::-1]:
                runtime.close()
            gc.collect()  # A graph calls the driver as it goes.
            assert not cuda.misuses, cuda.misuses[0]
    working = [context for context in cuda.contexts if not context.fault]
    assert not any(map(cuda.used, working))
    events = [each for each in cuda.things.values() if each.kind == "event"]
    assert all(hasattr(event, "is_cupys") for event in events if event.context in working)


def array_on(cuda, gpu, values):
    """Return another library's array on a GPU, with the `stream` that made it, and its `values`."""
    with libcuda.context(gpu):
        cuda.call("cuMemAlloc_v2", ctypes.addressof(result := ctypes.c_uint64()), values.nbytes)
        stream, (block, contents) = cuda.call("new_stream"), cuda.call("memory", result.value)
    block.is_users, there = True, contents.view(values.dtype).reshape(values.shape)
    there[...] = values
    interface = there.__array_interface__ | {"data": (result.value, False), "stream": stream.handle}
    return types.SimpleNamespace(__cuda_array_interface__=interface, stream=stream, values=there)


def _install(patch, cuda):
    with pytest.MonkeyPatch.context() as briefly:
        briefly.setattr(ctypes, "CDLL", cuda.library)
        briefly.setattr(ctypes, "PyDLL", cuda.library)
        library = libcuda._Library()
    patch.setattr(libcuda, "library", lambda: library)
    for name in ("context", "_device"):
        patch.setattr(libcuda, name, functools.cache(getattr(libcuda, name).__wrapped__))
    patch.setitem(sys.modules, "cupy", cupy := make_cupy(cuda))
    patch.setitem(sys.modules, "cupy.cuda", cupy.cuda)
    package = sys.modules[libcuda.__package__]
    for name in _USING_CUPY:
        # Setting each first has it put back as it was, even if it was absent.
        for table, key in ((sys.modules, f"{package.__name__}.{name}"), (vars(package), name)):
            patch.setitem(table, key, None)
            del table[key]
    patch.setitem(
        detection._found, "cuda", importlib.import_module(f"{package.__name__}.device").detect()
    )
