"""Mean and variance over a Zarr array of eight times the host's limit, beside `dask.array`."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import psutil
import zarr

import workbench as wb
from benchmarks.method import Settings, check
from benchmarks.peers import compare
from benchmarks.report import Row, at_most
from workbench.basics.files import writable_cache_folder

_MIB = 2**20
_CHUNK = 1024
_PEER = "dask.array"


@wb.codelet
def add_moments(tile: wb.R, shift: float, sums: wb.Reduce) -> None:
    """The shift is near the mean, so that the squares lose no digits."""
    first = second = 0.0
    for value in tile.ravel():
        first += value - shift
        second += (value - shift) ** 2
    sums[0] += first
    sums[1] += second


def on_workbench(array: Any) -> tuple[float, float]:
    data, sums = wb.open(array), wb.zeros(2)
    shift = float(data[0, 0].read())
    for tile in data.tiles():
        add_moments(tile, shift, sums)
    first, second = sums.read() / data.size
    return shift + first, second - first**2


def on_dask(array: Any, workers: int) -> tuple[float, float]:
    library: Any = dask.array
    data = library.from_zarr(array)
    mean, variance = library.compute(data.mean(), data.var(), num_workers=workers)
    return mean, variance


def write(folder: Path, chunks: int) -> tuple[Any, tuple[float, float]]:
    """Return an array of readings with two decimals, and its mean and variance from integers."""
    shape, chunk = (chunks * _CHUNK // 8, 8 * _CHUNK), (_CHUNK, _CHUNK)
    array = zarr.create_array(folder, shape=shape, chunks=chunk, dtype="f8")
    chance, first, second = np.random.default_rng(0), 0, 0
    for place in np.ndindex(array.cdata_shape):
        hundredths = chance.integers(25_000, 31_000, chunk)
        array.blocks[place] = hundredths / 100
        first, second = first + int(hundredths.sum()), second + int((hundredths**2).sum())
    n = array.size
    return zarr.open_array(folder, mode="r"), (
        first / n / 1e2,
        (second * n - first**2) / n**2 / 1e4,
    )


def growth_during(work: Callable[[], object]) -> int:
    """Return how far the resident memory rises."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample() -> None:
        while not done.wait(0.002):
            samples.append(process.memory_info().rss)

    (sampler := threading.Thread(target=sample)).start()
    try:
        work()
    finally:
        done.set()
        sampler.join()
    return int(max(samples) - samples[0])


def run(settings: Settings) -> Iterator[Row]:
    limit, workers = (32 if settings.quick else 256) * _MIB, settings.workers
    # Not the temporary folder, which is often in memory.
    with (
        tempfile.TemporaryDirectory(dir=writable_cache_folder()) as folder,
        wb.Runtime(cpus=workers, devices=[], memory_limit={"host": limit}) as runtime,
    ):
        array, expected = write(Path(folder), 8 * limit // (8 * _CHUNK**2))

        def seconds(who: str, compute: Callable[[Any], tuple[float, float]]) -> float:
            start = time.perf_counter()
            result = compute(array)
            elapsed = time.perf_counter() - start
            check(who, result, expected, tolerance=1e-9)
            return elapsed

        ours = partial(seconds, "workbench", on_workbench)
        on_workbench(np.zeros((2, 2)))  # Compiling takes memory too.
        beyond = (growth_during(ours) - limit) / _MIB
        peers = {_PEER: lambda: {_PEER: partial(seconds, _PEER, partial(on_dask, workers=workers))}}
        figure, targets = f"s, moments of {8 * limit // _MIB} MiB of Zarr", {_PEER: at_most(1)}
        yield from compare("sources", figure, settings, ours, peers, targets=targets).values()
        spilled = runtime.statistics().nodes["disk"].peak_bytes
    yield Row("sources", workers, "MiB resident beyond the limit", beyond, target=at_most(150))
    yield Row("sources", workers, "bytes spilled", spilled, target=at_most(0))
