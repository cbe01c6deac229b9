"""As much of CuPy as the CUDA driver uses, on top of the stand-in for NVIDIA's driver."""

import contextlib
import ctypes
import threading
from functools import cached_property, partial, partialmethod
from types import SimpleNamespace

import numpy as np

from tests.devices.stand_ins import kernels
from tests.devices.stand_ins.libcuda import CudaError


def make_cupy(cuda):
    thread = threading.local()

    def result_of(name, *args):
        cuda.call(name, ctypes.addressof(result := ctypes.c_uint64()), *args)
        return result.value

    def current_streams():
        return thread.__dict__.setdefault("streams", [Stream.__new__(Stream)])

    def alloc_pinned_memory(nbytes):
        return (ctypes.c_char * nbytes).from_address(result_of("cuMemHostAlloc", nbytes, 1))

    class Stream:
        ptr = 0

        def __init__(self, non_blocking, priority=0):
            self.ptr = cuda.call("new_stream").handle

        def synchronize(self):
            cuda.call("cuStreamSynchronize", self.ptr)

        def record(self):
            (event := Event()).record(self)
            return event

        def wait_event(self, event):
            cuda.call("cuStreamWaitEvent", self.ptr, event.ptr, 0)

        def __enter__(self):
            current_streams().append(self)

        def __exit__(self, *error):
            current_streams().pop()

    class Event:
        def __init__(self, disable_timing=False):
            self.ptr = result_of("cuEventCreate", 0)
            cuda.things[self.ptr].is_cupys = True

        def record(self, stream):
            cuda.call("cuEventRecord", self.ptr, stream.ptr)

        def synchronize(self):
            cuda.call("cuEventSynchronize", self.ptr)

    class RawKernel:
        max_threads_per_block, shared_size_bytes = 1024, 0

        def __init__(self, source, name, options=()):
            self.name = name
            self._loaded = dict(zip(("parameters", "run"), kernels.load(source, name), strict=True))

        def compile(self):
            return self.kernel

        @cached_property
        def kernel(self):
            function = cuda.new("function", context=cuda.context, **self._loaded)
            return SimpleNamespace(ptr=function.handle)

    class Array:
        """It has what the tests' `cupy` variants use, and computes on the current stream."""

        def __init__(self, shape, dtype, address, strides):
            self._layout, self._address = (shape, dtype, strides), address
            self.data = SimpleNamespace(ptr=address)

        def _values(self):
            (shape, dtype, strides), (block, contents) = self._layout, cuda.memory(self._address)
            return block, np.ndarray(shape, dtype, contents, 0, strides)

        def _update(self, function, number):
            def node(stream):
                block, values = self._values()
                cuda.enqueue(stream, lambda: np.copyto(values, function(values, number)), [block])

            cuda.call("send", current_streams()[-1].ptr, node)
            return self

        __iadd__, __imul__, __imod__ = (
            partialmethod(_update, np.add),
            partialmethod(_update, np.multiply),
            partialmethod(_update, np.mod),
        )

        def __setitem__(self, everywhere, number):
            self._update(lambda values, number: number, number)

        def get(self, order):
            cuda.call("cuStreamSynchronize", current_streams()[-1].ptr)
            return self._values()[1].copy(order)

        def sum(self):
            cuda.call("cuStreamSynchronize", current_streams()[-1].ptr)
            return SimpleNamespace(get=self._values()[1].sum)

    runtime = SimpleNamespace(
        CUDARuntimeError=CudaError,
        getDevice=lambda: cuda.context.index,
        getDeviceCount=lambda: len(cuda.contexts),
        getDeviceProperties=lambda index: {"name": b"Stand-in", "totalGlobalMem": cuda.capacity},
        memGetInfo=lambda: (cuda.capacity - cuda.used(cuda.context), cuda.capacity),
        malloc=partial(result_of, "cuMemAlloc_v2"),
        free=partial(cuda.call, "cuMemFree_v2"),
        freeAsync=partial(cuda.call, "cuMemFreeAsync"),
        memcpyDefault=4,
        memcpyAsync=lambda *args: cuda.call("cuMemcpyAsync", *args[:3], args[-1]),
        memcpy2DAsync=lambda *args: cuda.call("copy_rows", *args[:6], args[-1]),
        streamWaitEvent=lambda stream, event: cuda.call("cuStreamWaitEvent", stream, event, 0),
        streamSynchronize=partial(cuda.call, "cuStreamSynchronize"),
        eventCreate=partial(result_of, "cuEventCreate", 0),
        eventDestroy=partial(cuda.call, "cuEventDestroy_v2"),
    )
    pool = SimpleNamespace(malloc=None, free_all_blocks=lambda stream: None)
    return SimpleNamespace(
        RawKernel=RawKernel,
        ndarray=Array,
        get_default_memory_pool=lambda: pool,
        cuda=SimpleNamespace(
            runtime=runtime,
            nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
            Stream=Stream,
            Event=Event,
            get_current_stream=lambda: current_streams()[-1],
            UnownedMemory=lambda address, nbytes, owner, device: address,
            MemoryPointer=lambda address, offset: address + offset,
            alloc_pinned_memory=alloc_pinned_memory,
            MemoryPool=lambda: pool,
            using_allocator=contextlib.nullcontext,
        ),
    )
