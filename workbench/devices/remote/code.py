"""Code that is sent to a worker once, and built there at its first use."""

import functools
import hashlib
import io
import random
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from workbench.devices.base import Device, Driver, Fence, Kernel
from workbench.devices.launch_limits import Geometry, LaunchLimits

_SEEDED = (np.random.BitGenerator, np.random.RandomState, random.Random)

Runner: TypeAlias = Callable[[Any, Any, Sequence[Any]], Fence | None]
"""Runs one task, given the node's driver, the call's details and its buffers.

On a processor there is no driver and no fence, and a buffer is an array of bytes.
"""


alive: "weakref.WeakValueDictionary[int, Code]" = weakref.WeakValueDictionary()
"""A worker asks for code by its key, so whoever has sent a key keeps the code."""


@dataclass(frozen=True)
class Code:
    key: int
    pickled: bytes

    @classmethod
    def of(cls, build: Callable[[Any], Runner]) -> "Code":
        """The worker calls `build` with the node's device, or with None for its processor."""
        pickled = by_value(build)
        key = int.from_bytes(hashlib.sha256(pickled).digest()[:8], signed=True) or 1
        return alive.setdefault(key, cls(key, pickled))

    @classmethod
    def of_c(cls, source: str, name: str, options: Sequence[str]) -> "Code":
        return cls.of(partial(_build_c, source, name, tuple(options)))


def by_value(value: object, without: object = None, own: Collection[int] = ()) -> bytes:
    """Pickle `value` with the functions and classes that a worker could not import.

    The object `without` is left out, as a persistent reference. Each reader gets random generators
    with new seeds, or all workers would draw the same numbers, but for those whose ids are `own`.
    """
    file = io.BytesIO()
    pickler = _pickler_class()(file)
    pickler.without, pickler.own = without, own
    pickler.dump(value)
    return file.getvalue()


@functools.cache
def _pickler_class() -> Any:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, obj: object) -> int | None:
            return 0 if obj is self.without and obj is not None else None

        def reducer_override(self, obj: object) -> Any:
            if isinstance(obj, _SEEDED) and id(obj) not in self.own:
                return type(obj), ()
            return super().reducer_override(obj)

    return Pickler


def _build_c(source: str, name: str, options: Sequence[str], device: Device) -> Runner:
    kernel = device.compile(source, name, options)
    return with_limits(partial(_launch, kernel), device.launch_limits(kernel))


def with_limits(runner: Runner, limits: LaunchLimits) -> Runner:
    """Have a worker answer the building of `runner` with the limits of its launches."""
    vars(runner)["limits"] = limits
    return runner


def with_entry(runner: Runner, address: int, explain: Callable[..., BaseException]) -> Runner:
    """Let a worker's engine call a compiled variant itself, and `explain` what that returns."""
    vars(runner).update(address=address, explain=explain)
    return runner


def _launch(kernel: Kernel, driver: Driver, geometry: Geometry, args: Sequence[Any]) -> Fence:
    return driver.launch(kernel, args, geometry)
