"""Makes the OpenCL device chain as a CUDA one does, so that a machine with no GPU tests that."""

import itertools

import pyopencl as cl

from tests.devices.ports import feed_from_python
from workbench.devices import detection
from workbench.devices.opencl.driver import OpenCLDriver
from workbench.engine.constants import Lane


def _follow(driver, lane, fences, priority):
    if lane is Lane.KERNELS:
        if not hasattr(driver, "turns"):
            like = driver._queues[lane]
            queues = [cl.CommandQueue(like.context, like.device, like.properties) for _ in range(3)]
            driver.turns = itertools.cycle(queues)
        driver._queues[lane] = next(driver.turns)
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
    feed_from_python(monkeypatch)
