"""Tiles to the GPU and back, beside one contiguous copy. All start from pinned memory."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

import workbench as wb
from benchmarks import on_cuda
from benchmarks.method import OURS, Settings, check
from benchmarks.peers import compare
from benchmarks.report import Row, at_least
from workbench.modes import Array

_SHAPE, _TILES = (16_384, 32_768), {"dense": (512, 32_768), "strided": (4096, 4096)}
_NBYTES = 8 * _SHAPE[0] * _SHAPE[1]
_PEER = "cudaMemcpyAsync"
# Some elements of every tile, with its first and last row.
_SAMPLE = np.ix_(
    np.add.outer(np.arange(0, _SHAPE[0], 512), [0, 511]).ravel(),
    np.arange(0, _SHAPE[1], 127),
)


def _increment(tile: wb.RW) -> None:
    tile += 1


def run(settings: Settings) -> Iterator[Row]:
    on_cuda.require(on_device=3 * _NBYTES, on_host=2 * _NBYTES)
    host, device = on_cuda.pinned_array(_SHAPE), on_cuda.cupy().empty(_SHAPE)
    on_cuda.cupy().random.default_rng(0).random(_SHAPE).get(out=host)
    increment = wb.codelet(_increment, target="cupy")
    with on_cuda.runtime(settings):
        for (kind, shape), (way, word) in product(_TILES.items(), enumerate(("in", "out"))):
            figure = f"GB/s {word}, {kind} tiles"
            ours = partial(_rate, partial(_with_tasks, increment, host, shape), way)
            bare = {_PEER: partial(_rate, partial(_with_one_copy, device, host), way)}
            peers, targets = {_PEER: bare.copy}, {_PEER: at_least(0.9)}
            rows = compare("transfer", figure, settings, ours, peers, targets=targets)
            yield from rows.values()


def _rate(round_trip: "partial[tuple[float, float]]", way: int) -> float:
    return _NBYTES / round_trip()[way] / 1e9


def _with_tasks(increment: wb.Codelet, host: Array, shape: tuple[int, int]) -> tuple[float, float]:
    expected, handle = host[_SAMPLE] + 1, wb.register(host)
    tiles = list(handle.tiles(shape))

    def fetch() -> None:
        for tile in tiles:
            tile.prefetch("cuda:0")
        wb.wait()

    there = on_cuda.seconds(fetch)
    # A wait would bring the array home.
    for task in [increment(tile) for tile in tiles]:
        while not task.done():
            time.sleep(1e-3)
    back = on_cuda.seconds(handle.unregister)
    check(OURS, host[_SAMPLE], expected)
    return there, back


def _with_one_copy(device: Any, host: Array) -> tuple[float, float]:
    expected = host[_SAMPLE] + 1
    there = on_cuda.seconds(partial(device.set, host))
    device += 1
    back = on_cuda.seconds(partial(device.get, out=host))
    check(_PEER, host[_SAMPLE], expected)
    return there, back
