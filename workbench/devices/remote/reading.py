"""A worker reads a box of an opened file into its own buffer."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.basics.boxes import Box
from workbench.basics.clock import now
from workbench.devices.base import Device, Driver, Ended, Fence, Window
from workbench.devices.remote.code import Code, Runner
from workbench.devices.sources import elsewhere


@functools.cache
def code() -> Code:
    return Code.of(_build)


def _build(device: Device | None) -> Runner:
    return _read


def _read(
    driver: Driver | None, details: tuple[elsewhere.Directions, Box, Window], buffers: Sequence[Any]
) -> Fence:
    (directions, box, like), began = details, now()
    if driver:
        elsewhere.read(directions, box, values := np.empty(like.shape, like.dtype))
        driver.copy_now(values, replace(like, buffer=buffers[0]))
    else:
        target = np.ndarray(like.shape, like.dtype, buffers[0], like.offset, like.strides)
        elsewhere.read(directions, box, target)
    return Ended(began, now())
