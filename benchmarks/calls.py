"""The cost of a call on resident tiles, made in each of the usual ways, beside the same in CuPy."""

import functools
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import workbench as wb
from benchmarks import on_cuda
from benchmarks.method import OURS, Settings, Trial, check
from benchmarks.on_workbench import device_kind
from benchmarks.peers import Contest, beside
from benchmarks.report import Row, at_most
from workbench.devices import toolchain

_CALLS, _TILES, _LENGTH, _BLOCK = 4_000, 64, 2048, 256
LAUNCH = "CuPy launch"


def bump(x: wb.RW) -> None:
    x += 1


_CODE: dict[str, Any] = {
    "numba": bump,
    "cupy": bump,
    "c": "void bump(float* x, long x_size) { for (long i = 0; i < x_size; i++) x[i] += 1; }",
    "cuda": 'extern "C" __global__ void bump(float* x) '
    "{ x[blockIdx.x * blockDim.x + threadIdx.x] += 1; }",
    "opencl": "__kernel void bump(__global float* x) { x[get_global_id(0)] += 1; }",
}
_LAUNCHES: dict[str, dict[str, Any]] = {"cuda": {"threads": "x_size", "block": _BLOCK}}


@functools.cache
def bump_on(first: str, *others: str) -> wb.Codelet:
    """Return a codelet that adds 1 to a float32 tile, with a variant for each of these targets."""
    codelet: wb.Codelet = wb.codelet(_CODE[first], target=first, **_LAUNCHES.get(first, {}))
    for target in others:
        codelet.add_variant(target, _CODE[target], **_LAUNCHES.get(target, {}))
    return codelet


def _timed(
    who: str, call: Callable[[int], object], wait: Callable[[], object], read: Callable[[], Any]
) -> float:
    """Return the µs for each `call` of a tile's number, after two rounds have moved the tiles."""
    warm_up, order = [*range(_TILES)] * 2, [i % _TILES for i in range(_CALLS)]
    for i in warm_up:
        call(i)
    wait()
    start = time.perf_counter()
    for i in order:
        call(i)
    wait()
    seconds = time.perf_counter() - start
    check(who, read(), np.bincount(warm_up + order).repeat(_LENGTH))
    return seconds * 1e6 / _CALLS


def with_tasks(way: str, codelet: wb.Codelet) -> float:
    # The array has no name, or each wait would bring it home.
    x = wb.register(np.zeros(_TILES * _LENGTH, np.float32))
    tiles = list(x.tiles(_LENGTH))
    ways: dict[str, Callable[[int], object]] = {
        "plain": lambda i: codelet(tiles[i]),
        "keywords": lambda i: codelet(x=tiles[i]),
        "fresh slice": lambda i: codelet(x[i * _LENGTH : (i + 1) * _LENGTH]),
        "read": lambda i: (codelet(tiles[i]), tiles[i].read()),
    }
    return _timed(OURS, ways[way], wb.wait, x.read)


def with_cupy(peer: str) -> float:
    cupy = on_cuda.cupy()
    kernel, grid, block = cupy.RawKernel(_CODE["cuda"], "bump"), (_LENGTH // _BLOCK,), (_BLOCK,)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros(_TILES * _LENGTH, np.float32)
        tiles = [x[i : i + _LENGTH] for i in range(0, x.size, _LENGTH)]
        ways: dict[str, Callable[[int], object]] = {
            LAUNCH: lambda i: kernel(grid, block, (tiles[i],)),
            "CuPy launch, get": lambda i: (kernel(grid, block, (tiles[i],)), tiles[i].get()),
            "CuPy x += 1": lambda i: bump(tiles[i]),
        }
        return _timed(peer, ways[peer], stream.synchronize, x.get)


def run(settings: Settings) -> Iterator[Contest]:
    kind = device_kind()

    def contest(name: str, ours: Trial, peer: str, theirs: Trial | None, bound: float) -> Contest:
        def measure(figure: str) -> list[Row]:
            with wb.Runtime(cpus=settings.workers, devices=[f"{kind}:0"]):
                return [beside("calls", figure, settings, ours, peer, theirs, at_most(bound))]

        return Contest(f"µs per call, {name}", measure)

    def trial(way: str, *targets: str) -> Trial:
        return lambda: with_tasks(way, bump_on(*targets))

    for way, target, peer, bound in (
        ("plain", kind, LAUNCH, 1.2),
        ("keywords", kind, LAUNCH, 2),
        ("fresh slice", kind, LAUNCH, 2),
        ("read", kind, "CuPy launch, get", 2),
        *[("plain", "cupy", "CuPy x += 1", 2.5)] * (kind == "cuda"),
    ):
        theirs = partial(with_cupy, peer) if kind == "cuda" else None
        yield contest(f"{target}, {way}", trial(way, target), peer, theirs, bound)
    both, one = trial("plain", "numba", kind), trial("plain", "numba")
    yield contest(f"cpu, {kind} variant too", both, "numba alone", one, 1.3)
    if toolchain.executable():
        yield contest("cpu, c variant", trial("plain", "c"), "numba", one, 1.1)
