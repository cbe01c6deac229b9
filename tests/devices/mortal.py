"""Devices on PoCL that join a runtime, and die when a test says so."""

import itertools
import threading

from workbench.devices.detection import detect
from workbench.errors import NodeLostError

_numbers = itertools.count(100)


class Mortal:
    """What is under way when it dies runs to its end, and so overwrites its target, but fails."""

    kin, perishable = "mortal", True

    def __init__(self, lifetime=float("inf")):
        """It dies once it has been given this many operations."""
        self._real, self.lifetime = detect("opencl")[0][0], lifetime
        self.name = f"opencl:{next(_numbers)}"
        # While this is clear, no kernel is seen to end.
        self.reporting, self.has_kernel = threading.Event(), threading.Event()
        self.reporting.set()

    def __getattr__(self, name):
        return getattr(self._real, name)

    def reaches(self, other):
        return isinstance(other, Mortal)

    def open(self, limit, wake):
        return _Driver(self, self._real.open(limit, wake))

    def join(self, runtime):
        executor = runtime._executor
        joined = executor.add_device(self)
        while not joined.wait(0.01):
            executor.advance()
        return self

    def die(self):
        self.lifetime = -1
        self.reporting.set()

    def check(self):
        if self.lifetime < 0:
            raise NodeLostError(f"{self.name} has died.", [self.name])


class _Driver:
    def __init__(self, device, real):
        self._device, self._real = device, real

    def __getattr__(self, name):
        if name == "open_port":
            raise AttributeError(name)
        return getattr(self._real, name)

    def allocate(self, nbytes):
        self._device.check()
        return self._real.allocate(nbytes)

    def copy(self, *args):
        return _Fence(self._device, self._real.copy(*args), is_kernel=False)

    def copy_now(self, *args):
        self._real.copy_now(*args)
        self._device.check()

    def launch(self, *args):
        self._device.has_kernel.set()
        return _Fence(self._device, self._real.launch(*args), is_kernel=True)


class _Fence:
    def __init__(self, device, real, *, is_kernel):
        self._device, self._real, self._is_kernel = device, real, is_kernel
        device.lifetime -= 1

    def __getattr__(self, name):
        return getattr(self._real, name)

    def poll(self):
        times = self._real.poll()
        if times is None or (self._is_kernel and not self._device.reporting.is_set()):
            return None
        self._device.check()
        return times
