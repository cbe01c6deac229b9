"""Using a driver without a runtime."""

import time

import numpy as np

from workbench.basics.boxes import extent
from workbench.devices.base import Window
from workbench.devices.rectangles import dense_strides


def wait(fence):
    while fence.poll() is None:
        time.sleep(1e-4)


def upload(driver, array):
    strides = dense_strides(array.shape, array.itemsize)
    window = Window(driver.allocate(array.nbytes), 0, array.shape, strides, array.dtype)
    driver.copy_now(array, window)
    return window


def download(driver, window):
    array = np.empty(window.shape, window.dtype)
    driver.copy_now(window, array)
    return array


def part(window, box):
    offset = sum(start * stride for (start, _), stride in zip(box, window.strides, strict=True))
    return Window(window.buffer, offset, extent(box), window.strides, window.dtype)
