"""The cost of a tiny CUDA task on resident data, beside a bare CuPy launch and a CUDA graph."""

import functools
import importlib
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import workbench as wb
from benchmarks.method import OURS, Settings, check
from benchmarks.peers import Peer, compare
from benchmarks.report import Row, at_most

_TASKS = 20_000
# A graph as small as this shows what a launch itself costs.
_FEW = 100
_SIZE = 32
_FIGURE = "µs per task, one by one"
_PEER, _GRAPH = "CuPy launches", "CUDA graph"
_SOURCE = 'extern "C" __global__ void increment(double* x) { x[threadIdx.x] += 1; }'


def run(settings: Settings) -> Iterator[Row]:
    try:
        runtime = wb.Runtime(cpus=settings.workers, devices=["cuda:0"])
    except wb.NoWorkerError:
        note = "absent: there is no CUDA device; `workbench devices` says why"
        yield Row("gpu-launch", settings.workers, _FIGURE, None, _PEER, note=note)
        return
    with runtime:
        cupy = importlib.import_module("cupy")
        increment = wb.codelet(_SOURCE, target="cuda", block=_SIZE)
        ours = functools.partial(microseconds_per_task, increment, _TASKS)
        bare = functools.partial(_bare_microseconds, cupy, cupy.RawKernel(_SOURCE, "increment"))
        rows = compare("gpu-launch", _FIGURE, settings, ours, {_PEER: lambda: {_PEER: bare}})
        yield rows[_PEER].with_target(at_most(3))
        yield from _captured_rows(settings, cupy, increment)


def _captured_rows(settings: Settings, cupy: Any, increment: wb.Codelet) -> Iterator[Row]:
    kernel = cupy.RawKernel(_SOURCE, "increment")
    for calls in (_TASKS, _FEW):
        figure = "µs per task, captured" if calls == _TASKS else f"µs per task, {calls} a launch"
        ours = functools.partial(captured_microseconds, increment, calls, _TASKS // calls)
        bare = functools.partial(_graph_microseconds, cupy, kernel, calls, _TASKS // calls)
        peers: dict[str, Peer] = {_GRAPH: {_GRAPH: bare}.copy}
        targets = {_GRAPH: at_most(1.5)}
        yield from compare("gpu-launch", figure, settings, ours, peers, targets=targets).values()


def captured_microseconds(increment: wb.Codelet, calls: int, launches: int) -> float:
    """As `microseconds_per_task`, for a graph of `calls` that has been launched before."""
    x = wb.register(np.zeros(_SIZE))
    with wb.capture() as graph:
        for _ in range(calls):
            increment(x)
    graph.launch().wait()
    start = time.perf_counter()
    for _ in range(launches):
        graph.launch()
    wb.wait()
    seconds = time.perf_counter() - start
    check(OURS, x.read(), np.full(_SIZE, calls * (1 + launches)))
    return seconds * 1e6 / (calls * launches)


def _graph_microseconds(cupy: Any, kernel: Any, calls: int, launches: int) -> float:
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros(_SIZE)
        stream.begin_capture()
        for _ in range(calls):
            kernel((1,), (_SIZE,), (x,))
        graph = stream.end_capture()
        graph.launch(stream)
        stream.synchronize()
        start = time.perf_counter()
        for _ in range(launches):
            graph.launch(stream)
        stream.synchronize()
        seconds = time.perf_counter() - start
        check(_GRAPH, x.get(), np.full(_SIZE, calls * (1 + launches)))
    return seconds * 1e6 / (calls * launches)


def microseconds_per_task(increment: wb.Codelet, tasks: int) -> float:
    """Time calls of a codelet that adds one to each element, until the last has ended."""
    x = wb.register(np.zeros(_SIZE))
    # This takes the data to the device.
    increment(x).wait()
    start = time.perf_counter()
    for _ in range(tasks):
        increment(x)
    wb.wait()
    seconds = time.perf_counter() - start
    check(OURS, x.read(), np.full(_SIZE, 1 + tasks))
    return seconds * 1e6 / tasks


def _bare_microseconds(cupy: Any, kernel: Any) -> float:
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros(_SIZE)
        grid, block, args = (1,), (_SIZE,), (x,)
        stream.synchronize()
        start = time.perf_counter()
        for _ in range(_TASKS):
            kernel(grid, block, args)
        stream.synchronize()
        seconds = time.perf_counter() - start
        check(_PEER, x.get(), np.full(_SIZE, _TASKS))
    return seconds * 1e6 / _TASKS
