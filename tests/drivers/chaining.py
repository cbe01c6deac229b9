"""Makes the OpenCL device chain as a CUDA one does, so that a machine with no GPU tests that."""

from dataclasses import replace

import pyopencl as cl

from workbench.core.model import Lane
from workbench.drivers import detection
from workbench.drivers.opencl_driver import OpenCLDriver
from workbench.drivers.stream_choice import STREAMS_BY_URGENCY, StreamChoice
from workbench.simulation.platform import Platform


class _Stream:
    def __init__(self, like):
        self.queue = cl.CommandQueue(like.context, like.device, like.properties)
        self.last = None


def _follow(driver, lane, fences, priority):
    if lane is Lane.KERNELS:
        if not hasattr(driver, "choice"):
            like = driver._queues[lane]
            levels = [[_Stream(like) for _ in range(count)] for count in STREAMS_BY_URGENCY]
            driver.choice = StreamChoice(levels)
        stream = driver.choice.choose(fences, priority)
        stream.last, driver._queues[lane] = object(), stream.queue
    if fences:
        # The fence of a kernel that may call `wb_fail` has the kernel's own within it.
        events = [getattr(fence, "_kernel", fence)._events[-1] for fence in fences]
        with driver._launching:
            cl.enqueue_barrier(driver._queues[lane], events)


def make_opencl_chain(monkeypatch):
    """Each kernel goes to another queue than the last, so only `follow` keeps them in order."""
    monkeypatch.setattr(detection.detect("opencl")[0][0], "chains", True)
    monkeypatch.setattr(OpenCLDriver, "follow", _follow, raising=False)
    monkeypatch.setattr(OpenCLDriver, "blocks", True, raising=False)
    describe = Platform._node

    def as_chaining(*arguments):
        node = describe(*arguments)
        return replace(node, chains=True) if node.name.startswith("opencl") else node

    monkeypatch.setattr(Platform, "_node", as_chaining)
